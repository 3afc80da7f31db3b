"""What became of each try at a round, and of each fact."""

from pathlib import Path

from factwright.flows.attempts import Attempt, Trial
from factwright.flows.outputs import Window, round_row, write_facts, write_patch, write_rounds
from factwright.tasks.editing import round_of


class Journal:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._prepared = trial, trial.prepared
        self._rows: list[dict[str, object]] = []
        self._new: list[list[int]] = []
        self._windows: dict[int, Window] = {}
        self._replaced: dict[int, int] = {}
        self.aside: list[tuple[object, ...]] = []

    @property
    def next_round(self) -> int:
        return len(self._new) + 1

    def add(self, attempt: Attempt, seconds: float, stopped: bool) -> None:
        """Once the try has been committed, if it is to be."""
        plan, verdict = attempt.plan, attempt.verdict
        total = len(self._trial.ledger.held) + (len(plan.new) if verdict.objection else 0)
        self._rows.append(
            round_row(self.next_round, len(plan.new), total, attempt.entries["solve"], verdict, seconds)
            | {
                "stopped": stopped,
                "blamed_rows": [self._prepared.facts[number].row for number in attempt.blamed],
                "target_loss": attempt.target_loss,
                "drops": [{"layer": layer} | vars(drop) for layer, drop in attempt.solved.drops.items()],
            }
        )
        if not verdict.objection:
            self._new.append(plan.new)
            self._windows |= dict(zip(plan.written, attempt.windows.tolist(), strict=True))
            self._replaced |= plan.replaced

    def set_aside(self, attempt: Attempt, cause: str) -> None:
        """The facts that are blamed. The next try also lacks those that this one's own facts replaced."""
        reason = f"With it in the round, {cause}"
        for fact in (self._prepared.facts[number] for number in attempt.blamed):
            self.aside.append((fact.row, fact.edit.prompt, fact.edit.target, self.next_round, reason))
        self._replaced |= {n: by for n, by in attempt.plan.replaced.items() if n not in self._trial.ledger.held}

    def write(self, out: Path) -> None:
        """A row for each try, and the patch and the facts of those that were committed."""
        prepared, held, settings = self._prepared, self._trial.ledger.held, self._prepared.editor.settings
        updates = {entry.key: round_of(entry, settings.layers).updates for entry in self._trial.committed}
        write_patch(out, settings, updates, [sum(number in held for number in new) for new in self._new])
        write_rounds(out, self._rows)
        windows = {number: self._windows[number] for number in sorted(held)}
        write_facts(out, settings, prepared.inputs, prepared.facts, windows, self._replaced, self.aside)
