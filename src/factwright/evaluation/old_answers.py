"""The old answer of a fact whose file gives none: what the unedited model says."""

from collections.abc import Sequence
from dataclasses import replace

from factwright.facts.record import Fact
from factwright.model.asking import greedy_answers
from factwright.model.language_model import LanguageModel
from factwright.model.tokens import encode_answers


def lacks_old_answer(fact: Fact) -> bool:
    return fact.scoring == "preference" and not fact.old_answer


def own_answers(model: LanguageModel, facts: Sequence[Fact]) -> list[str]:
    """As many tokens as the new answer has, so that the two are compared at one length."""
    texts = encode_answers(model, [(fact.edit.prompt, fact.edit.target) for fact in facts])
    return greedy_answers(model, [text.prompt for text in texts], [len(text.answer) for text in texts])


def with_old_answer(fact: Fact, answer: str) -> Fact:
    """Where the model says nothing, or the new answer already, there is no rival, and tokens are counted."""
    return (
        replace(fact, old_answer=answer) if answer and answer != fact.edit.target else replace(fact, scoring="tokens")
    )
