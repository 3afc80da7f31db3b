"""Stand-ins for parts of transformers' models, which give the same numbers sooner."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

# A CPU multiplies about half as fast again when each block of the head's weights fits its cache.
_HEAD_ROWS = 1024
# With few tokens a product is bound by reading the weights, which a batch of thin blocks does twice as fast.
_FEW_TOKENS, _BLOCK_ROWS = 32, 64


def _by_outputs(states: Tensor, weight: Tensor) -> Tensor:
    """states @ weightᵀ"""
    blocks, rows = weight.unflatten(0, (-1, _BLOCK_ROWS)), states.flatten(0, -2)
    return rows.expand(len(blocks), -1, -1).bmm(blocks.mT).transpose(0, 1).reshape(*states.shape[:-1], -1)


def _by_inputs(states: Tensor, weight: Tensor) -> Tensor:
    """states @ weight, since gpt2's Conv1D stores its matrix the other way round."""
    blocks = weight.unflatten(0, (-1, _BLOCK_ROWS))
    return states.reshape(-1, *blocks.shape[:2]).transpose(0, 1).bmm(blocks).sum(0).view(*states.shape[:-1], -1)


def _in_blocks(layer: nn.Linear | Conv1D, states: Tensor) -> Tensor:
    product = (_by_inputs if isinstance(layer, Conv1D) else _by_outputs)(states, layer.weight)
    return product if layer.bias is None else product + layer.bias


class ThinProducts:
    """The plain matrices that a CPU holds, which passes of few tokens multiply in blocks."""

    def __init__(self, blocks: nn.Module) -> None:
        self._layers = [
            layer
            for layer in blocks.modules()
            if (type(layer) is nn.Linear or type(layer) is Conv1D)
            and "forward" not in vars(layer)
            and _on_cpu(layer.weight)
            and not len(layer.weight) % _BLOCK_ROWS
        ]

    @contextmanager
    def over(self, tokens: Tensor) -> Iterator[None]:
        """Only `forward` is replaced, so that hooks on the layers still run."""
        layers = self._layers if tokens.numel() <= _FEW_TOKENS else []
        try:
            for layer in layers:
                vars(layer)["forward"] = partial(_in_blocks, layer)
            yield
        finally:
            for layer in layers:
                del vars(layer)["forward"]


def _on_cpu(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32


class _HeadProduct(torch.autograd.Function):
    """The logits are made in blocks, and the gradient in one product."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor) -> Tensor:
        context.weight, rows = weight, states.flatten(0, -2)
        if len(rows) <= _FEW_TOKENS:
            whole = len(weight) // _BLOCK_ROWS * _BLOCK_ROWS
            return torch.cat([_by_outputs(states, weight[:whole]), states @ weight[whole:].T], -1)
        # Each product goes straight to its place in what may be hundreds of megabytes.
        logits = states.new_empty(*states.shape[:-1], len(weight))
        for block, place in zip(weight.split(_HEAD_ROWS), logits.flatten(0, -2).split(_HEAD_ROWS, 1), strict=True):
            torch.mm(rows, block.T, out=place)
        return logits

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0] @ context.weight, None


class BlockedHead(nn.Module):
    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.head = head

    def forward(self, states: Tensor) -> Tensor:
        logits: Tensor = _HeadProduct.apply(states, self.head.weight)
        return logits if self.head.bias is None else logits + self.head.bias


def stand_ins(network: PreTrainedModel) -> list[tuple[nn.Module, str, nn.Module]]:
    """(parent, name, module) for each swap that a pass should make while it runs."""
    head = network.get_output_embeddings()
    swaps: list[tuple[nn.Module, str, nn.Module]] = []
    for parent in network.modules():
        for name, child in parent.named_children():
            if isinstance(child, NewGELUActivation):  # Eight tensor operations, where torch has one.
                swaps.append((parent, name, nn.GELU(approximate="tanh")))
            elif child is head and isinstance(child, nn.Linear) and _on_cpu(child.weight):
                swaps.append((parent, name, BlockedHead(child)))
    return swaps
