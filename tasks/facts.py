"""The table of facts."""

from pathlib import Path

import polars as pl

from factwright.facts.reading import checked_reading, locate_facts
from factwright.facts.record import Fact
from factwright.facts.table import (
    FACTS_FILE,
    SET_ASIDE_FILE,
    SET_ASIDE_SCHEMA,
    facts_table,
    read_facts_table,
    replaced_row,
)
from factwright.settings.schema import FactSettings
from factwright.store import Entry, source_key
from factwright.tasks.caching import stored


def facts_task(settings: FactSettings) -> Entry:
    source = source_key(str(locate_facts(settings.source)))
    entry = Entry.keyed("facts", source, settings.model_dump(exclude={"source"}))

    def write(folder: Path) -> None:
        reading = checked_reading(settings)
        facts_table(reading.written).write_parquet(folder / FACTS_FILE)
        rows: list[tuple[object, ...]] = [
            (row, None, None, None, f"Skipped: {problem}") for row, problem in reading.problems.items()
        ]
        rows += [replaced_row(fact, row) for fact, row in reading.repeats]
        pl.DataFrame(rows, SET_ASIDE_SCHEMA, orient="row").write_parquet(folder / SET_ASIDE_FILE)

    return stored(entry, write)


def left_out_of(entry: Entry) -> pl.DataFrame:
    return pl.read_parquet(entry.folder / SET_ASIDE_FILE, glob=False)


def facts_of(entry: Entry) -> list[Fact]:
    return read_facts_table(entry.folder / FACTS_FILE)
