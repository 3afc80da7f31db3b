"""Prefect's cache, under the store's content keys."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE, CachePolicy
from prefect.context import TaskRunContext
from prefect.settings import get_current_settings

from factwright.store import Builder, Entry, content_key
from factwright.tasks.workers import left_to_worker, together


class StoreKey(CachePolicy):
    """A task's key is its entry's, and Prefect's record of it stands only while the entry is whole."""

    def compute_key(
        self, task_ctx: TaskRunContext, inputs: dict[str, Any], flow_parameters: dict[str, Any], **_: Any
    ) -> str:
        entry: Entry = inputs["entry"]
        # With the folder, since one Prefect home may serve several stores.
        key = f"factwright-{entry.kind}-{entry.key}-{content_key(str(entry.folder))[:8]}"
        record = _records_folder() / key
        if not (_is_json_record(record) and entry.is_whole()):
            record.unlink(missing_ok=True)
        return key


def stored(entry: Entry, write: Callable[[Path], object]) -> Entry:
    """Run `write` on the entry's folder as a Prefect task, unless that has been done or a worker does it."""

    def build(entry: Entry) -> str:
        entry.build(write)
        return entry.key

    step = task(name=entry.kind, task_run_name=f"{entry.kind}-{entry.key[:8]}", cache_policy=NO_CACHE)(build)
    if not left_to_worker(step, entry):
        with entry.lock():  # Prefect does not write its record in one step, and another run may be reading it.
            step.with_options(
                cache_policy=StoreKey(),
                persist_result=True,
                result_serializer="json",
                result_storage=_records_folder(),
            )(entry)
        entry.note_use()
    return entry


AS_TASKS = Builder(stored, together)


def _records_folder() -> Path:
    """Always local, never in the store, which teams may share."""
    return get_current_settings().results.local_storage_path


def _is_json_record(record: Path) -> bool:
    """A record names its own serializer, and Prefect would unpickle one that asked for it."""
    try:
        return bool(json.loads(record.read_bytes())["metadata"]["serializer"]["type"] == "json")
    except OSError, ValueError, KeyError, TypeError:
        return False
