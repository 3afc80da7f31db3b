"""MEMIT's closed form (SpecEdit's Eq. 3 and 5), for any preserved term."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Update:
    """Δ = outputsᵀ @ inputs, with a row of each factor for each fact."""

    outputs: Tensor
    """[facts, state]"""
    inputs: Tensor
    """[facts, key]"""

    def added_to(self, weight: Tensor) -> Tensor:
        return weight + self.outputs.to(weight).T @ self.inputs.to(weight)


def choose_ridge(moment: Tensor, least: float) -> float:
    """`least`, or more where C would not otherwise be safely positive definite.

    C was summed in float32, and that rounding can take its smallest eigenvalues below 0. A ridge is safe
    when a tenth of it already lets C be factorised.
    """
    ridge = least
    while ridge < 1 and torch.linalg.cholesky_ex(corpus_term(moment, 1, ridge / 10)).info:
        ridge *= 10
    return ridge


def corpus_term(moment: Tensor, strength: float, ridge: float) -> Tensor:
    """C0 = λ(C + εI). ε follows C's median diagonal entry, since a few huge keys dominate the mean."""
    term = moment.to(torch.float64, copy=True)
    term.diagonal().add_(ridge * term.diagonal().median())
    return term.mul_(strength)


def least_squares(preserved: Tensor, keys: Tensor, residuals: Tensor, definite: bool = True) -> Update:
    """Δ = R Kᵀ (preserved + K Kᵀ)⁻¹, which minimises ‖ΔK − R‖² + tr(Δ · preserved · Δᵀ).

    `preserved` is [key, key], `keys` [facts, stacked, key] and `residuals` [facts, state]. A fact's keys all
    take its residual, so R Kᵀ needs only their sum and Δ has one rank for each fact.
    """
    rows = keys.double().flatten(0, 1)
    system = preserved.addmm(rows.T, rows)
    sums = keys.double().sum(1).T
    # Non-finite keys make a system that cannot be factorised; that shows as a non-finite update.
    if definite:
        factor, failed = torch.linalg.cholesky_ex(system)
        inputs = torch.cholesky_solve(sums, factor)
    else:
        inputs, failed = torch.linalg.solve_ex(system, sums)
    return Update(residuals.float().contiguous(), inputs.T.masked_fill(failed > 0, torch.nan).float().contiguous())
