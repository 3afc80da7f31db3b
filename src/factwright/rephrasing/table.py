"""Rephrasings as a parquet table, with a row for each fact."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import polars as pl

from factwright.errors import InputError, first_line
from factwright.rephrasing.gathering import Rephrased

REPHRASINGS_FILE = "rephrasings.parquet"
FORMAT_VERSION = 1

_SCHEMA = pl.Schema(
    {
        "format_version": pl.Int8(),
        "row": pl.Int64(),
        "prompt": pl.String(),
        "target": pl.String(),
        "rephrasings": pl.List(pl.String()),
        "too_few": pl.Boolean(),
        "own": pl.Boolean(),
        "rejected": pl.List(pl.Struct({"text": pl.String(), "reason": pl.String()})),
        "input_tokens": pl.Int64(),
        "output_tokens": pl.Int64(),
    }
)


class RephrasingTotals(TypedDict):
    rephrasings: int
    facts_with_too_few: int
    facts_with_none: int
    input_tokens: int
    output_tokens: int


def rephrasings_table(results: Sequence[Rephrased]) -> pl.DataFrame:
    rows = [
        vars(result)
        | {
            "format_version": FORMAT_VERSION,
            "prompt": result.edit.prompt,
            "target": result.edit.target,
            "rephrasings": result.prompts,
            "too_few": result.short,
            "rejected": [{"text": text, "reason": reason} for text, reason in result.rejected],
        }
        for result in results
    ]
    return pl.DataFrame({name: [row[name] for row in rows] for name in _SCHEMA}, _SCHEMA)


def read_rephrasings(path: Path) -> pl.DataFrame:
    """From the table, or from the folder that holds it."""
    path = path.expanduser() / REPHRASINGS_FILE if path.expanduser().is_dir() else path.expanduser()
    try:
        table = pl.read_parquet(path, glob=False)
        if (table["format_version"] > FORMAT_VERSION).any():
            raise InputError(f"{path} has a later format version than {FORMAT_VERSION}. Upgrade Factwright to read it.")
        return table.select(_SCHEMA.names())
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"{path} is no table of rephrasings ({first_line(error)}). Give the folder that `factwright edit` wrote."
        ) from error


def prompts_in(table: pl.DataFrame) -> list[str]:
    return [prompt for prompts in table["rephrasings"].to_list() for prompt in prompts]


def totals(table: pl.DataFrame) -> RephrasingTotals:
    counts = table["rephrasings"].list.len()
    return RephrasingTotals(
        rephrasings=int(counts.sum()),
        facts_with_too_few=int(table["too_few"].sum()),
        facts_with_none=int((counts == 0).sum()),
        input_tokens=int(table["input_tokens"].sum()),
        output_tokens=int(table["output_tokens"].sum()),
    )
