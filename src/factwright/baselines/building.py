"""From settings to a baseline that is ready to edit, with whatever it learns kept in the store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safetensors.torch import load_file, save_file

from factwright.baselines.in_context import ice, ike
from factwright.baselines.mend import Mend
from factwright.baselines.records import Records
from factwright.baselines.retrieval import Encoder
from factwright.baselines.serac import Serac
from factwright.baselines.training import WEIGHTS_FILE, trained
from factwright.facts.record import Edit, Fact
from factwright.model.language_model import LanguageModel
from factwright.model.prompting import Prompter
from factwright.settings.schema import Settings
from factwright.store import REVISIONS, Builder, Entry, content_key


@dataclass(frozen=True)
class Prompting:
    """A baseline that changes no weights."""

    key: str
    prompter: Callable[[Sequence[Edit]], Prompter]


def stored_mend(
    builder: Builder, model: LanguageModel, settings: Settings, facts: Sequence[Fact]
) -> tuple[Mend, Entry]:
    """It is trained on records apart from `facts`."""
    own, mend = settings.baseline, Mend(model, settings.layers, settings.baseline.seed)
    return mend, trained(builder, ("mend", model.state_key, settings.layers), mend, Records(own, facts), own.steps)


def stored_prompting(builder: Builder, model: LanguageModel, settings: Settings, facts: Sequence[Fact]) -> Prompting:
    """It learns from records apart from `facts`."""
    own = settings.baseline
    records, encoder = None if settings.method == "ice" else Records(own, facts), Encoder(own)
    identity = settings.method, REVISIONS["training"], model.state_key, encoder.fingerprint
    if not records:
        return Prompting(content_key(identity), partial(ice, encoder))
    if settings.method == "serac":
        serac = Serac(model, encoder, settings.layers, own.seed)
        return Prompting(trained(builder, (identity, settings.layers), serac, records, own.steps).key, serac.prompter)

    def write(folder: Path) -> None:
        save_file({"embeddings": encoder.embed([each.edit.prompt for each in records.all])}, folder / WEIGHTS_FILE)

    entry = builder.stored(Entry.keyed("training", "ike", encoder.fingerprint, records.key), write)
    embeddings = load_file(entry.folder / WEIGHTS_FILE)["embeddings"]
    prompter = partial(ike, model, encoder, records, embeddings, own.demonstrations)
    return Prompting(content_key(identity, entry.key, own.demonstrations), prompter)
