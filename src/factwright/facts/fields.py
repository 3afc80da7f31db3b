"""The types and limits that the fields of every layout share."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from factwright.facts.wording import find_subject

MAX_CHARACTERS = 2000
MAX_TEST_PROMPTS = 1000


def _unwrap(answer: object) -> object:
    """An answer may come as {"str": …}, or as the first of its aliases."""
    while isinstance(answer, list):
        answer = answer[0] if answer else None
    return answer.get("str") if isinstance(answer, dict) else answer


Text = Annotated[str, Field(min_length=1, max_length=MAX_CHARACTERS)]
Texts = Annotated[list[Text], Field(max_length=MAX_TEST_PROMPTS)]
OptionalText = Annotated[str, Field(max_length=MAX_CHARACTERS)] | None
Answer = Annotated[Text, BeforeValidator(_unwrap)]
OptionalAnswer = Annotated[OptionalText, BeforeValidator(_unwrap)]


class Record(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)


def filled(template: str, subject: str) -> tuple[str, int]:
    """The prompt, and where its subject starts. Not str.format: any other brace is text."""
    start = template.find("{}")
    return template.replace("{}", subject), start if start >= 0 else find_subject(template, subject)
