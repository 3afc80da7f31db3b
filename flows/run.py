"""A whole run in one process: what `factwright edit` does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from prefect import flow

from factwright.editing.checks import check_facts, check_questions, fit_to_model
from factwright.editing.patch import PATCH_FILE, Patch
from factwright.errors import InputError
from factwright.facts.reading import checked_reading
from factwright.facts.record import Fact
from factwright.files import check_writable
from factwright.flows.baselines import edit_by_baseline, train_baseline
from factwright.flows.editing import edit_rounds
from factwright.flows.evaluation import evaluate
from factwright.flows.facts import load_facts
from factwright.flows.figures import Report
from factwright.flows.independent import edit_independently
from factwright.flows.preparation import Inputs
from factwright.flows.publishing import STOPPED, drafting, publish, stop_error
from factwright.flows.rephrasing import rephrase_facts
from factwright.flows.session import session
from factwright.flows.statistics import key_statistics
from factwright.flows.timing import timed
from factwright.pins import Pins
from factwright.settings.schema import Settings
from factwright.statistics.entries import text_of
from factwright.store import recording, store_folder
from factwright.tasks.editing import prefixes_task
from factwright.tasks.evaluation import ModelState, perplexity_task
from factwright.tasks.models import base_model, release_model
from factwright.upkeep import list_entries


def run_edit(settings: Settings, out: Path | str) -> Report:
    """Check the inputs, write the facts, and leave the patch and its figures in `out`.

    Raises InputError before any long work, and GuardStopError once the last good round is written and scored.
    """
    out, facts = Path(out), checked_reading(settings.facts).written
    if not settings.leaves_patch and (out / PATCH_FILE).exists():
        raise InputError(f"{out} holds a patch, and this run would leave none in its place. Choose another --out.")
    pins = Pins(out)
    with checked(pins.apply(settings), facts, out) as settings, drafting(out) as draft:
        pins.save()
        with recording() as used:
            report, stopped = whole_run(settings, draft)
        list_entries(draft, used)
        home = out / STOPPED if stopped and _holds_more(out, draft) else out
        publish(draft, home)
    if stopped:
        raise stop_error(stopped, home, report["facts"], out if home != out else None)
    return report


def _holds_more(out: Path, draft: Path) -> bool:
    """Whether the patch in `out` has a round that the draft's lacks."""
    try:
        earlier = Patch.load(out / PATCH_FILE).header.round_keys
    except InputError:
        return (out / PATCH_FILE).exists()
    return earlier != Patch.load(draft / PATCH_FILE).header.round_keys[: len(earlier)]


@contextmanager
def checked(settings: Settings, facts: Sequence[Fact], out: Path) -> Iterator[Settings]:
    """Check all that can be checked, and give the model's settings with the model loaded and a session open."""
    check_writable(out)
    check_writable(store_folder())
    settings = fit_to_model(settings)
    try:
        check_facts(base_model(settings), facts, settings)
        check_questions(base_model(settings), settings.guard)
        with session(settings.hardware):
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
        statistics = key_statistics(settings, settings.solved_layers, settings.shaped_layers)
        # The rounds find these in the store. They are timed here, with all else that is once for a model.
        if settings.is_baseline:
            train_baseline(settings, facts)
        else:
            prefixes_task(base_model(settings), settings)
        perplexity_task(ModelState.unedited(base_model(settings)), text_of(statistics.text, "guard"))
    return Inputs(facts, rephrasings, statistics)


@flow(name="factwright")
def whole_run(settings: Settings, out: Path) -> tuple[Report, str | None]:
    """The figures, and the guard's message if it stopped the run."""
    seconds: dict[str, float] = {}
    inputs = gather_inputs(settings, seconds)
    if settings.rounds == "independent":
        return edit_independently(settings, inputs, out, seconds), None
    with timed(seconds, "edit"):
        outcome = (edit_by_baseline if settings.is_baseline else edit_rounds)(settings, inputs, out)
    return evaluate(settings, out, inputs.statistics.text, seconds, out), outcome.stopped
