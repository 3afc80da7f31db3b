"""Looking after the store: taking in entries from elsewhere, listing what it holds, and pruning it."""

import json
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import ReadWriteLock, Timeout

from factwright.errors import FactwrightError, InputError
from factwright.files import visible_files, write_json
from factwright.store import MANIFEST, REVISIONS, Entry, store_folder

ENTRIES_FILE = "entries.json"
# These hold no fact that was written, and cost the most to make again.
STATISTICS = ("text", "moments", "gradients", "prefixes", "training")


@dataclass(frozen=True)
class Usage:
    kind: str
    entries: int
    size: int
    last_used: float


@contextmanager
def store_in_use() -> Iterator[None]:
    """Any number of runs may hold this at once. Pruning needs them all gone."""
    with _lock().read_lock():
        yield


def adopt(folder: Path) -> None:
    """Put into the store the entries that it lacks of those copied below `folder`, as `dvc pull` leaves them."""
    for copy in _copies(folder):
        entry = Entry.in_store(copy.kind, copy.key)
        if not (entry.folder / MANIFEST).exists() and copy.is_whole():
            entry.build(partial(shutil.copytree, copy.folder, dirs_exist_ok=True))


def list_entries(run: Path, entries: Collection[Entry]) -> None:
    """Note in a run's folder what it needs of the store."""
    write_json(run / ENTRIES_FILE, sorted(f"{entry.kind}/{entry.key}" for entry in entries))


def usage(entries: Sequence[Entry] | None = None) -> list[Usage]:
    """By kind, of these entries or of all."""
    entries = _stored() if entries is None else entries
    groups = {kind: [entry.folder for entry in entries if entry.kind == kind] for kind in REVISIONS}
    return [
        Usage(
            kind,
            len(folders),
            sum(file.stat().st_size for folder in folders for file in visible_files(folder)),
            max(folder.stat().st_mtime for folder in folders),
        )
        for kind, folders in groups.items()
        if folders
    ]


def prune(days: float | None, keep: Sequence[Path], statistics: bool, dry_run: bool) -> list[Usage]:
    """Remove the entries that were not used in the last `days` and that no run in `keep` needs, and say which."""
    if days is None and not keep:
        raise InputError("Say what to keep: --days N for all that was used lately, --keep DIR for a run's, or both.")
    needed = {name for folder in keep for name in _needed_by(folder)}
    with ExitStack() as stack:
        try:
            stack.enter_context(_lock().write_lock(blocking=False))
        except Timeout as error:
            raise FactwrightError(f"A run is using {store_folder()}. Prune once it has ended.") from error
        doomed = [
            entry
            for entry in _stored()
            if f"{entry.kind}/{entry.key}" not in needed
            and (statistics or entry.kind not in STATISTICS)
            and time.time() - entry.folder.stat().st_mtime >= (days or 0) * 86400
        ]
        removed = usage(doomed)
        if not dry_run:
            for folder in (*(entry.folder for entry in doomed), *_named(".partial")):
                shutil.rmtree(folder)
            for lock in _named(".lock"):
                lock.unlink()
    return removed


def _lock() -> ReadWriteLock:
    store_folder().mkdir(parents=True, exist_ok=True)
    return ReadWriteLock(store_folder() / "users.lock")


def _named(suffix: str) -> list[Path]:
    """Only what the store itself has named, since its folder may hold a user's other files."""
    return [path for kind in REVISIONS for path in (store_folder() / kind).glob("[0-9a-f]" * 32 + suffix)]


def _stored() -> list[Entry]:
    return [Entry.in_store(folder.parent.name, folder.name) for folder in _named("")]


def _copies(folder: Path) -> list[Entry]:
    return [entry for manifest in folder.rglob(MANIFEST) if (entry := Entry.described(manifest.parent))]


def _needed_by(folder: Path) -> set[str]:
    """A run's folder lists its entries, and a DVC project's `data` holds copies of them."""
    names = {f"{entry.kind}/{entry.key}" for entry in _copies(folder)}
    for listing in folder.rglob(ENTRIES_FILE):
        try:
            names.update(json.loads(listing.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{listing} is damaged. Run that edit again, and then prune.") from error
    if not names:
        raise InputError(f"--keep {folder}: there is no finished run there. Give an --out folder or a project's data.")
    return names
