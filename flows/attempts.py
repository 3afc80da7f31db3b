"""Tries at a round: plan it, solve it, and put it before the guard."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from factwright.editing.guard import question_texts
from factwright.editing.ledger import Ledger, Plan
from factwright.editing.rounds import Round, forgotten_keys
from factwright.evaluation.likelihood import as_continuations
from factwright.flows.guarding import Guard, Verdict
from factwright.flows.preparation import Prepared
from factwright.store import Entry
from factwright.tasks.editing import round_of, round_task, targets_of
from factwright.tasks.evaluation import ModelState
from factwright.tasks.guard import blame_task, blamed_of


@dataclass(frozen=True)
class Attempt:
    plan: Plan
    searched: list[int]
    """The facts whose targets were searched, which a later try can take its own from."""
    solved: Round
    windows: Tensor
    entries: dict[str, Entry]
    target_loss: float
    verdict: Verdict
    blamed: list[int]


class Trial:
    """A run's committed rounds, and the tries at the next. Facts go by their numbers."""

    def __init__(self, prepared: Prepared) -> None:
        self.prepared, self.editor = prepared, prepared.editor
        self.guard = Guard(self.editor.model, self.editor.settings, prepared.inputs.statistics.text)
        self.ledger = Ledger(prepared.edits)
        self.committed: list[Entry] = []

    def attempt(self, numbers: Iterable[int], refused: Attempt | None = None) -> Attempt:
        """Nothing is committed. After a `refused` try, `numbers` are among its facts."""
        prepared, editor, plan = self.prepared, self.editor, self.ledger.plan(numbers)
        previous = self.committed[-1].key if self.committed else editor.model.state_key
        searched = refused.searched if refused else plan.written
        search = refused.entries["targets"] if refused else prepared.search(searched, previous)
        places = list(map({number: place for place, number in enumerate(searched)}.__getitem__, plan.written))
        solution = round_task(
            editor,
            previous,
            [prepared.edits[number] for number in plan.written],
            [search],
            prepared.inputs.statistics.moments,
            places,
            lambda: forgotten_keys(plan.forgotten, lambda index: round_of(self.committed[index], editor.layers)),
        )
        targets, solved = targets_of(search).select(places), round_of(solution, editor.layers)
        state = ModelState.after_round(editor.model, editor.weights_after(solved), solution.key, editor.restraint.kind)
        verdict, blamed = self.guard.judge(state), []
        entries = {"targets": search, "solve": solution} | verdict.entries
        if refusal := verdict.objection:
            texts = question_texts(editor.model, refusal.changed) or as_continuations(self.guard.text)
            entries["blame"] = blame_task(editor, state, solved, targets, list(map(len, plan.groups)), texts)
            guilty = {number for index in blamed_of(entries["blame"]) for number in plan.groups[index]}
            blamed = [number for number in plan.new if number in guilty]
        loss, windows = targets.losses.mean().item(), editor.windows(targets)
        return Attempt(plan, searched, solved, windows, entries, loss, verdict, blamed)

    def commit(self, attempt: Attempt) -> None:
        self.editor.commit(attempt.solved)
        self.ledger.enter(attempt.plan)
        self.committed.append(attempt.entries["solve"])
