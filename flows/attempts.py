"""One try at a round: solve it, and put it before the guard."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from factwright.editing.guard import Objection, objection, question_texts
from factwright.editing.rounds import Round
from factwright.evaluation.likelihood import as_continuations
from factwright.facts.questions import read_questions
from factwright.facts.record import Fact
from factwright.flows.preparation import Prepared
from factwright.statistics.entries import text_of
from factwright.store import Entry
from factwright.tasks.editing import round_of, round_task, targets_of
from factwright.tasks.evaluation import ModelState, number_of, perplexity_task, table_of
from factwright.tasks.guard import answers_task, blame_task, blamed_of


@dataclass(frozen=True)
class Attempt:
    facts: list[Fact]
    windows: Tensor
    entries: dict[str, Entry]
    target_loss: float
    perplexity: float
    objection: Objection | None
    blamed: list[Fact]


class Trial:
    """What every try of a run is measured on."""

    def __init__(self, prepared: Prepared) -> None:
        self.prepared, guard = prepared, prepared.editor.settings.guard
        self.text = text_of(prepared.inputs.statistics.text, "guard")
        self.questions = read_questions(guard.questions) if guard.enabled and guard.questions else []
        self.baseline = perplexity_task(ModelState.unedited(prepared.editor.model), self.text)
        self.unedited = number_of(self.baseline)

    def attempt(self, previous: str, search: Entry, start: int, places: Sequence[int]) -> tuple[Attempt, Round]:
        """Of the facts at `places` in the search, whose first is the run's fact `start`. Nothing is committed."""
        prepared, editor = self.prepared, self.prepared.editor
        facts = [prepared.facts[start + place] for place in places]
        edits = [prepared.edits[start + place] for place in places]
        solution = round_task(editor, previous, edits, [search], prepared.inputs.statistics.moments, places)
        targets, solved = targets_of(search).select(list(places)), round_of(solution, editor.layers)
        state = ModelState.after_round(editor.model, editor.weights_after(solved), solution.key, editor.restraint.kind)
        entries = {"targets": search, "solve": solution, "guard": perplexity_task(state, self.text)}
        changed, blamed = [], []
        if self.questions:
            entries["answers"] = answers_task(state, self.questions)
            kept = table_of(entries["answers"])["kept"]
            changed = [question for question, each in zip(self.questions, kept, strict=True) if not each]
        perplexity = number_of(entries["guard"])
        if refusal := objection(state.weights, perplexity, self.unedited, changed, editor.settings):
            texts = question_texts(editor.model, refusal.changed) if refusal.changed else as_continuations(self.text)
            entries["blame"] = blame_task(editor, state, solved, targets, texts)
            blamed = [facts[place] for place in blamed_of(entries["blame"])]
        loss, windows = targets.losses.mean().item(), editor.windows(targets)
        return Attempt(facts, windows, entries, loss, perplexity, refusal, blamed), solved
