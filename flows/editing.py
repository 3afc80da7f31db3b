"""The flow that writes the facts, round after round."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
from prefect import flow

from factwright.editing.guard import objection
from factwright.editing.patch import PATCH_FILE, Patch, PatchHeader
from factwright.editing.rounds import RoundEditor
from factwright.facts.table import FACTS_FILE, facts_table
from factwright.files import write_table
from factwright.flows.evaluation import EVALUATION_FILES
from factwright.flows.statistics import Statistics
from factwright.model.loading import pinned
from factwright.progress import progress
from factwright.settings.schema import Settings
from factwright.store import Entry
from factwright.tasks.editing import (
    prefixes_of,
    prefixes_task,
    round_of,
    round_task,
    targets_of,
    targets_task,
)
from factwright.tasks.evaluation import ModelState, number_of, perplexity_task
from factwright.tasks.facts import facts_of
from factwright.tasks.models import base_model
from factwright.tasks.statistics import moments_of, text_of

ROUNDS_FILE = "rounds.parquet"

_ROUNDS_SCHEMA = pl.Schema(
    {
        "round": pl.Int64(),
        "facts": pl.Int64(),
        "total_facts": pl.Int64(),
        "committed": pl.Boolean(),
        "target_loss": pl.Float64(),
        "guard_perplexity": pl.Float64(),
        "perplexity_ratio": pl.Float64(),
        "drops": pl.List(pl.Struct({"layer": pl.Int64(), "rank": pl.Int64(), "detected": pl.Boolean()})),
        "seconds": pl.Float64(),
        "key": pl.String(),
    }
)


@dataclass
class EditOutcome:
    entries: dict[str, Entry] = field(default_factory=dict)
    """All that the rounds computed, by a name such as `0001/targets`."""
    stopped: str | None = None
    """The guard's message, if it refused a round."""


@flow
def edit_rounds(settings: Settings, facts: Entry, statistics: Statistics, out: Path) -> EditOutcome:
    """Leaves in `out` the patch of the rounds that the guard let through, and a row for each round tried."""
    model, outcome = base_model(settings), EditOutcome()
    all_facts, guard_text = facts_of(facts), text_of(statistics.text, "guard")
    prefixes = prefixes_task(model, settings)
    editor = RoundEditor(model, settings, moments_of(statistics.moments), prefixes_of(prefixes))
    previous, baseline = model.state_key, perplexity_task(ModelState.unedited(model), guard_text)
    unedited = number_of(baseline)
    outcome.entries |= {"prefixes": prefixes, "0000/guard": baseline}
    rows, updates = [], []

    with progress("Editing", len(all_facts), "facts") as bar:
        for number, start in enumerate(range(0, len(all_facts), settings.round_size), start=1):
            began = time.perf_counter()
            batch = all_facts[start : start + settings.round_size]
            edits = [fact.edit for fact in batch]
            targets = targets_task(editor, previous, edits)
            solution = round_task(editor, previous, edits, targets, statistics.moments)
            solved = round_of(solution, editor.layers)
            previous = solution.key
            state = ModelState.after_round(model, editor.weights_after(solved), previous, settings.solve.restraint)
            guard = perplexity_task(state, guard_text)
            perplexity = number_of(guard)
            cause = objection(state.weights, perplexity, unedited, settings)
            if cause is None:
                editor.commit(solved)
                updates.append(solved.updates)
            steps = {"targets": targets, "solve": solution, "guard": guard}
            outcome.entries |= {f"{number:04}/{name}": entry for name, entry in steps.items()}
            rows.append(
                {
                    "round": number,
                    "facts": len(batch),
                    "total_facts": start + len(batch),
                    "committed": cause is None,
                    "target_loss": targets_of(targets).losses.mean().item(),
                    "guard_perplexity": perplexity,
                    "perplexity_ratio": perplexity / unedited,
                    "drops": [{"layer": layer} | vars(drop) for layer, drop in solved.drops.items()],
                    "seconds": time.perf_counter() - began,
                    "key": solution.key,
                }
            )
            if cause:
                outcome.stopped = (
                    f"Round {number} (rows {batch[0].row} to {batch[-1].row} of {settings.facts.source}) was not "
                    f"committed: {cause} {out} holds the model as it stood before that round, with {start} facts."
                )
                break
            bar.update(len(batch))

    table = pl.DataFrame(rows, _ROUNDS_SCHEMA)
    committed, base = table.filter("committed"), pinned(settings.model)
    header = PatchHeader(
        base_name=base.name,
        base_revision=base.revision,
        base_fingerprint=model.weights_fingerprint,
        layers=editor.layers,
        restraint=settings.solve.restraint,
        rect_share=settings.solve.rect_share,
        round_keys=committed["key"].to_list(),
        round_sizes=committed["facts"].to_list(),
        recipe=settings.model_dump(exclude={"hardware"}),
    )
    # Figures that stand beside a patch are always that patch's.
    for name in EVALUATION_FILES:
        (out / name).unlink(missing_ok=True)
    Patch(header, updates).save(out / PATCH_FILE)
    write_table(out / FACTS_FILE, facts_table(all_facts[: sum(header.round_sizes)]))
    write_table(out / ROUNDS_FILE, table)
    return outcome
