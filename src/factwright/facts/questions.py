"""The user's questions whose answers must not change."""

from dataclasses import dataclass
from pathlib import Path

from factwright.errors import InputError
from factwright.facts.reading import read_records

MAX_QUESTIONS = 10_000  # Each is asked after every round.


@dataclass(frozen=True)
class Question:
    row: int
    prompt: str
    answer: str


def read_questions(source: str) -> list[Question]:
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"guard.questions: there is no file {source}. Give the path of a JSON file.")
    records = read_records(path)
    if len(records) > MAX_QUESTIONS:
        raise InputError(f"{source} has more than {MAX_QUESTIONS:,} questions, the limit. Keep those that matter most.")
    questions = []
    for row, record in enumerate(records, start=1):
        fields = {name.strip().lower(): value for name, value in record.items()} if isinstance(record, dict) else {}
        texts = [text.strip() for name in ("prompt", "answer") if isinstance(text := fields.get(name), str)]
        if len(texts) < 2 or not all(texts):
            raise InputError(f'{source}, row {row}: write each question as {{"prompt": "…", "answer": "…"}}.')
        questions.append(Question(row, *texts))
    return questions
