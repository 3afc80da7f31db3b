"""The flow that writes the facts, round after round."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from prefect import flow

from factwright.editing.guard import objection
from factwright.flows.outputs import write_facts, write_rounds
from factwright.flows.preparation import Inputs, prepare
from factwright.progress import progress
from factwright.settings.schema import Settings
from factwright.store import Entry
from factwright.tasks.editing import round_of, round_task, targets_of, targets_task
from factwright.tasks.evaluation import ModelState, number_of, perplexity_task
from factwright.tasks.statistics import text_of


@dataclass
class EditOutcome:
    entries: dict[str, Entry] = field(default_factory=dict)
    """All that the rounds computed, by a name such as `0001/targets`."""
    stopped: str | None = None
    """The guard's message, if it refused a round."""


@flow
def edit_rounds(settings: Settings, inputs: Inputs, out: Path) -> EditOutcome:
    """Leaves in `out` the patch of the rounds that the guard let through, and a row for each round tried."""
    prepared, guard_text = prepare(settings, inputs), text_of(inputs.statistics.text, "guard")
    editor, model, facts = prepared.editor, prepared.editor.model, prepared.facts
    previous, baseline = model.state_key, perplexity_task(ModelState.unedited(model), guard_text)
    unedited = number_of(baseline)
    outcome = EditOutcome({"prefixes": prepared.prefixes, "0000/guard": baseline})
    rows, updates, windows = [], [], []

    with progress("Editing", len(facts), "facts") as bar:
        for number, start in enumerate(range(0, len(facts), settings.round_size), start=1):
            began = time.perf_counter()
            edits = prepared.edits[start : start + settings.round_size]
            search = targets_task(editor, previous, edits)
            solution = round_task(editor, previous, edits, [search], inputs.statistics.moments)
            targets, solved, previous = targets_of(search), round_of(solution, editor.layers), solution.key
            state = ModelState.after_round(model, editor.weights_after(solved), previous, settings.solve.restraint)
            guard = perplexity_task(state, guard_text)
            perplexity = number_of(guard)
            cause = objection(state.weights, perplexity, unedited, settings)
            if cause is None:
                editor.commit(solved)
                updates.append(solved.updates)
                windows.append(editor.windows(targets))
            steps = {"targets": search, "solve": solution, "guard": guard}
            outcome.entries |= {f"{number:04}/{name}": entry for name, entry in steps.items()}
            rows.append(
                {
                    "round": number,
                    "facts": len(edits),
                    "total_facts": start + len(edits),
                    "committed": cause is None,
                    "target_loss": targets.losses.mean().item(),
                    "guard_perplexity": perplexity,
                    "perplexity_ratio": perplexity / unedited,
                    "drops": [{"layer": layer} | vars(drop) for layer, drop in solved.drops.items()],
                    "seconds": time.perf_counter() - began,
                    "key": solution.key,
                }
            )
            if cause:
                outcome.stopped = (
                    f"Round {number} (rows {facts[start].row} to {facts[start + len(edits) - 1].row} of "
                    f"{settings.facts.source}) was not committed: {cause} {out} holds the model as it stood before "
                    f"that round, with {start} facts."
                )
                break
            bar.update(len(edits))

    write_facts(out, prepared, windows)
    write_rounds(out, prepared, rows, updates)
    return outcome
