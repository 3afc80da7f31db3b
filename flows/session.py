"""What surrounds the flows of any command."""

from collections.abc import Iterator
from contextlib import contextmanager

from prefect.settings import get_current_settings

from factwright.errors import InputError
from factwright.flows.server import prefect_api
from factwright.settings.schema import HardwareSettings
from factwright.tasks.workers import workers
from factwright.upkeep import store_in_use


@contextmanager
def session(hardware: HardwareSettings | None = None) -> Iterator[None]:
    """The store held against pruning, a Prefect API, and the workers that `hardware` asks for."""
    if hardware and hardware.cluster and not get_current_settings().api.url:
        raise InputError("hardware.cluster needs a Prefect server that its workers can reach. Set PREFECT_API_URL.")
    with store_in_use(), prefect_api(), workers(hardware or HardwareSettings()):
        yield
