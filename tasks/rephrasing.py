"""The table of rephrasings. Each reply behind it is an entry of its own, kept as it arrives."""

import json
from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path

from factwright.errors import InputError
from factwright.facts.record import Fact
from factwright.files import write_json
from factwright.model.language_model import LanguageModel
from factwright.model.loading import load_model
from factwright.rephrasing.gathering import rephrase, spare_words
from factwright.rephrasing.local import LocalSource
from factwright.rephrasing.request import Source
from factwright.rephrasing.table import REPHRASINGS_FILE, rephrasings_table
from factwright.settings.presets import REPHRASING_MODEL
from factwright.settings.schema import ModelSettings, Settings
from factwright.store import REVISIONS, Entry, recording
from factwright.tasks.caching import stored
from factwright.tasks.models import base_model

_REPLIES_FILE = "replies.json"


def rephrasings_task(settings: Settings, facts: Sequence[Fact]) -> Entry:
    source = _source(settings)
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


def _source(settings: Settings) -> Source:
    if settings.rephrase.endpoint:
        from factwright.rephrasing.endpoint import EndpointSource  # The openai package takes a second to import.

        return EndpointSource(settings.rephrase)
    return LocalSource(partial(_local_model, settings), settings.rephrase.temperature)


def _local_model(settings: Settings) -> LanguageModel:
    if settings.rephrase.model == "self":
        return base_model(settings)
    writer = ModelSettings(name=settings.rephrase.model or REPHRASING_MODEL, revision=settings.rephrase.revision)
    try:
        return load_model(writer, settings.hardware)
    except InputError as error:
        raise InputError(f"rephrase.model: {error} A server's model also needs rephrase.endpoint.") from error
