"""A whole run in one process: what `factwright edit` does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from prefect import flow

from factwright.editing.checks import check_facts, fit_to_model
from factwright.editing.patch import PATCH_FILE
from factwright.errors import GuardStopError, InputError
from factwright.facts.reading import read_facts
from factwright.facts.record import Fact
from factwright.files import check_writable
from factwright.flows.comparison import Report
from factwright.flows.editing import edit_rounds
from factwright.flows.evaluation import evaluate
from factwright.flows.facts import load_facts
from factwright.flows.independent import edit_independently
from factwright.flows.preparation import Inputs
from factwright.flows.rephrasing import rephrase_facts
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
    if settings.rounds == "independent" and (Path(out) / PATCH_FILE).exists():
        raise InputError(f"{out} holds a patch, which independent rounds would not replace. Choose another --out.")
    with checked(settings, read_facts(settings.facts), Path(out)) as settings:
        return whole_run(settings, Path(out))


@contextmanager
def checked(settings: Settings, facts: Sequence[Fact], out: Path) -> Iterator[Settings]:
    """Check all that can be checked, and give the model's settings with the model loaded and Prefect ready."""
    check_writable(out)
    check_writable(store_folder())
    settings = fit_to_model(settings)
    try:
        check_facts(base_model(settings), facts, settings)
        with prefect_api():
            yield settings
    finally:
        release_model()


def gather_inputs(settings: Settings, seconds: dict[str, float]) -> Inputs:
    """Rephrasing goes before the statistics, so that a wrong key or address shows at once."""
    with timed(seconds, "edit"):
        facts = load_facts(settings)
    with timed(seconds, "rephrase"):
        rephrasings = rephrase_facts(settings, facts) if settings.rephrase.count else None
    with timed(seconds, "statistics"):
        return Inputs(facts, rephrasings, key_statistics(settings))


@flow(name="factwright")
def whole_run(settings: Settings, out: Path) -> Report:
    seconds: dict[str, float] = {}
    inputs = gather_inputs(settings, seconds)
    if settings.rounds == "independent":
        return edit_independently(settings, inputs, out, seconds)
    with timed(seconds, "edit"):
        outcome = edit_rounds(settings, inputs, out)
    report = evaluate(settings, out, inputs.facts, inputs.statistics.text, seconds)
    if outcome.stopped:
        raise GuardStopError(outcome.stopped)
    return report
