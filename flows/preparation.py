"""What a run's rounds start from, whether they build on each other or not."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from factwright.editing.checks import check_rephrasings
from factwright.editing.edits import edits_of
from factwright.editing.rounds import RoundEditor
from factwright.facts.record import Edit, Fact
from factwright.flows.statistics import Statistics
from factwright.rephrasing.table import read_rephrasings, rephrasings_table
from factwright.settings.schema import Settings
from factwright.statistics.entries import moments_of
from factwright.store import Entry
from factwright.tasks.editing import prefixes_of, prefixes_task, targets_task
from factwright.tasks.facts import facts_of
from factwright.tasks.models import base_model


@dataclass(frozen=True)
class Inputs:
    """The earlier stages' results."""

    facts: Entry
    rephrasings: Path | None
    statistics: Statistics

    def rephrasings_table(self) -> pl.DataFrame:
        return read_rephrasings(self.rephrasings) if self.rephrasings else rephrasings_table([])


@dataclass(frozen=True)
class Prepared:
    inputs: Inputs
    editor: RoundEditor
    prefixes: Entry
    facts: list[Fact]
    edits: list[Edit]

    def search(self, numbers: Iterable[int], previous: str) -> Entry:
        edits = [self.edits[number] for number in numbers]
        return targets_task(self.editor, previous, edits, self.inputs.statistics.gradients)


def prepare(settings: Settings, inputs: Inputs) -> Prepared:
    model, facts = base_model(settings), facts_of(inputs.facts)
    edits = edits_of(facts, inputs.rephrasings_table()["rephrasings"].to_list(), settings)
    check_rephrasings(model, zip(facts, (edit.rephrasings for edit in edits), strict=True), settings)
    prefixes = prefixes_task(model, settings)
    moments, gradients = moments_of(inputs.statistics.moments), moments_of(inputs.statistics.gradients)
    editor = RoundEditor(model, settings, moments, prefixes_of(prefixes), gradients)
    return Prepared(inputs, editor, prefixes, facts, edits)
