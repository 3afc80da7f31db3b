"""The record of how a run was made."""

import platform
from importlib.metadata import version
from pathlib import Path

import torch

from factwright.files import file_digest, write_json
from factwright.flows.preparation import Inputs
from factwright.runs import RECORD_FILE
from factwright.settings.parsing import flatten
from factwright.settings.schema import Settings
from factwright.store import REVISIONS, source_key
from factwright.tasks.models import base_model

FORMAT_VERSION = 1

_PACKAGES = ("factwright", "torch", "transformers", "tokenizers", "safetensors", "numpy", "polars", "prefect", "dvc")


def write_record(out: Path, settings: Settings, inputs: Inputs) -> None:
    model = base_model(settings)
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
            "gradients": {layer: inputs.statistics.gradients[layer].key for layer in settings.shaped_layers},
            "rephrasings": inputs.rephrasings and file_digest(inputs.rephrasings),
            "questions": questions and source_key(questions),
            "records": [source_key(source) for source in settings.baseline.records or ()],
        },
    }
    write_json(out / RECORD_FILE, record)
