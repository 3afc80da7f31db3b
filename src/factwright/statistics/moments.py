"""C = E[k kᵀ] over a text, for several layers in one pass."""

from collections.abc import Sequence

import torch
from torch import Tensor

from factwright.model.language_model import LanguageModel
from factwright.model.out_of_memory import within_memory
from factwright.model.passes import keys_at
from factwright.model.tree import TokenTree, in_groups
from factwright.progress import progress

# C is symmetric, so only its upper triangle is summed, in this many bands of rows.
_BANDS = 16


@within_memory
@torch.no_grad()
def key_moments(model: LanguageModel, text: Sequence[Sequence[int]], layers: Sequence[int]) -> dict[int, Tensor]:
    """[key, key] by layer, with every position counted.

    Sums are float32: each addition brings in a whole batch, so rounding stays far below sampling error.
    """
    width, count = model.key_width, sum(map(len, text))
    sums = {layer: torch.zeros(width, width, device=model.device) for layer in layers}
    band = -(-width // _BANDS)
    with progress("Key statistics", count, "tokens") as bar:
        for documents in in_groups(text, len, model.batch_tokens):
            # Every document is its own owner, so that an opening which two of them share counts twice.
            tree = TokenTree(documents, forks=[(0, index) for index in range(len(documents))])
            for layer, keys in keys_at(model, tree.batch(model.device), layers).items():
                for top in range(0, width, band):
                    sums[layer][top : top + band, top:].addmm_(keys[:, top : top + band].T, keys[:, top:])
            bar.update(len(tree))
    return {layer: _mirrored(total, band).div_(count).cpu() for layer, total in sums.items()}


def _mirrored(total: Tensor, band: int) -> Tensor:
    """The upper triangle is copied onto the lower, in place and a band at a time."""
    for top in range(0, len(total), band):
        rows = total[top : top + band, top:].triu()
        rows[:, :band] += rows[:, :band].triu(1).T
        total[top : top + band, top:], total[top:, top : top + band] = rows, rows.T
    return total
