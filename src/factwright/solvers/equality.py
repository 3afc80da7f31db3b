"""ROME's rank-one update, for each of a round's facts in turn."""

import torch
from torch import Tensor

from factwright.solvers.least_squares import Inverse, Update


def equality(inverse: Inverse, keys: Tensor, residuals: Tensor) -> Update:
    """For each key [facts, key], Δ = (v − W k)(C⁻¹k)ᵀ / (kᵀC⁻¹k), where W holds the updates before it.

    Each makes W k = v hold exactly, at the least cost under the preserved term. An update moves the later keys'
    outputs by its overlap with them, so taking the facts in turn is one triangular solve.
    """
    keys = keys.double()
    directions = inverse(keys)
    directions = directions / (directions * keys).sum(1, keepdim=True)
    outputs = torch.linalg.solve_triangular(keys @ directions.T, residuals.double(), upper=False)
    return Update(outputs.float().contiguous(), directions.float().contiguous())
