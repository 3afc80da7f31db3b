"""Named choices: what a method and a schedule mean, and the defaults that follow a model's shape."""

NAMED_CORPORA = ("self", "wikipedia")

# A method is a choice on each axis of the one round loop. Settings given beside it win.
METHODS: dict[str, dict[str, object]] = {
    "memit": {"preserve": "corpus", "stacked_keys": 1},
    "memit-history": {"preserve": "history", "stacked_keys": 1},
    "specedit": {"preserve": "fusion", "stacked_keys": 5},
}
METHODS["default"] = METHODS["specedit"]

SCHEDULES: dict[str, dict[str, object]] = {
    "fast": {"model": "unedited", "steps": 12, "sentences_per_step": 1, "rate": 0.3, "rate_unit": "state"},
    "reference": {
        "model": "edited",
        "steps": 19,
        "sentences_per_step": 6,
        "rate": 0.5,
        "rate_unit": "absolute",
    },
}


def default_layers(depth: int) -> tuple[int, ...]:
    """Three layers that end a third of the way up, where a subject's attributes are recalled."""
    last = depth // 3
    return tuple(range(max(last - 2, 0), last + 1))


def default_corpus_tokens(key_width: int) -> int:
    """Ten keys for each dimension; more change an edit very little."""
    return 10 * key_width
