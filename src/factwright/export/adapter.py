"""A patch as a LoRA adapter, in PEFT's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn.functional import pad
from transformers.pytorch_utils import Conv1D

from factwright.errors import InputError
from factwright.files import write_json
from factwright.model.language_model import LanguageModel, Weights
from factwright.solvers.least_squares import Update


def write_adapter(folder: Path, model: LanguageModel, weights: Weights, rounds: Sequence[Mapping[int, Update]]) -> None:
    """A is an orthonormal basis of the rounds' input factors, and B the change along it. That holds under PRUNE too."""
    rank = max(sum(len(updates[layer].inputs) for updates in rounds) for layer in weights)
    width = min(next(iter(weights.values())).shape)
    if not rank:
        raise InputError("No fact has been written by that round, so there is no adapter to export.")
    if rank >= width:
        raise InputError(
            f"The update's rank has grown with its facts to {rank}, and the matrices have only {width}, so it is not "
            "of low rank. Export with --as model, or an earlier --round."
        )
    names = {module: name for name, module in model.network.named_modules()}
    modules, tensors = [names[model.mlps[layer].projection] for layer in weights], {}
    for name, (layer, base) in zip(modules, model.base_weights(list(weights)).items(), strict=True):
        basis = torch.linalg.qr(torch.cat([updates[layer].inputs for updates in rounds]).double().T).Q
        basis = pad(basis, (0, rank - basis.shape[1])).float()  # A window may leave a layer fewer facts.
        tensors[f"base_model.model.{name}.lora_A.weight"] = basis.T.contiguous()
        tensors[f"base_model.model.{name}.lora_B.weight"] = ((weights[layer] - base) @ basis).contiguous()
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model.settings.name,
        "revision": model.settings.revision,
        "target_modules": modules,
        "r": rank,
        "lora_alpha": rank,  # PEFT scales by lora_alpha / r.
        "fan_in_fan_out": isinstance(model.mlps[0].projection, Conv1D),
    }
    write_json(folder / "adapter_config.json", config)
    save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
