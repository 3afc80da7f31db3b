"""A run's figures in the terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from factwright.facts.wording import printable

if TYPE_CHECKING:
    from factwright.flows.figures import Report
    from factwright.flows.tuning import Tried

_MOST_NAMED, _MOST_ROWS = 10, 100


def print_metrics(report: Report, folder: Path) -> None:
    """`folder` holds the report's cases."""
    import polars as pl

    from factwright.evaluation.took import TOOK

    typer.echo(f"{'':25}{'before':>10}{'after':>10}   95% interval")
    for name, before in report["before"].items():
        after, interval = report["after"][name], report["intervals"]["after"].get(name)
        if before is not None or after is not None:
            digits = 3 if name == "kl_drift" else 1
            cells = "".join(f" {'-' if value is None else f'{value:.{digits}f}':>9}" for value in (before, after))
            typer.echo(
                f"{name.replace('_', ' '):25}{cells}" + ("   {:.1f} to {:.1f}".format(*interval) if interval else "")
            )
    missed = pl.read_parquet(folder / "cases.parquet", glob=False).filter(~TOOK)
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
        more = f" and {len(rows) - _MOST_ROWS:,} more" * (len(rows) > _MOST_ROWS)
        named = ", ".join(map(str, rows[:_MOST_ROWS]))
        typer.echo(f"These rows were left out, and set_aside.parquet says why: {named}{more}.")


def print_trials(trials: list[Tried]) -> None:
    typer.echo(f"{'layers':20}{'strength':>10}{'answers':>10}{'perplexity':>12}{'merit':>8}")
    for trial in sorted(trials, key=lambda trial: -trial.merit):
        layers, strength = trial.values.values()
        answers, perplexity = (trial.report["after"][name] or 0 for name in ("answer_accuracy", "perplexity"))
        note = "   the defaults" if trial is trials[0] else ""
        typer.echo(f"{layers!s:20}{strength:10,.0f}{answers:10.1f}{perplexity:12.1f}{trial.merit:8.1f}{note}")
