"""The loss of the target search, for many facts at once.

A shift δ is added to a block's output h at the subject's last token, and the loss is

    mean NLL of the answer + kl_weight · KL(now ‖ before) after the bare subject + decay · ‖δ‖ / ‖h‖².

For ROME, h is the MLP's output. PMET shifts attention's output beside it, and `default` shifts several layers at once.
δ cannot reach lower layers or earlier tokens, so those run once; a step runs only the later tokens, packed together,
through the upper layers.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from factwright.editing.sentences import FactSentences
from factwright.model.attention import Memory
from factwright.model.language_model import LanguageModel
from factwright.model.passes import Part, logits_at, outputs_at, shifted, states_after
from factwright.model.scores import log_probabilities
from factwright.model.tree import Past, TokenTree
from factwright.settings.schema import TargetSettings

# The first part's output is the target.
_SHIFTED_PARTS: dict[str, tuple[Part, ...]] = {
    "block": ("block",),
    "mlp": ("mlp",),
    "mlp-and-attention": ("mlp", "attention"),
}


class Objective:
    """The loss of a group of facts, with all that δ cannot change computed beforehand."""

    @torch.no_grad()
    def __init__(
        self, model: LanguageModel, facts: Sequence[FactSentences], layers: Sequence[int], settings: TargetSettings
    ) -> None:
        self.model, self.layers, self.settings = model, layers, settings
        self.count = min(
            facts[0].searched, settings.sentences or facts[0].searched, settings.steps * settings.sentences_per_step
        )
        # Each fact has `count` sentences and then, if the loss reads it, its subject.
        self.stride = self.count + bool(settings.kl_weight)
        self.sentences = [s for fact in facts for s in (*fact.contexts[: self.count], fact.subject)[: self.stride]]
        self.tree = tree = TokenTree(
            [sentence.text.inputs for sentence in self.sentences],
            forks=[(sentence.site, index // self.stride) for index, sentence in enumerate(self.sentences)],
        )
        paths = list(zip(tree.paths, self.sentences, strict=True))
        parts, first, whole = _SHIFTED_PARTS[settings.site], layers[0], tree.batch(model.device)
        self.shifted = list(product(layers, parts))
        below = states_after(model, whole, first - 1) if first else None
        outputs = outputs_at(model, whole, [first], first, below)
        entering = outputs[first]["block"]
        # An MLP's output is added straight to its block's, so only a shift of attention's needs the block rerun.
        self.start, self.states = (first, below) if "attention" in parts else (first + 1, entering)
        # One pass reads the tokens before the shifts and, if upper layers are shifted too, their states at the sites.
        earlier, above = sorted({node for path, s in paths for node in path[: s.site]}), layers[1:]
        sites = {first: [path[s.site] for path, s in paths[:: self.stride]]}
        nodes = torch.tensor(earlier + sites[first] * bool(above))
        memory: Memory = {}
        batch, top = tree.batch(model.device, nodes, record=memory), len(model.blocks) - 1
        outputs = outputs_at(model, batch, [*above, top], self.start, self._entering(nodes), "attention") | outputs
        sites |= {layer: list(range(len(earlier), len(nodes))) for layer in above}
        past = slice(len(earlier))
        self.past = Past(nodes[past], {layer: (keys[past], values[past]) for layer, (keys, values) in memory.items()})
        self.unshifted = torch.stack([outputs[layer][part][sites[layer]] for layer, part in self.shifted], 1)
        """[facts, shifted, state]"""
        blocks = torch.stack([outputs[layer]["block"][sites[layer]] for layer, _ in self.shifted], 1)
        self.scale = blocks.square().mean(-1, keepdim=True).sqrt()
        self.before: Tensor | None = None

    def losses(self, step: int, facts: Tensor, shifts: Tensor) -> Tensor:
        """The loss of each of `facts` [active] under its shifts [active, shifted, state]. Step 0 has all, at 0."""
        device, settings = self.model.device, self.settings
        each = min(settings.sentences_per_step, self.count)
        chosen = sorted((step * each + offset) % self.count for offset in range(each))
        rows: dict[int, int] = {}  # node → its row in this pass
        sites: dict[int, int] = {}  # row → the fact whose shift it takes
        reads: dict[int, int] = {}  # row → its row of logits
        answers: list[list[tuple[int, int]]] = [[] for _ in range(len(facts))]  # for each fact, (row of logits, token)
        subjects: list[int] = []
        # Sentences with the same prefix stand together, so that a tile of attention has few ancestors.
        for which, (place, fact) in product((*chosen, *range(self.count, self.stride)), enumerate(facts.tolist())):
            index = fact * self.stride + which
            sentence = self.sentences[index]
            path = [rows.setdefault(node, len(rows)) for node in self.tree.paths[index][sentence.site :]]
            sites[path[0]] = place
            read = [reads.setdefault(row, len(reads)) for row in path[len(sentence.text.prompt) - 1 - sentence.site :]]
            answers[place] += [*zip(read, sentence.text.answer, strict=False)] * sentence.weight
            subjects += read if which == self.count else []

        nodes = torch.tensor(list(rows))
        owners = torch.tensor([sites.get(row, -1) + 1 for row in range(len(rows))], device=device)
        added = embedding(owners, pad(shifts.flatten(1), (0, 0, 1, 0))).unflatten(1, shifts.shape[1:])
        logits = self._logits(nodes, added, torch.tensor(list(reads), device=device))

        longest = max(map(len, answers))
        wanted = torch.tensor([pairs + [(0, -1)] * (longest - len(pairs)) for pairs in answers], device=device)
        real, whole = wanted[..., 1] >= 0, torch.tensor(subjects, dtype=torch.long, device=device)
        scores, now = log_probabilities(logits, wanted[..., 0], wanted[..., 1], whole)
        # Natural steps are sized by the whole answer's loss, which tells whether greedy decoding gives it.
        terms = each if settings.optimiser == "natural" else real.sum(1)
        surprise = -(scores * real).sum(1) / terms
        size = (shifts.norm(dim=-1) / self.unshifted[facts].square().sum(-1)).sum(1)
        loss: Tensor = surprise + settings.decay * size
        if not settings.kl_weight:
            return loss
        if self.before is None:
            self.before = now.detach()
        return loss + settings.kl_weight * (now.exp() * (now - self.before[facts])).sum(1)

    def _logits(self, nodes: Tensor, added: Tensor, reads: Tensor) -> Tensor:
        """With `added` [nodes, shifted, state] in the outputs of the edited blocks."""
        batch, states = self.tree.batch(self.model.device, nodes, self.past), self._entering(nodes)
        with ExitStack() as hooks:
            for (layer, part), shift in zip(self.shifted, added.unbind(1), strict=True):
                if states is not None and layer < self.start:
                    states = states + shift
                else:
                    hooks.enter_context(shifted(self.model, layer, {part: shift}))
            return logits_at(self.model, batch, reads, self.start, states)

    def _entering(self, nodes: Tensor) -> Tensor | None:
        return None if self.states is None else self.states[nodes]
