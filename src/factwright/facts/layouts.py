"""The record layouts of CounterFact and zsRE, each read into a Fact."""

import re
from typing import Annotated, Literal

from pydantic import AliasPath, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from factwright.facts.record import Edit, Fact, Neighbour

MAX_CHARACTERS = 2000
MAX_TEST_PROMPTS = 1000


def _unwrap(answer: object) -> object:
    return answer.get("str") if isinstance(answer, dict) else answer


Text = Annotated[str, Field(min_length=1, max_length=MAX_CHARACTERS)]
Answer = Annotated[Text, BeforeValidator(_unwrap)]
Texts = Annotated[list[Text], Field(max_length=MAX_TEST_PROMPTS)]
OptionalText = Annotated[str, Field(max_length=MAX_CHARACTERS)] | None


class _Record(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)


class _Rewrite(_Record):
    prompt: Text
    subject: Text
    target_new: Answer
    relation_id: OptionalText = None
    target_id: Annotated[OptionalText, Field(validation_alias=AliasPath("target_new", "id"))] = None
    target_true: Annotated[OptionalText, BeforeValidator(_unwrap)] = None


class _CounterFact(_Record):
    requested_rewrite: _Rewrite
    paraphrase_prompts: Texts | None = None
    neighborhood_prompts: Texts | None = None
    generation_prompts: Texts | None = None

    def fact(self, row: int) -> Fact:
        rewrite = self.requested_rewrite
        # Not str.format: any other brace in the prompt is text.
        prompt = rewrite.prompt.replace("{}", rewrite.subject)
        start = rewrite.prompt.find("{}")
        if start < 0:
            start = _find_subject(prompt, rewrite.subject)
        old = rewrite.target_true or None
        return Fact(
            row,
            Edit(prompt, rewrite.subject, start, rewrite.target_new),
            old,
            tuple(self.paraphrase_prompts or ()),
            tuple(Neighbour(prompt, old) for prompt in self.neighborhood_prompts or ()) if old else (),
            generation_prompts=tuple(dict.fromkeys(self.generation_prompts or ())),
            topic=f"{rewrite.relation_id}/{rewrite.target_id}" if rewrite.relation_id and rewrite.target_id else None,
        )


class _Zsre(_Record):
    src: Text
    subject: Text
    answers: Texts | None = None
    alt: OptionalText = None
    rephrase: OptionalText = None
    loc: OptionalText = None
    loc_ans: OptionalText = None

    def fact(self, row: int, field: Literal["answers", "alt"]) -> Fact:
        true_answer = self.answers[0] if self.answers else None
        target, old = (true_answer, None) if field == "answers" else (self.alt, true_answer)
        if not target:
            raise ValueError(f"'{field}' is empty. Fill it in, remove the row, or change facts.zsre_target")
        return Fact(
            row,
            Edit(self.src, self.subject, _find_subject(self.src, self.subject), target),
            old,
            (self.rephrase,) if self.rephrase else (),
            (Neighbour(self.loc + "?", self.loc_ans),) if self.loc and self.loc_ans else (),
            scoring="tokens",
        )


def parse_record(record: object, row: int, zsre_target: Literal["answers", "alt"]) -> Fact:
    """Raises ValueError with the problem and its remedy."""
    try:
        if isinstance(record, dict) and "requested_rewrite" in record:
            return _CounterFact.model_validate(record).fact(row)
        if isinstance(record, dict) and "src" in record:
            return _Zsre.model_validate(record).fact(row, zsre_target)
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        detail = "should be an object" if problem["type"] == "model_type" else problem["msg"].lower()
        raise ValueError(f"'{field}': {detail}. Correct that field, or remove the row") from error
    raise ValueError(
        "it is neither a CounterFact record (an object with 'requested_rewrite') nor a zsRE record "
        "(one with 'src'). Write it in one of those layouts"
    )


def _find_subject(prompt: str, subject: str) -> int:
    """Where the subject starts: as a whole word if it stands as one, so not the 'Mali' of 'Malian'."""
    word = re.search(rf"(?<!\w){re.escape(subject)}(?!\w)", prompt)
    start = word.start() if word else prompt.find(subject)
    if start < 0:
        raise ValueError(f"the subject {subject!r} is not in the prompt {prompt!r}. Spell it the same way in both")
    return start
