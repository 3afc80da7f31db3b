"""Whether a round may be committed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from factwright.evaluation.likelihood import as_continuations, likelihoods
from factwright.facts.questions import Question, read_questions
from factwright.model.language_model import LanguageModel, Weights
from factwright.model.tokens import Continuation, encode_answers
from factwright.settings.schema import GuardSettings, Settings
from factwright.statistics.corpus import take_tokens

# After at most so many facts, so many tokens settle the matter, if the rise in their loss is this many standard errors
# short of half the limit.
_FEW_FACTS, _START, _ERRORS = 10, 64, 4


@dataclass(frozen=True)
class Objection:
    cause: str
    remedy: str
    changed: Sequence[Question] = ()
    """The questions that lost their answers, where that is the cause."""


class PerplexityWatch:
    """Perplexity over that of the model as it was given, for a caller who waits on each round."""

    def __init__(self, model: LanguageModel, documents: Sequence[Sequence[int]]) -> None:
        self._model, self._texts = model, as_continuations(documents)
        self._before = self._surprises(self._texts)

    def ratio(self, limit: float, facts: int) -> float:
        """After a round of few facts the text's start is enough, if it shows the model far from the limit."""
        if facts <= _FEW_FACTS:
            start = as_continuations(take_tokens((list(t.prompt + t.answer) for t in self._texts), _START, set()))
            rises = (now := self._surprises(start)) - self._before[: len(now)]
            if rises.mean() + _ERRORS * rises.std() / len(rises) ** 0.5 < math.log(limit) / 2:
                return rises.mean().exp().item()
        return (self._surprises(self._texts) - self._before).mean().exp().item()

    def _surprises(self, texts: Sequence[Continuation]) -> Tensor:
        found = likelihoods(self._model, texts, "Perplexity")
        return -torch.tensor([score for text in texts for score in found[text].scores], dtype=torch.float64)


def questions_to_keep(settings: GuardSettings) -> list[Question]:
    return read_questions(settings.questions) if settings.enabled and settings.questions else []


def question_texts(model: LanguageModel, questions: Sequence[Question]) -> list[Continuation]:
    return encode_answers(model, [(question.prompt, question.answer) for question in questions])


def answered(model: LanguageModel, questions: Sequence[Question]) -> list[bool]:
    """Whether greedy decoding gives each question's whole answer."""
    texts = question_texts(model, questions)
    found = likelihoods(model, texts, "Asking the guard's questions")
    return [found[text].accuracy == 1 for text in texts]


def objection(
    weights: Weights, ratio: float, answers: Iterable[tuple[Question, bool]], settings: Settings
) -> Objection | None:
    """Why a round must not stand that leaves these weights, this ratio of perplexity, and these answers kept or not."""
    strength = f"raise solve.strength (now {settings.solve.strength:g})"
    if math.isnan(ratio) or not all(weight.sum().isfinite() for weight in weights.values()):
        return Objection("it gives non-finite weights or outputs", f"{strength} or solve.ridge")
    guard = settings.guard
    if guard.enabled and ratio > guard.max_ratio:
        return Objection(
            f"it takes perplexity to {ratio:.3g} times the unedited model's, past the limit of {guard.max_ratio:g}",
            f"{strength} or corpus.tokens, or write fewer facts; to accept the damage, raise guard.max_ratio or set "
            "guard.enabled=false",
        )
    if changed := [question for question, kept in answers if not kept]:
        first, more = changed[0], f", and {len(changed) - 1} more" if len(changed) > 1 else ""
        return Objection(
            f"it changes the answer to {first.prompt!r} ({guard.questions}, row {first.row}){more}",
            f"{strength}, or take the question out",
            changed,
        )
    return None
