"""Ray, through prefect-ray: a cluster for the length of a run, or the user's own."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
from prefect.task_runners import TaskRunner

from factwright.errors import InputError, first_line
from factwright.model.language_model import LanguageModel
from factwright.settings.schema import HardwareSettings, ModelSettings
from factwright.store import store_folder
from factwright.tasks.models import loaded

_QUIET = {"log_to_driver": False, "logging_level": "error"}
_TOKEN = secrets.token_hex()  # One for the process, since Ray reads it only once.


@contextmanager
def ray_runner(hardware: HardwareSettings) -> Iterator[TaskRunner[Any]]:
    """Each task takes an equal share of the cores, and a GPU where the cluster has any."""
    if not find_spec("prefect_ray"):
        raise InputError("hardware.workers needs Ray. Install Factwright with its `ray` extra.")
    with ExitStack() as stack:
        # A worker sees only its own GPU.
        own = HardwareSettings(device="cpu" if hardware.device == "cpu" else "auto", batch_tokens=hardware.batch_tokens)
        runner = _joined(hardware.cluster, stack) if hardware.cluster else _started(hardware.workers, stack)

        import ray
        from prefect_ray.context import remote_options

        ray.util.register_serializer(LanguageModel, serializer=_name, deserializer=partial(_load, own))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cores = [node["CPU"] for node in nodes if node.get("CPU")] or [1]
        gpus = own.device != "cpu" and any(node.get("GPU") for node in nodes)
        share = max(min(sum(cores) // hardware.workers, min(cores)), 1)
        # With max_calls=0 a worker keeps its model. A task whose worker dies goes to another.
        with remote_options(num_cpus=share, num_gpus=int(gpus), max_calls=0, max_retries=3):
            yield runner


def _started(workers: int, stack: ExitStack) -> TaskRunner[Any]:
    """On loopback, behind a token, and with no word to any other address."""
    switches = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this keeps Ray to loopback on Linux too.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _TOKEN,
        "FACTWRIGHT_CACHE": str(store_folder()),
    }
    stack.enter_context(patch.dict(os.environ, switches))
    from prefect_ray import RayTaskRunner

    cores = max((psutil.cpu_count(logical=False) or 1) // workers, 1) * workers
    options = {"num_cpus": cores, "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    # Ray starts its dashboard's process even with the dashboard and usage statistics off, and that process asks
    # three clouds' metadata servers where it runs. No setting prevents it, and tasks do not need the process.
    with (
        patch("ray._private.services.start_api_server", return_value=("", None)),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        runner: TaskRunner[Any] = stack.enter_context(RayTaskRunner("local", _QUIET | options))
    return runner


def _joined(address: str, stack: ExitStack) -> TaskRunner[Any]:
    stack.enter_context(patch.dict(os.environ, {"RAY_USAGE_STATS_ENABLED": "0"}))
    from prefect_ray import RayTaskRunner

    options = {"address": address, "runtime_env": {"env_vars": {"FACTWRIGHT_CACHE": str(store_folder())}}}
    try:
        runner: TaskRunner[Any] = stack.enter_context(RayTaskRunner(init_kwargs=_QUIET | options))
    except (ConnectionError, ValueError) as error:
        raise InputError(f"hardware.cluster: cannot join {address} ({first_line(error)}). Check it.") from error
    return runner


def _name(model: LanguageModel) -> tuple[ModelSettings, str]:
    """A model travels by name, and each worker loads its own once."""
    folder = Path(model.settings.name)
    name = str(folder.resolve()) if folder.is_dir() else model.settings.name
    return model.settings.model_copy(update={"name": name}), model.fingerprint


def _load(hardware: HardwareSettings, named: tuple[ModelSettings, str]) -> LanguageModel:
    settings, fingerprint = named
    model = loaded(settings, hardware)
    if model.fingerprint != fingerprint:
        raise InputError(f"A worker's copy of {settings.name} differs from this machine's. Give every node the same.")
    return model
