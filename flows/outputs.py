"""The files that editing leaves in a run's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from factwright.editing.patch import PATCH_FILE, Patch, PatchHeader
from factwright.facts.record import Fact
from factwright.facts.table import FACTS_FILE, SET_ASIDE_FILE, SET_ASIDE_SCHEMA, facts_table, replaced_row
from factwright.files import write_table
from factwright.flows.guarding import Verdict
from factwright.flows.preparation import Inputs
from factwright.flows.record import write_record
from factwright.model.loading import pinned
from factwright.rephrasing.table import REPHRASINGS_FILE
from factwright.settings.schema import Settings
from factwright.solvers.least_squares import Update
from factwright.store import Entry
from factwright.tasks.facts import left_out_of
from factwright.tasks.models import base_model

Window = Sequence[int | None]
"""A fact's first and last layer, if it is in any."""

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


@dataclass
class EditOutcome:
    entries: dict[str, Entry] = field(default_factory=dict)
    """All that the rounds computed, by a name such as `0001/targets`."""
    stopped: str | None = None
    """The guard's message, if it stopped the run."""


def round_row(number: int, facts: int, total: int, entry: Entry, verdict: Verdict, seconds: float) -> dict[str, object]:
    """What any editor's try at a round has to tell."""
    return {
        "round": number,
        "facts": facts,
        "total_facts": total,
        "committed": not verdict.objection,
        "blamed_rows": [],
        "guard_perplexity": verdict.perplexity,
        "perplexity_ratio": verdict.ratio,
        "drops": [],
        "seconds": seconds,
        "key": entry.key,
    }


def write_rounds(out: Path, rows: Sequence[Mapping[str, object]]) -> None:
    write_table(out / ROUNDS_FILE, pl.DataFrame(rows, _ROUNDS_SCHEMA))


def write_patch(out: Path, settings: Settings, rounds: Mapping[str, Mapping[int, Update]], sizes: list[int]) -> None:
    """`rounds` are by their keys, in order, and `sizes` the numbers of their facts that stand."""
    base = pinned(settings.model)
    header = PatchHeader(
        base_name=base.name,
        base_revision=base.revision,
        base_fingerprint=base_model(settings).weights_fingerprint,
        layers=list(settings.layers),
        restraint=settings.solve.restraint,
        rect_share=settings.solve.rect_share,
        round_keys=list(rounds),
        round_sizes=sizes,
        recipe=settings.model_dump(exclude={"hardware"}),
    )
    Patch(header, list(rounds.values())).save(out / PATCH_FILE)


def write_facts(
    out: Path,
    settings: Settings,
    inputs: Inputs,
    facts: Sequence[Fact],
    windows: Mapping[int, Window],
    replaced: Mapping[int, int],
    aside: Sequence[tuple[object, ...]] = (),
) -> pl.DataFrame:
    """The facts that stand, which `windows` has by their numbers, and the run's record. Gives those left out."""
    held = [facts[number] for number in windows]
    layers = pl.DataFrame(list(windows.values()), {"first_layer": pl.Int64, "last_layer": pl.Int64}, orient="row")
    write_table(out / FACTS_FILE, facts_table(held).hstack(layers))
    rephrasings = inputs.rephrasings_table().filter(pl.col("row").is_in([fact.row for fact in held]))
    write_table(out / REPHRASINGS_FILE, rephrasings)
    rows = [*aside, *(replaced_row(facts[number], facts[by].row) for number, by in replaced.items())]
    left_out = pl.concat([left_out_of(inputs.facts), pl.DataFrame(rows, SET_ASIDE_SCHEMA, orient="row")]).sort("row")
    write_table(out / SET_ASIDE_FILE, left_out)
    write_record(out, settings, inputs)
    return left_out
