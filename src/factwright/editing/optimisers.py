"""How the target search moves each fact's shift [facts, shifted, state], and when a fact has finished."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import normalize

from factwright.editing.objective import Objective
from factwright.settings.schema import TargetSettings

# Most facts need no more natural steps than this. One that does gets more room and shorter steps as it goes on.
_EASY_STEPS = 4
_ROOM_POWER, _SLOWING_POWER = 0.6, 0.75
# A step reads one sentence, so an earlier one's loss still counts, by this share of what it did a step before.
_MEMORY = 0.25


class Optimiser:
    """Runs of facts, of these `sizes`, share one shift, and go on until all their losses are low."""

    def __init__(self, objective: Objective, sizes: list[int], settings: TargetSettings) -> None:
        states, self.settings = objective.unshifted, settings
        self._sizes = torch.tensor(sizes, device=states.device)
        self._owners = torch.repeat_interleave(self._sizes, output_size=len(states))
        layers = len(objective.layers)  # They share the clamp and the rate.
        self._longest = settings.clamp / layers * self._shared(states.norm(dim=-1, keepdim=True))
        self._rates = torch.full_like(states, settings.rate / layers)
        if settings.rate_unit == "state":
            self._rates *= self._shared(objective.scale)

    def unfinished(self, losses: Tensor) -> Tensor:
        return self._shared((losses >= self.settings.stop_loss).float()) > 0

    def moved(self, number: int, shifts: Tensor, gradients: Tensor, losses: Tensor) -> Tensor:
        raise NotImplementedError

    def _shared(self, values: Tensor) -> Tensor:
        """Each fact gets the mean of its run's."""
        return torch.segment_reduce(values, "mean", lengths=self._sizes, unsafe=True)[self._owners]

    def _clamped(self, shifts: Tensor, room: float = 1) -> Tensor:
        excess: Tensor = shifts.norm(dim=-1, keepdim=True) / (room * self._longest)
        return shifts / excess.clamp_min(1)


class Adam(Optimiser):
    """Adam acts on each coordinate alone, so one optimiser serves all the facts as if each had its own."""

    def __init__(self, objective: Objective, sizes: list[int], settings: TargetSettings) -> None:
        super().__init__(objective, sizes, settings)
        self._step = torch.zeros_like(self._rates)
        self._adam = torch.optim.Adam([self._step], lr=1)

    def moved(self, number: int, shifts: Tensor, gradients: Tensor, losses: Tensor) -> Tensor:
        self._step.zero_().grad = self._shared(gradients)
        self._adam.step()
        return self._clamped(shifts + self._rates * self._step).where(self.unfinished(losses)[:, None, None], shifts)


class Natural(Optimiser):
    """Steps along metric · gradient, with momentum, of a length that shrinks once the answer is likely."""

    def __init__(
        self, objective: Objective, sizes: list[int], settings: TargetSettings, metrics: Mapping[int, Tensor]
    ) -> None:
        super().__init__(objective, sizes, settings)
        self._metrics = [metrics[layer].to(self._rates) for layer, _ in objective.shifted]
        self._lengths = self._rates * (self._rates.shape[-1] * self._sizes[self._owners, None, None]).sqrt()
        self._velocity, self._recent = torch.zeros_like(self._rates), self._rates.new_zeros(len(self._rates))

    def unfinished(self, losses: Tensor) -> Tensor:
        self._recent = losses.maximum(_MEMORY * self._recent)
        return super().unfinished(self._recent)

    def moved(self, number: int, shifts: Tensor, gradients: Tensor, losses: Tensor) -> Tensor:
        late = max((number + 1) / _EASY_STEPS, 1)
        turned = torch.stack(list(map(torch.matmul, gradients.unbind(1), self._metrics, strict=True)), 1)
        downhill = -normalize(turned, dim=-1) * losses.clamp(0, 1).sqrt()[:, None, None]
        self._velocity.mul_(self.settings.momentum).add_(self._lengths / late**_SLOWING_POWER * self._shared(downhill))
        return self._clamped(shifts + self._velocity, late**_ROOM_POWER)


def search_metric(gradient_moment: Tensor, damping: float) -> Tensor:
    """(G + damping·I)⁻¹, which turns a gradient away from the directions that ordinary text depends on."""
    damped = gradient_moment.double() + damping * torch.eye(len(gradient_moment))
    return torch.cholesky_inverse(torch.linalg.cholesky(damped)).float()
