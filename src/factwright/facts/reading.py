"""Finding a facts file, by path or by name, and reading it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path

from factwright.errors import InputError
from factwright.facts.downloads import download
from factwright.facts.files import read_records
from factwright.facts.layouts import parse_record, single_records
from factwright.facts.record import Fact
from factwright.settings.schema import FactSettings

DATA_SETS = {
    "counterfact": "counterfact.json",
    "multi_counterfact": "multi_counterfact.json",
    "zsre": "zsre_mend_eval.json",
}


@dataclass
class Reading:
    path: Path
    facts: list[Fact] = field(default_factory=list)
    problems: dict[int, str] = field(default_factory=dict)
    """By row, what is wrong and the remedy."""
    replaced: list[tuple[Fact, int]] = field(default_factory=list)
    """Each fact whose prompt comes again, with the row that stands in its stead."""


def locate_facts(source: str) -> Path:
    """The file that a source stands for. A named data set is downloaded once."""
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if source not in DATA_SETS:
        raise InputError(
            f"There is no facts file {source}. Give the path of a file, or one of the names {', '.join(DATA_SETS)}."
        )
    return download(DATA_SETS[source])


def examine(settings: FactSettings) -> Reading:
    """What becomes of every row."""
    reading = Reading(locate_facts(settings.source))
    records = read_records(reading.path, settings.limit)
    singles = [single for _, record in records for single in single_records(record)]
    numbered = zip([row for row, _ in records] if len(singles) == len(records) else count(1), singles, strict=False)
    parsed = []
    for row, record in islice(numbered, settings.limit):
        try:
            parsed.append(parse_record(record, row, settings.zsre_target))
        except ValueError as error:
            reading.problems[row] = str(error)
    for fact, winner in zip(parsed, standing(parsed), strict=True):
        if winner is fact:
            reading.facts.append(fact)
        else:
            reading.replaced.append((fact, winner.row))
    return reading


def standing(facts: Sequence[Fact]) -> list[Fact]:
    """For each fact, the one that stands for its prompt: the last answer, where it began to be given."""
    winners: dict[str, Fact] = {}
    for fact in facts:
        if winners.setdefault(_asked(fact), fact).edit.target != fact.edit.target:
            winners[_asked(fact)] = fact
    return [winners[_asked(fact)] for fact in facts]


def checked_reading(settings: FactSettings) -> Reading:
    """Refuses a file with bad rows, unless they are to be skipped and some row is good."""
    reading = examine(settings)
    if reading.problems and not (settings.skip_bad and reading.facts):
        (row, first), *others = reading.problems.items()
        rows = ", ".join(str(row) for row, _ in others[:20]) + (", …" if len(others) > 20 else "")
        more = f" Other bad rows: {rows}. `factwright check` explains each." if others else ""
        skip = " --skip-bad goes on without bad rows." if reading.facts else ""
        raise InputError(f"{reading.path}, row {row}: {first}.{more}{skip}")
    return reading


def read_facts(settings: FactSettings) -> list[Fact]:
    return checked_reading(settings).facts


def _asked(fact: Fact) -> str:
    """Case counts, as in "Turkey" and "turkey"."""
    return " ".join(fact.edit.prompt.split()).rstrip(" ?:")
