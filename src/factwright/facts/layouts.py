"""The record layouts of CounterFact, MQuAKE and zsRE, and the choice of a record's layout."""

from typing import Annotated, Literal

from pydantic import AliasPath, Field, ValidationError

from factwright.facts.fields import Answer, OptionalAnswer, OptionalText, Record, Text, Texts, filled
from factwright.facts.plain import plain_fact
from factwright.facts.record import Consequence, Edit, Fact, Neighbour
from factwright.facts.sheets import Unreadable
from factwright.facts.wording import as_spelled_in, find_subject

ZsreTarget = Literal["answers", "alt"] | None


class _Rewrite(Record):
    prompt: Text
    subject: Text
    target_new: Answer
    relation_id: OptionalText = None
    target_id: Annotated[OptionalText, Field(validation_alias=AliasPath("target_new", "id"))] = None
    target_true: OptionalAnswer = None


class _OneHop(Record):
    question: Annotated[Text, Field(alias="New Question")]
    answer: Annotated[Text, Field(alias="New Answer")]


class _Extras(Record):
    """What either layout may add: the user's rephrasings, and the fields of Yao et al.'s portability sets."""

    rephrasings: Texts | None = None
    portability: _OneHop | None = None
    alternative_subject: OptionalText = None
    inverse_question: Annotated[OptionalText, Field(alias="inverse question")] = None

    def own_rephrasings(self, edit: Edit) -> tuple[str, ...]:
        return tuple(filled(prompt, edit.subject)[0] for prompt in self.rephrasings or ())

    def consequences(self, edit: Edit) -> tuple[Consequence, ...]:
        found = []
        if self.portability:
            found.append(Consequence("one_hop", self.portability.question, self.portability.answer))
        if self.alternative_subject:
            found.append(Consequence("subject_alias", edit.frame(self.alternative_subject), edit.target))
        if self.inverse_question:
            found.append(Consequence("inverse_relation", self.inverse_question, edit.subject))
        return tuple(found)


class _CounterFact(_Extras):
    requested_rewrite: _Rewrite
    paraphrase_prompts: Texts | None = None
    neighborhood_prompts: Texts | None = None
    similar_subjects: Texts | None = None
    generation_prompts: Texts | None = None

    def fact(self, row: int) -> Fact:
        rewrite = self.requested_rewrite
        prompt, start = filled(rewrite.prompt, rewrite.subject)
        edit, old = Edit(prompt, rewrite.subject, start, rewrite.target_new), rewrite.target_true or None
        neighbours = [*(self.neighborhood_prompts or ()), *map(edit.frame, self.similar_subjects or ())]
        return Fact(
            row,
            edit,
            old,
            tuple(self.paraphrase_prompts or ()),
            tuple(Neighbour(prompt, old) for prompt in neighbours) if old else (),
            generation_prompts=tuple(dict.fromkeys(self.generation_prompts or ())),
            topic=f"{rewrite.relation_id}/{rewrite.target_id}" if rewrite.relation_id and rewrite.target_id else None,
            relation=rewrite.relation_id or None,
            rephrasings=self.own_rephrasings(edit),
            consequences=self.consequences(edit),
        )


class _Zsre(_Extras):
    src: Text
    subject: Text
    answers: Texts | None = None
    alt: OptionalText = None
    rephrase: OptionalText = None
    loc: OptionalText = None
    loc_ans: OptionalText = None

    def fact(self, row: int, field: ZsreTarget) -> Fact:
        # The portability sets' questions follow from `alt`, and not from the true answer.
        field = field or ("alt" if self.portability or self.alternative_subject or self.inverse_question else "answers")
        true_answer = self.answers[0] if self.answers else None
        target, old = (true_answer, None) if field == "answers" else (self.alt, true_answer)
        if not target:
            raise ValueError(f"'{field}' is empty. Fill it in, remove the row, or change facts.zsre_target")
        subject = as_spelled_in(self.src, self.subject)
        edit = Edit(self.src, subject, find_subject(self.src, subject), target)
        return Fact(
            row,
            edit,
            old,
            (self.rephrase,) if self.rephrase else (),
            (Neighbour(self.loc + "?", self.loc_ans),) if self.loc and self.loc_ans else (),
            scoring="tokens",
            rephrasings=self.own_rephrasings(edit),
            consequences=self.consequences(edit) if field == "alt" else (),
        )


def single_records(record: object) -> list[object]:
    """A record of MQuAKE holds several facts, each in CounterFact's layout and with a question."""
    if not isinstance(record, dict) or not isinstance(rewrites := record.get("requested_rewrite"), list):
        return [record]
    return [
        {"requested_rewrite": each}
        | ({"paraphrase_prompts": [each["question"]]} if isinstance(each, dict) and each.get("question") else {})
        for each in rewrites
    ] or [record]


def parse_record(record: object, row: int, zsre_target: ZsreTarget) -> Fact:
    """Raises ValueError with the problem and its remedy."""
    if isinstance(record, Unreadable):
        raise ValueError(record.reason)
    if not isinstance(record, dict):
        raise ValueError('it is no record. Write it as {"prompt": "…", "answer": "…"}')
    try:
        if "requested_rewrite" in record:
            return _CounterFact.model_validate(record).fact(row)
        if "src" in record and record.keys() & {"answers", "alt"}:
            return _Zsre.model_validate(record).fact(row, zsre_target)
        return plain_fact(record, row)
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        detail = "should be an object" if problem["type"] == "model_type" else problem["msg"].lower()
        raise ValueError(f"'{field}': {detail}. Correct that field, or remove the row") from error
