"""The record of how a run was made."""

import platform
from importlib.metadata import version
from pathlib import Path

import torch

from factwright.files import file_digest, write_json
from factwright.flows.preparation import Prepared
from factwright.settings.parsing import flatten
from factwright.store import REVISIONS, source_key

RECORD_FILE = "run.json"
FORMAT_VERSION = 1

_PACKAGES = ("factwright", "torch", "transformers", "tokenizers", "safetensors", "numpy", "polars", "prefect", "dvc")


def write_record(out: Path, prepared: Prepared) -> None:
    model, settings, inputs = prepared.editor.model, prepared.editor.settings, prepared.inputs
    recipe, questions = settings.model_dump(exclude={"hardware"}), settings.guard.questions
    record = {
        "format_version": FORMAT_VERSION,
        "recipe": recipe,
        "seeds": {key: value for key, value in flatten(recipe) if key.endswith(".seed")},
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES},
        "revisions": REVISIONS,
        "hardware": {
            "device": torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else platform.machine(),
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "threads": torch.get_num_threads(),
            "batch_tokens": model.batch_tokens,
            "workers": settings.hardware.workers,
        },
        "inputs": {
            "model": model.fingerprint,
            "weights": model.weights_fingerprint,
            "facts": inputs.facts.key,
            "corpus": source_key(settings.corpus.source),
            "text": inputs.statistics.text.key,
            "moments": {layer: entry.key for layer, entry in inputs.statistics.moments.items()},
            "gradients": {layer: inputs.statistics.gradients[layer].key for layer in prepared.editor.metrics},
            "rephrasings": inputs.rephrasings and file_digest(inputs.rephrasings),
            "questions": questions and source_key(questions),
        },
    }
    write_json(out / RECORD_FILE, record)
