"""The records that a baseline learns from, and the lessons that are drawn from them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from random import Random

from factwright.errors import InputError
from factwright.facts.reading import read_facts
from factwright.facts.record import Edit, Fact
from factwright.facts.wording import words
from factwright.settings.schema import BaselineSettings, FactSettings
from factwright.store import content_key

LESSONS_PER_STEP = 16

_PACKAGED = Path(__file__).with_name("records.jsonl")


@dataclass(frozen=True)
class Record:
    edit: Edit
    true_answer: str
    prompts: tuple[str, ...]
    """Its own, and then its paraphrases."""
    relation: str


@dataclass(frozen=True)
class Lesson:
    edit: Edit
    inside: str
    """A prompt that the edit answers."""
    outside: str
    """One that it does not: as a rule, the same question about another subject."""
    outside_answer: str


class Records:
    def __init__(self, settings: BaselineSettings, facts: Sequence[Fact]) -> None:
        """A record is left out if any prompt of `facts`, which are those to be scored, names its subject."""
        sources = settings.records or (str(_PACKAGED),)
        read = [_record(fact) for source in sources for fact in read_facts(FactSettings(source=source))]
        named = _named_in(facts, {words(record.edit.subject) for record in read})
        self.all = [record for record in read if words(record.edit.subject) not in named]
        if len(self.all) < LESSONS_PER_STEP:
            raise InputError(
                f"baseline.records: {', '.join(sources)} has {len(self.all)} facts whose subjects the facts to be "
                f"written do not name, and {LESSONS_PER_STEP} are needed. Give a file of other facts."
            )
        self.key = content_key(settings.seed, list(map(astuple, self.all)))
        self._seed = settings.seed
        self._related: dict[str, list[Record]] = defaultdict(list)
        for record in self.all:
            self._related[record.relation].append(record)

    def lessons(self, step: int) -> list[Lesson]:
        """They depend on nothing but the step, so that training resumes as it would have gone on."""
        random = Random(f"{self._seed} {step}")
        return [self.lesson(record, random.random()) for record in random.sample(self.all, LESSONS_PER_STEP)]

    def lesson(self, record: Record, seed: float) -> Lesson:
        """The new answer is any related record's, so that none can be learnt by heart."""
        random, related = Random(f"{self._seed} {seed}"), self._related[record.relation]
        candidates = (*random.sample(related, min(len(related), 4)), *random.sample(self.all, LESSONS_PER_STEP))
        other = next((each for each in candidates if each.edit.subject != record.edit.subject), candidates[-1])
        edit = replace(record.edit, target=random.choice(related).edit.target)
        return Lesson(edit, random.choice(record.prompts), random.choice(other.prompts), other.true_answer)


def _record(fact: Fact) -> Record:
    edit = fact.edit
    return Record(
        edit, fact.old_answer or edit.target, (edit.prompt, *fact.paraphrases), fact.relation or edit.frame("")
    )


def _named_in(facts: Sequence[Fact], subjects: set[tuple[str, ...]]) -> set[tuple[str, ...]]:
    lengths = set(map(len, subjects))
    return subjects.intersection(
        prompt[start : start + length]
        for prompt in {words(prompt) for fact in facts for prompt in (fact.edit.prompt, *fact.test_prompts)}
        for length in lengths
        for start in range(len(prompt) - length + 1)
    )
