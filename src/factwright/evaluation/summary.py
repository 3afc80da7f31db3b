"""From a row for each fact to the figures of a run."""

import math
from collections.abc import Sequence
from statistics import harmonic_mean
from typing import TypeVar

import numpy as np
import polars as pl

Metrics = dict[str, float | None]
Intervals = dict[str, tuple[float, float] | None]
Item = TypeVar("Item")

_RESAMPLES = 1000


def summarise(cases: pl.DataFrame, **whole_model: float) -> Metrics:
    """Means over the facts that have each metric. Score is the harmonic mean of the papers' three."""
    means = cases.select(pl.col(pl.Float64).mean()).row(0, named=True)
    papers = {name: means.pop(name) for name in ("efficacy", "generalization", "specificity")}
    score = None if None in papers.values() else float(harmonic_mean(list(papers.values())))
    # JSON has no infinity, which a collapsed model can reach.
    finite = {name: value if math.isfinite(value) else None for name, value in whole_model.items()}
    return papers | {"score": score} | means | finite


def intervals(cases: pl.DataFrame) -> Intervals:
    """Each figure's 95% confidence interval, from a seeded bootstrap over the facts."""
    cases, random = cases.select(pl.col(pl.Float64)), np.random.default_rng(0)
    if len(cases) < 2:
        return dict.fromkeys(summarise(cases))
    draws = pl.DataFrame(
        [summarise(cases[random.integers(len(cases), size=len(cases))]) for _ in range(_RESAMPLES)],
        infer_schema_length=None,
    ).cast(pl.Float64)
    low, high = (draws.quantile(share).row(0, named=True) for share in (0.025, 0.975))
    return {name: None if low[name] is None else (low[name], high[name]) for name in low}


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` of the items, spread from first to last."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
