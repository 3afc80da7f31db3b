"""The model that a process's tasks share. It is loaded once, and let go when the run ends."""

from functools import lru_cache

from factwright.model.language_model import LanguageModel
from factwright.model.loading import load_model
from factwright.settings.schema import Settings

loaded = lru_cache(maxsize=1)(load_model)
release_model = loaded.cache_clear


def base_model(settings: Settings) -> LanguageModel:
    return loaded(settings.model, settings.hardware)
