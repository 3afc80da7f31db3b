"""Stand-ins for parts of transformers' models, which give the same numbers sooner."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel
from transformers.activations import NewGELUActivation

# A CPU multiplies about half as fast again when each block of the head's weights fits its cache.
_HEAD_ROWS = 1024
# With few tokens a product is bound by reading the weights, which a batch of thin blocks does twice as fast.
_FEW_TOKENS, _BLOCK_ROWS = 32, 64


class _InBlocks(TorchFunctionMode):
    """Takes over the products of nn.Linear, and of gpt2's Conv1D, which stores its matrix the other way round."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, inputs: Any = (), options: Any = None
    ) -> Any:
        if function is nn.functional.linear and _divides(inputs[1]):
            states, weight, *bias = inputs
            blocks, rows = weight.unflatten(0, (-1, _BLOCK_ROWS)), states.flatten(0, -2)
            product = rows.expand(len(blocks), -1, -1).bmm(blocks.mT).transpose(0, 1).reshape(*states.shape[:-1], -1)
            return product + bias[0] if bias and bias[0] is not None else product
        if function is torch.addmm and _divides(inputs[2]):
            bias, rows, weight = inputs
            blocks = weight.unflatten(0, (-1, _BLOCK_ROWS))
            return rows.unflatten(1, (-1, _BLOCK_ROWS)).transpose(0, 1).bmm(blocks).sum(0) + bias
        return function(*inputs, **options or {})


def _divides(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and not len(weight) % _BLOCK_ROWS


def products_for(tokens: Tensor) -> AbstractContextManager[object]:
    """What a pass over these tokens should run in."""
    return _InBlocks() if tokens.is_cpu and tokens.numel() <= _FEW_TOKENS else nullcontext()


class BlockedHead(nn.Module):
    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.head = head

    def forward(self, states: Tensor) -> Tensor:
        blocks, rows = self.head.weight.split(_HEAD_ROWS), states.flatten(0, -2)
        if states.requires_grad or len(rows) <= _FEW_TOKENS:
            logits = torch.cat([nn.functional.linear(states, block) for block in blocks], -1)
        else:  # Each product goes straight to its place in what may be hundreds of megabytes.
            logits = states.new_empty(*states.shape[:-1], len(self.head.weight))
            for block, place in zip(blocks, logits.flatten(0, -2).split(_HEAD_ROWS, 1), strict=True):
                torch.mm(rows, block.T, out=place)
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
                swaps.append((parent, name, BlockedHead(child)))
    return swaps
