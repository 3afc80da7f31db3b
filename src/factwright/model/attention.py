"""Attention for packed tokens and for sampling, plugged into transformers' own blocks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad, scaled_dot_product_attention
from transformers import AttentionInterface

IMPLEMENTATION = "factwright"

# Queries attend in tiles, each over the union of its tokens' ancestors. Smaller tiles gather the same
# ancestors more often; larger ones score more pairs that the mask then discards. Long texts have many ancestors.
_TILE, _LONG_TILE = 32, 128

Attend = Callable[[nn.Module, Tensor, Tensor, Tensor, float | None], Tensor]
"""(layer, query, key, value, scale) as [batch, heads, tokens, head] → [batch, tokens, heads, head]."""

Memory = dict[nn.Module, tuple[Tensor, Tensor]]
"""Each attention layer's keys and values."""


@dataclass(frozen=True)
class Batch:
    """What one pass reads. `tokens` and `positions` are [batch, tokens]."""

    tokens: Tensor
    positions: Tensor
    attend: Attend


class TiledAttention:
    """One row of tokens, each of which sees only its own ancestors.

    `ancestors` is [tokens, depth], padded with repeats. It indexes the row itself and, past the row's end,
    the tokens of `past`. Where `record` is given, the row's keys and values are left there for a later pass.
    """

    def __init__(self, ancestors: Tensor, device: torch.device, past: Memory | None, record: Memory | None) -> None:
        self.past, self.record = past, record
        self.tile = tile = min(_LONG_TILE if ancestors.shape[1] > _LONG_TILE else _TILE, len(ancestors))
        ancestors = torch.cat([ancestors, ancestors[-1:].expand(-len(ancestors) % tile, -1)])
        ordered, order = ancestors.view(len(ancestors) // tile, -1).sort()
        # Number each tile's distinct ancestors from 0: torch.unique, for all the tiles at once.
        ranks = pad((ordered.diff() != 0).cumsum(1), (1, 0))
        tiles, width = len(ranks), int(ranks.max()) + 1
        self.seen = torch.zeros(tiles, width, dtype=torch.long).scatter_(1, ranks, ordered).to(device)
        columns = torch.empty_like(ranks).scatter_(1, order, ranks).view(tiles, 1, tile, -1)
        self.mask = torch.full((tiles, 1, tile, width), -torch.inf).scatter_(3, columns, 0).to(device)

    def __call__(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        _, heads, count, size = query.shape
        keys, values = (states.squeeze(0).transpose(0, 1).flatten(1) for states in (key, value))
        if self.record is not None:
            self.record[layer] = keys.contiguous(), values.contiguous()
        if self.past is not None:
            keys, values = torch.cat([keys, self.past[layer][0]]), torch.cat([values, self.past[layer][1]])
        queries = pad(query.squeeze(0).transpose(0, 1), (0, 0, 0, 0, 0, -count % self.tile))
        seen = self.seen.to(query.device)
        mixed = scaled_dot_product_attention(
            queries.reshape(-1, self.tile, heads, size).transpose(1, 2),
            # Unlike index_select, embedding has a deterministic gradient on CUDA.
            embedding(seen, keys).unflatten(2, (key.shape[1], -1)).transpose(1, 2),
            embedding(seen, values).unflatten(2, (key.shape[1], -1)).transpose(1, 2),
            attn_mask=self.mask.to(query),
            scale=scale,
            enable_gqa=key.shape[1] != heads,
        )
        return mixed.transpose(1, 2).flatten(0, 1)[None, :count]


@dataclass
class StepAttention:
    """One new token a sequence at each step, over a memory that is allocated once.

    Every sequence also sees the tokens of `opening`, as a TiledAttention recorded them, without a copy of its own.
    """

    length: int
    opening: Memory = field(default_factory=dict)
    position: int = 0
    memory: Memory = field(default_factory=dict)

    def __call__(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        if layer not in self.memory:
            shape = (*key.shape[:2], self.length, key.shape[3])
            self.memory[layer] = key.new_empty(shape), value.new_empty(shape)
        keys, values = (states[: len(key), :, : self.position + 1] for states in self.memory[layer])
        keys[:, :, -1:], values[:, :, -1:] = key, value
        if not self.opening:
            grouped = key.shape[1] != query.shape[1]
            return scaled_dot_product_attention(query, keys, values, scale=scale, enable_gqa=grouped).transpose(1, 2)
        # b: sequence, k: key head, g: its query heads, t: token, h: within a head.
        queries = query.reshape(*key.shape[:2], -1, key.shape[3]) * (scale or key.shape[3] ** -0.5)
        first_keys, first_values = (states.unflatten(1, (key.shape[1], -1)) for states in self.opening[layer])
        scores = torch.cat([torch.einsum("bkgh,tkh->bkgt", queries, first_keys), queries @ keys.mT], -1)
        first, own = scores.softmax(-1).split([len(first_keys), keys.shape[2]], -1)
        mixed: Tensor = torch.einsum("bkgt,tkh->bkgh", first, first_values) + own @ values
        return mixed.flatten(1, 2)[:, None]

    def keep(self, staying: list[int]) -> list[int]:
        """Go on with only these places in the batch. Gives their new order, in which the fewest have moved."""
        order, late = list(range(len(staying))), [place for place in staying if place >= len(staying)]
        for free, place in zip(sorted(set(order) - set(staying)), late, strict=True):
            order[free] = place
            for pair in self.memory.values():
                for states in pair:
                    states[free, :, : self.position + 1] = states[place, :, : self.position + 1]
        return order


def _dispatch(
    layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    attend: Attend,
    **options: Any,
) -> tuple[Tensor, None]:
    if options.get("softcap") is not None:
        raise NotImplementedError("its attention scores are soft-capped")
    return attend(layer, query, key, value, options.get("scaling")), None


# No mask function is registered, so transformers builds no mask: `attend` brings its own.
AttentionInterface.register(IMPLEMENTATION, _dispatch)
