"""The commands of a DVC project, its schedule and the store."""

import os
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from factwright.cli.runs import run_plan
from factwright.cli.summary import print_metrics

if TYPE_CHECKING:
    from factwright.upkeep import Usage

app = typer.Typer()
cache = typer.Typer(help="List or prune the store of computed steps.", rich_markup_mode=None)
app.add_typer(cache, name="cache")


class Stage(StrEnum):
    STAMP = "stamp"
    FACTS = "facts"
    REPHRASE = "rephrase"
    STATISTICS = "statistics"
    EDIT = "edit"
    EVALUATE = "evaluate"
    PUBLISH = "publish"


@app.command()
def init(folder: Annotated[Path, Argument(metavar="DIR", help="The project's folder.")]) -> None:
    """Make a git and DVC project with the pipeline and sample facts."""
    from factwright.project import init_project

    init_project(folder)
    typer.echo(f"Made a project in {folder}. Name your facts and model in its params.yaml, and run `dvc repro` there.")


@app.command()
def schedule(
    cron: Annotated[str, Argument(help="A cron line, such as '0 3 * * 1' for Mondays at 03:00.")],
    project: Annotated[Path, Option(help="The project's folder.")] = Path(),
    timezone: Annotated[str, Option(help="The cron line's zone, such as Europe/Paris.")] = "UTC",
    git: Annotated[bool, Option("--git", help="Also pull with git, and commit and push dvc.lock.")] = False,
    port: Annotated[int, Option(min=0, max=65535, help="Of the Prefect server, if none is configured.")] = 4200,
) -> None:
    """Pull, reproduce and push a project on a schedule, until interrupted."""
    from factwright.flows.schedule import PASSWORD_VARIABLE, serve_schedule

    def announce(address: str, password: str | None) -> None:
        typer.echo(f"Running {project.resolve()} at '{cron}' ({timezone}). Prefect's UI is at {address}")
        if password:  # Never into a log.
            typer.echo(f"Password: {password}" if sys.stdout.isatty() else f"To log in there, set {PASSWORD_VARIABLE}.")

    serve_schedule(project, cron, timezone, git, port, announce)


@app.command()
def compare(
    methods: Annotated[list[str], Argument(help="Such as default specedit tailoredke.")],
    out: Annotated[Path, Option(help="The folder for the table, the plot and the runs.")],
) -> None:
    """Write the facts of this folder's params.yaml with each method, guard off, and set the figures side by side."""
    from factwright.experiments.plan import plan_of_methods

    run_plan(plan_of_methods(Path("params.yaml"), methods), out)


@app.command()
def stage(name: Stage) -> None:
    """Run one stage of dvc.yaml with the settings in params.yaml. `dvc repro` calls this."""
    from factwright.processes import end_with_parent
    from factwright.settings.parsing import read_settings

    if "DVC_ROOT" in os.environ:  # DVC started it.
        end_with_parent(same_group=True)
    settings = read_settings(Path("params.yaml"))
    if name == Stage.STAMP:
        from factwright.stamps import first_stage

        first_stage(settings)
    else:
        from factwright.flows.pipeline import EVALUATION, run_stage

        if report := run_stage(name, settings):
            print_metrics(report, EVALUATION)


@cache.callback(invoke_without_command=True)
def by_default(context: typer.Context) -> None:
    if not context.invoked_subcommand:
        list_store()


@cache.command("list")
def list_store() -> None:
    """Show what the store holds, by kind."""
    from factwright.store import store_folder
    from factwright.upkeep import usage

    typer.echo(store_folder())
    _print_usage(usage())


@cache.command("prune")
def prune_store(
    days: Annotated[float | None, Option(min=0, help="Keep what was used in the last so many days.")] = None,
    keep: Annotated[list[Path] | None, Option(help="Keep what this run or project needs; may repeat.")] = None,
    statistics: Annotated[bool, Option("--statistics", help="Prune models' texts, K0 and training too.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would go.")] = False,
) -> None:
    """Remove all but what is to be kept."""
    from factwright.upkeep import prune

    removed = prune(days, keep or [], statistics, dry_run)
    typer.echo("Would remove:" if dry_run else "Removed:")
    _print_usage(removed)


def _print_usage(kinds: list[Usage]) -> None:
    typer.echo(f"{'kind':12}{'entries':>9}{'MB':>11}   last used")
    for each in kinds:
        day = time.strftime("%Y-%m-%d", time.localtime(each.last_used))
        typer.echo(f"{each.kind:12}{each.entries:9,}{each.size / 1e6:11,.1f}   {day}")
    typer.echo(f"{'total':12}{sum(each.entries for each in kinds):9,}{sum(each.size for each in kinds) / 1e6:11,.1f}")
