"""A Prefect API for the length of a run, so that nobody has to start one."""

import logging
import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from typing import Any

import uvicorn
from filelock import FileLock
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings, temporary_settings

from factwright.errors import FactwrightError, InputError

_EVENTS_PER_WRITE = 200


@contextmanager
def prefect_api() -> Iterator[None]:
    """Use the configured server, or else serve one from a thread of this process.

    Prefect's own temporary server is a subprocess, which takes longer to start, outlives `kill -9`, and
    lets any local user in.
    """
    with ExitStack() as stack:
        stack.enter_context(_quiet_console())
        # An experiment's rows go to workers from outside any flow.
        stack.enter_context(temporary_settings({"logging.to_api.when_missing_flow": "ignore"}))
        if not get_current_settings().api.url:
            stack.enter_context(loopback_server(new_password()))
        yield


def new_password() -> str:
    return f"factwright:{secrets.token_urlsafe()}"


@contextmanager
def loopback_server(password: str, port: int = 0, standing: bool = False) -> Iterator[str]:
    """Gives its address. A standing server also fires schedules and shows Prefect's UI."""
    from prefect.server.api.server import create_app  # Two seconds, which a configured server saves.

    with ExitStack() as stack:
        try:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", port)))
        except OSError as error:
            raise InputError(
                f"Cannot serve Prefect on port {port}: {os.strerror(error.errno or 0)}. Choose another --port, or "
                "set PREFECT_API_URL to the server that is there."
            ) from error
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        changes: dict[Any, object] = {
            "api.url": f"{address}/api",
            "api.auth_string": password,
            "server.api.auth_string": password,
            "server.ui.api_url": f"{address}/api",
            "server.ui.static_directory": str(get_current_settings().home / "ui"),
            # Automations are a standing server's job, and polling for them takes time from the run.
            "server.services.triggers.enabled": standing,
            # SQLite refuses a flow's request while events are being written, and the client then sleeps for 2 s or
            # more. So they are written together, at least every five seconds, and not one by one.
            "server.services.task_run_recorder.batch_size": _EVENTS_PER_WRITE,
            "server.services.event_persister.batch_size": _EVENTS_PER_WRITE,
        }
        settings = stack.enter_context(temporary_settings(changes))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply waits 40 ms for an ACK.
        app = create_app(settings, ephemeral=not standing, ignore_cache=True)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
        thread = threading.Thread(target=copy_context().run, args=(server.run, [listener]), daemon=True)
        # Starting migrates Prefect's database, which two processes must not do at once.
        with FileLock(settings.home / "factwright.lock"):
            thread.start()
            while not server.started:
                thread.join(0.02)
                if not thread.is_alive():
                    raise FactwrightError(
                        f"Prefect's server did not start with its database in {settings.home}. "
                        "Set PREFECT_HOME to a new, writable folder."
                    )
        try:
            yield address
        finally:
            EventsWorker.drain_all()
            APILogWorker.drain_all()
            server.should_exit = True
            thread.join()


@contextmanager
def _quiet_console() -> Iterator[None]:
    """Prefect's log still goes to its API. Failures reach the terminal once, as exceptions."""

    def not_from_prefect(record: logging.LogRecord) -> bool:
        return not record.name.startswith("prefect")

    with ExitStack() as stack:
        for handler in logging.getLogger().handlers:
            handler.addFilter(not_from_prefect)
            stack.callback(handler.removeFilter, not_from_prefect)
        yield
