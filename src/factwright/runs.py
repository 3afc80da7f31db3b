"""What the folder of a run that has left no patch says of it."""

import json
from pathlib import Path
from typing import Any

from factwright.errors import InputError
from factwright.settings.presets import PROMPTING_METHODS

RECORD_FILE = "run.json"


def prompting_recipe(run: Path) -> dict[str, Any] | None:
    """The settings of a run that holds all its facts at once, in no weights."""
    recipe = _recipe(run)
    return recipe if recipe and recipe["method"] in PROMPTING_METHODS and recipe["rounds"] == "cumulative" else None


def no_patch(path: Path) -> InputError:
    recipe = _recipe(path.parent)
    if recipe and recipe["method"] in PROMPTING_METHODS:
        return InputError(
            f"{path.parent} is a run of `{recipe['method']}`, which changes no weights: it puts text before each "
            "prompt. For a model to export or inspect, edit with another --method."
        )
    if recipe and recipe["rounds"] == "independent":
        return InputError(f"{path.parent} holds no model, since each round was scored alone. Edit without --alone.")
    return InputError(f"There is no {path}. Give the folder that `factwright edit --out` wrote.")


def _recipe(run: Path) -> dict[str, Any] | None:
    try:
        recipe = json.loads((run / RECORD_FILE).read_bytes())["recipe"]
        return dict(recipe) if {"method", "rounds"} <= set(recipe) else None
    except OSError, ValueError, KeyError, TypeError:
        return None
