"""The stages of dvc.yaml. Each runs a flow on the earlier stages' outputs, and copies out what it stored.

DVC deletes a stage's outputs before it runs, so work is resumed from the store and never from them. A stage
imports its own flow alone, because each is a process and the first needs no torch.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from factwright.errors import GuardStopError, InputError
from factwright.files import check_writable, write_json, write_table
from factwright.flows.server import prefect_api
from factwright.flows.timing import timed
from factwright.rephrasing.table import read_rephrasings, rephrasings_table
from factwright.settings.schema import Settings
from factwright.store import Entry, store_folder

if TYPE_CHECKING:
    from factwright.flows.comparison import Report

FACTS = Path("data/facts")
REPHRASINGS = Path("data/rephrasings.parquet")
TEXT = Path("data/statistics/text")
MOMENTS = Path("data/statistics/moments")
ROUNDS = Path("data/rounds")
RUN = Path("data/run")
PLOTS = Path("data/plots")  # DVC plots CSV and cannot read parquet.
TIMINGS = Path("data/timings")


def run_stage(name: str, settings: Settings) -> "Report | None":
    """The last stage gives the run's figures."""
    check_writable(store_folder())
    if name == "evaluate":
        return _evaluate(settings)
    {"facts": _facts, "rephrase": _rephrase, "statistics": _statistics, "edit": _edit}[name](settings)
    return None


def _facts(settings: Settings) -> None:
    from factwright.flows.facts import load_facts

    with prefect_api():
        load_facts(settings).copy_to(FACTS)


def _rephrase(settings: Settings) -> None:
    seconds: dict[str, float] = {}
    table = rephrasings_table([])
    if settings.rephrase.count:
        from factwright.flows.rephrasing import rephrase_facts

        with prefect_api(), timed(seconds, "rephrase"):
            table = read_rephrasings(rephrase_facts(settings, Entry.open(FACTS)))
    write_table(REPHRASINGS, table)
    write_json(TIMINGS / "rephrase.json", seconds)


def _statistics(settings: Settings) -> None:
    from factwright.editing.checks import fit_to_model
    from factwright.flows.statistics import key_statistics

    settings = fit_to_model(settings)
    seconds: dict[str, float] = {}
    with prefect_api(), timed(seconds, "statistics"):
        statistics = key_statistics(settings)
        statistics.text.copy_to(TEXT)
        statistics.moments.copy_to(MOMENTS)
    write_json(TIMINGS / "statistics.json", seconds)


def _edit(settings: Settings) -> None:
    from factwright.editing.checks import check_facts, fit_to_model
    from factwright.flows.editing import edit_rounds
    from factwright.flows.outputs import ROUNDS_FILE
    from factwright.flows.preparation import Inputs
    from factwright.flows.statistics import Statistics
    from factwright.tasks.facts import facts_of
    from factwright.tasks.models import base_model
    from factwright.tasks.statistics import moments_entry

    facts, statistics = Entry.open(FACTS), Statistics(Entry.open(TEXT), Entry.open(MOMENTS))
    settings = fit_to_model(settings)
    model = base_model(settings)
    check_facts(model, facts_of(facts), settings)
    # DVC cannot see that a branch on the hub has moved.
    if statistics.moments.key != moments_entry(model, statistics.text, settings).key:
        raise InputError(
            f"{MOMENTS} was computed for other weights or layers than {settings.model.name} has now. "
            "Set model.revision to the commit it was made for, or run `dvc repro --force statistics`."
        )
    seconds: dict[str, float] = {}
    with prefect_api(), timed(seconds, "edit"):
        outcome = edit_rounds(settings, Inputs(facts, REPHRASINGS, statistics), RUN)
        for name, entry in outcome.entries.items():
            entry.copy_to(ROUNDS / name)
    write_json(TIMINGS / "edit.json", seconds)
    write_table(
        PLOTS / "rounds.csv",
        pl.read_parquet(RUN / ROUNDS_FILE).select("total_facts", "perplexity_ratio", "target_loss"),
    )
    if outcome.stopped:
        raise GuardStopError(outcome.stopped)


def _evaluate(settings: Settings) -> "Report":
    from factwright.flows.evaluation import evaluate

    seconds: dict[str, float] = {}
    for stage in ("statistics", "rephrase", "edit"):
        seconds |= json.loads((TIMINGS / f"{stage}.json").read_bytes())
    with prefect_api():
        report = evaluate(settings, RUN, Entry.open(FACTS), Entry.open(TEXT), seconds)
    rows = [
        {"metric": f"{metric}, {when}", "percent": figures[metric]}
        for metric in report["before"]
        for when, figures in (("before", report["before"]), ("after", report["after"]))
        if metric not in ("perplexity", "kl_drift", "fluency")
    ]
    write_table(PLOTS / "metrics.csv", pl.DataFrame(rows).drop_nulls())
    return report
