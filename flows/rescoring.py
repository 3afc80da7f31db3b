"""Scoring a finished run, or any checkpoint, outside the run that made it: what `factwright evaluate` does."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
from prefect import flow

from factwright.editing.patch import PATCH_FILE, Patch
from factwright.errors import InputError
from factwright.facts.reading import read_facts
from factwright.facts.record import Fact
from factwright.facts.table import FACTS_FILE, read_facts_table
from factwright.flows.baselines import holding
from factwright.flows.figures import Report, compare, write_figures
from factwright.flows.run import checked
from factwright.flows.timing import timed
from factwright.model.loading import load_model
from factwright.rephrasing.table import REPHRASINGS_FILE, read_rephrasings, rephrasings_table
from factwright.runs import RECORD_FILE, prompting_recipe
from factwright.settings.parsing import flatten, make_settings
from factwright.settings.schema import ModelSettings, Settings
from factwright.statistics.entries import text_of
from factwright.tasks.evaluation import ModelState
from factwright.tasks.models import base_model
from factwright.tasks.statistics import text_task


def run_evaluation(target: str, values: Mapping[str, Any], out: Path | str) -> Report:
    """Score `target` beside its base model, and write the figures to `out`.

    For a run's folder, `values` change the run's own settings, and the facts are the run's unless they name
    others. For a checkpoint they must name the facts and the base model.
    """
    values, out, patch_file = dict(flatten(values)), Path(out), Path(target) / PATCH_FILE
    if (out / PATCH_FILE).exists() or (out / RECORD_FILE).exists():
        raise InputError(f"{out} holds a run, whose own figures would be overwritten. Choose another --out.")
    patch = Patch.load(patch_file) if patch_file.exists() else None
    if recipe := patch.header.recipe if patch else prompting_recipe(Path(target)):
        recorded = dict(flatten(recipe)) | {"guard.questions": None}
        if patch:
            recorded |= {"model.name": patch.header.base_name, "model.revision": patch.header.base_revision}
        for section, source in (("facts.", "facts.source"), ("model.", "model.name")):
            if source in values:
                recorded = {key: value for key, value in recorded.items() if not key.startswith(section)}
        settings = make_settings(recorded | values)
    elif {"facts.source", "model.name"} <= values.keys():
        settings = make_settings(values)
    else:
        raise InputError(
            f"{target} has no {PATCH_FILE}. Give a run's folder; or, for a checkpoint, also give --facts and the "
            "--model that it was made from."
        )
    if "facts.source" in values:
        facts = read_facts(settings.facts)
    else:
        facts = read_facts_table(Path(target) / FACTS_FILE)[: settings.facts.limit]
    shown = Path(target) / REPHRASINGS_FILE
    rephrasings = read_rephrasings(shown) if shown.exists() else rephrasings_table([])
    with checked(settings, facts, out) as settings:
        model = base_model(settings)
        if patch:
            edited = ModelState.patched(model, patch)
        elif recipe:
            edited = holding(settings, read_facts_table(Path(target) / FACTS_FILE))
        else:
            edited = ModelState.unedited(
                load_model(ModelSettings(name=target, precision=settings.model.precision), settings.hardware)
            )
            if edited.model.tokenizer.get_vocab() != model.tokenizer.get_vocab():
                raise InputError(
                    f"{target} has another vocabulary than {settings.model.name}. Give its base as --model."
                )
        return _score(settings, edited, facts, rephrasings, out)


def _score(settings: Settings, edited: ModelState, facts: list[Fact], rephrasings: pl.DataFrame, out: Path) -> Report:
    # A closure, since Prefect would try to send a model given as a parameter to its server.
    @flow
    def score(settings: Settings) -> Report:
        model = base_model(settings)
        seconds: dict[str, float] = {}
        with timed(seconds, "statistics"):
            text = text_of(text_task(model, settings.corpus), "perplexity")
        with timed(seconds, "evaluate"):
            report, cases = compare(
                ModelState.unedited(model), [(edited, len(facts))], facts, rephrasings, text, settings.evaluation
            )
        write_figures(out, report, cases, seconds)
        return report

    return score(settings)
