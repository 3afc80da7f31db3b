"""The target search: for each fact, the state at its subject that makes the model give the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from factwright.editing.objective import Objective
from factwright.editing.optimisers import Adam, Natural, Optimiser
from factwright.editing.sentences import FactSentences, build_sentences
from factwright.editing.windows import choose_windows
from factwright.facts.record import Edit
from factwright.model.language_model import LanguageModel, Weights
from factwright.model.out_of_memory import within_memory
from factwright.model.tree import in_groups
from factwright.progress import progress
from factwright.settings.schema import Settings, TargetSettings


@dataclass(frozen=True)
class Targets:
    states: Tensor
    """h + δ, as [facts, state]; or where every layer is shifted, each one's δ, as [facts, layers, state]."""
    losses: Tensor
    """Each fact's loss when it was last measured, as [facts]."""
    windows: Tensor | None = None
    """Each fact's first and last layer, as [facts, 2], where they are its own. h is the last one's."""

    def select(self, facts: list[int] | Tensor) -> Targets:
        return Targets(**{name: tensor[facts] for name, tensor in self.tensors().items()})

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}

    @classmethod
    def joined(cls, parts: Sequence[Targets]) -> Targets:
        return cls(**{name: torch.cat([part.tensors()[name] for part in parts]) for name in parts[0].tensors()})


def find_targets(
    model: LanguageModel,
    weights: Weights,
    settings: Settings,
    layers: Sequence[int],
    prefixes: Sequence[str],
    metrics: Mapping[int, Tensor],
    edits: Sequence[Edit],
) -> Targets:
    """Facts for which the same layers are shifted are searched together."""
    sentences = build_sentences(model, edits, prefixes, settings.rephrase.count, settings.contexts.chat)
    with model.using(weights):
        if settings.window == "fixed":
            return search_targets(model, sentences, layers, settings.targets, metrics)
        windows, every = choose_windows(model, edits, layers), settings.targets.shifts == "every"
        together: dict[tuple[int, int], list[int]] = {}
        for index, (first, last) in enumerate(windows.tolist()):
            together.setdefault((layers.index(first if every else last), layers.index(last) + 1), []).append(index)
        found = []
        for (start, end), some in together.items():
            part = search_targets(model, [sentences[n] for n in some], layers[start:end], settings.targets, metrics)
            found.append(replace(part, states=pad(part.states, (0, 0, start, len(layers) - end))) if every else part)
    order = torch.tensor([index for some in together.values() for index in some])
    return replace(Targets.joined(found).select(order.argsort()), windows=windows)


@within_memory
def search_targets(
    model: LanguageModel,
    facts: Sequence[FactSentences],
    layers: Sequence[int],
    settings: TargetSettings,
    metrics: Mapping[int, Tensor] | None = None,
) -> Targets:
    """`layers` are those to be edited, and `metrics` [state, state] theirs, for the natural optimiser."""
    layers = layers if settings.shifts == "every" else layers[-1:]
    sharing: dict[object, list[int]] = {}
    for index, fact in enumerate(facts):
        sharing.setdefault(fact.group or index, []).append(index)

    def tokens_per_step(group: list[int]) -> int:
        firsts = (facts[index].contexts[0] for index in group)
        tokens = sum(len(bare.text.inputs) - bare.site for bare in firsts)
        return tokens * min(settings.sentences_per_step, facts[0].searched) + len(group)

    found = []
    with progress("Searching targets", len(facts), "facts") as bar, model.quick_products():
        for some in in_groups(sharing.values(), tokens_per_step, model.batch_tokens):
            objective = Objective(model, [facts[index] for group in some for index in group], layers, settings)
            sizes = list(map(len, some))
            optimiser = Natural(objective, sizes, settings, metrics) if metrics else Adam(objective, sizes, settings)
            found.append(_descend(objective, optimiser))
            bar.update(sum(sizes))
    order = torch.tensor([index for group in sharing.values() for index in group])
    return Targets.joined(found).select(order.argsort())


def _descend(objective: Objective, optimiser: Optimiser) -> Targets:
    states = objective.unshifted
    shifts, losses = torch.zeros_like(states), states.new_zeros(len(states))
    active = torch.arange(len(states))
    for number in range(optimiser.settings.steps):
        tried = shifts.clone().requires_grad_()
        with torch.enable_grad():
            loss = objective.losses(number, active, tried[active])
        losses[active] = loss.detach()
        # The host waits for a GPU here, so that it can pack the next step while this one's gradient is computed.
        unfinished = optimiser.unfinished(losses).cpu()
        (gradients,) = torch.autograd.grad(loss, tried, torch.ones_like(loss))
        shifts[active] = optimiser.moved(number, shifts, gradients, losses)[active]
        if not len(active := active[unfinished[active]]):
            break
    every = optimiser.settings.shifts == "every"
    found = shifts.unflatten(1, (len(objective.layers), -1))[:, :, 0] if every else (states + shifts)[:, 0]
    return Targets(found.contiguous().cpu(), losses.cpu())
