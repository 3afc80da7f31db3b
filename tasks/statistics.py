"""The statistics' entries, built as Prefect tasks."""

from functools import partial

from factwright.statistics.entries import stored_gradients, stored_moments, stored_text
from factwright.store import Builder
from factwright.tasks.caching import stored
from factwright.tasks.workers import together

_AS_TASKS = Builder(stored, together)

text_task = partial(stored_text, _AS_TASKS)
moments_task = partial(stored_moments, _AS_TASKS)
gradients_task = partial(stored_gradients, _AS_TASKS)
