"""The flow that writes the facts, round after round."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from prefect import flow

from factwright.editing.guard import Objection
from factwright.flows.attempts import Attempt, Trial
from factwright.flows.outputs import Journal
from factwright.flows.preparation import Inputs, prepare
from factwright.progress import progress
from factwright.settings.schema import Settings
from factwright.store import Entry
from factwright.tasks.editing import targets_task
from factwright.tasks.workers import ahead


@dataclass
class EditOutcome:
    entries: dict[str, Entry] = field(default_factory=dict)
    """All that the rounds computed, by a name such as `0001/targets`."""
    stopped: str | None = None
    """The guard's message, if it stopped the run."""


@flow
def edit_rounds(settings: Settings, inputs: Inputs, out: Path) -> EditOutcome:
    """Leaves in `out` the patch of the rounds that the guard let through, and a row for each try."""
    prepared = prepare(settings, inputs)
    editor, trial = prepared.editor, Trial(prepared)
    journal, previous = Journal(prepared, trial.unedited), editor.model.state_key
    outcome = EditOutcome({"prefixes": prepared.prefixes, "0000/guard": trial.baseline})
    size = settings.round_size
    rounds = {start: prepared.edits[start : start + size] for start in range(0, len(prepared.edits), size)}
    if settings.targets.model == "unedited":
        ahead(lambda: [targets_task(editor, previous, edits) for edits in rounds.values()])

    with progress("Editing", len(prepared.edits), "facts") as bar:
        for start, edits in rounds.items():
            began = time.perf_counter()
            search, places = targets_task(editor, previous, edits), list(range(len(edits)))
            # A round goes on without the facts that are set aside, so later rounds keep their facts and targets.
            while places and not outcome.stopped:
                attempt, solved = trial.attempt(previous, search, start, places)
                name = f"{journal.next_round:04}" + (f"/refused-{len(journal.aside)}" if attempt.objection else "")
                outcome.entries |= {f"{name}/{step}": entry for step, entry in attempt.entries.items()}
                journal.add(attempt, solved, time.perf_counter() - began)
                if not attempt.objection:
                    editor.commit(solved)
                    previous = attempt.entries["solve"].key
                    break
                if attempt.blamed and len(journal.aside) + len(attempt.blamed) <= settings.guard.set_aside:
                    journal.set_aside(attempt.blamed, attempt.objection.cause)
                    places = [place for place in places if prepared.facts[start + place] not in attempt.blamed]
                else:
                    outcome.stopped = _refusal(attempt, attempt.objection, journal, settings)
                began = time.perf_counter()
            if outcome.stopped:
                break
            bar.update(len(edits))

    journal.write(out)
    return outcome


def _refusal(attempt: Attempt, objection: Objection, journal: Journal, settings: Settings) -> str:
    said = (
        f"Round {journal.next_round} (rows {attempt.facts[0].row} to {attempt.facts[-1].row} of "
        f"{settings.facts.source}) was not committed: {objection.cause}. "
    )
    if not attempt.blamed:
        return f"{said}No single fact did much of that. To go on, {objection.remedy}."
    named = "; ".join(f"row {fact.row} ({fact.edit.prompt!r} → {fact.edit.target!r})" for fact in attempt.blamed[:20])
    return (
        f"{said}The damage came from {named}. To go on, correct or delete what is named, or have it left out and "
        f"listed by raising guard.set_aside to {len(journal.aside) + len(attempt.blamed)} or more. "
        f"Or else {objection.remedy}."
    )
