"""The files that editing leaves in a run's folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl
import torch
from torch import Tensor

from factwright.editing.patch import PATCH_FILE, Patch, PatchHeader
from factwright.facts.table import FACTS_FILE, SET_ASIDE_FILE, SET_ASIDE_SCHEMA, facts_table, replaced_row
from factwright.files import write_table
from factwright.flows.attempts import Attempt, Trial
from factwright.flows.preparation import Prepared
from factwright.flows.record import write_record
from factwright.model.loading import pinned
from factwright.rephrasing.table import REPHRASINGS_FILE
from factwright.tasks.editing import round_of
from factwright.tasks.facts import left_out_of

ROUNDS_FILE = "rounds.parquet"

_ROUNDS_SCHEMA = pl.Schema(
    {
        "round": pl.Int64(),
        "facts": pl.Int64(),
        "total_facts": pl.Int64(),
        "committed": pl.Boolean(),
        "stopped": pl.Boolean(),
        "blamed_rows": pl.List(pl.Int64()),
        "target_loss": pl.Float64(),
        "guard_perplexity": pl.Float64(),
        "perplexity_ratio": pl.Float64(),
        "drops": pl.List(
            pl.Struct(
                {"layer": pl.Int64(), "rank": pl.Int64(), "detected": pl.Boolean(), "spectrum": pl.List(pl.Float32())}
            )
        ),
        "seconds": pl.Float64(),
        "key": pl.String(),
    }
)


class Journal:
    """What became of each try at a round, and of each fact."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._prepared = trial, trial.prepared
        self._rows: list[dict[str, object]] = []
        self._new: list[list[int]] = []
        self._windows: dict[int, Tensor] = {}
        self._replaced: dict[int, int] = {}
        self.aside: list[tuple[object, ...]] = []

    @property
    def next_round(self) -> int:
        return len(self._new) + 1

    def add(self, attempt: Attempt, seconds: float, stopped: bool) -> None:
        """Once the try has been committed, if it is to be."""
        plan = attempt.plan
        self._rows.append(
            {
                "round": self.next_round,
                "facts": len(plan.new),
                "total_facts": len(self._trial.ledger.held) + (len(plan.new) if attempt.objection else 0),
                "committed": not attempt.objection,
                "stopped": stopped,
                "blamed_rows": [self._prepared.facts[number].row for number in attempt.blamed],
                "target_loss": attempt.target_loss,
                "guard_perplexity": attempt.perplexity,
                "perplexity_ratio": attempt.perplexity / self._trial.unedited,
                "drops": [{"layer": layer} | vars(drop) for layer, drop in attempt.solved.drops.items()],
                "seconds": seconds,
                "key": attempt.entries["solve"].key,
            }
        )
        if not attempt.objection:
            self._new.append(plan.new)
            self._windows |= dict(zip(plan.written, attempt.windows.split(1), strict=True))
            self._replaced |= plan.replaced

    def set_aside(self, attempt: Attempt, cause: str) -> None:
        """The facts that are blamed. The next try also lacks those that this one's own facts replaced."""
        reason = f"With it in the round, {cause}"
        for fact in (self._prepared.facts[number] for number in attempt.blamed):
            self.aside.append((fact.row, fact.edit.prompt, fact.edit.target, self.next_round, reason))
        self._replaced |= {n: by for n, by in attempt.plan.replaced.items() if n not in self._trial.ledger.held}

    def write(self, out: Path) -> None:
        """A row for each try, and the patch and the facts of those that were committed."""
        editor, table = self._prepared.editor, pl.DataFrame(self._rows, _ROUNDS_SCHEMA)
        committed, base = table.filter("committed"), pinned(editor.settings.model)
        held = self._trial.ledger.held
        header = PatchHeader(
            base_name=base.name,
            base_revision=base.revision,
            base_fingerprint=editor.model.weights_fingerprint,
            layers=editor.layers,
            restraint=editor.restraint.kind,
            rect_share=editor.restraint.rect_share,
            round_keys=committed["key"].to_list(),
            round_sizes=[sum(number in held for number in new) for new in self._new],
            recipe=editor.settings.model_dump(exclude={"hardware"}),
        )
        Patch(header, [round_of(entry, editor.layers).updates for entry in self._trial.committed]).save(
            out / PATCH_FILE
        )
        write_table(out / ROUNDS_FILE, table)
        write_facts(
            out, self._prepared, {number: self._windows[number] for number in sorted(held)}, self._replaced, self.aside
        )


def write_facts(
    out: Path,
    prepared: Prepared,
    windows: Mapping[int, Tensor],
    replaced: Mapping[int, int],
    aside: Sequence[tuple[object, ...]] = (),
) -> pl.DataFrame:
    """The facts that stand, by number with their `windows` [1, 2], and the run's record. Gives those left out."""
    facts = [prepared.facts[number] for number in windows]
    layers = torch.cat([torch.zeros(0, 2, dtype=torch.long), *windows.values()])
    columns = pl.DataFrame(layers.numpy(), ["first_layer", "last_layer"], orient="row")
    write_table(out / FACTS_FILE, facts_table(facts).hstack(columns))
    write_table(out / REPHRASINGS_FILE, prepared.rephrasings.filter(pl.col("row").is_in([fact.row for fact in facts])))
    rows = [*aside, *(replaced_row(prepared.facts[number], prepared.facts[by].row) for number, by in replaced.items())]
    left_out = pl.concat([left_out_of(prepared.inputs.facts), pl.DataFrame(rows, SET_ASIDE_SCHEMA, orient="row")])
    write_table(out / SET_ASIDE_FILE, left_out := left_out.sort("row"))
    write_record(out, prepared)
    return left_out
