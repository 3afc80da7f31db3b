"""The one place where architectures are recognised: by structure, never by name."""

from dataclasses import dataclass

from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.pytorch_utils import Conv1D

from factwright.errors import InputError
from factwright.settings.presets import Shape


@dataclass
class Mlp:
    """A block's feed-forward part. The inputs of its output matrix are the keys."""

    module: nn.Module
    projection: nn.Linear | Conv1D

    @property
    def weight(self) -> Tensor:
        """W as [state, key], whichever way the module stores it."""
        return _matrix(self.projection)

    @weight.setter
    def weight(self, weight: Tensor) -> None:
        stored = self.projection.weight
        stored.data = (weight.T if isinstance(self.projection, Conv1D) else weight).to(stored).contiguous()

    def output(self, keys: Tensor) -> Tensor:
        """W k + b, in the keys' format and on their device."""
        outputs: Tensor = self.projection(keys.to(self.projection.weight))
        return outputs.to(keys)


def shape_of(config: PreTrainedConfig) -> Shape:
    key_width = getattr(config, "intermediate_size", None) or getattr(config, "n_inner", None)
    return Shape(config.model_type, config.num_hidden_layers, config.hidden_size, key_width or 4 * config.hidden_size)


def find_blocks(network: PreTrainedModel) -> nn.ModuleList:
    depth = getattr(network.config, "num_hidden_layers", None)
    stacks = [
        child for child in network.base_model.children() if isinstance(child, nn.ModuleList) and len(child) == depth
    ]
    if len(stacks) != 1:
        raise unsupported(network, "it does not have one stack of blocks")
    return stacks[0]


def find_attention(network: PreTrainedModel, block: nn.Module) -> nn.Module:
    found = [child for child in block.children() if hasattr(child, "is_causal")]
    if len(found) != 1:
        raise unsupported(network, "its blocks do not have one attention module each")
    return found[0]


def find_mlp(network: PreTrainedModel, block: nn.Module) -> Mlp:
    """The child that is not attention and has exactly one matrix writing to the hidden state."""
    attention = find_attention(network, block)
    found = [
        (child, layer)
        for child in block.children()
        if child is not attention
        for layer in child.modules()
        if layer is not child
        and isinstance(layer, nn.Linear | Conv1D)
        and _matrix(layer).shape[0] == network.config.hidden_size
    ]
    if len(found) != 1 or found[0][1] not in found[0][0].children():
        raise unsupported(network, "its blocks do not have one dense MLP each")
    return Mlp(*found[0])


def unsupported(network: PreTrainedModel, reason: str) -> InputError:
    return InputError(
        f"Cannot edit this {network.config.model_type} model: {reason}. "
        "Choose a model with dense, unquantised weights, of a kind such as gpt2, llama, mistral or qwen."
    )


def _matrix(layer: nn.Linear | Conv1D) -> Tensor:
    return layer.weight.data.T if isinstance(layer, Conv1D) else layer.weight.data
