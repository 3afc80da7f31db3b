"""The flow that edits each round from the unedited model, and scores its facts on that model alone."""

from collections.abc import Iterator
from pathlib import Path

from prefect import flow

from factwright.editing.rounds import edits_of
from factwright.facts.reading import replacements
from factwright.flows.comparison import Report, compare, with_rounds, write_comparison
from factwright.flows.outputs import write_facts
from factwright.flows.preparation import Inputs, prepare
from factwright.flows.timing import timed
from factwright.progress import progress
from factwright.settings.schema import Settings
from factwright.statistics.entries import text_of
from factwright.tasks.editing import round_of, round_task, targets_of, targets_task
from factwright.tasks.evaluation import ModelState
from factwright.tasks.workers import together

# Targets are searched so many at a time, whatever the rounds' size, so that rounds of every size share them.
_SEARCHED = 100


@flow
def edit_independently(settings: Settings, inputs: Inputs, out: Path, seconds: dict[str, float]) -> Report:
    """No one model comes of it, so there is no guard and no patch. `seconds` are the earlier stages'."""
    seconds = dict(seconds)
    with timed(seconds, "edit"):
        prepared = prepare(settings, inputs)
        editor, model, replaced = prepared.editor, prepared.editor.model, replacements(prepared.facts)
        numbers = [number for number in range(len(prepared.facts)) if number not in replaced]
        facts = [prepared.facts[number] for number in numbers]
        edits = edits_of(facts, [prepared.edits[number].rephrasings for number in numbers], settings)
        searches = together(
            lambda: [
                targets_task(editor, model.state_key, edits[start : start + _SEARCHED], inputs.statistics.gradients)
                for start in range(0, len(edits), _SEARCHED)
            ]
        )
        solutions, sizes = [], []
        with progress("Editing", len(edits), "facts") as bar:
            for start in range(0, len(edits), settings.round_size):
                some = edits[start : start + settings.round_size]
                (first, skipped), last = divmod(start, _SEARCHED), -(-(start + len(some)) // _SEARCHED)
                places = range(skipped, skipped + len(some))
                solutions.append(
                    round_task(editor, model.state_key, some, searches[first:last], inputs.statistics.moments, places)
                )
                sizes.append(len(some))
                bar.update(len(some))
        windows = [each for search in searches for each in editor.windows(targets_of(search)).split(1)]
        left_out = write_facts(out, prepared, dict(zip(numbers, windows, strict=True)), replaced)

    def states() -> Iterator[ModelState]:
        with progress("Scoring", len(solutions), "rounds") as bar:
            for solution in solutions:
                weights = editor.weights_after(round_of(solution, editor.layers))
                yield ModelState.after_round(model, weights, solution.key, settings.solve.restraint)
                bar.update()

    with timed(seconds, "evaluate"):
        report, cases = compare(
            ModelState.unedited(model),
            zip(states(), sizes, strict=True),
            facts,
            prepared.rephrasings,
            text_of(inputs.statistics.text, "perplexity"),
            settings.evaluation,
        )
    report["set_aside"] = left_out["row"].to_list()
    write_comparison(out, report, with_rounds(cases, sizes), seconds)
    return report
