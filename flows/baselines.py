"""The flows of the editors that do not locate and then edit."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from prefect import flow

from factwright.facts.reading import replacements, standing
from factwright.facts.record import Fact
from factwright.flows.guarding import Guard
from factwright.flows.outputs import EditOutcome, Window, round_row, write_facts, write_patch, write_rounds
from factwright.flows.preparation import Inputs
from factwright.progress import progress
from factwright.settings.schema import Settings
from factwright.store import Entry
from factwright.tasks.baselines import mend_task, prompted_state, prompting_task, update_task, updated_state, updates_of
from factwright.tasks.evaluation import ModelState
from factwright.tasks.facts import facts_of
from factwright.tasks.models import base_model


@flow
def train_baseline(settings: Settings, facts: Entry) -> None:
    """The flows below find it in the store."""
    train = mend_task if settings.changes_weights else prompting_task
    train(base_model(settings), settings, list(standing(facts_of(facts)).values()))


@flow
def edit_by_baseline(settings: Settings, inputs: Inputs, out: Path) -> EditOutcome:
    """Leaves in `out` what `edit_rounds` does. An editor that changes no weights has no rounds and no patch."""
    facts, outcome = facts_of(inputs.facts), EditOutcome()
    held = standing(facts)
    if settings.changes_weights:
        count = _write_mend_rounds(settings, inputs, list(held.values()), outcome, out)
        held = dict(list(held.items())[:count])
    else:
        write_rounds(out, [])
    write_facts(out, settings, inputs, facts, dict.fromkeys(held, _window(settings)), replacements(facts))
    return outcome


def holding(settings: Settings, facts: Sequence[Fact]) -> ModelState:
    """The model behind a baseline that changes no weights, and has all these facts."""
    model = base_model(settings)
    return prompted_state(model, prompting_task(model, settings, facts), [fact.edit for fact in facts])


def baseline_rounds(
    settings: Settings, rounds: Sequence[Sequence[Fact]]
) -> tuple[list[Callable[[], ModelState]], list[Window]]:
    """For each round, what gives the unedited model with those facts alone; and each fact's layers."""
    model, facts = base_model(settings), [fact for some in rounds for fact in some]
    edits, windows = [[fact.edit for fact in some] for some in rounds], [_window(settings)] * len(facts)
    if not settings.changes_weights:
        baseline = prompting_task(model, settings, facts)
        return [partial(prompted_state, model, baseline, some) for some in edits], windows
    (mend, training), unedited = mend_task(model, settings, facts), ModelState.unedited(model)
    updates = [update_task(mend, training, unedited, some) for some in edits]
    return [partial(updated_state, unedited, update, settings.layers) for update in updates], windows


def _window(settings: Settings) -> Window:
    return (settings.layers[0], settings.layers[-1]) if settings.changes_weights else (None, None)


def _write_mend_rounds(settings: Settings, inputs: Inputs, facts: list[Fact], outcome: EditOutcome, out: Path) -> int:
    """Each round's gradients are taken on the model as the rounds before left it. Gives the number of facts held."""
    model, size = base_model(settings), settings.round_size
    (mend, training), guard = mend_task(model, settings, facts), Guard(model, settings, inputs.statistics.text)
    outcome.entries |= {"training": training, "0000/guard": guard.unedited}
    state, rows, committed, sizes = ModelState.unedited(model), [], [], []
    with progress("Editing", len(facts), "facts") as bar:
        for number, start in enumerate(range(0, len(facts), size), start=1):
            began, some = time.perf_counter(), facts[start : start + size]
            update = update_task(mend, training, state, [fact.edit for fact in some])
            verdict = guard.judge(state := updated_state(state, update, settings.layers))
            entries = {"update": update} | verdict.entries
            outcome.entries |= {f"{number:04}/{step}": entry for step, entry in entries.items()}
            row = round_row(number, len(some), start + len(some), update, verdict, time.perf_counter() - began)
            rows.append(row | {"stopped": bool(verdict.objection)})
            if verdict.objection:
                outcome.stopped = (
                    f"Round {number} (rows {some[0].row} to {some[-1].row} of {settings.facts.source}) was not "
                    f"committed: {verdict.objection.cause}. MEND is trained on one fact at a time. To go on, write "
                    "fewer, score each with --alone, or set guard.enabled=false."
                )
                break
            committed.append(update)
            sizes.append(len(some))
            bar.update(len(some))
    write_patch(out, settings, {entry.key: updates_of(entry, settings.layers) for entry in committed}, sizes)
    write_rounds(out, rows)
    return sum(sizes)
