"""Every metric of one model state beside another's, on the same facts and text."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import polars as pl

from factwright.evaluation.cases import with_locality
from factwright.evaluation.generation import GENERATION_SCHEMA
from factwright.evaluation.summary import Intervals, Metrics, evenly, intervals, summarise
from factwright.facts.record import Fact
from factwright.facts.table import facts_table
from factwright.files import write_json, write_table
from factwright.settings.schema import EvaluationSettings
from factwright.statistics.corpus import Text, take_tokens
from factwright.tasks.evaluation import (
    ModelState,
    cases_task,
    drift_task,
    generation_task,
    number_of,
    perplexity_task,
    table_of,
)

METRICS_FILE = "metrics.json"
CASES_FILE = "cases.parquet"

# Facts are scored in tasks of this many: the most that a killed run loses, and that an appended row rescores.
_FACTS_PER_TASK = 500


class Report(TypedDict):
    facts: int
    before: Metrics
    after: Metrics
    intervals: dict[str, Intervals]
    seconds: dict[str, float]


def compare(
    before: ModelState, after: ModelState, facts: Sequence[Fact], text: Text, settings: EvaluationSettings
) -> tuple[Report, pl.DataFrame]:
    """The figures, with no seconds yet, and a row for each fact."""
    unedited, edited = (_cases(state, facts, settings) for state in (before, after))
    cases = {"before": with_locality(unedited, unedited), "after": with_locality(edited, unedited)}
    drift = number_of(drift_task(before, after, take_tokens(iter(text), settings.drift_tokens, set())))
    report = Report(
        facts=len(facts),
        before=summarise(cases["before"], perplexity=number_of(perplexity_task(before, text)), kl_drift=0),
        after=summarise(cases["after"], perplexity=number_of(perplexity_task(after, text)), kl_drift=drift),
        intervals={when: intervals(table) for when, table in cases.items()},
        seconds={},
    )
    columns = [table.select(pl.all().name.suffix(f"_{when}")) for when, table in cases.items()]
    names = facts_table(facts).select("row", "prompt", "subject", "target", "old_answer")
    return report, names.hstack(columns[0]).hstack(columns[1])


def write_comparison(out: Path, report: Report, cases: pl.DataFrame, seconds: dict[str, float]) -> None:
    stages = ("statistics", "rephrase", "edit", "evaluate")
    report["seconds"] = {stage: round(seconds.get(stage, 0.0), 2) for stage in stages}
    write_table(out / CASES_FILE, cases)
    write_json(out / METRICS_FILE, report)


def _cases(state: ModelState, facts: Sequence[Fact], settings: EvaluationSettings) -> pl.DataFrame:
    starts = range(0, max(len(facts), 1), _FACTS_PER_TASK)
    scores = pl.concat(table_of(cases_task(state, facts[start : start + _FACTS_PER_TASK])) for start in starts)
    chosen = evenly([fact for fact in facts if fact.generation_prompts], settings.generation_facts)
    generation = pl.concat(
        [pl.DataFrame(schema=GENERATION_SCHEMA)]
        + [
            table_of(generation_task(state, chosen[start : start + _FACTS_PER_TASK], settings.references))
            for start in range(0, len(chosen), _FACTS_PER_TASK)
        ]
    )
    rows = pl.Series("row", [fact.row for fact in facts], pl.Int64)
    return scores.with_columns(rows).join(generation, "row", "left", maintain_order="left").drop("row")
