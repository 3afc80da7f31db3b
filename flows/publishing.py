"""Putting a finished run in its folder. Until then, and after a stop, the last good model stays there."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from factwright.errors import GuardStopError, InputError
from factwright.files import visible_files

METRICS_FILE = "metrics.json"
CASES_FILE = "cases.parquet"
LOST_FILE = "lost.parquet"
STOPPED = "stopped"


@contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """An empty, hidden folder in `out`, which no other run may write to meanwhile."""
    draft = out / ".draft"
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(out / ".lock", blocking=False))
        except Timeout as error:
            raise InputError(f"Another run is writing to {out}. Wait for it, or choose another --out.") from error
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        stack.callback(shutil.rmtree, draft, ignore_errors=True)
        yield draft


def publish(draft: Path, out: Path) -> None:
    """The figures go first and come last, so that they never stand beside another run's patch."""
    out.mkdir(exist_ok=True)
    (out / METRICS_FILE).unlink(missing_ok=True)
    for file in sorted(visible_files(draft), key=lambda file: file.name == METRICS_FILE):
        (out / STOPPED / file.name).unlink(missing_ok=True)
        file.replace(out / file.name)
    if (out / STOPPED).is_dir() and not any((out / STOPPED).iterdir()):
        (out / STOPPED).rmdir()


def stop_error(refusal: str, home: Path, facts: int, earlier: Path | None) -> GuardStopError:
    """Says where the stopped run went, and where an `earlier` one stays."""
    kept = f" {earlier} keeps the model of the run before." if earlier else ""
    return GuardStopError(f"{refusal}{kept} {home} holds the model as it stood before that round, with {facts} facts.")
