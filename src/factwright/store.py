"""The content-keyed store of everything a run computes."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from factwright.errors import InputError
from factwright.files import file_digest, share_like_folder, visible_files, write_json
from factwright.settings.presets import NAMED_CORPORA

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

# A kind's number is part of its keys. Raise it with any change to what that step computes, so that the
# new code never meets an old result; tests/test_revisions.py fails until you do.
REVISIONS = {
    "facts": 2,
    "reply": 1,
    "rephrasings": 2,
    "text": 1,
    "moments": 1,
    "prefixes": 1,
    "targets": 1,
    "round": 1,
    "perplexity": 1,
    "cases": 2,
    "generation": 1,
    "drift": 1,
}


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
    def keyed(cls, kind: str, *inputs: object) -> "Entry":
        """The place in the store for the result of a step on these inputs."""
        key = content_key(FORMAT_VERSION, kind, REVISIONS[kind], *inputs)
        return cls(kind, key, store_folder() / kind / key)

    @classmethod
    def open(cls, folder: Path) -> "Entry":
        """A copy outside the store, such as a DVC output."""
        problem = InputError(
            f"{folder} is missing or damaged. Run `dvc checkout` to restore it, or `dvc repro` to rebuild it."
        )
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            entry = cls(manifest["kind"], manifest["key"], folder)
        except (OSError, ValueError, KeyError) as error:
            raise problem from error
        if not entry.is_whole():
            raise problem
        return entry

    def is_whole(self) -> bool:
        try:
            return bool(json.loads((self.folder / MANIFEST).read_bytes()) == self._manifest(self.folder))
        except (OSError, ValueError):
            return False

    def build(self, write: Callable[[Path], None]) -> None:
        """Have `write` fill the folder, unless it is already whole or another process gets there first."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder.with_suffix(".lock")):
            if self.is_whole():
                return
            partial = self.folder.with_suffix(".partial")
            for leftover in (partial, self.folder):
                shutil.rmtree(leftover, ignore_errors=True)
            partial.mkdir()
            write(partial)
            share_like_folder(partial)
            write_json(partial / MANIFEST, self._manifest(partial))
            partial.rename(self.folder)

    def copy_to(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.folder, folder)

    def _manifest(self, folder: Path) -> dict[str, object]:
        files = {file.name: file_digest(file) for file in visible_files(folder) if file.name != MANIFEST}
        return {"format_version": FORMAT_VERSION, "kind": self.kind, "key": self.key, "sha256": files}
