"""Reading documents from Wikipedia or from local files, only as far as they are asked for."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import HfFileSystem

from factwright.errors import InputError, first_line
from factwright.files import visible_files
from factwright.settings.presets import NAMED_CORPORA

WIKIPEDIA = "datasets/wikimedia/wikipedia/20231101.en"
_SUFFIXES = (".parquet", ".jsonl", ".txt", ".md")

# Plain text has no document boundaries, so it is cut into passages of about the default length cap.
_PASSAGE_CHARACTERS = 1000


def corpus_files(source: str) -> list[Path]:
    path = Path(source).expanduser()
    files = [file for file in visible_files(path) if file.suffix.lower() in _SUFFIXES and file.is_file()]
    if not files:
        raise InputError(
            f"There is no corpus at {source}. Give {' or '.join(NAMED_CORPORA)}, or a file or a folder of "
            f"files ending in {', '.join(_SUFFIXES)}."
        )
    return files


def read_documents(source: str) -> Iterator[str]:
    if source == "wikipedia":
        yield from _wikipedia()
        return
    for path in corpus_files(source):
        try:
            if path.suffix.lower() == ".parquet":
                yield from _parquet(path, str(path))
            else:
                with path.open(encoding="utf-8-sig") as file:
                    yield from _json_lines(file, path) if path.suffix.lower() == ".jsonl" else _passages(file)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"Cannot read {path}: {first_line(error)}. Replace or remove it.") from error


def _wikipedia() -> Iterator[str]:
    """Range requests fetch the text column of the row groups that are read, and no whole shard."""
    hub = HfFileSystem()
    try:
        for shard in sorted(map(str, hub.ls(WIKIPEDIA, detail=False))):
            with hub.open(shard, "rb", cache_type="none") as file:
                yield from _parquet(file, shard)
    # The hub client's failures share no base class but this one.
    except Exception as error:
        raise InputError(
            f"Cannot read Wikipedia from the Hugging Face hub: {first_line(error)}. "
            "Check the connection, or use a local file or `self` as the corpus."
        ) from error


def _parquet(file: Path | IO[bytes], name: str) -> Iterator[str]:
    table = pq.ParquetFile(file)
    if "text" not in table.schema_arrow.names:
        raise InputError(f"{name} has no column named 'text'. Put the documents in one.")
    for group in range(table.num_row_groups):
        for rows in table.iter_batches(64, row_groups=[group], columns=["text"]):
            yield from rows["text"].cast(pa.large_string()).drop_null().to_pylist()


def _json_lines(file: IO[str], path: Path) -> Iterator[str]:
    for number, line in enumerate(file, start=1):
        if line.strip():
            try:
                yield json.loads(line)["text"] + ""
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(
                    f'{path}, line {number}: write each document as {{"text": "…"}} on a line of its own.'
                ) from error


def _passages(file: IO[str]) -> Iterator[str]:
    rest = ""
    while more := file.read(_PASSAGE_CHARACTERS):
        text = rest + more
        passage, space, rest = text.rpartition(" ")
        if not space:
            passage, rest = text, ""
        yield passage
    yield rest
