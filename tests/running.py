"""Whole runs of a tiny model in the tests' own process."""

import pytest
import torch
from safetensors.torch import load_file

from factwright.flows.run import run_edit
from factwright.flows.server import prefect_api
from factwright.settings.parsing import make_settings
from factwright.store import Entry
from tests.tiny import SAMPLE

SMALL = {
    "facts": {"source": str(SAMPLE), "limit": 9},
    "corpus": {"guard_tokens": 128, "perplexity_tokens": 128, "max_length": 16, "tokens": 1280, "gradient_tokens": 128},
    "targets": {"steps": 4},
    "round_size": 3,
    "solve": {"strength": 20},
    "guard": {"enabled": False},
}


@pytest.fixture(scope="module", autouse=True)
def server():
    with prefect_api():
        yield


@pytest.fixture
def run(tiny_folder, tmp_path, monkeypatch):
    """Run an edit, and give the kinds of the tasks that Prefect did not find in its cache."""
    monkeypatch.setattr("factwright.report.page.charts", lambda *_: b"")  # Drawing is slow.
    build, built = Entry.build, []
    monkeypatch.setattr(Entry, "build", lambda entry, write: (built.append(entry.kind), build(entry, write)))

    def run(changes=None, out="run"):
        built.clear()
        run_edit(make_settings(SMALL | {"model.name": str(tiny_folder)} | (changes or {})), tmp_path / out)
        return {kind: built.count(kind) for kind in built}

    return run


def same_tensors(first, second):
    first, second = load_file(first), load_file(second)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
