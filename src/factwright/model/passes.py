"""Running a part of a model: from any block, to any block, with logits only where they are read.

Every pass goes through the network's own `forward`, so embeddings, rotary positions, norms and the head
are transformers'. With `start`, the blocks below it are skipped and `states` [tokens, state] enter there.
Whatever the blocks' devices and number format, results are float32 and on the model's first device.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from factwright.model.attention import IMPLEMENTATION, Batch
from factwright.model.language_model import LanguageModel


class _Finished(Exception):
    """Raised by a hook to leave the forward pass once it has given all that is wanted."""


class _Skipped(nn.Module):
    def __init__(self, states: Tensor) -> None:
        super().__init__()
        self.states = states[None]

    def forward(self, embedded: Tensor, *_inputs: Any, **_options: Any) -> Tensor:
        return self.states.to(embedded.dtype)


Part = Literal["attention", "key", "mlp", "block"]
"""What a block computes, in order. Keys are the inputs of the MLP's output matrix, and the rest are outputs."""


def outputs_at(
    model: LanguageModel,
    batch: Batch,
    layers: Sequence[int],
    start: int = 0,
    states: Tensor | None = None,
    until: Part = "block",
) -> dict[int, dict[Part, Tensor]]:
    """Each part of these blocks, as [tokens, state] or [tokens, key]. The pass ends at the highest one's `until`."""
    found: dict[int, dict[Part, Tensor]] = {layer: {} for layer in layers}

    def keep(layer: int, part: Part, _module: nn.Module, inputs: Any, output: Any = None) -> None:
        seen = inputs[0] if part == "key" else output[0] if part == "attention" else output
        found[layer][part] = seen.squeeze(0).to(model.device, torch.float32)
        if part == until and layer == max(layers):
            raise _Finished

    with ExitStack() as hooks, suppress(_Finished):
        for layer in layers:
            hooks.enter_context(model.mlps[layer].projection.register_forward_pre_hook(partial(keep, layer, "key")))
            for part, module in _parts(model, layer).items():
                hooks.enter_context(module.register_forward_hook(partial(keep, layer, part)))
        _forward(model, batch, start, states)
    return found


def states_after(
    model: LanguageModel, batch: Batch, layer: int, start: int = 0, states: Tensor | None = None
) -> Tensor:
    """The output of block `layer`: [tokens, state]."""
    return outputs_at(model, batch, [layer], start, states)[layer]["block"]


@contextmanager
def shifted(model: LanguageModel, layer: int, shifts: Mapping[Part, Tensor]) -> Iterator[None]:
    """Passes inside add each shift [tokens, state] to the output of its part of the block."""

    def add(part: Part, _module: nn.Module, _inputs: Any, output: Any) -> Any:
        if part == "attention":
            return output[0] + shifts[part].to(output[0]), *output[1:]
        return output + shifts[part].to(output)

    with ExitStack() as hooks:
        for part in shifts:
            hooks.enter_context(_parts(model, layer)[part].register_forward_hook(partial(add, part)))
        yield


@contextmanager
def adjusted(model: LanguageModel, layers: Sequence[int], change: Callable[[int, Tensor], Tensor]) -> Iterator[None]:
    """Passes inside add change(layer, keys [tokens, key]) to these MLPs' outputs. None may be the last block's."""

    def add(layer: int, _projection: nn.Module, inputs: Any, output: Any) -> Any:
        return output + change(layer, inputs[0][0].to(model.device, torch.float32)).to(output)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(model.mlps[layer].projection.register_forward_hook(partial(add, layer)))
        yield


def keys_at(
    model: LanguageModel, batch: Batch, layers: Sequence[int], start: int = 0, states: Tensor | None = None
) -> dict[int, Tensor]:
    """The inputs of these layers' MLP output matrices: [tokens, key] each."""
    return {layer: parts["key"] for layer, parts in outputs_at(model, batch, layers, start, states, "key").items()}


def logits_at(model: LanguageModel, batch: Batch, rows: Tensor, start: int = 0, states: Tensor | None = None) -> Tensor:
    """The logits after the distinct tokens `rows` of each sequence: [sequences × rows, vocabulary]."""

    # No token reads another's output of the last MLP, so that too runs only on the rows.
    def narrow(_mlp: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0].index_select(1, rows.to(inputs[0].device))

    def widen(_mlp: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
        return output.new_zeros(*batch.tokens.shape, output.shape[-1]).index_copy(1, rows.to(output.device), output)

    last = model.mlps[-1].module
    with last.register_forward_pre_hook(narrow), last.register_forward_hook(widen):
        return _forward(model, batch, start, states, logits_to_keep=rows).flatten(0, 1).float()


def _parts(model: LanguageModel, layer: int) -> dict[Part, nn.Module]:
    return {"attention": model.attentions[layer], "mlp": model.mlps[layer].projection, "block": model.blocks[layer]}


def _forward(model: LanguageModel, batch: Batch, start: int, states: Tensor | None, **options: Any) -> Tensor:
    changes: list[tuple[object, str, object]] = [(model.network.config, "_attn_implementation", IMPLEMENTATION)]
    changes += model.stand_ins
    if states is not None:
        skipped = _Skipped(states)
        changes += [(model.blocks, str(layer), skipped) for layer in range(start)]
    with ExitStack() as undo, model.thin_products.over(batch.tokens):
        for owner, name, value in changes:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        logits: Tensor = model.network(
            batch.tokens, position_ids=batch.positions, use_cache=False, attend=batch.attend, **options
        ).logits
        return logits
