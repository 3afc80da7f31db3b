"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import os
import sys

import typer

from factwright.cli import runs, team
from factwright.errors import FactwrightError, GuardStopError, full_disk

app = typer.Typer(
    help="Write facts into a language model's weights, and see what it cost.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(runs.app)
app.add_typer(team.app)


def _leave_uncollected() -> None:
    """That saves two seconds. Triton, which torch imports, would then list its objects as leaks on stderr."""
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main() -> None:
    # These libraries read their switches when they are imported.
    os.environ["DO_NOT_TRACK"] = "1"
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # torch, transformers and Prefect import millions of objects, which the collector would scan over and over.
    gc.set_threshold(100_000)
    atexit.register(_leave_uncollected)
    try:
        app()
    except FactwrightError as error:
        typer.echo(f"{'Stopped' if isinstance(error, GuardStopError) else 'Error'}: {error}", err=True)
        sys.exit(error.exit_status)
    except Exception as error:
        if not full_disk(error):
            raise
        typer.echo(
            "Error: the disk is full. The finished steps are kept: free some room (`factwright cache` shows what the "
            "store takes), and the same command goes on from them.",
            err=True,
        )
        sys.exit(1)
