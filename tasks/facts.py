"""The table of facts."""

from factwright.facts.reading import locate_facts, read_facts
from factwright.facts.record import Fact
from factwright.facts.table import FACTS_FILE, facts_table, read_facts_table
from factwright.settings.schema import FactSettings
from factwright.store import Entry, source_key
from factwright.tasks.caching import stored


def facts_task(settings: FactSettings) -> Entry:
    source = source_key(str(locate_facts(settings.source)))
    entry = Entry.keyed("facts", source, settings.model_dump(exclude={"source"}))
    return stored(entry, lambda folder: facts_table(read_facts(settings)).write_parquet(folder / FACTS_FILE))


def facts_of(entry: Entry) -> list[Fact]:
    return read_facts_table(entry.folder / FACTS_FILE)
