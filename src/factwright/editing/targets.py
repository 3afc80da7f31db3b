"""The target search: for each fact, the state at its subject that makes the model give the answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from factwright.editing.objective import Objective
from factwright.editing.sentences import FactSentences
from factwright.model.language_model import LanguageModel
from factwright.model.memory import within_memory
from factwright.model.tree import in_groups
from factwright.progress import progress
from factwright.settings.schema import TargetSettings


@dataclass(frozen=True)
class Targets:
    states: Tensor
    """h + δ, as [facts, state]."""
    losses: Tensor
    """Each fact's loss when it was last measured, as [facts]."""
    windows: Tensor | None = None
    """Each fact's first and last layer, as [facts, 2], where they are its own. h is the last one's."""

    def select(self, facts: list[int] | Tensor) -> "Targets":
        return Targets(**{name: tensor[facts] for name, tensor in self.tensors().items()})

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}

    @classmethod
    def joined(cls, parts: Sequence["Targets"]) -> "Targets":
        return cls(**{name: torch.cat([part.tensors()[name] for part in parts]) for name in parts[0].tensors()})


@within_memory
def search_targets(
    model: LanguageModel, facts: Sequence[FactSentences], layer: int, settings: TargetSettings
) -> Targets:
    def tokens_per_step(fact: FactSentences) -> int:
        bare = fact.contexts[0]
        return (len(bare.text.inputs) - bare.site) * min(settings.sentences_per_step, fact.searched) + 1

    found = []
    with progress("Searching targets", len(facts), "facts") as bar, model.quick_products():
        for group in in_groups(facts, tokens_per_step, model.batch_tokens):
            found.append(_descend(Objective(model, group, layer, settings), settings))
            bar.update(len(group))
    return Targets.joined(found)


@torch.enable_grad()
def _descend(objective: Objective, settings: TargetSettings) -> Targets:
    """Adam acts on each coordinate alone, so one optimiser serves all the facts as if each had its own."""
    states = objective.unshifted
    norms = states.norm(dim=-1, keepdim=True)
    unit = objective.scale if settings.rate_unit == "state" else 1.0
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
            excess = (shifts * unit).norm(dim=-1, keepdim=True) / (settings.clamp * norms)
            shifts.copy_(before.index_copy(0, active, (shifts / excess.clamp_min(1))[active]))
    return Targets((states + shifts.detach() * unit)[:, 0].contiguous().cpu(), losses.cpu())
