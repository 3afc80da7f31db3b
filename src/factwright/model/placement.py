"""Where a model's blocks run, in which number format, and how many tokens fit in a pass."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from transformers import PreTrainedModel

from factwright.errors import InputError
from factwright.model.structure import find_blocks, shape_of

_CPU_BATCH_TOKENS = 1024
_MOST_BATCH_TOKENS = 16384  # A GPU is full well before this.


def named_devices(names: str) -> list[torch.device]:
    """The devices that `hardware.device` lists; for `auto`, all that it may use."""
    count = torch.cuda.device_count()
    if names == "auto":
        return [torch.device("cuda", index) for index in range(count)] or [torch.device("cpu")]
    devices = [torch.device("cuda:0" if name == "cuda" else name) for name in names.replace(" ", "").split(",")]
    for device in devices:
        if device.type == "cuda" and device.index >= count:
            raise InputError(f"hardware.device names {device}, and there is no such device here. Use cpu or auto.")
    return devices


def place(network: PreTrainedModel, names: str, exact: bool) -> None:
    """Share the blocks evenly among the devices. The first also takes the embeddings and the head.

    A bf16 checkpoint stays so on GPUs, unless `exact`. fp16 never does, since gradients underflow in it.
    """
    devices = named_devices(names)
    on_gpus = all(device.type == "cuda" for device in devices)
    dtype = torch.bfloat16 if on_gpus and not exact and network.dtype == torch.bfloat16 else torch.float32
    # Half a GPU is left for the passes and the solves.
    if names == "auto" and on_gpus and 2 * network.num_parameters() * dtype.itemsize < _free_bytes(devices[0]):
        devices = devices[:1]
    blocks = find_blocks(network)
    parts = [part for part in network.children() if part is not network.base_model]
    homes = {part: devices[0] for part in (*parts, *network.base_model.children()) if part is not blocks}
    homes |= {block: devices[index * len(devices) // len(blocks)] for index, block in enumerate(blocks)}
    try:
        for part, device in homes.items():
            # A cast to bf16 would round the rotary frequencies, which such a checkpoint keeps in float32.
            part.to(device, dtype if dtype == torch.float32 else None)
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"The model does not fit in {', '.join(map(str, devices))}. List more in hardware.device, such as "
            "cuda:0,cuda:1 or cuda:0,cpu."
        ) from error
    if len(set(devices)) > 1:
        for part, device in homes.items():
            part.register_forward_pre_hook(partial(_inputs_to, device), with_kwargs=True)


def _inputs_to(device: torch.device, _part: nn.Module, inputs: Any, options: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), (inputs, options))


def batch_tokens_for(network: PreTrainedModel) -> int:
    """The power of two whose target search takes up to half of a GPU's free memory."""
    if network.device.type != "cuda":
        return _CPU_BATCH_TOKENS
    shape = shape_of(network.config)
    saved_for_gradients = shape.depth * (12 * shape.state_width + 4 * shape.key_width) * network.dtype.itemsize
    fitting = _free_bytes(network.device) // 2 // (saved_for_gradients + 16 * network.config.vocab_size)
    return min(1 << int(max(fitting, 1)).bit_length() - 1, _MOST_BATCH_TOKENS)


def _free_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
