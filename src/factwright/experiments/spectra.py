"""The spectrum of a layer's history after each round, and the drop that the detector finds in it."""

from collections.abc import Iterable

import polars as pl
import torch
from torch import Tensor

from factwright.settings.schema import FusionSettings
from factwright.solvers.drop import find_drop, spectrum_points
from factwright.solvers.history import History


def history_spectra(corpus: Tensor, rounds: Iterable[Tensor], settings: FusionSettings) -> pl.DataFrame:
    """A row for C0 (`facts` is 0), then one for H after each of the rounds' keys [facts, stacked, key].

    Eigenvalues are descending, and are shares of their sum, as in the paper's Section 3.1.
    """

    def shares(values: Tensor) -> list[float]:
        return (values / values.sum()).clamp_min(0).tolist()

    width = len(corpus)
    rows: list[tuple[int, int | None, bool | None, list[float]]]
    rows = [(0, None, None, shares(torch.linalg.eigvalsh(corpus.double()).flip(0)))]
    history = History(width)
    for keys in rounds:
        history.add(keys)
        values, _ = history.leading(width)
        drop = find_drop(values[: spectrum_points(width, settings)], history.facts, settings)
        rows.append((history.facts, drop.rank, drop.detected, shares(values)))
    schema = {"facts": pl.Int64(), "drop": pl.Int64(), "detected": pl.Boolean(), "spectrum": pl.List(pl.Float64())}
    return pl.DataFrame(rows, schema, orient="row")
