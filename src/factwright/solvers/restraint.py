"""What may follow a solve: RECT on each round's update, or PRUNE on the sum of them all."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from factwright.solvers.least_squares import Update


@dataclass(frozen=True)
class Restraint:
    """Both are replayed from the rounds' factors, so neither needs a dense matrix stored."""

    kind: Literal["none", "rect", "prune"] = "none"
    rect_share: float = 1

    def add(self, weight: Tensor, update: Update) -> Tensor:
        """The matrix on which the next round builds."""
        edited = update.added_to(weight)
        return rect(weight, edited, self.rect_share) if self.kind == "rect" else edited

    def finish(self, base: Tensor, weight: Tensor) -> Tensor:
        """The matrix that is measured and exported."""
        return prune(base, weight) if self.kind == "prune" else weight


def rect(weight: Tensor, edited: Tensor, share: float) -> Tensor:
    """Keep the `share` of the changed entries with the largest |Δ/W|, and undo the rest."""
    relative = ((edited - weight) / weight).abs().where(edited != weight, 0)
    cut = relative.flatten().kthvalue(min(round((1 - share) * relative.numel()) + 1, relative.numel())).values
    # Written so that an entry that is not a number stays one, for the guard to find.
    return weight.where(relative < cut, edited)


def prune(base: Tensor, weight: Tensor) -> Tensor:
    """W0 + D′, where each singular value s of D = W − W0 above W0's largest, s0, becomes ln s − ln s0 + s0.

    Not W0 + D + D′, which some implementations compute and which doubles the edit.
    """
    if not weight.isfinite().all():
        return weight
    left, values, right = torch.linalg.svd((weight - base).double(), full_matrices=False)
    largest = torch.linalg.matrix_norm(base.double(), 2)
    excess = (values - (values / largest).log() - largest).where(values > largest, 0)
    removed: Tensor = (left * excess) @ right
    return weight - removed.to(weight)
