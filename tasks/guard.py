"""What the guard measures besides perplexity: the user's questions, and the facts behind a refusal."""

import json
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import polars as pl

from factwright.editing.blame import blame
from factwright.editing.guard import answered
from factwright.editing.rounds import Round, RoundEditor
from factwright.editing.targets import Targets
from factwright.facts.questions import Question
from factwright.files import write_json
from factwright.model.tokens import Continuation
from factwright.store import Entry
from factwright.tasks.caching import stored
from factwright.tasks.evaluation import ModelState, measured

_BLAME_FILE = "groups.json"


def answers_task(state: ModelState, questions: Sequence[Question]) -> Entry:
    inputs = [astuple(question) for question in questions]
    return measured(state, "answers", inputs, lambda model: pl.DataFrame({"kept": answered(model, questions)}))


def blame_task(
    editor: RoundEditor,
    state: ModelState,
    solved: Round,
    targets: Targets,
    sizes: Sequence[int],
    texts: Sequence[Continuation],
) -> Entry:
    def write(folder: Path) -> None:
        write_json(folder / _BLAME_FILE, blame(editor, solved, targets, sizes, texts))

    return stored(state.entry("blame", [(text.prompt, text.answer) for text in texts]), write)


def blamed_of(entry: Entry) -> list[int]:
    return list(json.loads((entry.folder / _BLAME_FILE).read_bytes()))
