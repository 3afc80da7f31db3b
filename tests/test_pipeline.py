"""The checked-in dvc.yaml, as `factwright init` copies it, on a tiny model."""

import json
import re
import shutil

import polars as pl
import pytest

from factwright.errors import InputError
from factwright.project import init_project
from tests.projects import Project, s3_remote
from tests.rewording import completion, handler, reworded

FACTS = {"source": "data/sample_facts.json", "limit": 6}


@pytest.fixture
def project(tmp_path, tiny_folder):
    project = Project.new(
        tmp_path / "project", model={"name": "base"}, facts=FACTS, round_size=3, guard={"enabled": False}
    )
    shutil.copytree(tiny_folder, project.folder / "base")
    return project


def test_a_teammate_pulls_the_work_and_a_stopped_run_keeps_the_last_model(project, tmp_path):
    assert project.reproduce() == {"facts", "rephrase", "statistics", "edit", "evaluate", "publish"}
    assert len(list(project.data.glob("rounds/0002/*/*.safetensors"))) == 3
    assert str(tmp_path) not in (project.folder / "dvc.lock").read_text()
    metrics = json.loads(project.run("dvc", "metrics", "show", "--json"))[""]["data"]["data/run/metrics.json"]
    assert metrics["data"]["facts"] == 6
    assert "perplexity_ratio" in project.run("dvc", "plots", "show", "--json")

    with s3_remote(project):
        project.run("dvc", "push", "--run-cache")
        teammate = project.clone(tmp_path / "teammate")
        teammate.run("dvc", "pull")
    teammate.set(hardware={"batch_tokens": 99})
    assert teammate.reproduce() == set()
    assert teammate.entries() == project.entries()

    # Other facts and a method with other layers need no more of K0.
    patch = (teammate.data / "run/patch.safetensors").read_bytes()
    teammate.set(method="rome", facts=FACTS | {"limit": 7}, guard={"max_ratio": 1})
    teammate.set(solve={"strength": 0.001}, targets={"clamp": 9, "rate": 2})
    output = teammate.run("dvc", "repro", check=False)
    assert re.search(r"Stopped: Round.*data/run keeps the model.*exited with 3", output, re.DOTALL)
    assert "Running stage 'statistics'" not in output
    assert (teammate.data / "run/patch.safetensors").read_bytes() == patch
    assert teammate.metrics() == project.metrics()


def test_dvc_versions_rephrasings_notices_a_changed_source_and_stops_at_a_bad_one(project, serve):
    asked = []
    address = serve(handler(lambda request: (asked.append(request), (200, completion(reworded(request.messages))))[1]))
    project.set(method="tailoredke", rephrase={"endpoint": address, "model": "any"})
    project.reproduce("rephrase")
    assert pl.read_parquet(project.data / "rephrasings.parquet")["rephrasings"].list.len().to_list() == [5] * 6
    assert len(list(project.data.glob("replies/reply/*"))) == len(asked)
    facts = project.data / "sample_facts.json"
    facts.write_text(facts.read_text().replace("{}", "", 1))
    assert "sample_facts.json, row 1: the subject" in project.run("dvc", "repro", check=False)
    project.set(fusoin={"alpha": 3})
    assert "params.yaml: there is no setting 'fusoin.alpha'" in project.run("dvc", "repro", check=False)
    assert not (project.data / "statistics").exists()


def test_the_comparison_runs_three_methods_on_the_projects_facts(project, serve):
    address = serve(handler(lambda request: (200, completion(reworded(request.messages)))))
    project.set(rephrase={"endpoint": address, "model": "any"}, guard={"max_ratio": 1})
    assert project.reproduce("comparison/dvc.yaml") == {"statistics", "compare"}
    table = pl.read_parquet(project.folder / "comparison/results/table.parquet")
    assert table.select("row", "facts").rows() == [
        (row, 6) for row in ("Unedited", "default", "specedit", "tailoredke")
    ]
    assert table["perplexity"].n_unique() == 4
    assert "'comparison/dvc.yaml:compare' didn't change" in project.run("dvc", "repro", "comparison/dvc.yaml")


def test_dvc_versions_mends_training_and_refuses_an_editor_with_no_model(project):
    project.set(method="ice")
    assert "`ice` changes no weights" in project.run("dvc", "repro", check=False)
    project.set(method="mend", baseline={"steps": 1})
    project.reproduce("edit")
    assert (project.data / "rounds/training/weights.safetensors").exists()
    assert pl.read_parquet(project.data / "edit/rounds.parquet")["committed"].all()


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"params\.yaml exists"):
        init_project(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["params.yaml"]
