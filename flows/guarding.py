"""The guard, as cached tasks: what each try at a round is measured on."""

from dataclasses import dataclass

from factwright.editing.guard import Objection, objection, questions_to_keep
from factwright.model.language_model import LanguageModel
from factwright.settings.schema import Settings
from factwright.statistics.entries import text_of
from factwright.store import Entry
from factwright.tasks.evaluation import ModelState, number_of, perplexity_task, table_of
from factwright.tasks.guard import answers_task


@dataclass(frozen=True)
class Verdict:
    entries: dict[str, Entry]
    perplexity: float
    ratio: float
    """Over the unedited model's."""
    objection: Objection | None


class Guard:
    def __init__(self, model: LanguageModel, settings: Settings, text: Entry) -> None:
        self._settings, self._questions = settings, questions_to_keep(settings.guard)
        self.text = text_of(text, "guard")
        self.unedited = perplexity_task(ModelState.unedited(model), self.text)

    def judge(self, state: ModelState) -> Verdict:
        entries, kept = {"guard": perplexity_task(state, self.text)}, []
        if self._questions:
            entries["answers"] = answers_task(state, self._questions)
            kept = table_of(entries["answers"])["kept"].to_list()
        perplexity, answers = number_of(entries["guard"]), zip(self._questions, kept, strict=True)
        ratio = perplexity / number_of(self.unedited)
        return Verdict(entries, perplexity, ratio, objection(state.weights, ratio, answers, self._settings))
