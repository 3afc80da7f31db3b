"""SpecEdit's Appendix B: the second drop in H's spectrum, which lies near the number of facts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from factwright.settings.schema import FusionSettings

_FLOOR = 1e-12  # The ε of Eq. 17.


@dataclass(frozen=True)
class Drop:
    rank: int
    """The number of eigenvalues before the drop."""
    detected: bool
    """False where no candidate lay in the window, and Eq. 23's fallback was used."""
    spectrum: Sequence[float] = field(default=(), compare=False)
    """H's leading eigenvalues, for the report."""


def spectrum_points(width: int, settings: FusionSettings) -> int:
    """D of Eq. 16: how many leading eigenvalues the detector reads."""
    return max(round(settings.max_rank_share * width), 2)


def find_drop(spectrum: Tensor, facts: int, settings: FusionSettings) -> Drop:
    """`spectrum` holds the leading D eigenvalues, descending."""
    gap = settings.drop_gap
    slopes = -(spectrum / spectrum[0]).clamp_min(_FLOOR).log().diff()  # Eq. 15, 17 and 18
    jumps = slopes[gap:] - slopes[:-gap]  # Eq. 19, from r = gap + 1
    candidates: list[int] = []  # Eq. 20
    order = jumps.argsort(descending=True, stable=True)
    for rank in (order[jumps[order] > 0] + gap + 1).tolist():
        if all(abs(rank - other) >= settings.drop_separation for other in candidates):
            candidates.append(rank)
            if len(candidates) == settings.drop_candidates:
                break
    near = [rank for rank in candidates if abs(rank - facts) <= settings.drop_window * facts]  # Eq. 21
    if near:
        return Drop(min(near, key=lambda rank: abs(rank - facts)), detected=True)  # Eq. 22
    return Drop(min(max(facts, gap + 1), len(spectrum) - 1), detected=False)  # Eq. 23
