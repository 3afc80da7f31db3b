"""From a row for each fact to the figures of a run."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

Metrics = dict[str, float | None]
Intervals = dict[str, tuple[float, float] | None]

_PAPERS = ("efficacy", "generalization", "specificity")
_RESAMPLES = 1000


def summarise(cases: pl.DataFrame, **whole_model: float) -> Metrics:
    """Means over the facts that have each metric."""
    means = _with_score(cases.select(pl.col(pl.Float64).mean())).row(0, named=True)
    # JSON has no infinity, which a collapsed model can reach.
    return means | {name: value if math.isfinite(value) else None for name, value in whole_model.items()}


def intervals(cases: pl.DataFrame) -> Intervals:
    """Each figure's 95% confidence interval, from a seeded bootstrap over the facts."""
    cases, random = cases.select(pl.col(pl.Float64)), np.random.default_rng(0)
    if (count := len(cases)) < 2:
        return dict.fromkeys(summarise(cases))
    # Each fact's metrics, and then whether it has them.
    terms = np.hstack([cases.fill_null(0).to_numpy(), cases.select(pl.all().is_not_null()).to_numpy()])
    drawn = [np.bincount(random.integers(count, size=count), minlength=count) @ terms for _ in range(_RESAMPLES)]
    sums, counts = (pl.DataFrame(half, cases.columns, orient="row") for half in np.hsplit(np.array(drawn), 2))
    draws = _with_score((sums / counts).fill_nan(None))
    low, high = (draws.quantile(share).row(0, named=True) for share in (0.025, 0.975))
    return {name: None if low[name] is None else (low[name], high[name]) for name in low}


def _with_score(means: pl.DataFrame) -> pl.DataFrame:
    """Score is the harmonic mean of the papers' three."""
    score = 3 / pl.sum_horizontal(1 / pl.col(_PAPERS), ignore_nulls=False)
    return means.select(*_PAPERS, score.alias("score"), pl.exclude(_PAPERS))


def evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` of the items, spread from first to last."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
