"""The table of rephrasings. Each reply behind it is an entry of its own, kept as it arrives."""

import json
from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path

from factwright.facts.record import Fact
from factwright.files import write_json
from factwright.rephrasing.gathering import rephrase, spare_words
from factwright.rephrasing.sources import source_for
from factwright.rephrasing.table import REPHRASINGS_FILE, rephrasings_table
from factwright.settings.schema import Settings
from factwright.store import REVISIONS, Entry, recording
from factwright.tasks.caching import stored
from factwright.tasks.models import base_model

_REPLIES_FILE = "replies.json"


def rephrasings_task(settings: Settings, facts: Sequence[Fact]) -> Entry:
    source = source_for(settings, partial(base_model, settings))
    entry = Entry.keyed(
        "rephrasings",
        REVISIONS["reply"],
        None if all(fact.rephrasings for fact in facts) else source.identity(),
        settings.rephrase.model_dump(include={"count", "share", "attempts", "seed"}),
        spare_words(settings.rephrase),
        [(fact.row, astuple(fact.edit), fact.relation, fact.rephrasings) for fact in facts],
    )

    def write(folder: Path) -> None:
        with recording() as replies:
            rephrasings_table(rephrase(facts, source, settings.rephrase)).write_parquet(folder / REPHRASINGS_FILE)
        write_json(folder / _REPLIES_FILE, sorted(reply.key for reply in replies))

    # The replies are in use for as long as the table is: they spare the next, longer table their requests.
    for key in json.loads((stored(entry, write).folder / _REPLIES_FILE).read_bytes()):
        if (reply := Entry.in_store("reply", key)).is_whole():
            reply.note_use()
    return entry
