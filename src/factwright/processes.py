"""Child processes: starting git and DVC, and leaving none behind."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from factwright.errors import FactwrightError


def call(folder: Path, *command: str, check: bool = True) -> str:
    """Run a command in the folder and give its output; none if it fails and `check` is off."""
    # DVC runs its stages with whichever `factwright` comes first.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"PATH": path, "GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except FileNotFoundError as error:
        raise FactwrightError(f"Cannot run {command[0]} in {folder}: {error.strerror}. Install it.") from error
    if result.returncode and check:
        lines = [line for line in result.stderr.splitlines() if line.strip() and "%|" not in line]  # No progress bars.
        raise FactwrightError(f"`{' '.join(command)}` failed in {folder}:\n" + "\n".join(lines[-10:]))
    return "" if result.returncode else result.stdout.strip()


def end_with_parent(same_group: bool = False) -> None:
    """Should the process that started this one be killed, end too, with every process started from here.

    Where the two are known to be in the `same_group`, a parent outside it shows that this has already happened.
    """
    parent = os.getppid()
    orphaned = same_group and os.name == "posix" and os.getpgid(parent) != os.getpgrp()

    def watch() -> None:
        while not orphaned and os.getppid() == parent:
            time.sleep(0.2)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
