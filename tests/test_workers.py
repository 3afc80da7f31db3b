"""A local Ray cluster, on a tiny model."""

import ipaddress
import json
import os
import signal

import psutil
import pytest
import torch
from safetensors.torch import load_file

from factwright.errors import InputError
from factwright.settings.schema import HardwareSettings
from factwright.store import Entry
from factwright.tasks.caching import stored
from factwright.tasks.workers import in_turn, together, workers
from tests.killing import left_behind
from tests.running import run, server  # noqa: F401
from tests.test_baselines import given  # noqa: F401

pytest.importorskip("prefect_ray")


def test_two_workers_match_one_process_and_outlive_a_kill(run, given, tmp_path, monkeypatch):
    run(out="alone")
    store, died = tmp_path / "shared store", tmp_path / "died"
    monkeypatch.setenv("FACTWRIGHT_CACHE", str(store))

    def die_once(folder):
        if not died.exists():
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        (folder / "worker").write_text(str(os.getpid()))

    def refuse():
        raise InputError("as on one machine")

    with workers(HardwareSettings(workers=2)):
        children = psutil.Process().children(recursive=True)
        listening = [c.laddr.ip for child in children for c in child.net_connections() if c.status == "LISTEN"]
        assert listening
        assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)
        assert not any("dashboard.py" in part for child in children for part in child.cmdline())

        entry = together(lambda: stored(Entry.keyed("blame"), die_once))
        assert died.exists()
        assert int((entry.folder / "worker").read_text()) != os.getpid()
        run()
        monkeypatch.delattr("factwright.evaluation.cases.likelihoods")  # Only a worker can score now.
        run(given | {"method": "ike", "facts.limit": 2, "evaluation.retention_facts": 0}, "ike")
        assert json.loads((tmp_path / "ike/metrics.json").read_bytes())["after"]["locality"] < 100
        with pytest.raises(InputError, match="as on one machine"):
            list(in_turn("row", [refuse]))
    assert not left_behind(store)
    alone, spread = (load_file(tmp_path / name / "patch.safetensors") for name in ("alone", "run"))
    torch.testing.assert_close(spread, alone, rtol=2e-3, atol=1e-4)
    alone, spread = (json.loads((tmp_path / name / "metrics.json").read_bytes()) for name in ("alone", "run"))
    for name in ("score", "over_editing", "perplexity", "kl_drift"):
        assert spread["after"][name] == pytest.approx(alone["after"][name], rel=1e-2)


def test_a_cluster_needs_its_number_of_workers(run):
    with pytest.raises(InputError, match=r"needs hardware\.workers"):
        run({"hardware.cluster": "auto"})
