"""Fingerprints of what the DVC stages depend on and DVC cannot see.

A stage's `deps` are fixed paths, while a source in `params.yaml` may be a name or any path, and the code may
be installed anywhere. This runs at every `dvc repro`, so it imports nothing heavy.
"""

from pathlib import Path

from factwright.files import write_json
from factwright.settings.schema import Settings
from factwright.store import REVISIONS, source_key

STAMPS = Path("data/stamps")


def write_stamps(settings: Settings) -> None:
    def stamp(name: str, kinds: list[str], *sources: str | None) -> None:
        content = {
            "revisions": {kind: REVISIONS[kind] for kind in kinds},
            "sources": [source and source_key(source) for source in sources],
        }
        write_json(STAMPS / f"{name}.json", content)

    stamp("facts", ["facts"], settings.facts.source)
    stamp(
        "statistics",
        ["text", "moments"],
        settings.model.name,
        settings.corpus.source,
        settings.corpus.heldout,
    )
    stamp("rounds", ["prefixes", "targets", "round", "perplexity", "cases"], settings.model.name)
