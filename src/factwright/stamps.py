"""Fingerprints of what the DVC stages depend on and DVC cannot see.

A stage's `deps` are fixed paths, while a source in `params.yaml` may be a name or any path, and the code may
be installed anywhere. This runs at every `dvc repro`, so it imports nothing heavy.
"""

from pathlib import Path

from factwright.errors import InputError
from factwright.files import write_json
from factwright.settings.presets import ONE_LAYER_METHODS
from factwright.settings.schema import Settings
from factwright.store import REVISIONS, source_key

STAMPS = Path("data/stamps")


def write_stamps(settings: Settings) -> None:
    def stamp(name: str, kinds: list[str], *sources: str | None, **more: object) -> None:
        content = {
            "revisions": {kind: REVISIONS[kind] for kind in kinds},
            "sources": [source and source_key(source) for source in sources],
        } | more
        write_json(STAMPS / f"{name}.json", content)

    if settings.rounds == "independent":
        raise InputError("params.yaml: independent rounds leave no model to version. Run them with `factwright edit`.")
    rephrase = settings.rephrase
    writer = settings.model.name if rephrase.model == "self" else None if rephrase.endpoint else rephrase.model
    stamp("rephrasings", ["reply", "rephrasings"], writer, count=rephrase.count, revision=settings.model.revision)
    stamp("facts", ["facts"], settings.facts.source)
    # Of the method, the statistics depend only on how it chooses its layers.
    stamp(
        "statistics",
        ["text", "moments"],
        settings.model.name,
        settings.corpus.source,
        settings.corpus.heldout,
        settings.corpus.moments,
        one_layer=settings.method in ONE_LAYER_METHODS,
        window=settings.window,
    )
    stamp("rounds", ["prefixes", "targets", "round", "perplexity"], settings.model.name)
    stamp(
        "evaluation",
        ["perplexity", "cases", "generation", "drift"],
        settings.model.name,
        settings.evaluation.references,
        settings.evaluation.exclude,
    )
