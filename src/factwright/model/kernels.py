"""Stand-ins for two of transformers' modules, which give the same numbers sooner."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.activations import NewGELUActivation

# A CPU multiplies about half as fast again when each block of the head's weights fits its cache.
_HEAD_ROWS = 1024


class _BlockedHead(nn.Module):
    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.head = head

    def forward(self, states: Tensor) -> Tensor:
        blocks = self.head.weight.split(_HEAD_ROWS)
        logits = torch.cat([nn.functional.linear(states, block) for block in blocks], -1)
        return logits if self.head.bias is None else logits + self.head.bias


def stand_ins(network: PreTrainedModel) -> list[tuple[nn.Module, str, nn.Module]]:
    """(parent, name, module) for each swap that a pass should make while it runs."""
    head = network.get_output_embeddings()
    swaps: list[tuple[nn.Module, str, nn.Module]] = []
    for parent in network.modules():
        for name, child in parent.named_children():
            if isinstance(child, NewGELUActivation):  # Eight tensor operations, where torch has one.
                swaps.append((parent, name, nn.GELU(approximate="tanh")))
            elif (
                child is head
                and isinstance(child, nn.Linear)
                and child.weight.is_cpu
                and child.weight.dtype == torch.float32
            ):
                swaps.append((parent, name, _BlockedHead(child)))
    return swaps
