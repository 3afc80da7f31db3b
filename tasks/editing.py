"""The steps of a round. A round's key hashes its facts, the recipe and the key of the round before."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from factwright.editing.patch import read_updates, update_tensors
from factwright.editing.rounds import Round, RoundEditor
from factwright.editing.sentences import prefix_count, prefixes_for
from factwright.editing.targets import Targets
from factwright.facts.record import Edit
from factwright.files import write_json
from factwright.model.chat import chat_frame
from factwright.model.language_model import LanguageModel
from factwright.settings.presets import SENTENCES
from factwright.settings.schema import Settings
from factwright.solvers.drop import Drop
from factwright.store import Entry
from factwright.tasks.caching import stored

_PREFIXES_FILE = "prefixes.json"
_TARGETS_FILE = "targets.safetensors"
_UPDATE_FILE = "update.safetensors"
_KEYS_FILE = "keys.safetensors"
_KEY_TENSORS = ("keys", "places", "forgotten")
_DROPS_FILE = "drops.json"


def prefixes_task(model: LanguageModel, settings: Settings) -> Entry:
    entry = Entry.keyed(
        "prefixes", model.fingerprint, settings.contexts.prefixes, prefix_count(settings), settings.contexts.seed
    )
    return stored(entry, lambda folder: write_json(folder / _PREFIXES_FILE, prefixes_for(model, settings)))


def prefixes_of(entry: Entry) -> list[str]:
    return list(json.loads((entry.folder / _PREFIXES_FILE).read_bytes()))


def targets_task(editor: RoundEditor, previous: str, edits: Sequence[Edit], gradients: Mapping[int, Entry]) -> Entry:
    """Targets on the unedited model depend on no earlier round and no solver, so methods share them."""
    settings = editor.settings.targets
    entry = Entry.keyed(
        "targets",
        previous if settings.model == "edited" else editor.model.state_key,
        editor.layers[-1] if editor.settings.window == "fixed" and settings.shifts == "last" else editor.layers,
        editor.settings.rephrase.count,
        editor.prefixes[: SENTENCES - 1],
        editor.settings.contexts.chat and chat_frame(editor.model),
        {layer: gradients[layer].key for layer in editor.metrics},
        settings.model_dump(exclude={"schedule"}),
        [astuple(edit) for edit in edits],
    )
    search = editor.search()
    return stored(entry, lambda folder: save_file(search(edits).tensors(), folder / _TARGETS_FILE))


def targets_of(entry: Entry) -> Targets:
    return Targets(**load_file(entry.folder / _TARGETS_FILE))


def round_task(
    editor: RoundEditor,
    previous: str,
    edits: Sequence[Edit],
    targets: Sequence[Entry],
    moments: Mapping[int, Entry],
    places: Sequence[int],
    forgotten: Callable[[], Mapping[int, Tensor]] = dict,
) -> Entry:
    """The edits' targets are those at `places` among all that the entries in `targets` hold.

    The `forgotten` keys follow from the edits and the rounds before, and so are no part of the key.
    """
    solve, fusion = editor.settings.solve, editor.settings.fusion

    def write(folder: Path) -> None:
        found = Targets.joined([targets_of(entry) for entry in targets]).select(list(places))
        solved = editor.solve(edits, found, forgotten())
        save_file(update_tensors(solved.updates), folder / _UPDATE_FILE)
        if solve.preserve == "corpus":  # With no history to rebuild, a fact's mean key is kept, for the spectra.
            solved = replace(solved, keys={layer: keys.mean(1, keepdim=True) for layer, keys in solved.keys.items()})
        tensors = {
            f"{name}.{layer}": tensor.cpu().contiguous()
            for name in _KEY_TENSORS
            for layer, tensor in getattr(solved, name).items()
        }
        save_file(tensors, folder / _KEYS_FILE)
        write_json(folder / _DROPS_FILE, {layer: vars(drop) for layer, drop in solved.drops.items()})

    # PRUNE acts only on the finished model, so its rounds are those of the method without it.
    unpruned = solve.model_dump() | {"restraint": solve.restraint == "rect"}
    recipe = unpruned, fusion.model_dump() if solve.preserve == "fusion" else None, editor.prefixes
    facts = [entry.key for entry in targets], list(places)
    statistics = [moments[layer].key for layer in editor.layers]
    return stored(Entry.keyed("round", previous, facts, statistics, recipe), write)


def round_of(entry: Entry, layers: Sequence[int]) -> Round:
    tensors = load_file(entry.folder / _KEYS_FILE)
    drops = json.loads((entry.folder / _DROPS_FILE).read_bytes())
    return Round(
        read_updates(load_file(entry.folder / _UPDATE_FILE), layers),
        drops={int(layer): Drop(**drop) for layer, drop in drops.items()},
        **{
            name: {layer: tensors[f"{name}.{layer}"] for layer in layers if f"{name}.{layer}" in tensors}
            for name in _KEY_TENSORS
        },
    )
