"""From a row for each fact to the figures of a run."""

import math
from statistics import harmonic_mean

import polars as pl

Metrics = dict[str, float | None]


def summarise(cases: pl.DataFrame, perplexity: float) -> Metrics:
    """Means over the facts that have each metric. Score is the harmonic mean of the papers' three."""
    means = cases.mean().row(0, named=True)
    papers = {name: means.pop(name) for name in ("efficacy", "generalization", "specificity")}
    score = None if None in papers.values() else float(harmonic_mean(list(papers.values())))
    # JSON has no infinity, which a collapsed model can reach.
    return papers | {"score": score} | means | {"perplexity": perplexity if math.isfinite(perplexity) else None}
