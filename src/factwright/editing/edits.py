"""From facts to edits: what a recipe may know of each, and nothing that it does not use."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count, repeat

from factwright.facts.record import Edit, Fact
from factwright.settings.schema import Settings


def edits_of(facts: Sequence[Fact], rephrasings: Sequence[Sequence[str]], settings: Settings) -> list[Edit]:
    def edit_of(number: int, fact: Fact, prompts: Sequence[str]) -> Edit:
        apart = f"{number // settings.round_size} " if settings.rounds == "independent" else ""
        return replace(
            fact.edit,
            rephrasings=tuple(prompts),
            old_answer=fact.old_answer if settings.window == "dynamic" else None,
            group=apart + fact.edit.subject if settings.targets.subjects == "together" else None,
        )

    return list(map(edit_of, count(), facts, rephrasings or repeat(())))
