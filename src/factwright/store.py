"""The content-keyed store of everything a run computes."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import BaseFileLock, FileLock
from platformdirs import user_cache_path

from factwright.errors import InputError
from factwright.files import file_digest, share_like_folder, visible_files, write_json
from factwright.settings.presets import NAMED_CORPORA

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

# A kind's number is part of its keys. Raise it with any change to what that step computes, so that the
# new code never meets an old result; tests/test_revisions.py fails until you do.
REVISIONS = {
    "facts": 4,
    "reply": 1,
    "rephrasings": 2,
    "text": 4,
    "moments": 1,
    "gradients": 2,
    "prefixes": 2,
    "targets": 3,
    "round": 5,
    "training": 2,
    "update": 1,
    "perplexity": 1,
    "answers": 1,
    "blame": 2,
    "old": 1,
    "cases": 2,
    "generation": 1,
    "chat": 1,
    "drift": 1,
}


_recordings: ContextVar[tuple[set[Entry], ...]] = ContextVar("recordings", default=())


@contextmanager
def recording() -> Iterator[set[Entry]]:
    """The entries that the block uses, whether it builds them or finds them."""
    used: set[Entry] = set()
    token = _recordings.set((*_recordings.get(), used))
    try:
        yield used
    finally:
        _recordings.reset(token)


def store_folder() -> Path:
    return Path(os.environ.get("FACTWRIGHT_CACHE") or user_cache_path("factwright")).expanduser().resolve()


def content_key(*inputs: object) -> str:
    """A 128-bit hash of JSON values."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


def source_key(source: str) -> str:
    """A hash of the content of a local file or folder, or else the name itself.

    A file that has not been touched since it was hashed is not read again.
    """
    path = Path(source).expanduser()
    if source in NAMED_CORPORA or not path.exists():
        return source
    digests = []
    for file in visible_files(path):
        status = file.stat()
        identity = (str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        note = store_folder() / "digests" / content_key(*identity)
        if not note.exists():
            write_json(note, file_digest(file))
        digests.append((file.suffix.lower(), note.read_text().strip()))
    return content_key(digests)


@dataclass(frozen=True)
class Entry:
    """A folder with one step's result, and a manifest by which any copy of it can be checked."""

    kind: str
    key: str
    folder: Path

    @classmethod
    def keyed(cls, kind: str, *inputs: object) -> Entry:
        """The place in the store for the result of a step on these inputs."""
        return cls.in_store(kind, content_key(FORMAT_VERSION, kind, REVISIONS[kind], *inputs))

    @classmethod
    def in_store(cls, kind: str, key: str) -> Entry:
        # Both may come from a teammate's file, and they make a path.
        if not re.fullmatch(r"[a-z]+ [0-9a-f]{32}", f"{kind} {key}"):
            raise ValueError(f"{kind}/{key} names no entry")
        return cls(kind, key, store_folder() / kind / key)

    @classmethod
    def described(cls, folder: Path) -> Entry | None:
        """What the folder's manifest says that it holds, unchecked."""
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            return replace(cls.in_store(manifest["kind"], manifest["key"]), folder=folder)
        except OSError, ValueError, KeyError, TypeError:
            return None

    @classmethod
    def open(cls, folder: Path) -> Entry:
        """A copy outside the store, such as a DVC output."""
        entry = cls.described(folder)
        if not (entry and entry.is_whole()):
            raise InputError(
                f"{folder} is missing or damaged. Run `dvc checkout` to restore it, or `dvc repro` to rebuild it."
            )
        return entry

    def is_whole(self) -> bool:
        try:
            return bool(json.loads((self.folder / MANIFEST).read_bytes()) == self._manifest(self.folder))
        except OSError, ValueError:
            return False

    def lock(self) -> BaseFileLock:
        """The system lets it go when its process ends, however that ends."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder.with_suffix(".lock"), is_singleton=True)

    def build(self, write: Callable[[Path], object]) -> None:
        """Have `write` fill the folder, unless it is already whole or another process gets there first."""
        with self.lock():
            if self.is_whole():
                return
            partial = self.folder.with_suffix(".partial")
            for leftover in (partial, self.folder):
                shutil.rmtree(leftover, ignore_errors=True)
            partial.mkdir()
            try:
                write(partial)
                share_like_folder(partial)
                write_json(partial / MANIFEST, self._manifest(partial))
                partial.rename(self.folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)

    def note_use(self) -> None:
        """The folder's date is that of its last use, by which it is pruned."""
        with suppress(OSError):  # It may be another user's.
            os.utime(self.folder)
        for used in _recordings.get():
            used.add(self)

    def copy_to(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.folder, folder)

    def _manifest(self, folder: Path) -> dict[str, object]:
        files = {file.name: file_digest(file) for file in visible_files(folder) if file.name != MANIFEST}
        return {"format_version": FORMAT_VERSION, "kind": self.kind, "key": self.key, "sha256": files}


def copy_entries(entries: Iterable[Entry], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for entry in entries:
        entry.copy_to(folder / entry.kind / entry.key)


def _built(entry: Entry, write: Callable[[Path], object]) -> Entry:
    entry.build(write)
    entry.note_use()
    return entry


@dataclass(frozen=True)
class Builder:
    """How entries get built. By default it is here and in turn; the flows make them Prefect tasks."""

    stored: Callable[[Entry, Callable[[Path], object]], Entry] = _built
    together: Callable[[Callable[[], list[Entry]]], list[Entry]] = lambda steps: steps()
