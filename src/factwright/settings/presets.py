"""Named choices: what a method and a schedule mean, and the defaults that follow a model's shape."""

from dataclasses import dataclass

Values = dict[str, object]
"""Settings by their dotted keys."""

# The target's loss and the averaged key read the bare prompt and five prefixed ones, as MEMIT's do.
SENTENCES = 6
NAMED_CORPORA = ("self", "wikipedia")
REPHRASING_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

_MEMIT: Values = {"solve.preserve": "corpus", "solve.stacked_keys": 1}
_HISTORY = _MEMIT | {"solve.preserve": "history"}
_FUSION: Values = {"solve.preserve": "fusion", "solve.stacked_keys": 5}
_REPHRASE: Values = {"rephrase.count": 5}
# TailoredKE's Eq. 4 gives each sentence a key of its own.
_EVERY_KEY: Values = {"solve.stacked_keys": "all"}
_WINDOW: Values = {"window": "dynamic"}

# A method is a choice on each axis of the one round loop.
METHODS: dict[str, Values] = {
    "default": {
        "solve.preserve": "history",
        "solve.stacked_keys": 2,
        "solve.other_tokens": "held",
        "contexts.chat": True,
        "targets.subjects": "together",
    },
    "specedit": _FUSION,
    "memit": _MEMIT,
    "memit-history": _HISTORY,
    "alphaedit": _HISTORY | {"solve.solver": "null-space"},
    "rect": _MEMIT | {"solve.restraint": "rect"},
    "prune": _MEMIT | {"solve.restraint": "prune"},
    "rome": _MEMIT | {"solve.solver": "equality", "targets.site": "mlp", "targets.clamp": 4},
    "pmet": _MEMIT | {"solve.spread": "root", "targets.site": "mlp-and-attention", "targets.kl_weight": 1},
    "specedit-alphaedit": _FUSION | {"solve.solver": "null-space"},
    "specedit-rect": _FUSION | {"solve.restraint": "rect"},
    "specedit-prune": _FUSION | {"solve.restraint": "prune"},
    "tailoredke": _MEMIT | _REPHRASE | _EVERY_KEY | _WINDOW,
    "tailoredke-rephrase": _MEMIT | _REPHRASE | _EVERY_KEY,
    "tailoredke-window": _MEMIT | _WINDOW,
    "specedit-tailoredke": _FUSION | _REPHRASE | _WINDOW,
}
ONE_LAYER_METHODS = ("rome",)
# These do without the round loop.
PROMPTING_METHODS = ("ice", "ike", "serac")
BASELINES = (*PROMPTING_METHODS, "mend")

# The declared defaults are the `fast` schedule's, for the published methods. This is `default`'s.
NATURAL_SCHEDULE: Values = {
    "targets.optimiser": "natural",
    "targets.shifts": "every",
    "targets.steps": 24,
    "targets.stop_loss": 1,
    "targets.sentences": 2,
    "targets.rate": 0.5,
    "targets.kl_weight": 0,
    "targets.decay": 0,
    "solve.ridge": 0.05,
    "solve.names": True,
}
# Few facts finish in fewer natural steps, so these must read every sentence.
NATURAL_REACH = 4
# Natural shifts do less damage, and so λ is this share of the published methods'.
_NATURAL_STRENGTH = 0.5
REFERENCE_SCHEDULE: Values = {
    "targets.model": "edited",
    "targets.steps": 19,
    "targets.sentences_per_step": 100,  # All of them.
    "targets.rate": 0.5,
    "targets.rate_unit": "absolute",
    "solve.ridge": 1e-9,
    "model.precision": "float32",
}


@dataclass(frozen=True)
class Shape:
    architecture: str
    depth: int
    state_width: int
    key_width: int


@dataclass(frozen=True)
class _Published:
    layers: range
    rome_layer: int
    strength: float
    reference: Values
    """The optimiser's settings, which only the `reference` schedule takes."""


_GPT_J: Values = {"targets.steps": 24}
_EASYEDIT_7B = _Published(range(4, 9), 5, 15000, _GPT_J | {"targets.clamp": 4, "targets.decay": 0.001})

# By shape, so that a fine-tuned or renamed copy of a model gets its settings too.
PUBLISHED: dict[Shape, _Published] = {
    Shape("gpt2", 48, 1600, 6400): _Published(range(13, 18), 17, 20000, {}),  # GPT2-XL
    Shape("gptj", 28, 4096, 16384): _Published(range(3, 9), 5, 15000, _GPT_J),
    Shape("llama", 32, 4096, 14336): _Published(range(4, 9), 5, 15000, _GPT_J | {"targets.rate": 0.1}),  # Llama-3-8B
    Shape("llama", 32, 4096, 11008): _EASYEDIT_7B,  # Llama-2-7B
    Shape("mistral", 32, 4096, 14336): _EASYEDIT_7B,
    Shape("qwen2", 28, 3584, 18944): _EASYEDIT_7B,  # Qwen2.5-7B
}


def default_layers(shape: Shape, natural: bool = False) -> list[int]:
    """Those of the published methods, or of `default` with its natural schedule."""
    if known := PUBLISHED.get(shape):
        return list(known.layers)
    if natural:  # Each layer adds room for facts, and a solve to each round.
        first, last = shape.depth // 12, min(shape.depth // 2, shape.depth - 2)
        return sorted({first + round(step * (last - first) / 5) for step in range(6)})
    last = shape.depth // 3  # A subject's attributes are recalled about a third of the way up.
    return list(range(max(last - 2, 0), last + 1))


def shape_defaults(shape: Shape, method: str, schedule: str, every_key: int) -> Values:
    """The published settings of a model that has them, and scaled ones for the rest.

    `every_key` is the number of a fact's sentences if each has a key of its own, and else 0.
    """
    if method in BASELINES:  # MEND edits the top of a model, and SERAC's counterfactual model differs there.
        return {"layers": list(range(max(shape.depth - 4, 0), shape.depth - 1))}
    natural = method == "default" and schedule != "reference"
    known, layers = PUBLISHED.get(shape), default_layers(shape, natural)
    if method in ONE_LAYER_METHODS:
        layers = [known.rome_layer if known else layers[-1]]
    # A fact's many keys outweigh the corpus far more than their average does. On gpt2 eleven need three times the λ.
    times = max(-(-every_key // 4), 1) * (_NATURAL_STRENGTH if natural else 1)
    if known:
        return {"layers": layers, "solve.strength": round(times * known.strength)} | (
            known.reference if schedule == "reference" else {}
        )
    # A key's weight against the corpus, kᵀ(λC)⁻¹k, grows as width / λ; gpt2's 2000 at 3072 sets the ratio.
    scaled: Values = {"layers": layers, "solve.strength": round(times * round(2000 * shape.key_width / 3072))}
    # PMET's clamp is a share of the MLP's output. On gpt2 the published 0.75 of that writes a third of the answers.
    return scaled | ({"targets.clamp": 2} if method == "pmet" else {})


def default_corpus_tokens(key_width: int, source: str) -> int:
    """Ten keys for each dimension; more change an edit very little. Samples hold more names, so five of those do."""
    return (5 if source == "self" else 10) * key_width
