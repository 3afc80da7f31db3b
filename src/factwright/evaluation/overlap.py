"""Leaving out of the score any test prompt that an editor was shown as a rephrasing."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from factwright.facts.record import Fact
from factwright.facts.wording import words


def without_seen(facts: Sequence[Fact], rephrasings: Iterable[str]) -> tuple[list[Fact], int]:
    """The facts less those prompts, and how many they were.

    A prompt that only ends in a rephrasing counts too: CounterFact puts a sentence of noise before each paraphrase.
    """
    seen = set(map(words, rephrasings))
    lengths = set(map(len, seen))

    def unseen(prompt: str) -> bool:
        found = words(prompt)
        return not any(found[-length:] in seen for length in lengths)

    kept = [
        replace(
            fact,
            paraphrases=tuple(filter(unseen, fact.paraphrases)),
            generation_prompts=tuple(filter(unseen, fact.generation_prompts)),
            neighbours=tuple(other for other in fact.neighbours if unseen(other.prompt)),
            consequences=tuple(other for other in fact.consequences if unseen(other.prompt)),
        )
        for fact in facts
    ]
    return kept, sum(len(fact.test_prompts) - len(left.test_prompts) for fact, left in zip(facts, kept, strict=True))
