"""A whole run in one process: what `factwright edit` does."""

from pathlib import Path

from prefect import flow

from factwright.editing.checks import check_facts, check_sources
from factwright.errors import GuardStopError
from factwright.facts.reading import read_facts
from factwright.files import check_writable
from factwright.flows.editing import edit_rounds
from factwright.flows.evaluation import Report, evaluate
from factwright.flows.facts import load_facts
from factwright.flows.server import prefect_api
from factwright.flows.statistics import key_statistics
from factwright.flows.timing import timed
from factwright.settings.schema import Settings
from factwright.store import store_folder
from factwright.tasks.models import base_model, release_model


def run_edit(settings: Settings, out: Path | str) -> Report:
    """Check the inputs, write the facts, and leave the patch and its figures in `out`.

    Raises InputError before any long work, and GuardStopError once the last good round is written and scored.
    """
    facts = read_facts(settings.facts)
    check_writable(Path(out))
    check_writable(store_folder())
    check_sources(settings)
    try:
        check_facts(base_model(settings), facts, settings)
        with prefect_api():
            return whole_run(settings, Path(out))
    finally:
        release_model()


@flow(name="factwright")
def whole_run(settings: Settings, out: Path) -> Report:
    seconds: dict[str, float] = {}
    with timed(seconds, "edit"):
        facts = load_facts(settings)
    with timed(seconds, "statistics"):
        statistics = key_statistics(settings)
    with timed(seconds, "edit"):
        outcome = edit_rounds(settings, facts, statistics, out)
    report = evaluate(settings, facts, statistics.text, out, seconds)
    if outcome.stopped:
        raise GuardStopError(outcome.stopped)
    return report
