"""MEMIT's closed form (SpecEdit's Eq. 3 and 5), for any preserved term."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Inverse:
    """Multiplies float64 rows [count, key] by the inverse of a preserved term A."""

    times: Callable[[Tensor], Tensor]
    halves: tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]] | None = None
    """The same for a square root of that inverse and for its transpose, which cost half as much each."""

    def __call__(self, rows: Tensor) -> Tensor:
        return self.times(rows)

    def overlaps(self, rows: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """rows A⁻¹ rowsᵀ, and what takes weights w to w rows A⁻¹ without doing that work again."""
        if not self.halves:
            directions = self.times(rows)
            return directions @ rows.T, lambda weights: weights @ directions
        first, second = self.halves
        whitened = first(rows)
        return whitened @ whitened.T, lambda weights: second(weights @ whitened)


@dataclass(frozen=True)
class Update:
    """Δ = outputsᵀ @ inputs, with a row of each factor for each fact."""

    outputs: Tensor
    """[facts, state]"""
    inputs: Tensor
    """[facts, key]"""

    def added_to(self, weight: Tensor) -> Tensor:
        outputs, inputs = self.outputs.to(weight), self.inputs.to(weight)
        # gpt2 stores its matrices the other way round, and a sum in that layout need not be reordered.
        return weight.addmm(outputs.T, inputs) if weight.is_contiguous() else weight.T.addmm(inputs.T, outputs).T


def choose_ridge(moment: Tensor, least: float) -> float:
    """`least`, or more where C would not otherwise be safely positive definite.

    C was summed in float32, and that rounding can take its smallest eigenvalues below 0. A ridge is safe
    when a tenth of it outweighs the rounding, or already lets C be factorised.
    """
    diagonal, ridge = moment.diagonal(), least
    enough = 10 * torch.finfo(torch.float32).eps * diagonal.sum() / diagonal.median()
    while ridge < min(1, enough.item()) and torch.linalg.cholesky_ex(corpus_term(moment, 1, ridge / 10)).info:
        ridge *= 10
    return ridge


def corpus_term(moment: Tensor, strength: float, ridge: float) -> Tensor:
    """C0 = λ(C + εI). ε follows C's median diagonal entry, since a few huge keys dominate the mean."""
    term = moment.to(torch.float64, copy=True)
    term.diagonal().add_(ridge * term.diagonal().median())
    return term.mul_(strength)


def invert(preserved: Tensor, definite: bool = True) -> Inverse:
    """Factorise once. A matrix that cannot be factorised gives NaN, for the guard to find in the update."""
    if not definite:
        factor, pivots, failed = torch.linalg.lu_factor_ex(preserved)
        return Inverse(lambda rows: torch.linalg.lu_solve(factor, pivots, rows.T).T.masked_fill(failed > 0, torch.nan))
    factor, failed = torch.linalg.cholesky_ex(preserved)

    def whiten(rows: Tensor) -> Tensor:
        half: Tensor = torch.linalg.solve_triangular(factor, rows.T, upper=False)
        return half.T.masked_fill_(failed > 0, torch.nan)

    def finish(rows: Tensor) -> Tensor:
        whole: Tensor = torch.linalg.solve_triangular(factor.T, rows.T, upper=True)
        return whole.T

    # cholesky_solve would copy the factor each time.
    return Inverse(lambda rows: finish(whiten(rows)), (whiten, finish))


def including(inverse: Inverse, rows: Tensor, signs: Tensor) -> Inverse:
    """The inverse of A + rowsᵀ diag(signs) rows from that of A, by Woodbury's identity. Each sign is 1 or −1."""
    if not len(rows):
        return inverse
    directions = inverse(rows)
    correction = torch.linalg.solve_ex(directions @ rows.T + signs.diag(), directions).result
    return Inverse(lambda others: inverse(others) - others @ directions.T @ correction)


def least_squares(
    inverse: Inverse, keys: Tensor, residuals: Tensor, also: tuple[Tensor, Tensor] | None = None
) -> Update:
    """Δ = R Kᵀ (A + K Kᵀ)⁻¹, which minimises ‖ΔK − R‖² + tr(Δ A Δᵀ) for the preserved term A.

    It is computed as R (I + Kᵀ A⁻¹ K)⁻¹ Kᵀ A⁻¹, so that rounds with the same A share its factor. `keys` is
    [facts, stacked, key] and `residuals` [facts, state]. A fact's keys all take its residual, so Δ has one rank
    for each fact. `also` is more rows and their signs, which join A as in `including`.
    """
    rows = keys.double().flatten(0, 1)
    own, signs = len(rows), rows.new_ones(len(rows))
    if also:
        rows, signs = torch.cat([rows, also[0].to(rows)]), torch.cat([signs, also[1].to(rows)])
    # Either the keys' overlaps or their sum of products is inverted, whichever is the smaller.
    if len(rows) <= rows.shape[1]:
        (system, combined), owners = inverse.overlaps(rows), rows.new_zeros(len(rows), len(keys))
        system.diagonal().add_(signs)
        owners[:own] = torch.eye(len(keys)).repeat_interleave(keys.shape[1], 0)
        inputs = combined(torch.linalg.solve_ex(system, owners).result.T)
    else:
        directions = inverse(rows)
        system = (directions.T * signs) @ rows
        system.diagonal().add_(1)
        inputs = torch.linalg.solve_ex(system, directions[:own].unflatten(0, keys.shape[:2]).sum(1).T).result.T
    return Update(residuals.float().contiguous(), inputs.float().contiguous())


def topped_up(update: Update, keys: Tensor, shifts: Tensor, most: float) -> Update:
    """A solve gives each key [facts, key] only a part of its own shift [facts, state]. Ask for that much more.

    No shift is asked for more than `most` times.
    """
    gains = 1 / (keys * update.inputs).sum(1, keepdim=True).clamp(1 / most, 1)
    return Update(update.outputs + (gains - 1) * shifts, update.inputs)
