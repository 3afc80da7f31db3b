"""A new DVC project, from the installed package."""

import shutil
from importlib import import_module
from pathlib import Path

from factwright.errors import InputError
from factwright.files import check_writable
from factwright.processes import call

_FILES = (
    ".dvc/.gitignore",
    ".dvc/config",
    ".dvcignore",
    "comparison/.gitignore",
    "comparison/dvc.yaml",
    "data/.gitignore",
    "data/sample_facts.json",
    "dvc.yaml",
    "params.yaml",
)
_IGNORED = "/.venv/\n/dvc_plots/\n/models/\n/runs/\n"


def init_project(folder: Path) -> None:
    """Make the git and DVC repositories and the pipeline. No file that is there is changed."""
    template = Path(next(iter(import_module("factwright.template").__path__)))
    check_writable(folder)
    if taken := [name for name in _FILES if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists, and init overwrites nothing. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    call(folder, "git", "init")
    for name in _FILES:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(template / name, folder / name)
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text(_IGNORED)
