"""Ending a command at a chosen moment, and finding the processes that it left."""

import subprocess
import time
from contextlib import suppress

import psutil


def end_when(command, moment, signal, **options):
    """Signal the command's own process alone, once `moment()` holds. Gives its status, 0 if it finished first."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:
        while process.poll() is None and not moment():
            time.sleep(0.005)
        process.send_signal(signal)
    return process.returncode


def left_behind(store, seconds=10):
    """The processes that were given this store and do not end in time."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process != psutil.Process() and process.environ().get("FACTWRIGHT_CACHE") == str(store):
                found.append(process)
    alive = psutil.wait_procs(found, seconds)[1]
    return [process for process in alive if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]
