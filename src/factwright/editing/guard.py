"""Whether a round may be committed."""

import math

from factwright.model.language_model import Weights
from factwright.settings.schema import Settings


def objection(weights: Weights, perplexity: float, unedited: float, settings: Settings) -> str | None:
    """The cause and the remedy if a round that leaves these weights and this perplexity must not stand."""
    strength = f"raise solve.strength (now {settings.solve.strength:g})"
    if math.isnan(perplexity) or not all(weight.isfinite().all() for weight in weights.values()):
        return f"it gives non-finite weights or outputs. To go on, {strength} or solve.ridge."
    guard = settings.guard
    if guard.enabled and perplexity > guard.max_ratio * unedited:
        return (
            f"it takes perplexity from the unedited model's {unedited:.1f} to {perplexity:.1f}, past the limit "
            f"of {guard.max_ratio:g} times. To go on, {strength} or corpus.tokens, or write fewer facts; to "
            "accept the damage, raise guard.max_ratio or set guard.enabled=false."
        )
    return None
