"""Runs that are killed, starved of disk, or run side by side."""

import errno
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from factwright.cli import main
from factwright.errors import InputError
from factwright.flows.publishing import drafting
from factwright.settings.parsing import flatten
from tests.killing import end_when, left_behind
from tests.running import SMALL, run, server  # noqa: F401


@pytest.fixture
def command(tiny_folder):
    options = [part for key, value in flatten(SMALL) for part in ("--set", f"{key}={value}")]
    return [str(Path(sys.executable).with_name("factwright")), "edit", "-", "--model", str(tiny_folder), *options]


def test_killed_runs_and_two_at_once_end_in_the_same_bits(run, command, tmp_path, store):
    run(out="whole")
    steps, other = len(list(store.glob("*/*/"))), tmp_path / "other store"
    options = {"env": os.environ | {"FACTWRIGHT_CACHE": str(other), "PREFECT_HOME": str(tmp_path / "prefect")}}
    moments = sorted(random.Random(0).sample(range(2, steps - 4), 2))
    for begun, how in zip(moments, (signal.SIGKILL, signal.SIGINT), strict=True):
        status = end_when(
            [*command, "--out", tmp_path / "first"],
            lambda begun=begun: len(list(other.glob("*/*.lock"))) >= begun,
            how,
            **options,
        )
        assert status != 0
        assert not left_behind(other)
    finished = {path: path.stat().st_mtime_ns for path in other.glob("round/*/manifest.json")}
    both = [subprocess.Popen([*command, "--out", tmp_path / name], **options) for name in ("first", "second")]
    assert [process.wait() for process in both] == [0, 0]
    assert len({(tmp_path / name / "patch.safetensors").read_bytes() for name in ("whole", "first", "second")}) == 1
    assert finished == {path: path.stat().st_mtime_ns for path in finished}


def test_a_full_disk_is_named_and_costs_only_the_step_in_hand(run, command, tmp_path, store, monkeypatch, capsys):
    def full(_, path):
        path.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched, pytest.raises(SystemExit, match="1"):
        patched.setattr("factwright.tasks.editing.save_file", full)
        patched.setattr(sys, "argv", [*command, "--out", str(tmp_path / "run")])
        main()
    assert "the disk is full" in capsys.readouterr().err
    assert not list(store.glob("*/*.partial"))
    assert not {"text", "moments"} & run().keys()


def test_two_runs_do_not_share_a_folder(run, tmp_path):
    with drafting(tmp_path / "run"), pytest.raises(InputError, match="Another run is writing"):
        run()
