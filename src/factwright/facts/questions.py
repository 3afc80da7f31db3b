"""The user's questions whose answers must not change."""

from dataclasses import dataclass
from pathlib import Path

from factwright.errors import InputError
from factwright.facts.files import read_records
from factwright.facts.layouts import parse_record

MAX_QUESTIONS = 10_000  # Each is asked after every round.


@dataclass(frozen=True)
class Question:
    row: int
    prompt: str
    answer: str


def read_questions(source: str) -> list[Question]:
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(
            f"guard.questions: there is no file {source}. Give the path of a table of prompts and answers."
        )
    records = read_records(path, MAX_QUESTIONS + 1)
    if len(records) > MAX_QUESTIONS:
        raise InputError(f"{source} has more than {MAX_QUESTIONS:,} questions, the limit. Keep those that matter most.")
    questions = []
    for row, record in records:
        try:
            edit = parse_record(record, row, None).edit
        except ValueError as error:
            raise InputError(f"{source}, row {row}: {error}.") from error
        questions.append(Question(row, edit.prompt, edit.target))
    return questions
