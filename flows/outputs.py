"""The files that editing leaves in a run's folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl
import torch
from torch import Tensor

from factwright.editing.patch import PATCH_FILE, Patch, PatchHeader
from factwright.editing.rounds import Round
from factwright.facts.record import Fact
from factwright.facts.table import FACTS_FILE, SET_ASIDE_FILE, SET_ASIDE_SCHEMA, facts_table
from factwright.files import write_table
from factwright.flows.attempts import Attempt
from factwright.flows.preparation import Prepared
from factwright.flows.record import write_record
from factwright.model.loading import pinned
from factwright.rephrasing.table import REPHRASINGS_FILE
from factwright.solvers.least_squares import Update
from factwright.tasks.facts import left_out_of

ROUNDS_FILE = "rounds.parquet"

_ROUNDS_SCHEMA = pl.Schema(
    {
        "round": pl.Int64(),
        "facts": pl.Int64(),
        "total_facts": pl.Int64(),
        "committed": pl.Boolean(),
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
    """What became of each try at a round."""

    def __init__(self, prepared: Prepared, unedited_perplexity: float) -> None:
        self._prepared, self._unedited = prepared, unedited_perplexity
        self._rows: list[dict[str, object]] = []
        self._facts: list[Fact] = []
        self._windows: list[Tensor] = []
        self._updates: list[Mapping[int, Update]] = []
        self.aside: list[tuple[object, ...]] = []

    @property
    def next_round(self) -> int:
        return len(self._updates) + 1

    def add(self, attempt: Attempt, solved: Round, seconds: float) -> None:
        self._rows.append(
            {
                "round": self.next_round,
                "facts": len(attempt.facts),
                "total_facts": len(self._facts) + len(attempt.facts),
                "committed": not attempt.objection,
                "blamed_rows": [fact.row for fact in attempt.blamed],
                "target_loss": attempt.target_loss,
                "guard_perplexity": attempt.perplexity,
                "perplexity_ratio": attempt.perplexity / self._unedited,
                "drops": [{"layer": layer} | vars(drop) for layer, drop in solved.drops.items()],
                "seconds": seconds,
                "key": attempt.entries["solve"].key,
            }
        )
        if not attempt.objection:
            self._facts += attempt.facts
            self._windows.append(attempt.windows)
            self._updates.append(solved.updates)

    def set_aside(self, facts: Sequence[Fact], cause: str) -> None:
        reason = f"With it in the round, {cause}"
        self.aside += [(fact.row, fact.edit.prompt, fact.edit.target, self.next_round, reason) for fact in facts]

    def write(self, out: Path) -> None:
        """A row for each try, and the patch and the facts of those that were committed."""
        editor, table = self._prepared.editor, pl.DataFrame(self._rows, _ROUNDS_SCHEMA)
        committed, base = table.filter("committed"), pinned(editor.settings.model)
        header = PatchHeader(
            base_name=base.name,
            base_revision=base.revision,
            base_fingerprint=editor.model.weights_fingerprint,
            layers=editor.layers,
            restraint=editor.restraint.kind,
            rect_share=editor.restraint.rect_share,
            round_keys=committed["key"].to_list(),
            round_sizes=committed["facts"].to_list(),
            recipe=editor.settings.model_dump(exclude={"hardware"}),
        )
        Patch(header, self._updates).save(out / PATCH_FILE)
        write_table(out / ROUNDS_FILE, table)
        write_facts(out, self._prepared, self._facts, self._windows, self.aside)


def write_facts(
    out: Path,
    prepared: Prepared,
    facts: Sequence[Fact],
    windows: Sequence[Tensor],
    aside: Sequence[tuple[object, ...]] = (),
) -> None:
    """The facts that were written, with their windows and rephrasings, those that were not, and the run's record."""
    layers = torch.cat([torch.zeros(0, 2, dtype=torch.long), *windows])
    columns = pl.DataFrame(layers.numpy(), ["first_layer", "last_layer"], orient="row")
    write_table(out / FACTS_FILE, facts_table(facts).hstack(columns))
    write_table(out / REPHRASINGS_FILE, prepared.rephrasings.filter(pl.col("row").is_in([fact.row for fact in facts])))
    by_guard = pl.DataFrame(list(aside), SET_ASIDE_SCHEMA, orient="row")
    write_table(out / SET_ASIDE_FILE, pl.concat([left_out_of(prepared.inputs.facts), by_guard]).sort("row"))
    write_record(out, prepared)
