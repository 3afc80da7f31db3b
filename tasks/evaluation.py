"""Measurements of a model, edited or not, with its weights as they would be exported."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

import polars as pl

from factwright.evaluation.cases import score_cases
from factwright.evaluation.likelihood import perplexity
from factwright.facts.record import Fact
from factwright.model.language_model import LanguageModel, Weights
from factwright.statistics.corpus import Text
from factwright.store import Entry
from factwright.tasks.caching import stored

_PERPLEXITY_FILE = "perplexity.parquet"
_CASES_FILE = "cases.parquet"


@dataclass(frozen=True)
class ModelState:
    """A base model and the matrices that replace its own, with a key that stands for both."""

    model: LanguageModel
    weights: Weights
    key: str

    @classmethod
    def unedited(cls, model: LanguageModel) -> "ModelState":
        return cls(model, {}, model.fingerprint)

    def entry(self, kind: str, inputs: object) -> Entry:
        return Entry.keyed(kind, self.key, str(self.model.checkpoint_dtype), inputs)

    @contextmanager
    def loaded(self) -> Iterator[LanguageModel]:
        with self.model.using(self.model.as_exported(self.weights)):
            yield self.model


def perplexity_task(state: ModelState, text: Text) -> Entry:
    def write(folder: Path) -> None:
        with state.loaded() as model:
            pl.DataFrame({"perplexity": perplexity(model, text)}).write_parquet(folder / _PERPLEXITY_FILE)

    return stored(state.entry("perplexity", text), write)


def perplexity_of(entry: Entry) -> float:
    return float(pl.read_parquet(entry.folder / _PERPLEXITY_FILE).item())


def cases_task(state: ModelState, facts: Sequence[Fact]) -> Entry:
    def write(folder: Path) -> None:
        with state.loaded() as model:
            score_cases(model, facts).write_parquet(folder / _CASES_FILE)

    return stored(state.entry("cases", [astuple(fact) for fact in facts]), write)


def cases_of(entry: Entry) -> pl.DataFrame:
    return pl.read_parquet(entry.folder / _CASES_FILE)
