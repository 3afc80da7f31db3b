"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from factwright.errors import FactwrightError, GuardStopError

if TYPE_CHECKING:
    from factwright.evaluation.summary import Metrics

app = typer.Typer(
    help="Write facts into a language model's weights, and see what it cost.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Stage(StrEnum):
    STAMP = "stamp"
    FACTS = "facts"
    STATISTICS = "statistics"
    EDIT = "edit"
    EVALUATE = "evaluate"


@app.command()
def edit(
    facts: Annotated[str, Argument(help="A CounterFact or zsRE file, or counterfact, multi_counterfact, zsre.")],
    out: Annotated[Path, Option(help="The folder for the patch and the metrics.")],
    model: Annotated[str | None, Option(help="A hub name or a folder; gpt2 by default.")] = None,
    method: Annotated[str | None, Option(help="default, specedit, memit or memit-history.")] = None,
    corpus: Annotated[str | None, Option(help="self (the default), wikipedia, or a file or folder.")] = None,
    limit: Annotated[int | None, Option(help="Use only the first so many facts.")] = None,
    round_size: Annotated[int | None, Option(help="Facts in each round; 100 by default.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any of `factwright settings`; may repeat."),
    ] = None,
) -> None:
    """Write facts into a model, round by round, and score it before and after."""
    from factwright.facts.reading import read_facts
    from factwright.settings.parsing import make_settings, parse_assignments

    options = {
        "facts.source": facts,
        "facts.limit": limit,
        "model.name": model,
        "method": method,
        "corpus.source": corpus,
        "round_size": round_size,
    }
    given = {key: value for key, value in options.items() if value is not None}
    settings = make_settings(given | parse_assignments(assignments or []))
    read_facts(settings.facts)  # A bad row is reported at once, before the seconds that torch takes to import.

    from factwright.flows.run import run_edit

    report = run_edit(settings, out)
    _print_metrics(report["before"], report["after"])
    typer.echo(f"Wrote {report['facts']} facts to {out}. For a model folder: factwright export {out} --to PATH")


@app.command()
def export(
    run: Annotated[Path, Argument(metavar="DIR", help="The folder that `edit` wrote.")],
    to: Annotated[Path, Option(help="A new folder for the model.")],
    last_round: Annotated[int | None, Option("--round", help="Stop after this round, counted from 1.")] = None,
    model: Annotated[str | None, Option(help="The base model, if it has moved since the edit.")] = None,
) -> None:
    """Write the edited model as a folder that plain transformers loads."""
    from factwright.export import export_model

    export_model(run, to, last_round, model)
    typer.echo(f"Wrote the model to {to}.")


@app.command("settings")
def list_settings() -> None:
    """List every setting, with its default."""
    from factwright.settings.reference import settings_table

    typer.echo(settings_table())


@app.command()
def stage(name: Stage) -> None:
    """Run one stage of dvc.yaml with the settings in params.yaml. `dvc repro` calls this."""
    from factwright.settings.parsing import read_settings

    settings = read_settings(Path("params.yaml"))
    if name == Stage.STAMP:
        from factwright.stamps import write_stamps

        write_stamps(settings)
    else:
        from factwright.flows.pipeline import run_stage

        if report := run_stage(name, settings):
            _print_metrics(report["before"], report["after"])


def _print_metrics(before: "Metrics", after: "Metrics") -> None:
    typer.echo(f"{'':20}{'before':>10}{'after':>10}")
    for name in before:
        cells = ("-" if value is None else f"{value:.1f}" for value in (before[name], after[name]))
        typer.echo(f"{name.replace('_', ' '):20}" + "".join(f" {cell:>9}" for cell in cells))


def main() -> None:
    # These libraries read their switches when they are imported.
    os.environ["DO_NOT_TRACK"] = "1"
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # torch, transformers and Prefect import millions of objects, which the collector would scan over and over.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app()
    except FactwrightError as error:
        typer.echo(f"{'Stopped' if isinstance(error, GuardStopError) else 'Error'}: {error}", err=True)
        sys.exit(error.exit_status)
