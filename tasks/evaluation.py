"""Measurements of a model, edited or not, with its weights as they would be exported."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import lru_cache
from pathlib import Path

import polars as pl

from factwright.editing.patch import Patch
from factwright.evaluation.cases import score_cases
from factwright.evaluation.chat import chat_messages, score_chat
from factwright.evaluation.drift import kl_drift
from factwright.evaluation.generation import score_generation
from factwright.evaluation.likelihood import perplexity
from factwright.evaluation.old_answers import own_answers
from factwright.evaluation.references import References, reference_files
from factwright.facts.record import Fact
from factwright.model.chat import chat_frame
from factwright.model.language_model import LanguageModel, Weights
from factwright.model.prompting import Prompter
from factwright.statistics.corpus import Text
from factwright.store import Entry, source_key
from factwright.tasks.caching import stored


@dataclass(frozen=True)
class ModelState:
    """A base model and the matrices that replace its own, with a key that stands for both and for any prompter."""

    model: LanguageModel
    weights: Weights
    key: str
    prompter: Prompter | None = None

    @classmethod
    def unedited(cls, model: LanguageModel) -> ModelState:
        return cls(model, {}, model.fingerprint)

    @classmethod
    def after_round(cls, model: LanguageModel, weights: Weights, round_key: str, restraint: str) -> ModelState:
        return cls(model, weights, f"{round_key} {restraint}")

    @classmethod
    def patched(cls, model: LanguageModel, patch: Patch) -> ModelState:
        weights, keys = patch.weights(model), patch.header.round_keys
        return cls.after_round(model, weights, keys[-1], patch.header.restraint) if keys else cls.unedited(model)

    def entry(self, kind: str, inputs: object) -> Entry:
        return Entry.keyed(kind, self.key, str(self.model.checkpoint_dtype), self.model.exact, inputs)

    @contextmanager
    def loaded(self) -> Iterator[LanguageModel]:
        with self.model.using(self.model.as_exported(self.weights)):
            yield self.model


def perplexity_task(state: ModelState, text: Text) -> Entry:
    return measured(state, "perplexity", text, lambda model: pl.DataFrame({"perplexity": perplexity(model, text)}))


def drift_task(before: ModelState, after: ModelState, text: Text) -> Entry:
    def write(folder: Path) -> None:
        pl.DataFrame({"kl_drift": kl_drift(before.loaded, after.loaded, text)}).write_parquet(folder / "drift.parquet")

    return stored(after.entry("drift", (before.key, text)), write)


def cases_task(state: ModelState, facts: Sequence[Fact]) -> Entry:
    inputs = [astuple(fact) for fact in facts]
    return measured(state, "cases", inputs, lambda model: score_cases(model, facts, state.prompter))


def old_answers_task(state: ModelState, facts: Sequence[Fact]) -> Entry:
    inputs = [(fact.edit.prompt, fact.edit.target) for fact in facts]
    return measured(state, "old", inputs, lambda model: pl.DataFrame({"answer": own_answers(model, facts)}))


def generation_task(state: ModelState, facts: Sequence[Fact], references: str | None) -> Entry:
    sources = tuple(source_key(str(file)) for file in reference_files(references)) if references else None
    inputs = sources, [(fact.row, fact.generation_prompts, fact.topic) for fact in facts]
    return measured(
        state,
        "generation",
        inputs,
        lambda model: score_generation(model, facts, _references(references, sources), state.prompter),
    )


@lru_cache(maxsize=1)
def _references(source: str | None, _content: tuple[str, ...] | None) -> References | None:
    """The published file is large, and facts that are edited alone each have a task."""
    return References(source) if source else None


def chat_task(state: ModelState, facts: Sequence[Fact]) -> Entry:
    inputs = (
        chat_frame(state.model),
        [(fact.row, fact.edit.prompt, chat_messages(fact), fact.edit.target) for fact in facts],
    )
    return measured(state, "chat", inputs, lambda model: score_chat(model, facts, state.prompter))


def table_of(entry: Entry) -> pl.DataFrame:
    return pl.read_parquet(entry.folder / f"{entry.kind}.parquet")


def number_of(entry: Entry) -> float:
    return float(table_of(entry).item())


def measured(state: ModelState, kind: str, inputs: object, measure: Callable[[LanguageModel], pl.DataFrame]) -> Entry:
    def write(folder: Path) -> None:
        with state.loaded() as model:
            measure(model).write_parquet(folder / f"{kind}.parquet")

    return stored(state.entry(kind, inputs), write)
