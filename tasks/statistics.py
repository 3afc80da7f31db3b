"""What is computed once for a model: its texts and its key moments."""

from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from factwright.model.language_model import LanguageModel
from factwright.settings.schema import CorpusSettings, Settings
from factwright.statistics.corpus import Part, Text, gather_text, read_text, write_text
from factwright.statistics.imported import find_npz, import_moments
from factwright.statistics.moments import key_moments
from factwright.store import Entry, source_key
from factwright.tasks.caching import stored

_TEXT_FILE = "text.parquet"
_MOMENTS_FILE = "moments.safetensors"


def text_task(model: LanguageModel, settings: CorpusSettings) -> Entry:
    source, heldout = source_key(settings.source), settings.heldout and source_key(settings.heldout)
    recipe = settings.model_dump() | {"source": source, "heldout": heldout, "moments": bool(settings.moments)}
    entry = Entry.keyed("text", model.fingerprint, recipe)
    return stored(entry, lambda folder: write_text(folder / _TEXT_FILE, model, gather_text(model, settings)))


def text_of(entry: Entry, part: Part) -> Text:
    return read_text(entry.folder / _TEXT_FILE, part)


def moments_entry(model: LanguageModel, text: Entry, settings: Settings) -> Entry:
    imported, layers = settings.corpus.moments, settings.layers
    origin = (
        [source_key(str(find_npz(imported, layer))) for layer in layers] if imported else text_of(text, "statistics")
    )
    return Entry.keyed("moments", model.fingerprint, origin, layers)


def moments_task(model: LanguageModel, text: Entry, settings: Settings) -> Entry:
    def write(folder: Path) -> None:
        if settings.corpus.moments:
            moments = import_moments(model, settings.corpus.moments, settings.layers, text_of(text, "guard"))
        else:
            moments = key_moments(model, text_of(text, "statistics"), settings.layers)
        save_file({f"moment.{layer}": moment.contiguous() for layer, moment in moments.items()}, folder / _MOMENTS_FILE)

    return stored(moments_entry(model, text, settings), write)


def moments_of(entry: Entry) -> dict[int, Tensor]:
    tensors = load_file(entry.folder / _MOMENTS_FILE)
    return {int(name.removeprefix("moment.")): moment for name, moment in tensors.items()}
