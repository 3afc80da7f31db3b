"""MEND (Mitchell et al.): a trained network turns the gradient of a fact's loss into an update.

A matrix's gradient is a sum over tokens of δ uᵀ, where u is its input and δ the gradient at its output. The network
maps each pair (u, δ) to another, and the update is the sum of those pairs' products.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from factwright.baselines.answers import Answers
from factwright.baselines.records import Lesson, Records
from factwright.baselines.training import Learner
from factwright.evaluation.likelihood import as_continuations
from factwright.facts.record import Edit
from factwright.model.language_model import LanguageModel
from factwright.model.passes import adjusted
from factwright.model.tokens import encode_answers
from factwright.model.tree import in_groups
from factwright.solvers.least_squares import Update

_RANK = 256
_EDIT_WEIGHT = 0.1
# Before training, an update moves its own tokens' outputs by about this share of what the MLP gives them.
_FIRST_STEP = 0.1
_MEASURED_STEPS = 8
# So many lessons' other prompts are held at every token, and the rest only at their answers.
_HELD_WHOLE = 4


class Mend(Learner):
    """Two low-rank residual blocks serve all the layers. Each layer has its own scales, offsets and step."""

    def __init__(self, model: LanguageModel, layers: Sequence[int], seed: int) -> None:
        super().__init__()
        self.model, self.layers = model, list(layers)
        count, width = len(layers), model.key_width + model.shape.state_width
        random = torch.Generator().manual_seed(seed)
        self.down = nn.Parameter(torch.randn(2, width, _RANK, generator=random) / width**0.5)
        self.up = nn.Parameter(torch.zeros(2, _RANK, width))
        self.scales = nn.Parameter(torch.ones(2, count, 1, width))
        self.offsets = nn.Parameter(torch.zeros(2, count, 1, width))
        self.log_steps = nn.Parameter(torch.zeros(count, 1, 1))
        self.mean, self.spread = (nn.Buffer(torch.zeros(count, 1, width)) for _ in range(2))
        self.to(model.device)

    def updates(self, edits: Sequence[Edit]) -> dict[int, Update]:
        """For the model with the weights that it has now. A factor has a row for each token."""
        groups = in_groups(edits, lambda edit: len(edit.prompt.split()) + 2, self.model.batch_tokens)
        outputs, inputs = self._transformed(torch.cat([self._pairs(some)[0] for some in groups], 1))
        return {layer: Update(outputs[n].clone(), inputs[n].contiguous()) for n, layer in enumerate(self.layers)}

    def rates(self) -> list[tuple[float, list[nn.Parameter]]]:
        return [(3e-4, [self.down, self.up]), (3e-3, [self.scales, self.offsets]), (2e-2, [self.log_steps])]

    @torch.no_grad()
    def begin(self, records: Records) -> None:
        edits = ([lesson.edit for lesson in records.lessons(-step)] for step in range(_MEASURED_STEPS))
        pairs = torch.cat([self._pairs(some)[0] for some in edits], 1)
        self.mean.copy_(pairs.mean(1, keepdim=True))
        self.spread.copy_(pairs.std(1, keepdim=True).clamp_min(1e-8))
        for index, layer in enumerate(self.layers):
            keys, spread = (each[index, :, : self.model.key_width] for each in (pairs, self.spread))
            self.log_steps[index] = (_FIRST_STEP * self.model.mlps[layer].output(keys).std() / spread.sum()).log()

    def loss(self, lessons: Sequence[Lesson]) -> Tensor:
        """Each lesson's prompts are read under its own update: the one must give the answer, and the other stay."""
        model, numbers = self.model, range(len(lessons))
        pairs, owners = self._pairs([lesson.edit for lesson in lessons])
        outputs, inputs = self._transformed(pairs)

        def change(answers: Answers, layer: int, keys: Tensor) -> Tensor:
            index = self.layers.index(layer)
            return (keys @ inputs[index].T * (answers.owners[:, None] == owners)) @ outputs[index]

        inside = Answers(model, encode_answers(model, [(each.inside, each.edit.target) for each in lessons]), numbers)
        held = encode_answers(model, [(each.outside, each.outside_answer) for each in lessons])
        whole = as_continuations([text.prompt + text.answer for text in held[:_HELD_WHOLE]])
        outside = Answers(model, held + whole, [*numbers, *range(len(whole))])
        before = outside.scores()
        with adjusted(model, self.layers, partial(change, inside)):
            surprise = inside.surprise()
        with adjusted(model, self.layers, partial(change, outside)):
            return (_EDIT_WEIGHT * surprise + outside.drift(before)) / len(lessons)

    @torch.enable_grad()
    def _pairs(self, edits: Sequence[Edit]) -> tuple[Tensor, Tensor]:
        """u and δ side by side as [layers, tokens, key + state], and each token's edit. The sink is left out."""
        model, keys, probes = self.model, [], []
        answers = Answers(model, encode_answers(model, [(e.prompt, e.target) for e in edits]), range(len(edits)))

        def probe(_layer: int, seen: Tensor) -> Tensor:
            keys.append(seen.detach())
            probes.append(seen.new_zeros(len(seen), model.shape.state_width, requires_grad=True))
            return probes[-1]

        with adjusted(model, self.layers, probe):
            gradients = torch.autograd.grad(answers.surprise(), probes)
        later = answers.batch.positions[0] > 0
        return torch.cat([torch.stack(keys), torch.stack(gradients)], -1)[:, later], answers.owners[later]

    def _transformed(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The update's factors, as [layers, tokens, state] and [layers, tokens, key]."""
        pairs = (pairs - self.mean) / self.spread
        for down, up, scale, offset in zip(self.down, self.up, self.scales, self.offsets, strict=True):
            change = pairs @ down @ up * scale + offset
            pairs = pairs + change.where(change >= 0, 0)  # relu and clamp have no gradient at 0, where training starts.
        return -self.log_steps.exp() * pairs[..., self.model.key_width :], pairs[..., : self.model.key_width]
