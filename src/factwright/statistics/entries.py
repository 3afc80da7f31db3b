"""What is computed once for a model, as entries of the store: its texts, and the moments C and G."""

import shutil
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from factwright.model.language_model import LanguageModel
from factwright.model.tree import in_groups
from factwright.settings.schema import CorpusSettings
from factwright.statistics.corpus import Part, Text, gather_text, gradient_budget, read_text, take_tokens, write_text
from factwright.statistics.gradients import gradient_moments
from factwright.statistics.imported import find_npz, import_moments
from factwright.statistics.moments import key_moments
from factwright.store import Builder, Entry, content_key, source_key

_TEXT_FILE = "text.parquet"
_MOMENTS_FILE = "moments.safetensors"
# A shard takes as much room as the result, so there are few: each has at least five keys for each dimension.
_SHARD_WIDTHS = 5
_MOST_SHARDS = 8


def stored_text(builder: Builder, model: LanguageModel, settings: CorpusSettings) -> Entry:
    source, heldout = source_key(settings.source), settings.heldout and source_key(settings.heldout)
    recipe = settings.model_dump() | {"source": source, "heldout": heldout, "moments": bool(settings.moments)}
    if not settings.moments:
        del recipe["gradient_tokens"]
    entry = Entry.keyed("text", model.fingerprint, recipe)
    return builder.stored(entry, lambda folder: write_text(folder / _TEXT_FILE, model, gather_text(model, settings)))


def text_of(entry: Entry, part: Part) -> Text:
    return read_text(entry.folder / _TEXT_FILE, part)


def moments_entries(
    model: LanguageModel, text: Entry, corpus: CorpusSettings, layers: Sequence[int], named: bool = False
) -> dict[int, Entry]:
    """Each layer has its own, so that methods share the layers that they have in common."""
    if corpus.moments:
        origins = {layer: source_key(str(find_npz(corpus.moments, layer))) for layer in layers}
        return {layer: Entry.keyed("moments", model.fingerprint, origins[layer], layer) for layer in layers}
    origin = content_key(text_of(text, "statistics"), text_of(text, "names") if named else [])
    return {layer: Entry.keyed("moments", model.fingerprint, origin, layer) for layer in layers}


def stored_moments(
    builder: Builder,
    model: LanguageModel,
    text: Entry,
    corpus: CorpusSettings,
    layers: Sequence[int],
    named: bool = False,
) -> dict[int, Entry]:
    """The text is read in shards, which workers can share and a killed run keeps, and these are then averaged.

    If `named`, each is the mean of the statistics' moment and the names', where the corpus has any.
    """
    entries, names = moments_entries(model, text, corpus, layers, named), text_of(text, "names") if named else []
    plain = stored_moments(builder, model, text, corpus, layers) if names else {}
    documents = names or text_of(text, "statistics")
    tokens = sum(map(len, documents))
    parts = list(in_groups(documents, len, max(_SHARD_WIDTHS * model.key_width, -(-tokens // _MOST_SHARDS))))
    shards: list[Entry] = []

    def write(layer: int, folder: Path) -> None:
        if corpus.moments:
            _save(import_moments(model, corpus.moments, [layer], text_of(text, "guard")), folder)
            return
        shards[:] = shards or builder.together(lambda: [_stored_shard(builder, model, part, layers) for part in parts])
        total = torch.zeros(model.key_width, model.key_width)
        for part, shard in zip(parts, shards, strict=True):
            total.add_(_moment(shard, layer), alpha=sum(map(len, part)) / tokens)
        _save({layer: total.lerp_(_moment(plain[layer], layer), 0.5) if plain else total}, folder)

    # Another run waits here, and then finds every layer done and needs none of the shards that this one removes.
    with Entry.keyed("moments", model.fingerprint, documents).lock():
        for layer, entry in entries.items():
            builder.stored(entry, partial(write, layer))
        for part in parts:
            shutil.rmtree(_shard_entry(model, part, layers).folder, ignore_errors=True)
    return entries


def stored_gradients(
    builder: Builder, model: LanguageModel, text: Entry, corpus: CorpusSettings, layers: Sequence[int]
) -> dict[int, Entry]:
    """One pass serves all the layers."""
    documents = take_tokens(iter(text_of(text, "statistics")), gradient_budget(model, corpus), set())
    named = bool(text_of(text, "names"))
    moments = cache(partial(gradient_moments, model, documents, layers, named))

    def write(layer: int, folder: Path) -> None:
        _save({layer: moments()[layer]}, folder)

    entries = {layer: Entry.keyed("gradients", model.fingerprint, documents, named, layer) for layer in layers}
    return {layer: builder.stored(entry, partial(write, layer)) for layer, entry in entries.items()}


def moments_of(entries: Mapping[int, Entry]) -> dict[int, Tensor]:
    return {layer: _moment(entry, layer) for layer, entry in entries.items()}


def _shard_entry(model: LanguageModel, documents: Text, layers: Sequence[int]) -> Entry:
    return Entry.keyed("moments", model.fingerprint, documents, list(layers))


def _stored_shard(builder: Builder, model: LanguageModel, documents: Text, layers: Sequence[int]) -> Entry:
    entry = _shard_entry(model, documents, layers)
    return builder.stored(entry, lambda folder: _save(key_moments(model, documents, layers), folder))


def _save(moments: Mapping[int, Tensor], folder: Path) -> None:
    save_file({f"moment.{layer}": moment.contiguous() for layer, moment in moments.items()}, folder / _MOMENTS_FILE)


def _moment(entry: Entry, layer: int) -> Tensor:
    with safe_open(entry.folder / _MOMENTS_FILE, "pt") as file:
        moment: Tensor = file.get_tensor(f"moment.{layer}")
    return moment
