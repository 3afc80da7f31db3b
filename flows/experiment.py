"""An experiment: a run for each of its rows, all on one store, and their results as a table and a plot."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from factwright.editing.checks import fit_to_model
from factwright.errors import GuardStopError
from factwright.experiments.plan import Plan, Row
from factwright.experiments.plots import markdown, plot_metrics, plot_spectra
from factwright.experiments.spectra import history_spectra
from factwright.facts.reading import read_facts
from factwright.files import write_table
from factwright.flows.comparison import METRICS_FILE
from factwright.flows.editing import edit_rounds
from factwright.flows.facts import load_facts
from factwright.flows.run import checked, run_edit
from factwright.flows.server import prefect_api
from factwright.flows.statistics import key_statistics
from factwright.progress import progress
from factwright.tasks.editing import round_of
from factwright.tasks.statistics import moments_of


def run_experiment(plan: Plan, out: Path) -> str:
    """Leaves `table.parquet`, `plot.png` and each row's run in `out`, and gives a summary in Markdown."""
    for row in plan.rows:  # A bad last row is found before the first one's hours.
        read_facts(row.settings.facts)
        fit_to_model(row.settings)
    tables = []
    with prefect_api(), progress(plan.title, len(plan.rows), "runs") as bar:
        for number, row in enumerate(plan.rows, start=1):
            folder = out / "runs" / f"{number:02}"
            if plan.spectra:
                table = _spectra(row, folder)
            else:
                table = _metrics(row, folder, with_unedited=number == 1 or plan.rows[number - 2].data != row.data)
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
    plot_metrics(table, plan.title, out / "plot.png")
    return markdown(table)


def _metrics(row: Row, folder: Path, with_unedited: bool) -> pl.DataFrame:
    name = row.name
    with suppress(GuardStopError):  # The rounds before the stop are written and scored.
        run_edit(row.settings, folder)
    report = json.loads((folder / METRICS_FILE).read_bytes())
    if report["facts"] < len(read_facts(row.settings.facts)):
        name += f" (stopped at {report['facts']} facts)"

    def figures(label: str, when: str) -> dict[str, Any]:
        ends = {
            f"{metric}_{end}": interval and interval[side]
            for metric, interval in report["intervals"][when].items()
            for side, end in enumerate(("low", "high"))
        }
        return {"row": label, "facts": report["facts"], **report[when], **ends}

    rows = [figures("Unedited", "before")] * with_unedited + [figures(name, "after")]
    return pl.DataFrame(rows).with_columns(pl.exclude("row", "facts").cast(pl.Float64))


def _spectra(row: Row, folder: Path) -> pl.DataFrame:
    with checked(row.settings, read_facts(row.settings.facts), folder) as settings:
        statistics = key_statistics(settings)
        outcome = edit_rounds(settings, load_facts(settings), statistics, folder)
    if outcome.stopped:
        raise GuardStopError(outcome.stopped)
    solutions = [entry for entry in outcome.entries.values() if entry.kind == "round"]
    return pl.concat(
        history_spectra(moment, (round_of(entry, [layer]).keys[layer] for entry in solutions), settings.fusion).select(
            pl.lit(row.name).alias("row"), pl.lit(layer, pl.Int64).alias("layer"), pl.all()
        )
        for layer, moment in sorted(moments_of(statistics.moments).items())
    )
