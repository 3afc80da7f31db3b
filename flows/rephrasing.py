"""The flow that rephrases the facts."""

from pathlib import Path

from prefect import flow

from factwright.rephrasing.table import REPHRASINGS_FILE
from factwright.settings.schema import Settings
from factwright.store import Entry
from factwright.tasks.facts import facts_of
from factwright.tasks.rephrasing import rephrasings_task


@flow
def rephrase_facts(settings: Settings, facts: Entry) -> Path:
    """Gives the table's place in the store."""
    return rephrasings_task(settings, facts_of(facts)).folder / REPHRASINGS_FILE
