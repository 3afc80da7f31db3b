"""A whole model for plain transformers, or an adapter for PEFT."""

from pathlib import Path

from factwright.editing.patch import PATCH_FILE, Patch
from factwright.errors import InputError
from factwright.export.adapter import write_adapter
from factwright.export.card import model_card
from factwright.files import check_writable, replacing
from factwright.settings.schema import HardwareSettings


def export_model(
    run: Path, to: Path, last_round: int | None = None, base: str | None = None, lora: bool = False
) -> None:
    """Write the model as it stood after `last_round` (the last by default), in the base's number format.

    `base` names the base model where it is no longer where the run found it.
    """
    patch = Patch.load(run / PATCH_FILE)
    if last_round is not None and not 0 <= last_round <= len(patch.rounds):
        raise InputError(f"--round {last_round}: {run} has rounds 0 (unedited) to {len(patch.rounds)}.")
    check_writable(to)
    if to.exists() and any(to.iterdir()):
        raise InputError(f"{to} is not empty, and export overwrites nothing. Remove it, or name a new folder.")
    if lora and patch.header.restraint == "rect":
        raise InputError("RECT trims single entries of each update, so it is not of low rank. Export with --as model.")
    model = patch.load_base(base, HardwareSettings(device="cpu"))
    weights, rounds = patch.weights(model, last_round), patch.rounds[:last_round]
    with replacing(to.resolve()) as folder:
        if lora:
            write_adapter(folder, model, weights, rounds)
        else:
            for layer, weight in weights.items():
                model.mlps[layer].weight = weight
            model.network.to(model.checkpoint_dtype).save_pretrained(folder)
            model.tokenizer.save_pretrained(folder)
        (folder / "README.md").write_text(model_card(run, patch.header, len(rounds), lora), encoding="utf-8")
