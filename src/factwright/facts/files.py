"""From a JSON, JSON Lines or parquet file, or a table, to numbered records."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import chardet

from factwright.errors import InputError, first_line
from factwright.facts.sheets import Unreadable, read_delimited, read_workbook

MAX_MEGABYTES = 500  # All of CounterFact is under a tenth of this.
MAX_RECORDS = 1_000_000

# Unicode, and what spreadsheets save as plain CSV. With more to choose from, short Western files are misread.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16")
_WINDOWS = ("cp1252", "cp1250", "cp1251", "gb18030", "cp932", "cp949")


def read_records(path: Path, limit: int | None = None) -> list[tuple[int, object]]:
    """Each record with its row: as a spreadsheet or an editor numbers it, or else its place from 1."""
    if path.stat().st_size > MAX_MEGABYTES * 10**6:
        raise InputError(f"{path} is larger than {MAX_MEGABYTES} MB, the limit for such a file. Split it.")
    try:
        records = list(islice(_records(path), min(limit or MAX_RECORDS + 1, MAX_RECORDS + 1)))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or first_line(error)}.") from error
    if len(records) > MAX_RECORDS:
        raise InputError(f"{path} has more than {MAX_RECORDS:,} rows, the limit. Split it.")
    if not records:
        raise InputError(f"{path} holds no records. Give it at least one, with a prompt and an answer.")
    return records


def _records(path: Path) -> Iterator[tuple[int, object]]:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: this kind of spreadsheet is not read. Save it as .xlsx or as CSV.")
    if suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, MAX_MEGABYTES)
    if suffix == ".parquet":
        return _parquet(path)
    text = _text(path)
    if text.startswith("```"):  # As copied from a chat or a page in Markdown. The lines keep their numbers.
        text = re.sub(r"(?m)^```\w*\s*?$", "", text)
    if suffix in (".jsonl", ".ndjson"):
        return _json(path, text) if text.lstrip().startswith("[") else _lines(text)
    if suffix in (".csv", ".tsv", ".txt") or (suffix != ".json" and text.lstrip()[:1] not in ("[", "{")):
        return read_delimited(path, text)
    return _json(path, text)


def _text(path: Path) -> str:
    data = path.read_bytes()
    macintosh = b"\r" in data and b"\n" not in data  # As Excel's "CSV (Macintosh)" ends its lines.
    known = _UNICODE + (("mac-roman",) if macintosh else _WINDOWS)
    try:
        return data.decode(
            chardet.detect(data, max_bytes=len(data) + 1, include_encodings=known)["encoding"] or "utf-8"
        )
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not text in a known encoding (byte {error.start}). Save it as UTF-8.") from error


def _parsed(text: str) -> object:
    # A number keeps the digits it was typed with: an answer of 1.50 is not 1.5.
    return json.loads(text, parse_float=str, parse_int=str, parse_constant=lambda _: None)


def _json(path: Path, text: str) -> Iterator[tuple[int, object]]:
    try:
        content = _parsed(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and text.lstrip().startswith("{"):
            return _lines(text)
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "Correct it there; the file should be one array of records."
        ) from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply. It should be one array of records.") from error
    if isinstance(content, dict) and len(content) == 1 and "requested_rewrite" not in content:
        (content,) = content.values()  # As in {"facts": […]}.
    return enumerate(content if isinstance(content, list) else [content], start=1)


def _lines(text: str) -> Iterator[tuple[int, object]]:
    for row, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), start=1):
        if line.strip():
            try:
                yield row, _parsed(line)
            except (json.JSONDecodeError, RecursionError) as error:
                yield row, Unreadable(f"it is not valid JSON ({first_line(error)}). Write one object on each line")


def _parquet(path: Path) -> Iterator[tuple[int, object]]:
    import polars as pl

    try:
        table = pl.read_parquet(path, glob=False, n_rows=MAX_RECORDS + 1)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} is no parquet file ({first_line(error)}). Write it again.") from error
    # pandas stores a column of years with a gap in it as floats.
    numbers = pl.col(pl.Float32, pl.Float64).fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return enumerate(table.with_columns(numbers, pl.col(pl.Date).cast(pl.String)).iter_rows(named=True), start=1)
