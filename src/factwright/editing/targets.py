"""The target search: for each fact, the hidden state at its subject that makes the model give the answer.

A shift δ is added to a block's output h at the subject's last token, and Adam minimises

    mean NLL of the answer + kl_weight · KL(now ‖ before) after the bare subject + decay · ‖δ‖ / ‖h‖².

δ cannot reach lower layers or earlier tokens, so those run once. Each step runs only the later tokens of
many facts, packed together, through the upper layers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from factwright.editing.sentences import SENTENCES, FactSentences
from factwright.model.attention import Memory
from factwright.model.language_model import LanguageModel
from factwright.model.passes import keys_at, logits_at, states_after
from factwright.model.tree import Past, TokenTree, in_groups
from factwright.progress import progress
from factwright.settings.schema import TargetSettings


@dataclass(frozen=True)
class Targets:
    states: Tensor
    """h + δ, as [facts, state]."""
    losses: Tensor
    """Each fact's loss when it was last measured, as [facts]."""


def search_targets(
    model: LanguageModel, facts: Sequence[FactSentences], layer: int, settings: TargetSettings
) -> Targets:
    def tokens_per_step(fact: FactSentences) -> int:
        bare = fact.contexts[0]
        return (len(bare.text.inputs) - bare.site) * min(settings.sentences_per_step, SENTENCES) + 1

    found = []
    with progress("Searching targets", len(facts), "facts") as bar:
        for group in in_groups(facts, tokens_per_step, model.batch_tokens):
            found.append(_descend(_Objective(model, group, layer, settings), settings))
            bar.update(len(group))
    return Targets(torch.cat([part.states for part in found]), torch.cat([part.losses for part in found]))


@torch.enable_grad()
def _descend(objective: "_Objective", settings: TargetSettings) -> Targets:
    """Adam acts on each coordinate alone, so one optimiser serves all the facts as if each had its own."""
    states = objective.unshifted
    norms = states.norm(dim=1, keepdim=True)
    unit = norms / states.shape[1] ** 0.5 if settings.rate_unit == "state" else torch.ones_like(norms)
    shifts = torch.zeros_like(states, requires_grad=True)  # δ, in the rate's unit
    optimiser = torch.optim.Adam([shifts], lr=settings.rate)
    losses = states.new_zeros(len(states))
    active = torch.arange(len(states), device=states.device)
    for step in range(settings.steps):
        loss = objective.losses(step, active, (shifts * unit)[active])
        losses[active] = loss.detach()
        active = active[loss >= settings.stop_loss]
        if not len(active):
            break
        (shifts.grad,) = torch.autograd.grad(loss.sum(), shifts)
        before = shifts.detach().clone()
        optimiser.step()
        with torch.no_grad():
            excess = (shifts * unit).norm(dim=1, keepdim=True) / (settings.clamp * norms)
            shifts.copy_(before.index_copy(0, active, (shifts / excess.clamp_min(1))[active]))
    return Targets((states + shifts.detach() * unit).cpu(), losses.cpu())


class _Objective:
    """The loss of a group of facts, with all that δ cannot change computed beforehand."""

    @torch.no_grad()
    def __init__(
        self, model: LanguageModel, facts: Sequence[FactSentences], layer: int, settings: TargetSettings
    ) -> None:
        self.model, self.layer, self.settings = model, layer, settings
        self.count = min(len(facts[0].contexts), SENTENCES, settings.steps * settings.sentences_per_step)
        # Each fact has `count` sentences and then its subject.
        self.sentences = [s for fact in facts for s in (*fact.contexts[: self.count], fact.subject)]
        self.tree = tree = TokenTree(
            [sentence.text.inputs for sentence in self.sentences],
            forks=[(sentence.site, index // (self.count + 1)) for index, sentence in enumerate(self.sentences)],
        )
        self.states = states_after(model, tree.batch(model.device), layer)
        paths = list(zip(tree.paths, self.sentences, strict=True))
        self.unshifted = self.states[[path[s.site] for path, s in paths[:: self.count + 1]]]
        earlier = torch.tensor(sorted({node for path, s in paths for node in path[: s.site]}))
        memory: Memory = {}
        batch = tree.batch(model.device, earlier, record=memory)
        keys_at(model, batch, [len(model.blocks) - 1], layer + 1, self.states[earlier])
        self.past = Past(earlier, memory)
        self.before: Tensor | None = None

    def losses(self, step: int, facts: Tensor, shifts: Tensor) -> Tensor:
        """The loss of each of `facts` [active] under its shift [active, state]. Step 0 must have all, at 0."""
        device, settings = self.model.device, self.settings
        each = min(settings.sentences_per_step, self.count)
        chosen = sorted((step * each + offset) % self.count for offset in range(each))
        rows: dict[int, int] = {}  # node → its row in this pass
        sites: dict[int, int] = {}  # row → the fact whose shift it takes
        reads: dict[int, int] = {}  # row → its row of logits
        answers: list[list[tuple[int, int]]] = []  # for each fact, (row of logits, token)
        subjects: list[int] = []
        for place, fact in enumerate(facts.tolist()):
            answers.append([])
            for index in (fact * (self.count + 1) + which for which in (*chosen, self.count)):
                sentence = self.sentences[index]
                path = [rows.setdefault(node, len(rows)) for node in self.tree.paths[index][sentence.site :]]
                sites[path[0]] = place
                read = path[len(sentence.text.prompt) - 1 - sentence.site :]
                read = [reads.setdefault(row, len(reads)) for row in read]
                answers[-1] += zip(read, sentence.text.answer, strict=False)
            subjects.append(read[0])

        nodes = torch.tensor(list(rows))
        owners = torch.tensor([sites.get(row, -1) + 1 for row in range(len(rows))], device=device)
        states = self.states[nodes] + embedding(owners, pad(shifts, (0, 0, 1, 0)))
        batch = self.tree.batch(device, nodes, self.past)
        logits = logits_at(self.model, batch, torch.tensor(list(reads), device=device), self.layer + 1, states)
        scores = logits.log_softmax(-1)

        longest = max(map(len, answers))
        wanted = torch.tensor([pairs + [(0, -1)] * (longest - len(pairs)) for pairs in answers], device=device)
        real = wanted[..., 1] >= 0
        surprise = -(scores[wanted[..., 0], wanted[..., 1]] * real).sum(1) / real.sum(1)
        now = scores.index_select(0, torch.tensor(subjects, device=device))
        if self.before is None:
            self.before = now.detach()
        drift = (now.exp() * (now - self.before[facts])).sum(1)
        size = shifts.norm(dim=1) / self.unshifted[facts].square().sum(1)
        loss: Tensor = surprise + settings.kl_weight * drift + settings.decay * size
        return loss
