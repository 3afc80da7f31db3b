"""A round's keys and present states, read one edited layer after another."""

from collections.abc import Sequence

import torch
from torch import Tensor

from factwright.editing.sentences import SENTENCES, FactSentences
from factwright.model.language_model import LanguageModel
from factwright.model.passes import Part, keys_at, outputs_at, states_after
from factwright.model.tree import TokenTree, in_groups


class KeyReader:
    """Climbs the model with a round's sentences, cut at their subjects.

    It keeps the states that enter the layer being solved: that layer's update cannot change them.
    """

    def __init__(self, model: LanguageModel, facts: Sequence[FactSentences], stacked: int) -> None:
        self.stacked = stacked
        count = stacked if stacked > 1 else SENTENCES

        def tokens(fact: FactSentences) -> int:
            return len(fact.contexts[0].to_site) * count

        self.groups = [_Group(model, group, count) for group in in_groups(facts, tokens, model.batch_tokens)]

    def read(self, layer: int, target_layer: int, part: Part = "block") -> tuple[Tensor, Tensor]:
        """Keys at `layer` [facts, stacked, key], and the bare prompts' output at `target_layer` [facts, state].

        Call it for each layer in turn, lowest first, with the updates so far in the model.
        """
        keys, states = (
            torch.cat(parts) for parts in zip(*(g.read(layer, target_layer, part) for g in self.groups), strict=True)
        )
        if self.stacked == 1 and keys.shape[1] > 1:
            keys = (keys[:, :1] + keys[:, 1:].mean(1, keepdim=True)) / 2
        return keys, states


class _Group:
    def __init__(self, model: LanguageModel, facts: Sequence[FactSentences], count: int) -> None:
        self.model = model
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
    def read(self, layer: int, target_layer: int, part: Part) -> tuple[Tensor, Tensor]:
        if layer > self.start:
            self.states = states_after(self.model, self.batch, layer - 1, self.start, self.states)
            self.start = layer
        keys = keys_at(self.model, self.batch, [layer], layer, self.states)[layer]
        bare = None if self.states is None else self.states[: self.bare_count]
        reached = outputs_at(self.model, self.bare_batch, target_layer, layer, bare)[part]
        return keys[self.sites], reached[self.sites[:, 0]]
