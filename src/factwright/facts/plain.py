"""The plain layout: a prompt and an answer, as people type them. EasyEdit's and KnowEdit's files are in it too."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from factwright.facts.columns import REQUIRED, fields_among, plain_name
from factwright.facts.fields import (
    MAX_TEST_PROMPTS,
    Answer,
    OptionalAnswer,
    OptionalText,
    Record,
    Text,
    Texts,
    filled,
)
from factwright.facts.record import Consequence, Edit, Fact, Neighbour
from factwright.facts.sheets import Unreadable
from factwright.facts.subjects import find_or_infer

_CONSEQUENCES: dict[str, Literal["one_hop", "subject_alias", "inverse_relation"]] = {
    "Reasoning": "one_hop",
    "Subject_Aliasing": "subject_alias",
    "Logical_Generalization": "inverse_relation",
}


def _listed(texts: object) -> object:
    """A cell holds one on each line."""
    return [line for line in texts.splitlines() if line.strip()] if isinstance(texts, str) else texts


class _Probe(Record):
    prompt: Text
    ground_truth: OptionalAnswer = None


_Probes = dict[str, Annotated[list[_Probe], Field(max_length=MAX_TEST_PROMPTS)]]
_Lines = Annotated[Texts, BeforeValidator(_listed), Field(default_factory=list)]


class _Plain(Record):
    prompt: Text
    target: Answer
    subject: OptionalText = None
    old_answer: OptionalAnswer = None
    paraphrases: _Lines
    rephrasings: _Lines
    neighbour: OptionalText = None
    neighbour_answer: OptionalAnswer = None
    locality: _Probes | None = None
    portability: _Probes | None = None


def cells_of(record: Mapping[str, object]) -> dict[str, object]:
    """The record's filled cells, by field. Raises ValueError unless it has a prompt and an answer."""
    by_name, cells = {plain_name(name): value for name, value in record.items()}, {}
    for field, name in fields_among(record).items():
        if isinstance(value := by_name[name], Unreadable):
            raise ValueError(value.reason)
        if value is not None and tidy(str(value)):
            cells[field] = str(value).lower() if isinstance(value, bool) else value
    if missing := [field for field in REQUIRED if field not in cells]:
        raise ValueError(f"it has no {'prompt' if 'prompt' in missing else 'answer'}. Fill it in, or remove the row")
    return cells


def plain_fact(record: Mapping[str, object], row: int) -> Fact:
    plain = _Plain.model_validate(cells_of(record))
    prompt, given = tidy(plain.prompt), plain.subject and tidy(plain.subject)
    if given and "{}" in prompt:
        prompt, start = filled(prompt, given)
        end = start + len(given)
    else:
        start, end = find_or_infer(prompt, given)
    edit = Edit(prompt, prompt[start:end], start, tidy(plain.target))
    probes = [probe for probes in (plain.locality or {}).values() for probe in probes]
    neighbours = [(plain.neighbour, plain.neighbour_answer), *((each.prompt, each.ground_truth) for each in probes)]
    return Fact(
        row,
        edit,
        tidy(plain.old_answer) if plain.old_answer else None,
        tuple(tidy(text).replace("{}", edit.subject) for text in plain.paraphrases),
        tuple(Neighbour(tidy(text), tidy(answer)) for text, answer in neighbours if text and answer),
        # KnowEdit's neighbours ask about other things, which the new answer is no rival for.
        scoring="preference" if plain.locality is None else "tokens",
        rephrasings=tuple(filled(tidy(text), edit.subject)[0] for text in plain.rephrasings),
        consequences=tuple(
            Consequence(kind, probe.prompt, probe.ground_truth)
            for name, kind in _CONSEQUENCES.items()
            for probe in (plain.portability or {}).get(name, ())
            if probe.ground_truth
        ),
        subject_inferred=edit.subject != given,
    )


def tidy(text: str) -> str:
    """With accents composed, and without the doubled, no-break and zero-width spaces that pasting leaves."""
    text = unicodedata.normalize("NFC", text)
    return re.sub(r"[ \t\xa0\u202f]+", " ", re.sub(r"[\u200b\ufeff]", "", text).replace("\r\n", "\n")).strip()
