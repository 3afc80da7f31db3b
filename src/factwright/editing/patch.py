"""The change to a base model, kept as each round's low-rank factors and replayed in order."""

import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from factwright.errors import InputError, first_line
from factwright.files import replacing
from factwright.model.language_model import LanguageModel, Weights
from factwright.model.loading import load_model
from factwright.runs import no_patch
from factwright.settings.schema import HardwareSettings, ModelSettings
from factwright.solvers.least_squares import Update
from factwright.solvers.restraint import Restraint

FORMAT_VERSION = 1
PATCH_FILE = "patch.safetensors"


@dataclass(frozen=True)
class PatchHeader:
    base_name: str
    """The base model's hub name, or the absolute path of its folder."""
    base_revision: str | None
    base_fingerprint: str
    layers: list[int]
    restraint: Literal["none", "rect", "prune"]
    rect_share: float
    round_keys: list[str]
    round_sizes: list[int]
    recipe: dict[str, Any]
    """The run's settings, less the hardware's."""


@dataclass(frozen=True)
class Patch:
    header: PatchHeader
    rounds: Sequence[Mapping[int, Update]]

    def load_base(self, moved_to: str | None, hardware: HardwareSettings) -> LanguageModel:
        recorded = ModelSettings(name=self.header.base_name, revision=self.header.base_revision)
        return load_model(ModelSettings(name=moved_to) if moved_to else recorded, hardware)

    def weights(self, model: LanguageModel, last_round: int | None = None) -> Weights:
        """The edited matrices after a round, counted from 1; after all of them by default."""
        (weights,) = deque(islice(self._sums(model), None if last_round is None else last_round + 1), maxlen=1)
        return self._finished(model, weights)

    def replay(self, model: LanguageModel) -> Iterator[Weights]:
        """The edited matrices after each round in turn."""
        return (self._finished(model, weights) for weights in islice(self._sums(model), 1, None))

    def _sums(self, model: LanguageModel) -> Iterator[Weights]:
        """The base matrices, and then each round added."""
        if model.weights_fingerprint != self.header.base_fingerprint:
            raise InputError(
                f"This patch was made for other weights: those that {self.header.base_name} had then. "
                "Give that model with --model, or run the edit again on the present one."
            )
        weights = model.base_weights(self.header.layers)
        yield weights
        for updates in self.rounds:
            weights = {layer: self._restraint.add(weight, updates[layer]) for layer, weight in weights.items()}
            yield weights

    def _finished(self, model: LanguageModel, weights: Weights) -> Weights:
        bases = model.base_weights(self.header.layers)
        return {layer: self._restraint.finish(base, weights[layer]) for layer, base in bases.items()}

    @property
    def _restraint(self) -> Restraint:
        return Restraint(self.header.restraint, self.header.rect_share)

    def save(self, path: Path) -> None:
        tensors: dict[str, Tensor] = {}
        for number, updates in enumerate(self.rounds, start=1):
            tensors |= update_tensors(updates, f"round.{number}.")
        # One metadata entry, since safetensors writes several in an order that changes from run to run.
        header = json.dumps({"format_version": FORMAT_VERSION} | vars(self.header))
        with replacing(path) as temporary:
            save_file(tensors, temporary, {"factwright": header})

    @classmethod
    def load(cls, path: Path) -> Patch:
        if not path.is_file():
            raise no_patch(path)
        try:
            with safe_open(path, "pt") as file:
                fields = json.loads(file.metadata()["factwright"])
                if (version := fields.pop("format_version")) != FORMAT_VERSION:
                    raise InputError(f"{path} has format version {version}. Upgrade Factwright to read it.")
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            header = PatchHeader(**fields)
            numbers = range(1, len(header.round_keys) + 1)
            return cls(header, [read_updates(tensors, header.layers, f"round.{n}.") for n in numbers])
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged, or is no Factwright patch ({first_line(error)}). Run the edit again."
            ) from error


def update_tensors(updates: Mapping[int, Update], prefix: str = "") -> dict[str, Tensor]:
    return {
        f"{prefix}{factor}.{layer}": tensor.cpu()
        for layer, update in updates.items()
        for factor, tensor in vars(update).items()
    }


def read_updates(tensors: Mapping[str, Tensor], layers: Sequence[int], prefix: str = "") -> dict[int, Update]:
    return {layer: Update(tensors[f"{prefix}outputs.{layer}"], tensors[f"{prefix}inputs.{layer}"]) for layer in layers}
