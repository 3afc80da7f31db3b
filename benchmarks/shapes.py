"""Time an edit on a GPU, on random weights of a large model's shape. It needs neither Prefect nor that model.

python -m benchmarks.shapes FACTS --shape llama-3-8b
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import torch
import typer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from factwright.editing.rounds import RoundEditor
from factwright.editing.sentences import build_sentences, sample_prefixes
from factwright.evaluation.likelihood import perplexity
from factwright.facts.reading import read_facts
from factwright.model.loading import prepare_model
from factwright.model.structure import shape_of
from factwright.settings.parsing import make_settings
from factwright.settings.presets import SENTENCES, default_corpus_tokens
from factwright.statistics.gradients import gradient_moments
from factwright.statistics.moments import key_moments
from tests.plain_search import plain_target

_LLAMA = {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
SHAPES = {
    "gpt2-xl": ("gpt2", torch.float32, {"n_layer": 48, "n_embd": 1600, "n_head": 25}),
    "gpt-j": ("gptj", torch.float32, {}),
    "llama-3-8b": ("llama", torch.bfloat16, _LLAMA),
}
_PLAIN_FACTS = 3


def main(
    facts: str,
    shape: str = "llama-3-8b",
    count: int = 2000,
    methods: Annotated[str, typer.Option(help="With commas between.")] = "default,memit-history,specedit",
    tokenizer: str = "openai-community/gpt2",
) -> None:
    """No fact stops early, since random weights say nothing of when real ones would. Nothing is written to disk."""
    architecture, dtype, sizes = SHAPES[shape]
    config = AutoConfig.for_model(architecture, **sizes)
    values = {"facts": {"source": facts, "limit": count}, "targets.stop_loss": 0}
    settings = make_settings(values, shape=shape_of(config))
    torch.manual_seed(0)
    with torch.device("cuda"):
        network = AutoModelForCausalLM.from_config(config, dtype=dtype)
    model = prepare_model(network, AutoTokenizer.from_pretrained(tokenizer), settings.model, settings.hardware)
    edits = [fact.edit for fact in read_facts(settings.facts)]
    prefixes = sample_prefixes(model, SENTENCES - 1, 0)
    guard_text, text = (
        torch.randint(len(model.tokenizer), (tokens // 256, 256)).tolist()
        for tokens in (settings.corpus.guard_tokens, default_corpus_tokens(model.key_width, "wikipedia"))
    )
    seconds: Counter[str] = Counter()
    with _timed(seconds, "statistics"):
        moments = key_moments(model, text, settings.layers)
        gradients = gradient_moments(model, text[: len(text) // 4], settings.layers)
    reference = make_settings(values | {"targets.schedule": "reference"}, shape=shape_of(config)).targets
    first, *some = build_sentences(model, edits[: _PLAIN_FACTS + 1], prefixes)
    plain_target(model, settings.layers[-1], first, reference)  # Kernels load here.
    with _timed(seconds, "plain"):
        for fact in some:
            plain_target(model, settings.layers[-1], fact, reference)
    plain = seconds["plain"] / len(some)
    print(f"{shape} in {network.dtype} on {torch.cuda.get_device_name()}, {model.batch_tokens} tokens a pass")
    print(f"K0 {seconds['statistics']:.1f} s; the plain search alone {plain:.2f} s a fact; {len(edits)} facts\n")
    print("| Method | Targets | Keys and solves | Guard | Total, s | Speed-up | Peak, GB |\n" + "|---" * 7 + "|")

    for method in methods.split(","):
        settings = make_settings(values | {"method": method}, shape=shape_of(config))
        editor = RoundEditor(model, settings, {layer: moments[layer] for layer in settings.layers}, prefixes, gradients)
        torch.cuda.reset_peak_memory_stats()
        seconds.clear()
        for start in range(0, len(edits), settings.round_size):
            batch = edits[start : start + settings.round_size]
            with _timed(seconds, "targets"):
                targets = editor.targets(batch)
            with _timed(seconds, "solves"):
                solved = editor.solve(batch, targets)
            with _timed(seconds, "guard"), model.using(editor.weights_after(solved)):
                perplexity(model, guard_text)
            with _timed(seconds, "solves"):
                editor.commit(solved)
        if not all(weight.isfinite().all() for weight in editor.weights.values()):
            raise SystemExit(f"{method} gave non-finite weights, so its times mean nothing.")
        cells = " | ".join(f"{value:.1f}" for value in (*seconds.values(), seconds.total()))
        ratio, peak = plain * len(edits) / seconds.total(), torch.cuda.max_memory_allocated() / 1e9
        print(f"| `{method}` | {cells} | {ratio:.0f}× | {peak:.1f} |", flush=True)


@contextmanager
def _timed(seconds: Counter[str], stage: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    torch.cuda.synchronize()
    seconds[stage] += time.perf_counter() - began


if __name__ == "__main__":
    typer.run(main)
