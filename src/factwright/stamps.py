"""Fingerprints of what the DVC stages depend on and DVC cannot see.

A stage's `deps` are fixed paths, while a source in `params.yaml` may be a name or any path, and the code may
be installed anywhere. This runs at every `dvc repro`, so it imports nothing heavy.
"""

from pathlib import Path

from factwright import __version__
from factwright.errors import InputError
from factwright.files import write_json
from factwright.pins import Pins
from factwright.settings.presets import ONE_LAYER_METHODS
from factwright.settings.schema import Settings
from factwright.store import REVISIONS, source_key
from factwright.upkeep import adopt, store_in_use

DATA = Path("data")


def first_stage(settings: Settings) -> None:
    """DVC deletes a stage's outputs before it runs, so what they hold goes into the store first."""
    if not settings.leaves_patch:
        cause = (
            "independent rounds leave"
            if settings.changes_weights
            else f"`{settings.method}` changes no weights, and leaves"
        )
        raise InputError(f"params.yaml: {cause} no model to version. Use `factwright edit`.")
    pins = Pins(Path())
    _write_stamps(pins.apply(settings))
    pins.save()
    with store_in_use():
        adopt(DATA)


def _write_stamps(settings: Settings) -> None:
    def stamp(name: str, kinds: list[str], *sources: str | None, **more: object) -> None:
        content = {
            "version": __version__,  # A release may have other defaults.
            "revisions": {kind: REVISIONS[kind] for kind in kinds},
            "sources": [source and source_key(source) for source in sources],
        } | more
        write_json(DATA / "stamps" / f"{name}.json", content)

    model, corpus, rephrase = settings.model, settings.corpus, settings.rephrase
    writer, commit = (model.name, model.revision) if rephrase.model == "self" else (rephrase.model, rephrase.revision)
    stamp("facts", ["facts"], settings.facts.source)
    stamp(
        "rephrasings",
        ["reply", "rephrasings"],
        None if rephrase.endpoint else writer,
        count=rephrase.count,
        commit=commit,
    )
    sources = model.name, corpus.source, corpus.heldout, corpus.moments
    # Imported statistics are of the method's own layers, and computed ones of every method's.
    layers = corpus.moments and (settings.method in ONE_LAYER_METHODS, settings.targets.shifts)
    stamp("statistics", ["text", "moments", "gradients"], *sources, commit=model.revision, layers=layers)
    stamp(
        "rounds",
        ["prefixes", "targets", "round", "training", "update", "perplexity", "answers", "blame"],
        model.name,
        settings.guard.questions,
        *settings.baseline.records or (),
        commit=model.revision,
        baseline=settings.baseline.model_dump(include={"steps", "seed"}),
    )
    stamp(
        "evaluation",
        ["perplexity", "old", "cases", "generation", "chat", "drift"],
        settings.evaluation.references,
        settings.evaluation.exclude,
    )
