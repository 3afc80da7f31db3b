"""Writing files so that a reader sees the old content or the new, never a part."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from factwright.errors import InputError

if TYPE_CHECKING:
    import polars as pl


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, for a file or a folder, that becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield temporary
        share_like_folder(temporary)
        temporary.replace(path)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)


def share_like_folder(path: Path) -> None:
    """Let whoever may read a file's folder read the file: safetensors writes for the owner alone."""
    for file in visible_files(path):
        if file.suffix == ".safetensors" or ".safetensors." in file.name:
            file.chmod(file.stat().st_mode | file.parent.stat().st_mode & 0o044)


def check_writable(folder: Path) -> None:
    """Find out before the work, not after it, whether its results can go there."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write to {folder}: {nearest} is not a writable folder. Choose another place.")


def write_json(path: Path, content: object) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def write_table(path: Path, table: pl.DataFrame) -> None:
    """As parquet, or as CSV where the name ends so."""
    with replacing(path) as temporary:
        (table.write_csv if path.suffix == ".csv" else table.write_parquet)(temporary)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def visible_files(path: Path) -> list[Path]:
    """The file itself, or the files below a folder in name order, less hidden ones such as `.git`."""
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
