"""A round's keys and present states, read one edited layer after another."""

from collections.abc import Sequence

import torch
from torch import Tensor

from factwright.editing.sentences import FactSentences
from factwright.model.language_model import LanguageModel
from factwright.model.passes import Part, keys_at, outputs_at, states_after
from factwright.model.tree import TokenTree, in_groups


class KeyReader:
    """Climbs the model with a round's sentences, cut at their subjects.

    It keeps the states that enter the layer being solved: that layer's update cannot change them.
    """

    def __init__(self, model: LanguageModel, facts: Sequence[FactSentences], stacked: int) -> None:
        count = stacked if stacked > 1 else facts[0].searched

        def tokens(fact: FactSentences) -> int:
            return len(fact.contexts[0].to_site) * count

        self.groups = [
            _Group(model, group, count, stacked == 1) for group in in_groups(facts, tokens, model.batch_tokens)
        ]

    def read(self, layer: int, target_layers: Tensor, part: Part = "block") -> tuple[Tensor, Tensor]:
        """Keys at `layer` [facts, stacked, key], and each bare prompt's output at its target layer [facts, state].

        Call it for each layer in turn, lowest first, with the updates so far in the model. No target layer
        [facts] may be below `layer`.
        """
        shares = target_layers.split([len(group.sites) for group in self.groups])
        readings = [group.read(layer, share, part) for group, share in zip(self.groups, shares, strict=True)]
        keys, states = map(torch.cat, zip(*readings, strict=True))
        return keys, states


class _Group:
    def __init__(self, model: LanguageModel, facts: Sequence[FactSentences], count: int, averaged: bool) -> None:
        self.model, self.averaged = model, averaged
        # Bare prompts go first, so that their nodes are the tree's first and can run on alone.
        columns = list(zip(*(fact.contexts[:count] for fact in facts), strict=True))
        tree = TokenTree([sentence.to_site for column in columns for sentence in column])
        self.sites = torch.tensor([path[-1] for path in tree.paths]).view(len(columns), -1).T
        self.bare_count = int(self.sites[:, 0].max()) + 1
        self.batch = tree.batch(model.device)
        self.bare_batch = tree.batch(model.device, torch.arange(self.bare_count))
        self.start = 0
        self.states: Tensor | None = None

    @torch.no_grad()
    def read(self, layer: int, target_layers: Tensor, part: Part) -> tuple[Tensor, Tensor]:
        if layer > self.start:
            self.states = states_after(self.model, self.batch, layer - 1, self.start, self.states)
            self.start = layer
        keys = keys_at(self.model, self.batch, [layer], layer, self.states)[layer][self.sites]
        if self.averaged and keys.shape[1] > 1:
            keys = (keys[:, :1] + keys[:, 1:].mean(1, keepdim=True)) / 2
        bare = None if self.states is None else self.states[: self.bare_count]
        layers, places = target_layers.unique(return_inverse=True)
        outputs = outputs_at(self.model, self.bare_batch, layers.tolist(), layer, bare)
        return keys, torch.stack([parts[part] for parts in outputs.values()])[places, self.sites[:, 0]]
