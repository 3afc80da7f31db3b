"""The flow that scores a run: every fact it holds, on the final model and on the unedited one."""

from pathlib import Path

import polars as pl
from prefect import flow

from factwright.editing.patch import PATCH_FILE, Patch
from factwright.facts.table import FACTS_FILE, read_facts_table
from factwright.files import write_table
from factwright.flows.baselines import holding
from factwright.flows.figures import Report, compare, with_old_answers, with_rounds, write_figures
from factwright.flows.retention import RETENTION_FILE, retention_table
from factwright.flows.timing import timed
from factwright.rephrasing.table import read_rephrasings
from factwright.report.page import write_report
from factwright.settings.schema import Settings
from factwright.statistics.entries import text_of
from factwright.store import Entry
from factwright.tasks.evaluation import ModelState
from factwright.tasks.models import base_model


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
        retention = retention_table(model, patch, written, settings.evaluation.retention_facts)
        write_table(out / RETENTION_FILE, retention)
        cases = with_rounds(cases, patch.header.round_sizes if patch else [len(written)])
        write_report(out, report, settings.model_dump(), cases=cases, retention=retention, **tables)
    write_figures(out, report, cases, seconds)
    return report
