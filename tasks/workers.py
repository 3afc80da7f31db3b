"""Handing tasks to workers, where a run has any. The flows read the same either way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.task_runners import TaskRunner

from factwright.errors import InputError
from factwright.settings.schema import HardwareSettings
from factwright.store import Entry


@dataclass
class _Workers:
    runner: TaskRunner[Any]
    pending: dict[str, PrefectFuture[Any]] = field(default_factory=dict)
    handing_out: bool = False


_workers: ContextVar[_Workers | None] = ContextVar("workers", default=None)


@contextmanager
def workers(hardware: HardwareSettings) -> Iterator[None]:
    if not hardware.workers or _workers.get():
        yield
        return
    from factwright.tasks.cluster import ray_runner

    with ray_runner(hardware) as runner:
        token = _workers.set(_Workers(runner))
        try:
            yield
        finally:
            _workers.reset(token)


def ahead(tasks: Callable[[], object]) -> None:
    """Have the workers start on the stored tasks that `tasks` calls. Each is waited for when it is called again."""
    if pool := _workers.get():
        pool.handing_out = True
        try:
            tasks()
        finally:
            pool.handing_out = False


def together[Result](tasks: Callable[[], Result]) -> Result:
    """Run stored tasks that need nothing of each other."""
    ahead(tasks)
    return tasks()


def left_to_worker(step: Task[..., str], entry: Entry) -> bool:
    """Inside `ahead`, hands the task out. Elsewhere, waits for any worker that has it."""
    if not (pool := _workers.get()):
        return False
    if pool.handing_out:
        if entry.key not in pool.pending and not entry.is_whole():
            pool.pending[entry.key] = pool.runner.submit(step, {"entry": entry})
        return True
    if future := pool.pending.pop(entry.key, None):
        future.result()
        if not entry.is_whole():
            raise InputError(
                f"A worker wrote {entry.folder}, and this machine does not see it. "
                "Set FACTWRIGHT_CACHE to a folder that every node has at the same path."
            )
    return False


def in_turn[Result](name: str, jobs: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    """Each job's result, in order. Workers run them side by side."""
    if not (pool := _workers.get()):
        return (job() for job in jobs)

    @task(name=name, cache_policy=NO_CACHE)
    def run(index: int) -> Result:
        return jobs[index]()

    futures = [pool.runner.submit(run, {"index": index}) for index in range(len(jobs))]
    return (future.result() for future in futures)
