"""Answers' log-probabilities with their gradient, for many edits in one pass."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from factwright.model.language_model import LanguageModel
from factwright.model.passes import logits_at
from factwright.model.tokens import Continuation, answer_rows
from factwright.model.tree import TokenTree


class Answers:
    """Texts share tokens only with others of the same owner, so that each owner's can be read under its own edit."""

    def __init__(self, model: LanguageModel, texts: Sequence[Continuation], owners: Iterable[int]) -> None:
        self._model, forks = model, [(0, owner) for owner in owners]
        tree, device = TokenTree([text.inputs for text in texts], forks), model.device
        self.batch = tree.batch(device)
        by_node = {node: owner for path, (_, owner) in zip(tree.paths, forks, strict=True) for node in path}
        self.owners = torch.tensor([by_node[node] for node in range(len(tree))], device=device)
        self._rows, self._reads, self._tokens = answer_rows(tree, texts, device)
        self._shares = torch.tensor([1 / len(text.answer) for text in texts for _ in text.answer], device=device)

    def scores(self) -> Tensor:
        """The log-probabilities [rows, vocabulary] wherever an answer's token is predicted."""
        return logits_at(self._model, self.batch, self._rows).log_softmax(-1)

    def surprise(self) -> Tensor:
        """Each answer's mean negative log-probability, summed."""
        return -self.scores()[self._reads, self._tokens] @ self._shares

    def drift(self, before: Tensor) -> Tensor:
        """The same of KL(before ‖ now), from earlier `scores`."""
        return (before.exp() * (before - self.scores())).sum(1)[self._reads] @ self._shares
