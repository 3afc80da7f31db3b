"""A round's keys and present states, read one edited layer after another."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from factwright.editing.sentences import FactSentences
from factwright.model.language_model import LanguageModel
from factwright.model.passes import Part, keys_at, outputs_at, states_after
from factwright.model.tree import TokenTree, in_groups


class Reading(NamedTuple):
    keys: Tensor
    """[facts, stacked, key]"""
    states: Tensor
    """Each bare prompt's output at its target layer, as [facts, state]."""
    others: Tensor
    """The keys of the other tokens in the bare prompts and their answers, as [tokens, key], if they were asked for."""


class KeyReader:
    """Climbs the model with a round's sentences, cut at their subjects unless the `others` are wanted.

    It keeps the states that enter the layer being solved: that layer's update cannot change them.
    """

    def __init__(
        self, model: LanguageModel, facts: Sequence[FactSentences], stacked: int, others: bool = False
    ) -> None:
        count = stacked if stacked > 1 else facts[0].searched

        def tokens(fact: FactSentences) -> int:
            return len(fact.contexts[0].to_site) * count

        self.groups = [
            _Group(model, group, count, stacked == 1, others) for group in in_groups(facts, tokens, model.batch_tokens)
        ]

    def read(self, layer: int, target_layers: Tensor, part: Part = "block") -> Reading:
        """Call it for each layer in turn, lowest first, with the updates so far in the model.

        No target layer [facts] may be below `layer`.
        """
        shares = target_layers.split([len(group.sites) for group in self.groups])
        readings = [group.read(layer, share, part) for group, share in zip(self.groups, shares, strict=True)]
        return Reading(*map(torch.cat, zip(*readings, strict=True)))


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
        self.start = 0
        self.states: Tensor | None = None

    @torch.no_grad()
    def read(self, layer: int, target_layers: Tensor, part: Part) -> Reading:
        if layer > self.start:
            self.states = states_after(self.model, self.batch, layer - 1, self.start, self.states)
            self.start = layer
        every = keys_at(self.model, self.batch, [layer], layer, self.states)[layer]
        keys = every[self.sites]
        if self.averaged and keys.shape[1] > 1:
            keys = (keys[:, :1] + keys[:, 1:].mean(1, keepdim=True)) / 2
        bare = None if self.states is None else self.states[: self.bare_count]
        layers, places = target_layers.unique(return_inverse=True)
        outputs = outputs_at(self.model, self.bare_batch, layers.tolist(), layer, bare)
        states = torch.stack([parts[part] for parts in outputs.values()])[places, self.sites[:, 0]]
        return Reading(keys, states, every[self.others])
