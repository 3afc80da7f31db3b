"""Many token sequences as one prefix tree, so that nothing is padded and no shared opening runs twice."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from factwright.model.attention import Batch, Memory, TiledAttention


@dataclass(frozen=True)
class Past:
    """Nodes that an earlier pass ran, with what later tokens need of them."""

    nodes: Tensor
    memory: Memory


class TokenTree:
    """Nodes are numbered as they are met. `paths[s][p]` is the node of sequence s at position p.

    A sequence's `fork` is (position, owner): from that position on it shares nodes only with sequences of
    the same owner. The target search needs that, since a fact's shift changes all that follows it.
    """

    def __init__(self, sequences: Sequence[Sequence[int]], forks: Sequence[tuple[int, int]] | None = None):
        nodes: dict[tuple[int, int, int], int] = {}
        origins: list[tuple[int, int, int]] = []
        self.paths: list[list[int]] = []
        for index, sequence in enumerate(sequences):
            fork, owner = forks[index] if forks else (-1, -1)
            node, path = -1, []
            for position, token in enumerate(sequence):
                node = nodes.setdefault((node, token, owner if position == fork else -1), len(nodes))
                if node == len(origins):
                    origins.append((token, position, index))
                path.append(node)
            self.paths.append(path)
        self._tokens, self._positions, self._sequences = torch.tensor(origins).T
        depth = max(map(len, self.paths))
        self._padded_paths = torch.tensor([path + [0] * (depth - len(path)) for path in self.paths])

    def __len__(self) -> int:
        return len(self._tokens)

    def batch(
        self,
        device: torch.device,
        nodes: Tensor | None = None,
        past: Past | None = None,
        record: Memory | None = None,
    ) -> Batch:
        """A pass over `nodes` (all by default). Each of their ancestors must be among them or in `past`."""
        nodes = torch.arange(len(self)) if nodes is None else nodes
        positions = self._positions[nodes]
        depths = torch.arange(int(positions.max()) + 1).minimum(positions[:, None])
        ancestors = self._padded_paths[self._sequences[nodes, None], depths]
        known = torch.cat([nodes, past.nodes]) if past else nodes
        rows = torch.full((len(self),), -1).index_copy_(0, known, torch.arange(len(known)))
        attention = TiledAttention(rows[ancestors], device, past.memory if past else None, record)
        return Batch(self._tokens[nodes][None].to(device), positions[None].to(device), attention)


def in_groups[Item](items: Iterable[Item], size: Callable[[Item], int], budget: int) -> Iterator[list[Item]]:
    """Consecutive groups of about equal size, as few as keep each near the budget."""
    sized = [(item, size(item)) for item in items]
    total = sum(cost for _, cost in sized)
    count = max(-(-total // budget), 1)
    group: list[Item] = []
    spent = finished = 0
    for item, cost in sized:
        group.append(item)
        spent += cost
        if spent * count >= total * (finished + 1):
            yield group
            group, finished = [], finished + 1
    if group:
        yield group


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens two sequences open with alike."""
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
