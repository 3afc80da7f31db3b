"""Prefect's cache, under the store's content keys."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import task
from prefect.cache_policies import CachePolicy
from prefect.context import TaskRunContext
from prefect.settings import get_current_settings

from factwright.store import Entry


class StoreKey(CachePolicy):
    """A task's key is its entry's, and Prefect's record of it stands only while the entry is whole."""

    def compute_key(
        self, task_ctx: TaskRunContext, inputs: dict[str, Any], flow_parameters: dict[str, Any], **_: Any
    ) -> str:
        entry: Entry = inputs["entry"]
        key = f"factwright-{entry.kind}-{entry.key}"
        record = _records_folder() / key
        if not (_is_json_record(record) and entry.is_whole()):
            record.unlink(missing_ok=True)
        return key


def stored(entry: Entry, write: Callable[[Path], None]) -> Entry:
    """Run `write` on the entry's folder as a Prefect task, unless that has been done."""

    @task(
        name=entry.kind,
        task_run_name=f"{entry.kind}-{entry.key[:8]}",
        cache_policy=StoreKey(),
        persist_result=True,
        result_serializer="json",
        result_storage=_records_folder(),
    )
    def build(entry: Entry) -> str:
        entry.build(write)
        return entry.key

    build(entry)
    return entry


def _records_folder() -> Path:
    """Always local, never in the store, which teams may share."""
    return get_current_settings().results.local_storage_path


def _is_json_record(record: Path) -> bool:
    """A record names its own serializer, and Prefect would unpickle one that asked for it."""
    try:
        return bool(json.loads(record.read_bytes())["metadata"]["serializer"]["type"] == "json")
    except (OSError, ValueError, KeyError, TypeError):
        return False
