"""What is computed once for a model: its texts and its key moments."""

from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from factwright.model.language_model import LanguageModel
from factwright.settings.schema import CorpusSettings
from factwright.statistics.corpus import Part, Text, gather_text, read_text, write_text
from factwright.statistics.moments import key_moments
from factwright.store import Entry, source_key
from factwright.tasks.caching import stored

_TEXT_FILE = "text.parquet"
_MOMENTS_FILE = "moments.safetensors"


def text_task(model: LanguageModel, settings: CorpusSettings) -> Entry:
    sources = {
        "source": source_key(settings.source),
        "heldout": settings.heldout and source_key(settings.heldout),
    }
    entry = Entry.keyed("text", model.fingerprint, settings.model_dump() | sources)
    return stored(entry, lambda folder: write_text(folder / _TEXT_FILE, model, gather_text(model, settings)))


def text_of(entry: Entry, part: Part) -> Text:
    return read_text(entry.folder / _TEXT_FILE, part)


def moments_entry(model: LanguageModel, text: Entry, layers: Sequence[int]) -> Entry:
    return Entry.keyed("moments", model.fingerprint, text_of(text, "statistics"), layers)


def moments_task(model: LanguageModel, text: Entry, layers: Sequence[int]) -> Entry:
    def write(folder: Path) -> None:
        moments = key_moments(model, text_of(text, "statistics"), layers)
        save_file({f"moment.{layer}": moment for layer, moment in moments.items()}, folder / _MOMENTS_FILE)

    return stored(moments_entry(model, text, layers), write)


def moments_of(entry: Entry) -> dict[int, Tensor]:
    tensors = load_file(entry.folder / _MOMENTS_FILE)
    return {int(name.removeprefix("moment.")): moment for name, moment in tensors.items()}
