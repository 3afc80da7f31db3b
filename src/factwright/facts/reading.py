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
    written: list[Fact] = field(default_factory=list)
    """The good rows, less those that only repeat an answer. A later one may answer an earlier one's prompt anew."""
    repeats: list[tuple[Fact, int]] = field(default_factory=list)
    """Each with the row that it repeats."""
    problems: dict[int, str] = field(default_factory=dict)
    """By row, what is wrong and the remedy."""

    @property
    def facts(self) -> list[Fact]:
        """Those that stand in the end."""
        return list(standing(self.written).values())

    @property
    def replaced(self) -> list[tuple[Fact, int]]:
        """Each other fact, with the row that stands in its stead."""
        return [(self.written[n], self.written[by].row) for n, by in replacements(self.written).items()] + self.repeats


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
    latest: dict[str, Fact] = {}
    for row, record in islice(numbered, settings.limit):
        try:
            fact = parse_record(record, row, settings.zsre_target)
        except ValueError as error:
            reading.problems[row] = str(error)
            continue
        if (earlier := latest.get(fact.edit.asked)) and earlier.edit.target == fact.edit.target:
            reading.repeats.append((fact, earlier.row))
        else:
            latest[fact.edit.asked] = fact
            reading.written.append(fact)
    return reading


def replacements(facts: Sequence[Fact]) -> dict[int, int]:
    """By their numbers from 0, the facts whose prompts come again, and the last with each."""
    last = {fact.edit.asked: number for number, fact in enumerate(facts)}
    return {number: last[fact.edit.asked] for number, fact in enumerate(facts) if last[fact.edit.asked] != number}


def standing(facts: Sequence[Fact]) -> dict[int, Fact]:
    """The others, by their numbers."""
    replaced = replacements(facts)
    return {number: fact for number, fact in enumerate(facts) if number not in replaced}


def checked_reading(settings: FactSettings) -> Reading:
    """Refuses a file with bad rows, unless they are to be skipped and some row is good."""
    reading = examine(settings)
    if reading.problems and not (settings.skip_bad and reading.written):
        (row, first), *others = reading.problems.items()
        rows = ", ".join(str(row) for row, _ in others[:20]) + (", …" if len(others) > 20 else "")
        more = f" Other bad rows: {rows}. `factwright check` explains each." if others else ""
        skip = " --skip-bad goes on without bad rows." if reading.written else ""
        raise InputError(f"{reading.path}, row {row}: {first}.{more}{skip}")
    return reading


def read_facts(settings: FactSettings) -> list[Fact]:
    return checked_reading(settings).facts
