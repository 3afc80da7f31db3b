"""A run's figures in the terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from factwright.flows.comparison import Report

_MOST_NAMED = 10


def print_metrics(report: "Report", folder: Path) -> None:
    """`folder` holds the report's cases."""
    import polars as pl

    typer.echo(f"{'':20}{'before':>10}{'after':>10}   95% interval")
    for name, before in report["before"].items():
        after, interval = report["after"][name], report["intervals"]["after"].get(name)
        if before is not None or after is not None:
            digits = 3 if name == "kl_drift" else 1
            cells = "".join(f" {'-' if value is None else f'{value:.{digits}f}':>9}" for value in (before, after))
            typer.echo(
                f"{name.replace('_', ' '):20}{cells}" + ("   {:.1f} to {:.1f}".format(*interval) if interval else "")
            )
    missed = pl.read_parquet(folder / "cases.parquet", glob=False).filter(pl.col("answer_accuracy_after") < 100)
    typer.echo(
        f"{report['facts'] - len(missed):,} of {report['facts']:,} facts took." + " These did not:" * bool(len(missed))
    )
    for row, prompt, target in missed.select("row", "prompt", "target").head(_MOST_NAMED).rows():
        typer.echo(printable(f"  row {row}: {prompt} → {target}"))
    if len(missed) > _MOST_NAMED:
        typer.echo(f"  and {len(missed) - _MOST_NAMED:,} more")
    if made := report["rephrasing"]:
        typer.echo(
            f"{made['rephrasings']} rephrasings, for {made['input_tokens']:,} tokens read and "
            f"{made['output_tokens']:,} written. {made['facts_with_too_few']} facts have too few, "
            f"{made['facts_with_none']} of them none; rephrasings.parquet says why."
        )
    if report["prompts_left_out"]:
        typer.echo(f"{report['prompts_left_out']} test prompts equal a rephrasing, and are left out of the figures.")
    if rows := report["set_aside"]:
        typer.echo(f"These rows were left out, and set_aside.parquet says why: {', '.join(map(str, rows))}.")


def printable(text: str) -> str:
    """On one line, and with no character that a terminal would obey."""
    return "".join(each if each.isprintable() or each == "\xa0" else ascii(each)[1:-1] for each in text)
