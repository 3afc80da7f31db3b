"""The stages of dvc.yaml. Each runs a flow on the earlier stages' outputs, and copies out what it stored.

DVC deletes a stage's outputs before it runs, so work is resumed from the store and never from them. A stage
imports its own flow alone, because each is a process and the first needs no torch.
"""

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from factwright.errors import InputError
from factwright.files import check_writable, visible_files, write_json, write_table
from factwright.flows.publishing import LOST_FILE, stop_error
from factwright.flows.timing import timed
from factwright.pins import Pins
from factwright.settings.schema import Settings
from factwright.store import Entry, copy_entries, recording, store_folder

if TYPE_CHECKING:
    from factwright.flows.figures import Report

FACTS = Path("data/facts")
REPHRASINGS = Path("data/rephrasings.parquet")
REPLIES = Path("data/replies")
TEXT = Path("data/statistics/text")
MOMENTS = Path("data/statistics/moments")
GRADIENTS = Path("data/statistics/gradients")
ROUNDS = Path("data/rounds")
EDIT = Path("data/edit")
SCORES = Path("data/scores")
EVALUATION = Path("data/evaluation")
RUN = Path("data/run")
PLOTS = Path("data/plots")  # DVC plots CSV and cannot read parquet.
TIMINGS = Path("data/timings")


def run_stage(name: str, settings: Settings) -> Report | None:
    """The stage that scores gives the run's figures."""
    check_writable(store_folder())
    settings = Pins(Path()).apply(settings)
    if name == "evaluate":
        return _evaluate(settings)
    stages = {"facts": _facts, "rephrase": _rephrase, "statistics": _statistics, "edit": _edit, "publish": _publish}
    stages[name](settings)
    return None


def _facts(settings: Settings) -> None:
    from factwright.flows.facts import load_facts
    from factwright.flows.session import session

    with session():
        load_facts(settings).copy_to(FACTS)


def _rephrase(settings: Settings) -> None:
    from factwright.rephrasing.table import read_rephrasings, rephrasings_table

    seconds: dict[str, float] = {}
    table = rephrasings_table([])
    REPLIES.mkdir(exist_ok=True)
    if settings.rephrase.count:
        from factwright.flows.rephrasing import rephrase_facts
        from factwright.flows.session import session

        with session(), timed(seconds, "rephrase"), recording() as used:
            table = read_rephrasings(rephrase_facts(settings, Entry.open(FACTS)))
            copy_entries(used, REPLIES)
    write_table(REPHRASINGS, table)
    write_json(TIMINGS / "rephrase.json", seconds)


def _statistics(settings: Settings) -> None:
    """Unless the layers are given, those of every method, so that no teammate's choice of method needs more."""
    from factwright.editing.checks import fit_to_model
    from factwright.flows.session import session
    from factwright.flows.statistics import key_statistics
    from factwright.model.loading import load_config
    from factwright.model.structure import shape_of
    from factwright.settings.parsing import given_values
    from factwright.settings.presets import default_layers
    from factwright.tasks.models import base_model
    from factwright.tasks.statistics import moments_task

    settings = fit_to_model(settings)
    chosen = "layers" in given_values(settings) or settings.corpus.moments
    shape = shape_of(load_config(settings.model))
    layers = (
        settings.solved_layers if chosen else sorted({*default_layers(shape), *default_layers(shape, natural=True)})
    )
    seconds: dict[str, float] = {}
    with session(settings.hardware), timed(seconds, "statistics"):
        statistics = key_statistics(settings, layers, layers)
        statistics.text.copy_to(TEXT)
        for named in (False, True):
            moments = moments_task(base_model(settings), statistics.text, settings.corpus, layers, named)
            for entry in moments.values():
                entry.copy_to(MOMENTS / entry.key)
        for layer, entry in statistics.gradients.items():
            entry.copy_to(GRADIENTS / str(layer))
    write_json(TIMINGS / "statistics.json", seconds)


def _edit(settings: Settings) -> None:
    import polars as pl

    from factwright.editing.checks import check_facts, check_questions, fit_to_model
    from factwright.editing.patch import PATCH_FILE
    from factwright.flows.baselines import edit_by_baseline
    from factwright.flows.editing import edit_rounds
    from factwright.flows.outputs import ROUNDS_FILE
    from factwright.flows.preparation import Inputs
    from factwright.flows.session import session
    from factwright.flows.statistics import Statistics
    from factwright.statistics.entries import moments_entries
    from factwright.tasks.facts import facts_of
    from factwright.tasks.models import base_model

    settings, facts, text = fit_to_model(settings), Entry.open(FACTS), Entry.open(TEXT)
    model = base_model(settings)
    check_facts(model, facts_of(facts), settings)
    check_questions(model, settings.guard)
    moments = moments_entries(model, text, settings.corpus, settings.solved_layers, settings.solve.names)
    for layer, entry in moments.items():
        if not (MOMENTS / entry.key).exists():
            raise InputError(
                f"{MOMENTS} was not computed for layer {layer} of {settings.model.name} as it is now. "
                "Run `dvc repro --force statistics`."
            )
    statistics = Statistics(
        text,
        {layer: Entry.open(MOMENTS / entry.key) for layer, entry in moments.items()},
        {layer: Entry.open(GRADIENTS / str(layer)) for layer in moments},
    )
    seconds: dict[str, float] = {}
    with session(settings.hardware), timed(seconds, "edit"):
        edit = edit_by_baseline if settings.is_baseline else edit_rounds
        outcome = edit(settings, Inputs(facts, REPHRASINGS, statistics), EDIT)
        for name, entry in outcome.entries.items():
            entry.copy_to(ROUNDS / name)
    write_json(TIMINGS / "edit.json", seconds)
    rounds = pl.read_parquet(EDIT / ROUNDS_FILE).filter("committed")
    write_table(PLOTS / "rounds.csv", rounds.select("total_facts", "perplexity_ratio", "target_loss"))
    if outcome.stopped:
        facts_held = rounds["total_facts"][-1] if len(rounds) else 0
        raise stop_error(outcome.stopped, EDIT, facts_held, RUN if (RUN / PATCH_FILE).exists() else None)


def _evaluate(settings: Settings) -> Report:
    import polars as pl

    from factwright.flows.evaluation import evaluate
    from factwright.flows.session import session

    seconds: dict[str, float] = {}
    for stage in ("statistics", "rephrase", "edit"):
        seconds |= json.loads((TIMINGS / f"{stage}.json").read_bytes())
    with session(settings.hardware), recording() as used:
        report = evaluate(settings, EDIT, Entry.open(TEXT), seconds, EVALUATION)
        copy_entries(used, SCORES)
    rows = [
        {"metric": f"{metric}, {when}", "percent": figures[metric]}
        for metric in report["before"]
        for when, figures in (("before", report["before"]), ("after", report["after"]))
        if metric not in ("perplexity", "kl_drift", "fluency")
    ]
    write_table(PLOTS / "metrics.csv", pl.DataFrame(rows).drop_nulls())
    return report


def _publish(_: Settings) -> None:
    """A stage of its own, so that DVC removes the last good model only once the next is finished."""
    RUN.mkdir(exist_ok=True)
    (RUN / LOST_FILE).unlink(missing_ok=True)  # A schedule's, about the run before.
    for file in (*visible_files(EDIT), *visible_files(EVALUATION)):
        shutil.copyfile(file, RUN / file.name)
