"""Whether a round may be committed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from factwright.evaluation.likelihood import likelihoods
from factwright.facts.questions import Question
from factwright.model.language_model import LanguageModel, Weights
from factwright.model.tokens import Continuation, encode_answers
from factwright.settings.schema import Settings


@dataclass(frozen=True)
class Objection:
    cause: str
    remedy: str
    changed: Sequence[Question] = ()
    """The questions that lost their answers, where that is the cause."""


def question_texts(model: LanguageModel, questions: Sequence[Question]) -> list[Continuation]:
    return encode_answers(model, [(question.prompt, question.answer) for question in questions])


def answered(model: LanguageModel, questions: Sequence[Question]) -> list[bool]:
    """Whether greedy decoding gives each question's whole answer."""
    texts = question_texts(model, questions)
    found = likelihoods(model, texts, "Asking the guard's questions")
    return [found[text].accuracy == 1 for text in texts]


def objection(
    weights: Weights, perplexity: float, unedited: float, changed: Sequence[Question], settings: Settings
) -> Objection | None:
    """Why a round that leaves these weights and this perplexity, and changes these answers, must not stand."""
    strength = f"raise solve.strength (now {settings.solve.strength:g})"
    if math.isnan(perplexity) or not all(weight.isfinite().all() for weight in weights.values()):
        return Objection("it gives non-finite weights or outputs", f"{strength} or solve.ridge")
    guard = settings.guard
    if guard.enabled and perplexity > guard.max_ratio * unedited:
        return Objection(
            f"it takes perplexity from the unedited model's {unedited:.1f} to {perplexity:.1f}, past the limit "
            f"of {guard.max_ratio:g} times",
            f"{strength} or corpus.tokens, or write fewer facts; to accept the damage, raise guard.max_ratio or set "
            "guard.enabled=false",
        )
    if changed:
        first, more = changed[0], f", and {len(changed) - 1} more" if len(changed) > 1 else ""
        return Objection(
            f"it changes the answer to {first.prompt!r} ({guard.questions}, row {first.row}){more}",
            f"{strength}, or take the question out",
            changed,
        )
    return None
