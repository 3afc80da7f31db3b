"""A round's keys and present states, read one edited layer after another."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from factwright.editing.sentences import FactSentences
from factwright.model.language_model import LanguageModel
from factwright.model.passes import Part, outputs_at
from factwright.model.tree import TokenTree, in_groups
from factwright.solvers.least_squares import Update


class Reading(NamedTuple):
    keys: Tensor
    """[facts, stacked, key]"""
    others: Tensor
    """The keys of the other tokens in the bare prompts and their answers, as [tokens, key], if they were asked for."""


class KeyReader:
    """Climbs the model once with a round's sentences, cut at their subjects unless the `others` are wanted."""

    def __init__(
        self, model: LanguageModel, facts: Sequence[FactSentences], stacked: int, others: bool = False
    ) -> None:
        count = stacked if stacked > 1 else facts[0].searched

        def tokens(fact: FactSentences) -> int:
            return len(fact.contexts[0].to_site) * count

        self._groups = [
            _Group(model, group, count, stacked == 1, others) for group in in_groups(facts, tokens, model.batch_tokens)
        ]

    def read(self, layer: int) -> Reading:
        """Call it for each layer in turn, lowest first."""
        return Reading(*map(torch.cat, zip(*(group.read(layer) for group in self._groups), strict=True)))

    def states(self, layers: Tensor, part: Part = "block") -> Tensor:
        """Each bare prompt's output [facts, state] at its own of `layers` [facts], none below the one last read."""
        shares = layers.split([len(group.sites) for group in self._groups])
        return torch.cat([group.states(share, part) for group, share in zip(self._groups, shares, strict=True)])

    def add(self, update: Update) -> None:
        """Go on as if the layer last read had this update."""
        for group in self._groups:
            group.add(update)


class _Group:
    def __init__(
        self, model: LanguageModel, facts: Sequence[FactSentences], count: int, averaged: bool, others: bool
    ) -> None:
        self.model, self.averaged = model, averaged
        # Bare prompts go first, so that their nodes are the tree's first and can run on alone.
        columns = list(zip(*(fact.contexts[:count] for fact in facts), strict=True))
        cut = [sentence.to_site for column in columns for sentence in column]
        tree = TokenTree(cut + [sentence.text.inputs for sentence in columns[0] if others])
        sites = [path[-1] for path in tree.paths[: len(cut)]]
        self.sites = torch.tensor(sites).view(len(columns), -1).T
        self.others = sorted({node for path in tree.paths[len(cut) :] for node in path[1:]} - set(sites))
        self.bare_count = int(self.sites[:, 0].max()) + 1
        self.batch = tree.batch(model.device)
        self.bare_batch = tree.batch(model.device, torch.arange(self.bare_count))
        self.layer = -1
        self.outputs: dict[Part, Tensor] = {}

    @torch.no_grad()
    def read(self, layer: int) -> Reading:
        self.outputs = outputs_at(self.model, self.batch, [layer], self.layer + 1, self.outputs.get("block"))[layer]
        self.layer, keys = layer, self.outputs["key"][self.sites]
        if self.averaged and keys.shape[1] > 1:
            keys = (keys[:, :1] + keys[:, 1:].mean(1, keepdim=True)) / 2
        return Reading(keys, self.outputs["key"][self.others])

    @torch.no_grad()
    def states(self, layers: Tensor, part: Part) -> Tensor:
        wanted, places = layers.unique(return_inverse=True)
        found = {self.layer: self.outputs}
        if above := [layer for layer in wanted.tolist() if layer > self.layer]:
            entering = self.outputs["block"][: self.bare_count]
            found |= outputs_at(self.model, self.bare_batch, above, self.layer + 1, entering)
        return torch.stack([found[layer][part][: self.bare_count] for layer in wanted.tolist()])[
            places, self.sites[:, 0]
        ]

    def add(self, update: Update) -> None:
        self.outputs = {
            "block": self.outputs["block"]
            + torch.linalg.multi_dot([self.outputs["key"], update.inputs.T, update.outputs])
        }
