"""The one editor. A method is a choice of settings on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from factwright.editing.keys import KeyReader
from factwright.editing.sentences import build_sentences
from factwright.editing.targets import Targets, search_targets
from factwright.facts.record import Edit
from factwright.model.language_model import LanguageModel, Weights
from factwright.settings.schema import Settings
from factwright.solvers.drop import Drop
from factwright.solvers.fusion import fuse
from factwright.solvers.history import History
from factwright.solvers.least_squares import Update, choose_ridge, corpus_term, least_squares


@dataclass(frozen=True)
class Round:
    """A solved round, by layer. It changes nothing until it is committed."""

    updates: Mapping[int, Update]
    keys: Mapping[int, Tensor]
    """[facts, stacked, key]"""
    drops: Mapping[int, Drop]
    """Where fusion cut the history, in the layers that have one."""


class RoundEditor:
    """The edited weights and the key history, kept apart from the model, which stays unedited."""

    def __init__(
        self, model: LanguageModel, settings: Settings, moments: Mapping[int, Tensor], prefixes: Sequence[str]
    ) -> None:
        self.model, self.settings, self.moments, self.prefixes = model, settings, moments, prefixes
        self.layers = sorted(moments)
        self.weights: Weights = model.base_weights(self.layers)
        self.history = {layer: History(model.key_width) for layer in self.layers}

    def targets(self, edits: Sequence[Edit]) -> Targets:
        settings = self.settings.targets
        sentences = build_sentences(self.model, edits, self.prefixes)
        with self.model.using(self.weights if settings.model == "edited" else {}):
            return search_targets(self.model, sentences, self.layers[-1], settings)

    def solve(self, edits: Sequence[Edit], targets: Targets) -> Round:
        """Lowest layer first, each taking an equal share of what still separates h from its target."""
        sentences = build_sentences(self.model, edits, self.prefixes)
        reader = KeyReader(self.model, sentences, self.settings.solve.stacked_keys)
        definite = self.settings.solve.preserve != "fusion" or self.settings.fusion.decoupling == "two-sided"
        weights = dict(self.weights)
        updates, keys, drops = {}, {}, {}
        for done, layer in enumerate(self.layers):
            with self.model.using(weights):
                keys[layer], states = reader.read(layer, self.layers[-1])
            residuals = (targets.states.to(states) - states) / (len(self.layers) - done)
            preserved, drop = self._preserved(layer)
            updates[layer] = least_squares(preserved, keys[layer], residuals, definite)
            weights[layer] = updates[layer].added_to(weights[layer])
            if drop:
                drops[layer] = drop
        return Round(updates, keys, drops)

    def weights_after(self, solved: Round) -> Weights:
        return {layer: solved.updates[layer].added_to(weight) for layer, weight in self.weights.items()}

    def commit(self, solved: Round) -> None:
        self.weights = self.weights_after(solved)
        if self.settings.solve.preserve != "corpus":
            for layer, history in self.history.items():
                history.add(solved.keys[layer].to(self.model.device))

    @cached_property
    def _ridges(self) -> dict[int, float]:
        least = self.settings.solve.ridge
        return {layer: choose_ridge(moment.to(self.model.device), least) for layer, moment in self.moments.items()}

    def _preserved(self, layer: int) -> tuple[Tensor, Drop | None]:
        solve, history = self.settings.solve, self.history[layer]
        corpus = corpus_term(self.moments[layer].to(self.model.device), solve.strength, self._ridges[layer])
        if solve.preserve == "fusion":
            return fuse(corpus, history, self.settings.fusion)
        return (corpus.add_(history.moment()) if history.facts else corpus), None
