"""The flow that scores a patch: every fact it holds, on the final model and on the unedited one."""

import time
from pathlib import Path
from typing import TypedDict

import polars as pl
from prefect import flow

from factwright.editing.patch import PATCH_FILE, Patch
from factwright.evaluation.summary import Metrics, summarise
from factwright.facts.table import facts_table
from factwright.files import replacing, write_json
from factwright.settings.schema import Settings
from factwright.store import Entry
from factwright.tasks.evaluation import ModelState, cases_of, cases_task, perplexity_of, perplexity_task
from factwright.tasks.facts import facts_of
from factwright.tasks.models import base_model
from factwright.tasks.statistics import text_of

METRICS_FILE = "metrics.json"
CASES_FILE = "cases.parquet"

# Facts are scored in tasks of this many: the most that a killed run loses, and that an appended row rescores.
_FACTS_PER_TASK = 500


class Report(TypedDict):
    facts: int
    before: Metrics
    after: Metrics
    seconds: dict[str, float]


@flow
def evaluate(settings: Settings, facts: Entry, text: Entry, out: Path, seconds: dict[str, float]) -> Report:
    """Reads the patch in `out` and writes the figures beside it. `seconds` are the earlier stages'."""
    began = time.perf_counter()
    model, patch = base_model(settings), Patch.load(out / PATCH_FILE)
    written = facts_of(facts)[: sum(patch.header.round_sizes)]
    states = dict.fromkeys(["before", "after"], ModelState.unedited(model))
    if patch.rounds:
        states["after"] = ModelState(model, patch.weights(model), patch.header.round_keys[-1])

    rounds = [number for number, size in enumerate(patch.header.round_sizes, start=1) for _ in range(size)]
    table = facts_table(written).select(
        "row", pl.Series("round", rounds, pl.Int64), "prompt", "subject", "target", "old_answer"
    )
    starts = range(0, max(len(written), 1), _FACTS_PER_TASK)
    metrics = {}
    for name, state in states.items():
        cases = pl.concat(cases_of(cases_task(state, written[i : i + _FACTS_PER_TASK])) for i in starts)
        metrics[name] = summarise(cases, perplexity_of(perplexity_task(state, text_of(text, "perplexity"))))
        table = table.hstack(cases.select(pl.all().name.suffix(f"_{name}")))

    with replacing(out / CASES_FILE) as temporary:
        table.write_parquet(temporary)
    spent = {"statistics": 0.0, "rephrase": 0.0, "edit": 0.0} | seconds | {"evaluate": time.perf_counter() - began}
    report = Report(
        facts=len(written),
        before=metrics["before"],
        after=metrics["after"],
        seconds={stage: round(value, 2) for stage, value in spent.items()},
    )
    write_json(out / METRICS_FILE, report)
    return report
