"""Finding a facts file, by path or by name, and reading it."""

import json
from pathlib import Path

from factwright.errors import InputError
from factwright.facts.downloads import download
from factwright.facts.layouts import parse_record
from factwright.facts.record import Fact
from factwright.settings.schema import FactSettings

DATA_SETS = {
    "counterfact": "counterfact.json",
    "multi_counterfact": "multi_counterfact.json",
    "zsre": "zsre_mend_eval.json",
}
MAX_MEGABYTES = 500  # All of CounterFact is under a tenth of this.


def locate_facts(source: str) -> Path:
    """The file that a source stands for. A named data set is downloaded once."""
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if source not in DATA_SETS:
        raise InputError(
            f"There is no facts file {source}. Give the path of a JSON file, or one of the names "
            f"{', '.join(DATA_SETS)}."
        )
    return download(DATA_SETS[source])


def read_facts(settings: FactSettings) -> list[Fact]:
    path = locate_facts(settings.source)
    facts, problems = [], []
    for row, record in enumerate(read_records(path)[: settings.limit], start=1):
        try:
            facts.append(parse_record(record, row, settings.zsre_target))
        except ValueError as error:
            problems.append((row, error))
    if problems:
        (row, first), *others = problems
        rows = ", ".join(str(row) for row, _ in others[:20]) + (", …" if len(others) > 20 else "")
        raise InputError(f"{path}, row {row}: {first}." + (f" Other bad rows: {rows}." if others else ""))
    return facts


def read_records(path: Path) -> list[object]:
    if path.stat().st_size > MAX_MEGABYTES * 10**6:
        raise InputError(f"{path} is larger than {MAX_MEGABYTES} MB, the limit for such a file. Split it.")
    try:
        # A number keeps the digits it was typed with: an answer of 1.50 is not 1.5.
        records = json.loads(path.read_bytes(), parse_float=str, parse_int=str)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8 JSON.") from error
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "Correct it there; the file should be one array of records."
        ) from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply. It should be one array of records.") from error
    if not isinstance(records, list) or not records:
        raise InputError(f"{path} holds no array of records. Put at least one between [ and ].")
    return records
