"""The source of rephrasings that the settings choose."""

from collections.abc import Callable

from factwright.errors import InputError
from factwright.model.language_model import LanguageModel
from factwright.model.loading import load_model
from factwright.rephrasing.local import LocalSource
from factwright.rephrasing.request import Source
from factwright.settings.presets import REPHRASING_MODEL
from factwright.settings.schema import ModelSettings, Settings


def source_for(settings: Settings, own_model: Callable[[], LanguageModel]) -> Source:
    """`own_model` gives the model that is being edited, should it rephrase for itself."""
    if settings.rephrase.endpoint:
        from factwright.rephrasing.endpoint import EndpointSource  # The openai package takes a second to import.

        return EndpointSource(settings.rephrase)
    return LocalSource(
        own_model if settings.rephrase.model == "self" else lambda: _writer(settings), settings.rephrase.temperature
    )


def _writer(settings: Settings) -> LanguageModel:
    writer = ModelSettings(name=settings.rephrase.model or REPHRASING_MODEL, revision=settings.rephrase.revision)
    try:
        return load_model(writer, settings.hardware)
    except InputError as error:
        raise InputError(f"rephrase.model: {error} A server's model also needs rephrase.endpoint.") from error
