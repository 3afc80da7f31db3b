"""The files that editing leaves in a run's folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl
import torch
from torch import Tensor

from factwright.editing.patch import PATCH_FILE, Patch, PatchHeader
from factwright.facts.table import FACTS_FILE, facts_table
from factwright.files import write_table
from factwright.flows.evaluation import EVALUATION_FILES
from factwright.flows.preparation import Prepared
from factwright.model.loading import pinned
from factwright.rephrasing.table import REPHRASINGS_FILE
from factwright.solvers.least_squares import Update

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


def write_facts(out: Path, prepared: Prepared, windows: Sequence[Tensor]) -> None:
    """The facts of the rounds that have these windows. Figures that an earlier run left are no longer theirs."""
    for name in EVALUATION_FILES:
        (out / name).unlink(missing_ok=True)
    layers = torch.cat([torch.zeros(0, 2, dtype=torch.long), *windows])
    columns = pl.DataFrame(layers.numpy(), ["first_layer", "last_layer"], orient="row")
    write_table(out / FACTS_FILE, facts_table(prepared.facts[: len(layers)]).hstack(columns))
    write_table(out / REPHRASINGS_FILE, prepared.rephrasings.head(len(layers)))


def write_rounds(
    out: Path, prepared: Prepared, rows: Sequence[Mapping[str, object]], updates: Sequence[Mapping[int, Update]]
) -> None:
    """A row for each round tried, and the patch of those that were committed."""
    editor, table = prepared.editor, pl.DataFrame(rows, _ROUNDS_SCHEMA)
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
    Patch(header, updates).save(out / PATCH_FILE)
    write_table(out / ROUNDS_FILE, table)
