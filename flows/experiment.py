"""An experiment: a run for each of its rows, all on one store, and their results as a table and a plot."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from factwright.editing.checks import fit_to_model
from factwright.errors import GuardStopError
from factwright.experiments.plan import Plan, Row
from factwright.experiments.plots import markdown, plot_curves, plot_metrics, plot_spectra
from factwright.experiments.spectra import history_spectra
from factwright.facts.reading import read_facts
from factwright.files import write_table
from factwright.flows.editing import edit_rounds
from factwright.flows.facts import load_facts
from factwright.flows.publishing import METRICS_FILE, STOPPED
from factwright.flows.rephrasing import rephrase_facts
from factwright.flows.run import checked, gather_inputs, run_edit
from factwright.flows.session import session
from factwright.progress import progress
from factwright.rephrasing.table import REPHRASINGS_FILE, read_rephrasings
from factwright.settings.parsing import given_values, make_settings
from factwright.statistics.entries import moments_of
from factwright.tasks.editing import round_of
from factwright.tasks.workers import in_turn


def run_experiment(plan: Plan, out: Path) -> str:
    """Leaves `table.parquet`, `plot.png` and each row's run in `out`, and gives a summary in Markdown."""
    for row in plan.rows:  # A bad last row is found before the first one's hours.
        read_facts(row.settings.facts)
        fit_to_model(row.settings)
        if plan.spectra:
            row.settings.refuse_baseline("a figure of spectra")
    tables = []
    with session(plan.rows[0].settings.hardware), progress(plan.title, len(plan.rows), "runs") as bar:
        rows, jobs = _on_equal_terms([_in_one_process(row) for row in plan.rows], out), []
        for number, (row, previous) in enumerate(zip(rows, [None, *rows], strict=False), start=1):
            folder = out.absolute() / "runs" / f"{number:02}"
            first = not previous or previous.settings.facts != row.settings.facts
            jobs.append(partial(_spectra, row, folder) if plan.spectra else partial(_metrics, row, folder, first))
        for row, table in zip(rows, in_turn("row", jobs), strict=True):
            tables.append(table.insert_column(0, pl.lit(row.data).alias("data")))
            bar.update()
    table = pl.concat(tables, how="vertical_relaxed")
    write_table(out / "table.parquet", table)
    if plan.spectra:
        plot_spectra(table, plan.spectra, plan.title, out / "plot.png")
        counts = table.drop_nulls().group_by("row", maintain_order=True).agg((~pl.col("detected")).sum(), pl.len())
        return "\n".join(
            f"- {name}: the detector fell back in {some} of {every} spectra" for name, some, every in counts.rows()
        )
    (plot_curves if plan.curve else plot_metrics)(table, plan.metrics, plan.title, out / "plot.png")
    if plan.curve:
        named = pl.format("{}, {} at once", "row", "round_size")
        table = table.with_columns(
            row=pl.when(row="Unedited").then(pl.format("Unedited, {} facts", "facts")).otherwise(named)
        )
    return markdown(table, plan.metrics)


def _in_one_process(row: Row) -> Row:
    """Workers take whole rows, so a row has none of its own."""
    alone = {"hardware.workers": None, "hardware.cluster": None}
    return replace(row, settings=make_settings(given_values(row.settings) | alone))


def _on_equal_terms(rows: Sequence[Row], out: Path) -> list[Row]:
    """A test prompt that any row is shown as a rephrasing is left out for every row."""
    rephrasing = {
        (row.settings.facts, row.settings.rephrase, row.settings.model): row.settings
        for row in rows
        if row.settings.rephrase.count
    }
    if not rephrasing:
        return list(rows)
    sources = [rephrase_facts(settings, load_facts(settings)) for settings in rephrasing.values()]
    sources += sorted({Path(row.settings.evaluation.exclude) for row in rows if row.settings.evaluation.exclude})
    write_table(out / REPHRASINGS_FILE, pl.concat(map(read_rephrasings, sources)))
    exclusion = {"evaluation.exclude": str(out / REPHRASINGS_FILE)}
    return [replace(row, settings=make_settings(given_values(row.settings) | exclusion)) for row in rows]


def _metrics(row: Row, folder: Path, with_unedited: bool) -> pl.DataFrame:
    stopped = False
    try:
        run_edit(row.settings, folder)
    except GuardStopError:  # The rounds before the stop are written and scored.
        stopped, folder = True, folder / STOPPED if (folder / STOPPED).exists() else folder
    report = json.loads((folder / METRICS_FILE).read_bytes())
    name = f"{row.name} (stopped at {report['facts']} facts)" if stopped else row.name
    counts = {
        "facts": report["facts"],
        "round_size": row.settings.round_size,
        "prompts_left_out": report["prompts_left_out"],
    }

    def figures(label: str, when: str) -> dict[str, Any]:
        ends = {
            f"{metric}_{end}": interval and interval[side]
            for metric, interval in report["intervals"][when].items()
            for side, end in enumerate(("low", "high"))
        }
        return {"row": label, **counts, **report[when], **ends}

    rows = [figures("Unedited", "before")] * with_unedited + [figures(name, "after")]
    return pl.DataFrame(rows).with_columns(pl.exclude("row", *counts).cast(pl.Float64))


def _spectra(row: Row, folder: Path) -> pl.DataFrame:
    with checked(row.settings, read_facts(row.settings.facts), folder) as settings:
        inputs = gather_inputs(settings, {})
        outcome = edit_rounds(settings, inputs, folder)
    if outcome.stopped:
        raise GuardStopError(outcome.stopped)
    solutions = [entry for entry in outcome.entries.values() if entry.kind == "round"]
    return pl.concat(
        history_spectra(moment, (round_of(entry, [layer]).keys[layer] for entry in solutions), settings.fusion).select(
            pl.lit(row.name).alias("row"), pl.lit(layer, pl.Int64).alias("layer"), pl.all()
        )
        for layer, moment in sorted(moments_of(inputs.statistics.moments).items())
    )
