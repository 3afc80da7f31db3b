"""Log-probabilities and their gradient, in the logits' own memory.

The logits are by far the largest tensor of a pass. Autograd would make five more of their size.
"""

from typing import Any

import torch
from torch import Tensor


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, rows: Tensor, tokens: Tensor, whole: Tensor) -> tuple[Tensor, Tensor]:
        scores, kept = logits.detach(), logits[whole]
        torch.log_softmax(scores, -1, out=scores)
        context.save_for_backward(scores, rows, tokens, whole)
        return scores[rows, tokens], kept

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor, None, None, None]:
        (scores, rows, tokens, whole), (of_tokens, of_whole) = context.saved_tensors, given
        totals = scores.new_zeros(len(scores)).index_put_((rows,), of_tokens, accumulate=True)
        gradient = scores.exp_().mul_(-totals[:, None])
        gradient.index_put_((rows, tokens), of_tokens, accumulate=True)
        return gradient.index_add_(0, whole, of_whole), None, None, None


def log_probabilities(logits: Tensor, rows: Tensor, tokens: Tensor, whole: Tensor) -> tuple[Tensor, Tensor]:
    """Those of `tokens` at `rows`, and all those of the distinct rows `whole`. The logits are used up."""
    scores, kept = _Scores.apply(logits, rows, tokens, whole)
    # A whole row's gradient sums the vocabulary, and torch's own kernel rounds that sum as the published code does.
    return scores, kept.log_softmax(-1)
