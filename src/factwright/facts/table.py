"""Facts as a parquet table."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import polars as pl

from factwright.errors import InputError
from factwright.facts.record import Consequence, Edit, Fact, Neighbour

FACTS_FILE = "facts.parquet"

_SCHEMA = pl.Schema(
    {
        "row": pl.Int64(),
        "prompt": pl.String(),
        "subject": pl.String(),
        "subject_start": pl.Int64(),
        "target": pl.String(),
        "old_answer": pl.String(),
        "paraphrases": pl.List(pl.String()),
        "neighbours": pl.List(pl.Struct({"prompt": pl.String(), "answer": pl.String()})),
        "scoring": pl.String(),
        "generation_prompts": pl.List(pl.String()),
        "topic": pl.String(),
        "relation": pl.String(),
        "rephrasings": pl.List(pl.String()),
        "consequences": pl.List(pl.Struct({"kind": pl.String(), "prompt": pl.String(), "answer": pl.String()})),
        "subject_inferred": pl.Boolean(),
    }
)
SET_ASIDE_FILE = "set_aside.parquet"
# The round is that in which the guard set the fact aside; a row that never reached one has none.
SET_ASIDE_SCHEMA = pl.Schema(
    {"row": pl.Int64(), "prompt": pl.String(), "target": pl.String(), "round": pl.Int64(), "reason": pl.String()}
)


def replaced_row(fact: Fact, by_row: int) -> tuple[object, ...]:
    return fact.row, fact.edit.prompt, fact.edit.target, None, f"Row {by_row} has the same prompt, and takes its place"


def facts_table(facts: Sequence[Fact]) -> pl.DataFrame:
    rows = [vars(fact.edit) | asdict(fact) for fact in facts]
    return pl.DataFrame({name: [row[name] for row in rows] for name in _SCHEMA}, _SCHEMA)


def read_facts_table(path: Path) -> list[Fact]:
    if not path.is_file():
        raise InputError(f"There is no {path}. Name a file with --facts, or run the edit again.")
    return [
        Fact(
            row["row"],
            Edit(row["prompt"], row["subject"], row["subject_start"], row["target"]),
            row["old_answer"],
            tuple(row["paraphrases"]),
            tuple(Neighbour(**neighbour) for neighbour in row["neighbours"]),
            row["scoring"],
            tuple(row["generation_prompts"]),
            row["topic"],
            row.get("relation"),
            tuple(row.get("rephrasings", ())),
            tuple(Consequence(**consequence) for consequence in row.get("consequences", ())),
            row.get("subject_inferred", False),
        )
        for row in pl.read_parquet(path).iter_rows(named=True)
    ]
