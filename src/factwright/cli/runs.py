"""The commands that make a run and work on one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from factwright.cli.summary import print_metrics, print_trials
from factwright.errors import InputError
from factwright.facts.wording import printable
from factwright.settings.presets import BASELINES, METHODS

if TYPE_CHECKING:
    from factwright.experiments.plan import Plan

app = typer.Typer()

FACTS_HELP = "A CSV, TSV, xlsx, JSON, JSON Lines or parquet file; or counterfact, multi_counterfact, zsre."
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any of `factwright settings`; may repeat.")
]
Model = Annotated[str | None, Option(help="A hub name or a folder; gpt2 by default.")]
Method = Annotated[str | None, Option(help=", ".join([*METHODS, *BASELINES]) + ".")]
Corpus = Annotated[str | None, Option(help="self (the default), wikipedia, or a file or folder.")]
Limit = Annotated[int | None, Option(help="Use only the first so many facts.")]
Hparams = Annotated[Path | None, Option(help="A MEMIT or EasyEdit settings file to take the recipe from.")]


@app.command()
def edit(
    facts: Annotated[str, Argument(help=FACTS_HELP)],
    out: Annotated[Path, Option(help="The folder for the patch and the metrics.")],
    model: Model = None,
    method: Method = None,
    corpus: Corpus = None,
    limit: Limit = None,
    round_size: Annotated[int | None, Option(help="Facts in each round; 100 by default.")] = None,
    alone: Annotated[bool, Option("--alone", help="Edit and score each fact by itself; no patch.")] = False,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Leave out and list the rows that cannot be read.")] = False,
    settings_file: Annotated[
        Path | None, Option("--settings", help="A file that `tune` wrote, or a params.yaml.")
    ] = None,
    hparams: Hparams = None,
    assignments: Assignments = None,
) -> None:
    """Write facts into a model, round by round, and score it before and after."""
    from factwright.facts.reading import read_facts
    from factwright.settings.hparams import read_hparams
    from factwright.settings.parsing import flatten, make_settings, read_mapping

    given = _given(assignments, facts, limit, model, corpus, method=method, round_size=round_size)
    given = {"rounds": "independent", "round_size": 1} | given if alone else given
    given = given | {"facts.skip_bad": True} if skip_bad else given
    filed = dict(flatten(read_mapping(settings_file))) if settings_file else {}
    settings = make_settings((read_hparams(hparams) if hparams else {}) | filed | given)
    # A bad row is reported at once, before the seconds that torch takes to import.
    if inferred := sum(fact.subject_inferred for fact in read_facts(settings.facts)):
        typer.echo(f"The subjects of {inferred} facts were inferred. `factwright check` shows them.")

    from factwright.flows.run import run_edit

    report = run_edit(settings, out)
    print_metrics(report, out)
    if settings.rounds == "independent":
        typer.echo(f"Scored {report['facts']} facts, {settings.round_size} at a time. Wrote the figures to {out}.")
    elif not settings.changes_weights:
        typer.echo(
            f"The report is {out / 'report.html'}. `{settings.method}` changes no weights, so there is no patch."
        )
    else:
        typer.echo(f"The report is {out / 'report.html'}. For a model folder: factwright export {out} --to PATH")


@app.command()
def check(
    facts: Annotated[str, Argument(help=FACTS_HELP)],
    as_json: Annotated[bool, Option("--json", help="Print each fact as it was read, one object a line.")] = False,
    assignments: Assignments = None,
) -> None:
    """List every problem in a file of facts, and the subjects that were inferred. No model is loaded."""
    from factwright.cli.checking import print_reading
    from factwright.facts.reading import examine
    from factwright.settings.parsing import make_settings

    reading = examine(make_settings(_given(assignments, facts, None, None, None)).facts)
    print_reading(reading, as_json)
    if reading.problems:
        raise typer.Exit(InputError.exit_status)


@app.command()
def tune(
    facts: Annotated[str, Argument(help="Facts like your own, kept apart from any that you report on.")],
    out: Annotated[Path, Option(help="A new YAML file for the settings.")],
    model: Model = None,
    method: Method = None,
    corpus: Corpus = None,
    limit: Limit = 100,
    trials: Annotated[int, Option(min=1, max=1000, help="Edits to try.")] = 10,
    assignments: Assignments = None,
) -> None:
    """Search for the layers and the strength that suit a model, and write them out as settings."""
    from factwright.flows.tuning import run_tuning
    from factwright.settings.parsing import make_settings

    print_trials(
        run_tuning(make_settings(_given(assignments, facts, limit, model, corpus, method=method)), trials, out)
    )
    typer.echo(f"Wrote the best to {out}. To use it: factwright edit FACTS --settings {out} --out DIR")


@app.command()
def evaluate(
    target: Annotated[str, Argument(help="The folder that `edit` wrote, or any checkpoint.")],
    out: Annotated[Path | None, Option(help="The folder for the figures; TARGET/evaluation by default.")] = None,
    facts: Annotated[str | None, Option(help="The facts to score; a run's own by default.")] = None,
    model: Annotated[str | None, Option(help="The base model; a run's own by default.")] = None,
    corpus: Corpus = None,
    limit: Limit = None,
    assignments: Assignments = None,
) -> None:
    """Score a run or a checkpoint beside its base model."""
    from factwright.flows.rescoring import run_evaluation

    out = out or Path(target if Path(target).is_dir() else ".") / "evaluation"
    print_metrics(run_evaluation(target, _given(assignments, facts, limit, model, corpus), out), out)
    typer.echo(f"Wrote the figures to {out}.")


@app.command()
def export(
    run: Annotated[Path, Argument(metavar="DIR", help="The folder that `edit` wrote.")],
    to: Annotated[Path, Option(help="A new folder for the model.")],
    last_round: Annotated[int | None, Option("--round", help="Stop after this round, counted from 1.")] = None,
    form: Annotated[Literal["model", "lora"], Option("--as", help="A whole model, or a LoRA adapter.")] = "model",
    model: Annotated[str | None, Option(help="The base model, if it has moved since the edit.")] = None,
) -> None:
    """Write the edited model as a folder that plain transformers loads, or as an adapter for PEFT."""
    from factwright.export.folder import export_model

    export_model(run, to, last_round, model, lora=form == "lora")
    typer.echo(f"Wrote the {'adapter' if form == 'lora' else 'model'} to {to}.")


@app.command()
def ask(
    run: Annotated[Path, Argument(metavar="DIR", help="The folder that `edit` wrote.")],
    prompt: Annotated[str, Argument(help="A question, or the start of a sentence.")],
    tokens: Annotated[int, Option(min=1, help="The longest answer.")] = 20,
    model: Annotated[str | None, Option(help="The base model, if it has moved since the edit.")] = None,
) -> None:
    """Show the model's answer before and after the edit."""
    from factwright.inspection import answers

    for form, (before, after) in answers.ask(run, prompt, tokens, model).items():
        typer.echo(f"As {form}\n  before: {printable(before)}\n  after:  {printable(after)}")


@app.command()
def inspect(
    run: Annotated[Path, Argument(metavar="DIR", help="The folder that `edit` wrote.")],
    row: Annotated[int, Option(help="The fact's row in its file.")] = 1,
    top: Annotated[int, Option(min=1, max=20, help="Tokens to show at each place.")] = 3,
    picture: Annotated[Path | None, Option(help="A .png, .svg or .pdf; DIR/inspect-ROW.png by default.")] = None,
    model: Annotated[str | None, Option(help="The base model, if it has moved since the edit.")] = None,
) -> None:
    """Show what each layer makes of a fact before and after the edit, and the layers that were edited."""
    from rich.console import Console

    from factwright.inspection.lens import inspect_fact
    from factwright.inspection.views import check_picture, draw, table

    picture = picture or run / f"inspect-{row}.png"
    check_picture(picture)
    view = inspect_fact(run, row, top, model)
    Console().print(table(view))
    draw(view, picture)
    typer.echo(f"Wrote the picture to {picture}.")


@app.command()
def experiment(
    file: Annotated[Path, Argument(help="A table or figure, such as experiments/specedit-table2.yaml.")],
    out: Annotated[Path, Option(help="The folder for the table, the plot and the runs.")],
    size: Annotated[str, Option(help="One of the sizes in the params file.")] = "gpt2",
    params: Annotated[Path | None, Option(help="Data and sizes; the params.yaml beside FILE by default.")] = None,
    assignments: Assignments = None,
) -> None:
    """Reproduce one of the papers' tables or figures."""
    from factwright.experiments.plan import read_plan
    from factwright.settings.parsing import parse_assignments

    run_plan(read_plan(file, size, params or file.with_name("params.yaml"), parse_assignments(assignments or [])), out)


def run_plan(plan: Plan, out: Path) -> None:
    from factwright.flows.experiment import run_experiment

    typer.echo(f"{run_experiment(plan, out)}\nWrote table.parquet and plot.png to {out}.")


@app.command("settings")
def list_settings(hparams: Hparams = None) -> None:
    """List every setting with its default, or the settings that another tool's file stands for."""
    from factwright.settings.hparams import read_hparams
    from factwright.settings.table import settings_table

    lines = [f"{key}={value}" for key, value in read_hparams(hparams).items()] if hparams else [settings_table()]
    typer.echo("\n".join(lines))


def _given(
    assignments: list[str] | None,
    facts: str | None,
    limit: int | None,
    model: str | None,
    corpus: str | None,
    **more: object,
) -> dict[str, object]:
    from factwright.settings.parsing import parse_assignments

    options = {"facts.source": facts, "facts.limit": limit, "model.name": model, "corpus.source": corpus} | more
    return {key: value for key, value in options.items() if value is not None} | parse_assignments(assignments or [])
