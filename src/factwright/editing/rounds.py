"""The one editor. A method is a choice of settings on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter

import torch
from torch import Tensor

from factwright.editing.keys import KeyReader
from factwright.editing.optimisers import search_metric
from factwright.editing.sentences import build_sentences
from factwright.editing.targets import Targets, find_targets
from factwright.facts.record import Edit
from factwright.model.language_model import LanguageModel, Weights
from factwright.model.out_of_memory import within_memory
from factwright.model.passes import Part
from factwright.settings.schema import Settings
from factwright.solvers.drop import Drop
from factwright.solvers.layer import LayerSolver
from factwright.solvers.least_squares import Update, topped_up
from factwright.solvers.restraint import Restraint


@dataclass(frozen=True)
class Round:
    """A solved round, by layer. It changes nothing until it is committed."""

    updates: Mapping[int, Update]
    keys: Mapping[int, Tensor]
    """[facts, stacked, key], of the facts whose windows hold the layer."""
    places: Mapping[int, Tensor]
    """[facts], those facts' places in the round."""
    forgotten: Mapping[int, Tensor]
    """The earlier keys that leave the history, in the layers that have any."""
    drops: Mapping[int, Drop]
    """Where fusion cut the history, in the layers that have one."""


class RoundEditor:
    """The edited weights and the key history, kept apart from the model, which stays unedited."""

    def __init__(
        self,
        model: LanguageModel,
        settings: Settings,
        moments: Mapping[int, Tensor],
        prefixes: Sequence[str],
        gradients: Mapping[int, Tensor] | None = None,
    ) -> None:
        """`moments` are C and `gradients` G, by layer. Only the natural optimiser needs G."""
        self.model, self.settings, self.prefixes = model, settings, prefixes
        self.layers = sorted(moments)
        self._base = model.base_weights(self.layers)
        self.weights: Weights = self._base
        if model.device.type == "cuda":  # Each solve copies a moment to the GPU, six times faster from pinned memory.
            moments = {layer: moment.pin_memory() for layer, moment in moments.items()}
        self.solvers = {layer: LayerSolver(moments[layer], settings.solve, settings.fusion) for layer in self.layers}
        self.metrics = {
            layer: search_metric((gradients or {})[layer], settings.targets.damping) for layer in settings.shaped_layers
        }
        self.restraint = Restraint(settings.solve.restraint, settings.solve.rect_share)
        self._tried: tuple[Round, Weights] | None = None

    def targets(self, edits: Sequence[Edit]) -> Targets:
        return self.search()(edits)

    def search(self) -> Callable[[Sequence[Edit]], Targets]:
        """The search as it stands now. It holds no key statistics, and so is light enough to send to a worker."""
        weights = self.weights if self.settings.targets.model == "edited" else {}
        return partial(find_targets, self.model, weights, self.settings, self.layers, self.prefixes, self.metrics)

    def windows(self, targets: Targets) -> Tensor:
        """Each fact's first and last layer, as [facts, 2]."""
        fixed = torch.tensor([self.layers[0], self.layers[-1]]).expand(len(targets.states), 2)
        return fixed if targets.windows is None else targets.windows

    def solve(self, edits: Sequence[Edit], targets: Targets, forgotten: Mapping[int, Tensor] | None = None) -> Round:
        """Lowest layer first, for the facts whose windows hold it.

        The round's other facts ask that the layer leave their keys' outputs as they are.
        """
        return within_memory(lambda _: self._solve(edits, targets, forgotten or {}))(self.model)

    def _solve(self, edits: Sequence[Edit], targets: Targets, forgotten: Mapping[int, Tensor]) -> Round:
        settings = self.settings
        sentences = build_sentences(self.model, edits, self.prefixes, settings.rephrase.count, settings.contexts.chat)
        reader = KeyReader(self.model, sentences, settings.solve.stacked_keys, settings.solve.other_tokens == "held")
        (firsts, lasts), wanted = self.windows(targets).T, targets.states.to(self.model.device)
        updates, keys, places, drops, every = {}, {}, {}, {}, settings.targets.shifts == "every"
        for index, layer in enumerate(self.layers):
            inside = (firsts <= layer) & (layer <= lasts)
            with self.model.using(self.weights):
                every_key, others = reader.read(layer)
                mean_keys = every_key.mean(1)
                if every:
                    shares = wanted[:, index] - self._spilled(layer, mean_keys)
                else:
                    shares = self._share(reader, layer, mean_keys, wanted, lasts)
            shares[~inside] = 0
            update, drop = self.solvers[layer].solve(every_key, shares, forgotten.get(layer), others)
            if every:
                update = topped_up(update, mean_keys, wanted[:, index], settings.solve.gain)
            places[layer] = inside.nonzero()[:, 0]
            keys[layer], updates[layer] = every_key[inside], Update(update.outputs[inside], update.inputs[inside])
            if layer < self.layers[-1]:
                reader.add(updates[layer])
            if drop:
                drops[layer] = drop
        return Round(updates, keys, places, forgotten, drops)

    def _spilled(self, layer: int, keys: Tensor) -> Tensor | float:
        """What earlier rounds' updates add to these keys' outputs, if the search did not see it."""
        if self.settings.targets.model == "edited":
            return 0
        return keys @ self.weights[layer].to(keys).T - keys @ self._base[layer].to(keys).T

    def _share(self, reader: KeyReader, layer: int, keys: Tensor, targets: Tensor, lasts: Tensor) -> Tensor:
        """The layer's part of what h still lacks. `keys` is [facts, key]."""
        settings, layers = self.settings.solve, torch.tensor(self.layers)
        part: Part = "block" if self.settings.targets.site == "block" else "mlp"
        states = reader.states(lasts.clamp_min(layer), part)
        if settings.solver == "equality" and part == "mlp":
            # The constraint W k = v is on the averaged key, so W k is that key's, not the bare prompt's.
            states[lasts == layer] = self.model.mlps[layer].output(keys[lasts == layer])
        left = ((layer <= layers) & (layers <= lasts[:, None])).sum(1, keepdim=True).clamp_min(1).to(states)
        return (targets - states) / (left.sqrt() if settings.spread == "root" else left)

    def weights_after(self, solved: Round) -> Weights:
        """What would be measured and exported if the round were committed."""
        return self.finished(self._added(solved))

    def finished(self, weights: Weights | None = None) -> Weights:
        """The same of these sums, or of the rounds so far."""
        return {
            layer: self.restraint.finish(base, (weights or self.weights)[layer]) for layer, base in self._base.items()
        }

    def commit(self, solved: Round) -> None:
        self.weights, self._tried = self._added(solved), None
        for layer, solver in self.solvers.items():
            solver.remember(solved.keys[layer].to(self.model.device), solved.forgotten.get(layer))

    def close(self) -> None:
        """No round follows, so the solvers' matrices can make room."""
        self.solvers.clear()

    def _added(self, solved: Round) -> Weights:
        """The last round tried keeps its sums, since as a rule it is committed next."""
        if not self._tried or self._tried[0] is not solved:
            added = {layer: self.restraint.add(weight, solved.updates[layer]) for layer, weight in self.weights.items()}
            self._tried = solved, added
        return self._tried[1]


def forgotten_keys(forgotten: Sequence[tuple[int, int]], earlier: Callable[[int], Round]) -> dict[int, Tensor]:
    """By layer, the keys of the facts at these (round, place). Only the rounds that hold them are read."""
    found: dict[int, list[Tensor]] = {}
    for index, pairs in groupby(sorted(forgotten), itemgetter(0)):
        solved, places = earlier(index), torch.tensor([place for _, place in pairs])
        for layer, keys in solved.keys.items():
            if (chosen := torch.isin(solved.places[layer], places)).any():
                found.setdefault(layer, []).append(keys[chosen])
    return {layer: torch.cat(parts) for layer, parts in found.items()}
