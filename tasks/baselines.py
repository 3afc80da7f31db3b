"""The baselines' training, and the states that their edits leave."""

from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path

from safetensors.torch import load_file, save_file

from factwright.baselines.building import Prompting, stored_mend, stored_prompting
from factwright.baselines.mend import Mend
from factwright.editing.patch import read_updates, update_tensors
from factwright.facts.record import Edit
from factwright.model.language_model import LanguageModel
from factwright.solvers.least_squares import Update
from factwright.store import Entry, content_key
from factwright.tasks.caching import AS_TASKS, stored
from factwright.tasks.evaluation import ModelState

_UPDATE_FILE = "update.safetensors"

mend_task = partial(stored_mend, AS_TASKS)
prompting_task = partial(stored_prompting, AS_TASKS)


def prompted_state(model: LanguageModel, baseline: Prompting, edits: Sequence[Edit]) -> ModelState:
    return ModelState(model, {}, content_key(baseline.key, list(map(astuple, edits))), baseline.prompter(edits))


def update_task(mend: Mend, training: Entry, state: ModelState, edits: Sequence[Edit]) -> Entry:
    def write(folder: Path) -> None:
        with state.model.using(state.weights):
            save_file(update_tensors(mend.updates(edits)), folder / _UPDATE_FILE)

    return stored(Entry.keyed("update", training.key, state.key, list(map(astuple, edits))), write)


def updates_of(entry: Entry, layers: Sequence[int]) -> dict[int, Update]:
    return read_updates(load_file(entry.folder / _UPDATE_FILE), layers)


def updated_state(state: ModelState, update: Entry, layers: Sequence[int]) -> ModelState:
    updates, weights = updates_of(update, layers), state.weights or state.model.base_weights(layers)
    added = {layer: updates[layer].added_to(weight) for layer, weight in weights.items()}
    return ModelState.after_round(state.model, added, update.key, "none")
