"""Which facts a model holds, and so what a new round must replace or write again. Facts go by their numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from factwright.facts.record import Edit

# The most earlier facts of one group that a round writes again, so that its cost does not grow with the run.
_MOST_RECALLED = 20


@dataclass(frozen=True)
class Plan:
    new: list[int]
    groups: list[list[int]]
    """The new facts, each beside those that share its shift, from this round and earlier ones."""
    replaced: dict[int, int]
    """The facts, of this round or an earlier one, whose prompts get another answer; and the facts that give it."""
    forgotten: list[tuple[int, int]]
    """The round and the place in it, both from 0, of each key that leaves the history."""

    @property
    def written(self) -> list[int]:
        return [number for group in self.groups for number in group]


class Ledger:
    def __init__(self, edits: Sequence[Edit]) -> None:
        self._edits, self._rounds = edits, 0
        self.held: dict[int, tuple[int, int]] = {}
        """Where each fact was last written."""
        self._by_prompt: dict[str, int] = {}
        self._by_group: dict[str | None, list[int]] = {}

    def plan(self, numbers: Iterable[int]) -> Plan:
        asked = {number: self._edits[number].asked for number in numbers}
        last = {prompt: number for number, prompt in asked.items()}
        replaced = {self._by_prompt[prompt]: number for prompt, number in last.items() if prompt in self._by_prompt}
        replaced |= {number: last[prompt] for number, prompt in asked.items() if last[prompt] != number}
        new = sorted(last.values())
        groups: dict[object, list[int]] = {}
        for number in new:
            group = self._edits[number].group
            recalled = [each for each in self._by_group.get(group, [])[-_MOST_RECALLED:] if each not in replaced]
            groups.setdefault(group or number, recalled).append(number)
        leaving = [*replaced, *(number for group in groups.values() for number in group)]
        return Plan(new, list(groups.values()), replaced, [self.held[each] for each in leaving if each in self.held])

    def enter(self, plan: Plan) -> Plan:
        for number in plan.replaced:
            if self.held.pop(number, None) and (group := self._edits[number].group):
                self._by_group[group].remove(number)
        for number in plan.new:
            edit = self._edits[number]
            self._by_prompt[edit.asked] = number
            if edit.group:
                self._by_group.setdefault(edit.group, []).append(number)
        self.held |= {number: (self._rounds, place) for place, number in enumerate(plan.written)}
        self._rounds += 1
        return plan
