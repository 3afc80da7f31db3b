"""The model card of an export. It names no fact and no local path, since it may be published."""

import json
from pathlib import Path

import yaml

from factwright.editing.patch import PatchHeader


def model_card(run: Path, header: PatchHeader, rounds: int, lora: bool) -> str:
    """The run's figures are given only with the round that they were measured on."""
    on_hub = header.base_revision is not None
    front = {"library_name": "peft" if lora else "transformers", "tags": ["knowledge-editing", "factwright"]}
    base = f"`{header.base_name}` at commit `{header.base_revision}`" if on_hub else "a local model"
    lines = [
        "---",
        yaml.safe_dump(front | ({"base_model": header.base_name} if on_hub else {})) + "---",
        "",
        f"# An edited {'adapter' if lora else 'model'}",
        "",
        f"Factwright wrote {sum(header.round_sizes[:rounds]):,} facts into {base}, in {rounds} rounds, with the method "
        f"`{header.recipe['method']}`. Only the MLP output matrices of layers {', '.join(map(str, header.layers))} "
        "differ from the base model's, whose licence applies. An edit also changes answers that it was not meant to.",
    ]
    if rounds == len(header.round_keys) and (metrics := run / "metrics.json").exists():
        report = json.loads(metrics.read_bytes())
        lines += ["", "| Metric | Before | After |", "|---|---|---|"]
        lines += [
            f"| {name.replace('_', ' ')} | {before:.3g} | {after:.3g} |"
            for name, before in report["before"].items()
            if before is not None and (after := report["after"][name]) is not None
        ]
    return "\n".join(lines) + "\n"
