"""The flow that computes K0 and G, and sets aside the texts that judge an edit."""

from collections.abc import Sequence
from dataclasses import dataclass

from prefect import flow

from factwright.settings.schema import Settings
from factwright.store import Entry
from factwright.tasks.models import base_model
from factwright.tasks.statistics import gradients_task, moments_task, text_task


@dataclass(frozen=True)
class Statistics:
    text: Entry
    moments: dict[int, Entry]
    gradients: dict[int, Entry]


@flow
def key_statistics(settings: Settings, layers: Sequence[int], shaped: Sequence[int]) -> Statistics:
    """G is of the `shaped` layers."""
    model = base_model(settings)
    text = text_task(model, settings.corpus)
    moments = moments_task(model, text, settings.corpus, layers, settings.solve.names)
    return Statistics(text, moments, gradients_task(model, text, settings.corpus, shaped))
