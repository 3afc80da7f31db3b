"""SpecEdit's preserved term: spectral decoupling, compensation and fusion (its Section 4)."""

from torch import Tensor

from factwright.settings.schema import FusionSettings
from factwright.solvers.drop import Drop, find_drop, spectrum_points
from factwright.solvers.history import History


def fuse(corpus: Tensor, history: History, settings: FusionSettings) -> tuple[Tensor, Drop | None]:
    """C* = α·C0² + H¹ (Eq. 13), where P projects on H's eigenvectors before the drop and H¹ = P H P.

    Once the facts outnumber the cap on P's rank, H's tail holds facts too, and all of H is kept.
    """
    if not history.facts:
        return settings.alpha * corpus, None
    points = spectrum_points(len(corpus), settings)
    spectrum, vectors = history.leading(points)
    drop = find_drop(spectrum, history.facts, settings)
    # A direction in which H is zero stays out of P, or nothing would protect it.
    basis = vectors[:, : drop.rank]
    rank = basis.shape[1]
    kept = (basis * spectrum[:rank]) @ basis.T
    if settings.history_part == "tail":
        kept = history.moment() - kept
    elif settings.history_part == "all" or history.facts >= points:
        kept = history.moment()
    if settings.decoupling != "none":
        corpus = decouple(corpus, basis, settings.decoupling == "two-sided")
    fused = kept.add_(corpus, alpha=settings.alpha)
    return fused, Drop(rank, drop.detected, spectrum.tolist())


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
