"""The flow that edits each round from the unedited model, and scores its facts on that model alone."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from prefect import flow

from factwright.editing.edits import edits_of
from factwright.facts.reading import replacements, standing
from factwright.facts.record import Fact
from factwright.flows.baselines import baseline_rounds
from factwright.flows.figures import Report, compare, with_rounds, write_figures
from factwright.flows.outputs import Window, write_facts
from factwright.flows.preparation import Inputs, Prepared, prepare
from factwright.flows.timing import timed
from factwright.progress import progress
from factwright.settings.schema import Settings
from factwright.statistics.entries import text_of
from factwright.store import Entry
from factwright.tasks.editing import round_of, round_task, targets_of, targets_task
from factwright.tasks.evaluation import ModelState
from factwright.tasks.facts import facts_of
from factwright.tasks.models import base_model
from factwright.tasks.workers import together

# Targets are searched so many at a time, whatever the rounds' size, so that rounds of every size share them.
_SEARCHED = 100


@flow
def edit_independently(settings: Settings, inputs: Inputs, out: Path, seconds: dict[str, float]) -> Report:
    """No one model comes of it, so there is no guard and no patch. `seconds` are the earlier stages'."""
    seconds, size = dict(seconds), settings.round_size
    with timed(seconds, "edit"):
        given = facts_of(inputs.facts)
        held = standing(given)
        facts = list(held.values())
        rounds = [facts[start : start + size] for start in range(0, len(facts), size)]
        states, windows = (
            baseline_rounds(settings, rounds) if settings.is_baseline else _solved(prepare(settings, inputs), held)
        )
        left_out = write_facts(out, settings, inputs, given, dict(zip(held, windows, strict=True)), replacements(given))

    def each_state() -> Iterator[tuple[ModelState, int]]:
        with progress("Scoring", len(rounds), "rounds") as bar:
            for state, some in zip(states, rounds, strict=True):
                yield state(), len(some)
                bar.update()

    with timed(seconds, "evaluate"):
        report, cases = compare(
            ModelState.unedited(base_model(settings)),
            each_state(),
            facts,
            inputs.rephrasings_table(),
            text_of(inputs.statistics.text, "perplexity"),
            settings.evaluation,
        )
    report["set_aside"] = left_out["row"].to_list()
    write_figures(out, report, with_rounds(cases, list(map(len, rounds))), seconds)
    return report


def _solved(prepared: Prepared, facts: Mapping[int, Fact]) -> tuple[list[Callable[[], ModelState]], list[Window]]:
    """For each round, what gives the model with its facts alone; and each fact's layers. `facts` are by number."""
    editor, statistics, unedited = prepared.editor, prepared.inputs.statistics, prepared.editor.model.state_key
    settings = editor.settings
    edits = edits_of(list(facts.values()), [prepared.edits[number].rephrasings for number in facts], settings)
    searches = together(
        lambda: [
            targets_task(editor, unedited, edits[start : start + _SEARCHED], statistics.gradients)
            for start in range(0, len(edits), _SEARCHED)
        ]
    )

    def state(solution: Entry) -> ModelState:
        weights = editor.weights_after(round_of(solution, editor.layers))
        return ModelState.after_round(editor.model, weights, solution.key, settings.solve.restraint)

    states: list[Callable[[], ModelState]] = []
    with progress("Editing", len(edits), "facts") as bar:
        for start in range(0, len(edits), settings.round_size):
            some = edits[start : start + settings.round_size]
            (first, skipped), last = divmod(start, _SEARCHED), -(-(start + len(some)) // _SEARCHED)
            places = range(skipped, skipped + len(some))
            solution = round_task(editor, unedited, some, searches[first:last], statistics.moments, places)
            states.append(partial(state, solution))
            bar.update(len(some))
    return states, [window for search in searches for window in editor.windows(targets_of(search)).tolist()]
