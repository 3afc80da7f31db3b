"""MEMIT's closed form (SpecEdit's Eq. 3 and 5), for any preserved term."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Inverse = Callable[[Tensor], Tensor]
"""Multiplies float64 rows [count, key] by the inverse of a preserved term."""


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


def invert(preserved: Tensor, definite: bool = True) -> Inverse:
    """Factorise once. A matrix that cannot be factorised gives NaN, for the guard to find in the update."""
    if definite:
        factor, failed = torch.linalg.cholesky_ex(preserved)

        def solve(rows: Tensor) -> Tensor:  # cholesky_solve would copy the factor each time.
            half = torch.linalg.solve_triangular(factor, rows.T, upper=False)
            return torch.linalg.solve_triangular(factor.T, half, upper=True).T  # type: ignore[no-any-return]
    else:
        factor, pivots, failed = torch.linalg.lu_factor_ex(preserved)

        def solve(rows: Tensor) -> Tensor:
            return torch.linalg.lu_solve(factor, pivots, rows.T).T  # type: ignore[no-any-return]

    return lambda rows: solve(rows).masked_fill(failed > 0, torch.nan)


def including(inverse: Inverse, rows: Tensor, signs: Tensor) -> Inverse:
    """The inverse of A + rowsᵀ diag(signs) rows from that of A, by Woodbury's identity. Each sign is 1 or −1."""
    if not len(rows):
        return inverse
    directions = inverse(rows)
    correction = torch.linalg.solve_ex(directions @ rows.T + signs.diag(), directions).result
    return lambda others: inverse(others) - others @ directions.T @ correction


def least_squares(inverse: Inverse, keys: Tensor, residuals: Tensor) -> Update:
    """Δ = R Kᵀ (A + K Kᵀ)⁻¹, which minimises ‖ΔK − R‖² + tr(Δ A Δᵀ) for the preserved term A.

    It is computed as R (I + Kᵀ A⁻¹ K)⁻¹ Kᵀ A⁻¹, so that rounds with the same A share its factor. `keys` is
    [facts, stacked, key] and `residuals` [facts, state]. A fact's keys all take its residual, so Δ has one rank
    for each fact.
    """
    rows = keys.double().flatten(0, 1)
    directions = inverse(rows)
    # Either the keys' overlaps or their sum of products is inverted, whichever is the smaller.
    few = len(rows) <= rows.shape[1]
    system = directions @ rows.T if few else directions.T @ rows
    system.diagonal().add_(1)
    if few:
        owners = torch.eye(len(keys)).to(rows).repeat_interleave(keys.shape[1], 0)
        inputs = torch.linalg.solve_ex(system, owners).result.T @ directions
    else:
        inputs = torch.linalg.solve_ex(system, directions.unflatten(0, keys.shape[:2]).sum(1).T).result.T
    return Update(residuals.float().contiguous(), inputs.float().contiguous())
