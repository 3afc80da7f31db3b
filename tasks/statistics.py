"""The statistics' entries, built as Prefect tasks."""

from functools import partial

from factwright.statistics.entries import stored_gradients, stored_moments, stored_text
from factwright.tasks.caching import AS_TASKS

text_task = partial(stored_text, AS_TASKS)
moments_task = partial(stored_moments, AS_TASKS)
gradients_task = partial(stored_gradients, AS_TASKS)
