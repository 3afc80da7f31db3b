"""C = E[k kᵀ] over a text, for several layers in one pass."""

from collections.abc import Sequence

import torch
from torch import Tensor

from factwright.model.language_model import LanguageModel
from factwright.model.memory import within_memory
from factwright.model.passes import keys_at
from factwright.model.tree import TokenTree, in_groups
from factwright.progress import progress

# C is symmetric, so only its upper triangle is summed, in this many bands of rows.
_BANDS = 8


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
    return {layer: ((total.triu() + total.triu(1).T) / count).cpu() for layer, total in sums.items()}
