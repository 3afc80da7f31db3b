"""The flow that writes the facts, round after round."""

import time
from collections.abc import Sequence
from pathlib import Path

from prefect import flow

from factwright.editing.guard import Objection
from factwright.editing.ledger import Ledger
from factwright.flows.attempts import Attempt, Trial
from factwright.flows.journal import Journal
from factwright.flows.outputs import EditOutcome
from factwright.flows.preparation import Inputs, Prepared, prepare
from factwright.progress import progress
from factwright.settings.schema import Settings
from factwright.tasks.workers import ahead


@flow
def edit_rounds(settings: Settings, inputs: Inputs, out: Path) -> EditOutcome:
    """Leaves in `out` the patch of the rounds that the guard let through, and a row for each try."""
    prepared = prepare(settings, inputs)
    trial, size, facts = Trial(prepared), settings.round_size, len(prepared.facts)
    journal = Journal(trial)
    outcome = EditOutcome({"prefixes": prepared.prefixes, "0000/guard": trial.guard.unedited})
    rounds = [range(start, min(start + size, facts)) for start in range(0, facts, size)]
    if settings.targets.model == "unedited":
        ledger, unedited = Ledger(prepared.edits), prepared.editor.model.state_key
        ahead(lambda: [prepared.search(ledger.enter(ledger.plan(each)).written, unedited) for each in rounds])
    with progress("Editing", facts, "facts") as bar:
        for numbers in rounds:
            _write_round(numbers, trial, journal, outcome)
            if outcome.stopped:
                break
            bar.update(len(numbers))
    trial.editor.close()
    journal.write(out)
    return outcome


def _write_round(numbers: Sequence[int], trial: Trial, journal: Journal, outcome: EditOutcome) -> None:
    """A round goes on without the facts that are set aside, so later rounds keep their facts and targets."""
    attempt = None
    while numbers:
        began = time.perf_counter()
        attempt = trial.attempt(numbers, attempt)
        objection = attempt.verdict.objection
        name = f"{journal.next_round:04}" + (f"/refused-{len(journal.aside)}" if objection else "")
        outcome.entries |= {f"{name}/{step}": entry for step, entry in attempt.entries.items()}
        if not objection:
            trial.commit(attempt)
        elif not attempt.blamed or len(journal.aside) + len(attempt.blamed) > trial.editor.settings.guard.set_aside:
            outcome.stopped = _refusal(attempt, objection, journal, trial.prepared)
        journal.add(attempt, time.perf_counter() - began, bool(outcome.stopped))
        if outcome.stopped or not objection:
            return
        journal.set_aside(attempt, objection.cause)
        numbers = [number for number in attempt.plan.new if number not in attempt.blamed]


def _refusal(attempt: Attempt, objection: Objection, journal: Journal, prepared: Prepared) -> str:
    facts, blamed = ([prepared.facts[number] for number in each] for each in (attempt.plan.new, attempt.blamed))
    said = (
        f"Round {journal.next_round} (rows {facts[0].row} to {facts[-1].row} of "
        f"{prepared.editor.settings.facts.source}) was not committed: {objection.cause}. "
    )
    if not blamed:
        return f"{said}No single fact did much of that. To go on, {objection.remedy}."
    named = "; ".join(f"row {fact.row} ({fact.edit.prompt!r} → {fact.edit.target!r})" for fact in blamed[:20])
    return (
        f"{said}The damage came from {named}. To go on, correct or delete what is named, or have it left out and "
        f"listed by raising guard.set_aside to {len(journal.aside) + len(blamed)} or more. "
        f"Or else {objection.remedy}."
    )
