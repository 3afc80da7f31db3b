"""The flow that scores a run: every fact it holds, on the final model and on the unedited one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import polars as pl
from prefect import flow

from factwright.editing.patch import PATCH_FILE, Patch
from factwright.evaluation.summary import evenly
from factwright.facts.record import Fact
from factwright.facts.table import FACTS_FILE, read_facts_table
from factwright.files import write_table
from factwright.flows.baselines import holding
from factwright.flows.comparison import Report, compare, round_numbers, with_old_answers, with_rounds, write_comparison
from factwright.flows.timing import timed
from factwright.model.language_model import LanguageModel
from factwright.rephrasing.table import read_rephrasings
from factwright.report.page import write_report
from factwright.settings.schema import Settings
from factwright.statistics.entries import text_of
from factwright.store import Entry
from factwright.tasks.evaluation import ModelState, cases_task, table_of
from factwright.tasks.models import base_model

RETENTION_FILE = "retention.parquet"

_RETENTION_SCHEMA = pl.Schema(
    {
        "after_round": pl.Int64(),
        "row": pl.Int64(),
        "round": pl.Int64(),
        "efficacy": pl.Float64(),
        "answer_accuracy": pl.Float64(),
    }
)


@flow
def evaluate(settings: Settings, run: Path, text: Entry, seconds: dict[str, float], out: Path) -> Report:
    """Writes to `out` the figures of `run`. `seconds` are the earlier stages'."""
    seconds = dict(seconds)
    with timed(seconds, "evaluate"):
        model, patch = base_model(settings), Patch.load(run / PATCH_FILE) if settings.changes_weights else None
        written = with_old_answers(ModelState.unedited(model), read_facts_table(run / FACTS_FILE))
        report, cases = compare(
            ModelState.unedited(model),
            [(ModelState.patched(model, patch) if patch else holding(settings, written), len(written))],
            written,
            read_rephrasings(run),
            text_of(text, "perplexity"),
            settings.evaluation,
        )
        tables = {
            name: pl.read_parquet(run / f"{name}.parquet", glob=False) for name in ("facts", "rounds", "set_aside")
        }
        report["set_aside"] = tables["set_aside"]["row"].to_list()
        scored = _retention(model, patch, written, settings.evaluation.retention_facts) if patch else []
        write_table(out / RETENTION_FILE, retention := pl.concat([pl.DataFrame(schema=_RETENTION_SCHEMA), *scored]))
        cases = with_rounds(cases, patch.header.round_sizes if patch else [len(written)])
        write_report(out, report, settings.model_dump(), cases=cases, retention=retention, **tables)
    write_comparison(out, report, cases, seconds)
    return report


def _retention(model: LanguageModel, patch: Patch, facts: Sequence[Fact], count: int) -> list[pl.DataFrame]:
    """After each round, `count` of its facts and `count` earlier ones: the same cost for every round."""
    tables, rounds = [], round_numbers(patch.header.round_sizes)
    bounds = pairwise(accumulate(patch.header.round_sizes if count else [], initial=0))
    steps = zip(bounds, patch.header.round_keys, patch.replay(model), strict=False)
    for number, ((start, end), key, weights) in enumerate(steps, start=1):
        chosen = evenly(range(start), count) + evenly(range(start, end), count)
        state = ModelState.after_round(model, weights, key, patch.header.restraint)
        scores = table_of(
            cases_task(state, [replace(facts[i], paraphrases=(), neighbours=(), consequences=()) for i in chosen])
        )
        places = pl.DataFrame(
            [(number, facts[i].row, rounds[i]) for i in chosen], list(_RETENTION_SCHEMA.items())[:3], orient="row"
        )
        tables.append(places.hstack(scores.select("efficacy", "answer_accuracy")))
    return tables
