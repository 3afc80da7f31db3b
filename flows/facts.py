"""The flow that turns a facts file into a checked table."""

from prefect import flow

from factwright.settings.schema import Settings
from factwright.store import Entry
from factwright.tasks.facts import facts_task


@flow
def load_facts(settings: Settings) -> Entry:
    return facts_task(settings.facts)
