"""Time the target search beside the plain one-fact-at-a-time loop, in one run.

python -m benchmarks.target_search FACTS
"""

import time
from collections.abc import Callable
from functools import partial

import torch
import typer

from factwright.editing.checks import fit_to_model
from factwright.editing.sentences import build_sentences, sample_prefixes
from factwright.editing.targets import search_targets
from factwright.facts.reading import read_facts
from factwright.model.loading import load_model
from factwright.settings.parsing import make_settings
from factwright.settings.presets import SENTENCES
from tests.plain_search import plain_target


def main(facts: str, model: str = "openai-community/gpt2", count: int = 100, plain_every: int = 5) -> None:
    """The plain loop takes every `plain_every`-th of the `count` facts that the packed search takes."""
    settings = make_settings({"model.name": model, "facts": {"source": facts, "limit": count}})
    reference = make_settings({"targets.schedule": "reference"}).targets
    loaded = load_model(settings.model, settings.hardware)
    layer = fit_to_model(settings).layers[-1]
    edits = [fact.edit for fact in read_facts(settings.facts)]
    sentences = build_sentences(loaded, edits, sample_prefixes(loaded, SENTENCES - 1, settings.contexts.seed))
    some = sentences[::plain_every]
    search_targets(loaded, sentences[:2], layer, settings.targets)  # Imports and thread pools start here.

    plain = partial(plain_target, loaded, layer, settings=reference)
    baseline, expected = _timed(lambda: torch.stack([plain(fact) for fact in some]))
    print(f"{model} on {loaded.device}, {torch.get_num_threads()} threads\n")
    print("| Search | Facts | Seconds a fact | Speed-up |\n|---|---|---|---|")
    print(f"| Plain loop | {len(some)} | {baseline:.3f} | 1× |")
    found = {}
    for schedule in (reference, settings.targets):
        seconds, states = _timed(lambda s=schedule: search_targets(loaded, sentences, layer, s).states)
        found[schedule.schedule] = states
        print(f"| `{schedule.schedule}` | {len(sentences)} | {seconds:.3f} | {baseline / seconds:.1f}× |")
    errors = (found["reference"][::plain_every] - expected).norm(dim=1) / expected.norm(dim=1)
    print(f"\n`reference` against the plain loop: median relative error {errors.median():.0e}, most {errors.max():.0e}")


def _timed(search: Callable[[], torch.Tensor]) -> tuple[float, torch.Tensor]:
    """Seconds a fact, and the targets. They come back on the CPU, so a GPU has finished by then."""
    began = time.perf_counter()
    targets = search()
    return (time.perf_counter() - began) / len(targets), targets


if __name__ == "__main__":
    typer.run(main)
