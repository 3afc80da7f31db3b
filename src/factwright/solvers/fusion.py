"""SpecEdit's preserved term: spectral decoupling, compensation and fusion (its Section 4)."""

import torch
from torch import Tensor

from factwright.settings.schema import FusionSettings
from factwright.solvers.drop import Drop, find_drop, spectrum_points
from factwright.solvers.history import History
from factwright.solvers.least_squares import Inverse


def fuse(corpus: Tensor, history: History, settings: FusionSettings) -> tuple[Tensor, Drop | None]:
    """C* = α·C0² + H¹ (Eq. 13), where P projects on H's eigenvectors before the drop and H¹ = P H P.

    Once the facts outnumber the cap on P's rank, H's tail holds facts too, and all of H is kept.
    """
    if not history.facts:
        return settings.alpha * corpus, None
    values, basis, drop = _subspace(history, settings)
    kept = (basis * values) @ basis.T
    if settings.history_part == "tail":
        kept = history.moment() - kept
    elif settings.history_part == "all" or _past_cap(history, settings):
        kept = history.moment()
    if settings.decoupling != "none":
        corpus = decouple(corpus, basis, settings.decoupling == "two-sided")
    return kept.add_(corpus, alpha=settings.alpha), drop


def splits(history: History, settings: FusionSettings) -> bool:
    """Whether C* has no terms between P's range and the rest, so that `fused_inverse` holds."""
    standard = settings.decoupling == "two-sided" and settings.history_part == "leading"
    return not history.facts or (standard and not _past_cap(history, settings))


def fused_inverse(corpus: Inverse, history: History, settings: FusionSettings) -> tuple[Inverse, Drop | None]:
    """C*⁻¹ from C0⁻¹, with no [key, key] matrix formed. For P = U Uᵀ and H¹ = U Λ Uᵀ it is

    U Λ⁻¹ Uᵀ + (C0⁻¹ − C0⁻¹U (Uᵀ C0⁻¹ U)⁻¹ Uᵀ C0⁻¹) / α.
    """
    if not history.facts:
        return Inverse(lambda rows: corpus(rows) / settings.alpha), None
    values, basis, drop = _subspace(history, settings)
    directions = corpus(basis.T)
    correction = torch.linalg.solve_ex(directions @ basis, directions).result

    def inverse(rows: Tensor) -> Tensor:
        outside: Tensor = corpus(rows) - rows @ directions.T @ correction
        return (rows @ basis / values) @ basis.T + outside / settings.alpha

    return Inverse(inverse), drop


def decouple(corpus: Tensor, basis: Tensor, two_sided: bool) -> Tensor:
    """C0² = (I − P) C0 (I − P), for P = basis @ basisᵀ; or C0 − P C0 P, as Eq. 12 prints it.

    The printed form zeroes C0's block inside P and keeps the terms that cross into it, so it is indefinite:
    along its negative directions the solve is rewarded for changing the model.
    """
    across = corpus @ basis
    within = basis @ (basis.T @ across)
    if not two_sided:
        return corpus.addmm(within, basis.T, alpha=-1)
    # C0 − C0 P − P C0 + P C0 P, as one product and its transpose.
    half = (across - within / 2) @ basis.T
    return corpus - half - half.T


def _past_cap(history: History, settings: FusionSettings) -> bool:
    return history.facts >= spectrum_points(history.rows.shape[1], settings)


def _subspace(history: History, settings: FusionSettings) -> tuple[Tensor, Tensor, Drop]:
    """H's eigenvalues [rank] and eigenvectors [key, rank] before the drop."""
    spectrum, vectors = history.leading(spectrum_points(history.rows.shape[1], settings))
    drop = find_drop(spectrum, history.facts, settings)
    # A direction in which H is zero stays out of P, or nothing would protect it.
    basis = vectors[:, : drop.rank]
    rank = basis.shape[1]
    return spectrum[:rank], basis, Drop(rank, drop.detected, spectrum.tolist())
