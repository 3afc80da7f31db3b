"""Log-probabilities and their gradient, in the logits' own memory.

The logits are by far the largest tensor of a pass. Autograd would make five more of their size.
"""

from typing import Any

import torch
from torch import Tensor


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, rows: Tensor, tokens: Tensor, whole: Tensor) -> tuple[Tensor, Tensor]:
        scores = logits.detach()
        torch.log_softmax(scores, -1, out=scores)
        context.save_for_backward(scores, rows, tokens, whole)
        return scores[rows, tokens], scores[whole]

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor, None, None, None]:
        (scores, rows, tokens, whole), (of_tokens, of_whole) = context.saved_tensors, given
        totals = scores.new_zeros(len(scores)).index_put_((rows,), of_tokens, accumulate=True)
        gradient = scores.exp_().mul_(-totals.index_add_(0, whole, of_whole.sum(1))[:, None])
        gradient.index_put_((rows, tokens), of_tokens, accumulate=True)
        return gradient.index_add_(0, whole, of_whole), None, None, None


def log_probabilities(logits: Tensor, rows: Tensor, tokens: Tensor, whole: Tensor) -> tuple[Tensor, Tensor]:
    """Those of `tokens` at `rows`, and all those of the distinct rows `whole`. The logits are used up."""
    found: tuple[Tensor, Tensor] = _Scores.apply(logits, rows, tokens, whole)  # type: ignore[no-untyped-call]
    return found
