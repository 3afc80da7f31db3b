"""The one editor. A method is a choice of settings on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from factwright.editing.keys import KeyReader
from factwright.editing.sentences import build_sentences
from factwright.editing.targets import Targets, search_targets
from factwright.facts.record import Edit
from factwright.model.language_model import LanguageModel, Weights
from factwright.model.passes import Part
from factwright.settings.schema import Settings
from factwright.solvers.drop import Drop
from factwright.solvers.layer import LayerSolver
from factwright.solvers.least_squares import Update
from factwright.solvers.restraint import Restraint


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
        self.model, self.settings, self.prefixes = model, settings, prefixes
        self.layers = sorted(moments)
        self.weights: Weights = model.base_weights(self.layers)
        self.solvers = {layer: LayerSolver(moments[layer], settings.solve, settings.fusion) for layer in self.layers}
        self.restraint = Restraint(settings.solve.restraint, settings.solve.rect_share)

    def targets(self, edits: Sequence[Edit]) -> Targets:
        settings = self.settings.targets
        sentences = build_sentences(self.model, edits, self.prefixes)
        with self.model.using(self.weights if settings.model == "edited" else {}):
            return search_targets(self.model, sentences, self.layers[-1], settings)

    def solve(self, edits: Sequence[Edit], targets: Targets) -> Round:
        """Lowest layer first, each taking its share of what still separates h from its target."""
        settings, last = self.settings.solve, self.layers[-1]
        part: Part = "block" if self.settings.targets.site == "block" else "mlp"
        reader = KeyReader(self.model, build_sentences(self.model, edits, self.prefixes), settings.stacked_keys)
        weights = dict(self.weights)
        updates, keys, drops = {}, {}, {}
        for done, layer in enumerate(self.layers):
            with self.model.using(weights):
                keys[layer], states = reader.read(layer, last, part)
                if settings.solver == "equality" and part == "mlp" and layer == last:
                    # The constraint W k = v is on the averaged key, so W k is that key's, not the bare prompt's.
                    states = self.model.mlps[layer].output(keys[layer].mean(1))
            shares = (len(self.layers) - done) ** (0.5 if settings.spread == "root" else 1)
            updates[layer], drop = self.solvers[layer].solve(keys[layer], (targets.states.to(states) - states) / shares)
            weights[layer] = updates[layer].added_to(weights[layer])
            if drop:
                drops[layer] = drop
        return Round(updates, keys, drops)

    def weights_after(self, solved: Round) -> Weights:
        """What would be measured and exported if the round were committed."""
        base = self.model.base_weights(self.layers)
        return {layer: self.restraint.finish(base[layer], weight) for layer, weight in self._added(solved).items()}

    def commit(self, solved: Round) -> None:
        self.weights = self._added(solved)
        for layer, solver in self.solvers.items():
            solver.remember(solved.keys[layer].to(self.model.device))

    def _added(self, solved: Round) -> Weights:
        return {layer: self.restraint.add(weight, solved.updates[layer]) for layer, weight in self.weights.items()}
