"""How far a model's next-token distributions have moved on ordinary text."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from factwright.model.language_model import LanguageModel
from factwright.model.passes import logits_at
from factwright.model.tree import TokenTree

Loader = Callable[[], AbstractContextManager[LanguageModel]]
"""Gives a model for the length of a block. Two loaders may give one network with different weights."""


@torch.no_grad()
def kl_drift(before: Loader, after: Loader, documents: Sequence[Sequence[int]]) -> float:
    """KL(before ‖ after) in nats, as a mean over every position."""

    def scores(load: Loader, tree: TokenTree) -> Tensor:
        with load() as model:
            rows = torch.arange(len(tree), device=model.device)
            return logits_at(model, tree.batch(model.device), rows).log_softmax(-1)

    total = 0.0
    # A document at a time, since two whole distributions are held for each token.
    for tree in (TokenTree([document]) for document in documents):
        first, second = scores(before, tree), scores(after, tree)
        total += (first.exp() * (first - second)).sum().item()
    return total / sum(map(len, documents))
