"""Tables with a header: CSV, TSV and xlsx. Every cell is read as the text that it shows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from factwright.errors import InputError, first_line
from factwright.facts.columns import REQUIRED, fields_among, plain_name

_HEADER_ROWS = 50  # Titles and notes may stand above the header.
_NO_HEADER = "has no header that names a prompt and an answer. Put a row such as `prompt,answer` above the facts."


@dataclass(frozen=True)
class Unreadable:
    """Stands for a record or a cell, and is a problem only if it is needed."""

    reason: str


Row = Sequence[str | Unreadable]


def read_delimited(path: Path, text: str) -> Iterator[tuple[int, object]]:
    """The delimiter is the one under which the file has a header."""
    for delimiter in ",;\t|":
        with suppress(csv.Error):
            top = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            if any(map(_is_header, islice(top, _HEADER_ROWS))):
                return _records(path, _delimited_rows(path, text, delimiter))
    raise InputError(f"{path} {_NO_HEADER}")


def _delimited_rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    # Spaces after a closing quote are padding, which a strict reader would refuse.
    text = re.sub(rf'(?<=[^"]") +(?={re.escape(delimiter)}|\r|$)', "", text, flags=re.MULTILINE)
    number = 0
    try:
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True):
            number += 1
            yield row
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number + 1}: a cell opens with a quotation mark and does not end with one, or is far too "
            f'long ({error}). Put the whole cell in quotation marks, and write any inside it as "".'
        ) from error


def read_workbook(path: Path, megabytes: int) -> Iterator[tuple[int, object]]:
    """From the one visible sheet that has a header."""
    from openpyxl import load_workbook

    def rows(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # Some programs record them wrongly.
        return ([_shown(cell) for cell in row] for row in sheet.iter_rows())

    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > megabytes * 10**6:
                raise InputError(f"{path} unpacks to more than {megabytes} MB, the limit. Split it.")
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            sheets = [sheet for sheet in visible if any(map(_is_header, islice(rows(sheet), _HEADER_ROWS)))]
            if len(sheets) != 1:
                names = " and ".join(repr(sheet.title) for sheet in sheets)
                several = f"has facts in the sheets {names}. Put them in one sheet, or hide those to leave out."
                raise InputError(f"{path} {several if sheets else _NO_HEADER}")
            yield from _records(path, rows(sheets[0]))
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(
            f"{path} is no readable workbook ({first_line(error)}). Save it as .xlsx, with no password."
        ) from error


def _shown(cell: Any) -> str | Unreadable:
    """A number or a date is text only where its format leaves no doubt how it looks."""
    value, style = cell.value, cell.number_format
    if cell.data_type == "e":
        return Unreadable(f"cell {cell.coordinate} holds the error {value}. Correct its formula")
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if style in ("General", "@"):
            return f"{value:.15g}"
        if digits := re.fullmatch(r"(0+)(?:\.(0+))?", style):
            return f"{value:0{len(style)}.{len(digits[2] or '')}f}"
    elif isinstance(value, datetime) and style.lower().replace("\\", "") == "yyyy-mm-dd":
        return value.date().isoformat()
    return Unreadable(
        f"cell {cell.coordinate} is a number or a date in the format {style}, whose look depends on the computer. "
        "Format it as text and type it again"
    )


def _is_header(row: Row) -> bool:
    return fields_among(row).keys() >= set(REQUIRED)


def _records(path: Path, rows: Iterable[Row]) -> Iterator[tuple[int, object]]:
    numbered = enumerate(rows, start=1)
    header = [plain_name(cell) for cell in next((row for _, row in numbered if _is_header(row)), ())]
    if twice := [name for name in fields_among(header).values() if Counter(header)[name] > 1]:
        raise InputError(f"{path} has two columns named {twice[0]!r}. Rename the one that is not meant.")
    for number, row in numbered:
        filled = [place for place, cell in enumerate(row) if isinstance(cell, Unreadable) or cell.strip()]
        if not filled or list(map(plain_name, row)) == header:  # Joined files repeat their header.
            continue
        if filled[-1] >= len(header) and path.suffix.lower() not in (".xlsx", ".xlsm"):
            yield (
                number,
                Unreadable(
                    "it has more cells than the header. Put quotation marks around a cell that holds the separator"
                ),
            )
        else:
            yield number, dict.fromkeys(header, "") | dict(zip(header, row, strict=False))
