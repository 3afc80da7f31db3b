"""Key moments from the `.npz` files that MEMIT and EasyEdit save."""

import re
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor

from factwright.errors import InputError, first_line
from factwright.files import visible_files
from factwright.model.language_model import LanguageModel
from factwright.statistics.corpus import Text
from factwright.statistics.moments import key_moments

# How the two diagonals' logarithms must correlate. Neurons of different layers or models are unrelated, so near 0.
_LEAST_AGREEMENT = 0.4


def find_npz(source: str, layer: int) -> Path:
    pattern = re.compile(rf"\.{layer}\..*mom2.*\.npz$")
    files = [file for file in visible_files(Path(source).expanduser()) if pattern.search(file.name) and file.exists()]
    if len(files) != 1:
        raise InputError(
            f"corpus.moments: {source} has {len(files)} files for layer {layer}. Give a folder with one for each "
            f"edited layer, named like transformer.h.{layer}.mlp.c_proj_float32_mom2_100000.npz."
        )
    return files[0]


def import_moments(model: LanguageModel, source: str, layers: Sequence[int], probe: Text) -> dict[int, Tensor]:
    """Nothing in a file names its model, so each is compared with the model's own keys on the `probe` text."""
    moments = {}
    for layer, own in key_moments(model, probe, layers).items():
        path = find_npz(source, layer)
        moment = moments[layer] = _read(path)
        if moment.shape != own.shape or not _agreement(moment, own) >= _LEAST_AGREEMENT:
            raise InputError(
                f"{path} does not match this model's keys at layer {layer}. "
                "Give the statistics that were computed for this model, or unset corpus.moments."
            )
    return moments


def _read(path: Path) -> Tensor:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            # The file holds the sum of k kᵀ, not the mean.
            return torch.from_numpy(arrays["mom2.mom2"]).float() / int(arrays["mom2.count"])
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is no file of MEMIT statistics ({first_line(error)}). Replace it.") from error


def _agreement(first: Tensor, second: Tensor) -> float:
    return torch.stack([first.diagonal(), second.diagonal()]).clamp_min(1e-12).log().corrcoef()[0, 1].item()
