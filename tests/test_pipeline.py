"""The checked-in dvc.yaml, run by DVC itself on a tiny model."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import yaml

from tests.rewording import completion, handler, reworded
from tests.tiny import ROOT


class Project:
    def __init__(self, folder, model):
        self.folder = folder
        for name in ("dvc.yaml", "params.yaml", ".dvc/config", "data/sample_facts.json", "data/.gitignore"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
        shutil.copytree(model, folder / "base")
        self.run("git", "init")
        self.set(model={"name": "base"}, round_size=3, guard={"enabled": False})
        self.set(facts={"source": "data/sample_facts.json", "limit": 6})

    def set(self, **sections):
        path = self.folder / "params.yaml"
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | sections))

    def run(self, *command, check=True):
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        assert (result.returncode == 0) == check, result.stdout + result.stderr
        return result.stdout + result.stderr

    def reproduce(self):
        return set(re.findall(r"Running stage '(\w+)'", self.run("dvc", "repro"))) - {"stamp"}


@pytest.fixture
def project(tmp_path, tiny_folder):
    return Project(tmp_path / "project", tiny_folder)


def test_dvc_reproduces_only_what_changed(project, store):
    data = project.folder / "data"
    assert project.reproduce() == {"facts", "rephrase", "statistics", "edit", "evaluate"}
    tensors = {path.relative_to(data / "rounds/0002").as_posix() for path in data.glob("rounds/0002/*/*.safetensors")}
    assert tensors == {"targets/targets.safetensors", "solve/keys.safetensors", "solve/update.safetensors"}
    assert str(project.folder) not in (project.folder / "dvc.lock").read_text()
    metrics = json.loads(project.run("dvc", "metrics", "show", "--json"))[""]["data"]["data/run/metrics.json"]
    assert metrics["data"]["facts"] == 6
    assert "perplexity_ratio" in project.run("dvc", "plots", "show", "--json")
    assert project.reproduce() == set()

    # The edit reads K0 from DVC's output, so it needs nothing that the store held.
    shutil.rmtree(store)
    project.set(fusion={"alpha": 3}, hardware={"batch_tokens": 99})
    assert project.reproduce() == {"edit", "evaluate"}
    assert not (store / "moments").exists()

    project.set(guard={"max_ratio": 1}, solve={"strength": 0.001}, targets={"clamp": 9, "rate": 2})
    assert re.search(r"Stopped: Round.*exited with 3", project.run("dvc", "repro", check=False), re.DOTALL)
    assert (data / "run/patch.safetensors").exists()
    assert not (data / "run/metrics.json").exists()


def test_dvc_versions_rephrasings_notices_a_changed_source_and_stops_at_a_bad_one(project, serve):
    address = serve(handler(lambda request: (200, completion(reworded(request.messages)))))
    project.set(method="tailoredke", rephrase={"endpoint": address, "model": "any"})
    project.run("dvc", "repro", "rephrase")
    assert pl.read_parquet(project.folder / "data/rephrasings.parquet")["rephrasings"].list.len().to_list() == [5] * 6
    facts = project.folder / "data/sample_facts.json"
    facts.write_text(facts.read_text().replace("{}", "", 1))
    assert "sample_facts.json, row 1: the subject" in project.run("dvc", "repro", check=False)
    project.set(fusoin={"alpha": 3})
    assert "params.yaml: there is no setting 'fusoin.alpha'" in project.run("dvc", "repro", check=False)
    assert not (project.folder / "data/statistics").exists()
