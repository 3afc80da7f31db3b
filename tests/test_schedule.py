"""A schedule's flow, with real git and DVC around a pipeline that only copies its figures."""

import json

import polars as pl
import pytest
import yaml
from prefect import get_client

from factwright.errors import FactwrightError, InputError
from factwright.flows.schedule import scheduled_run, serve_schedule
from tests.projects import IDENTITY, Project
from tests.running import server  # noqa: F401


def give_figures(project, **accuracies):
    folder = project.folder / "figures"
    folder.mkdir(exist_ok=True)
    rows = [(row, prompt, "x", accuracy) for row, (prompt, accuracy) in enumerate(accuracies.items(), start=1)]
    cases = pl.DataFrame(rows, ["row", "prompt", "target", "answer_accuracy_after"], orient="row")
    cases.write_parquet(folder / "cases.parquet")
    cases.clear().with_columns(round=1).write_parquet(folder / "set_aside.parquet")
    figures = {"facts": len(rows), "before": {"score": 1.0}, "after": {"score": 9.0}}
    (folder / "metrics.json").write_text(json.dumps(figures))


def test_a_run_pulls_reproduces_pushes_and_lists_what_was_lost(tmp_path, monkeypatch):
    for name, value in IDENTITY.items():
        monkeypatch.setenv(name, value)
    author, remote = Project.new(tmp_path / "author"), str(tmp_path / "git")
    stage = {"cmd": "cp -r figures data/run", "deps": ["figures"], "outs": ["data/run"]}
    (author.folder / "dvc.yaml").write_text(yaml.safe_dump({"stages": {"copy": stage}}))
    with (author.folder / ".dvc/config").open("a") as config:
        config.write(f"    remote = team\n['remote \"team\"']\n    url = {tmp_path / 'dvc'}\n")
    give_figures(author, kept=100, lost=100)
    served = author.clone(tmp_path / "served")
    author.run("git", "clone", "--bare", ".", remote)
    served.run("git", "remote", "set-url", "origin", remote)
    scheduled_run(str(served.folder), git=True)

    author.run("git", "pull", remote)
    assert (author.folder / "dvc.lock").exists()
    assert list(tmp_path.glob("dvc/runs/*"))
    give_figures(author, kept=100, lost=0, new=0)
    author.run("git", "commit", "--all", "--message", "Append")
    author.run("git", "push", remote, "HEAD")
    scheduled_run(str(served.folder), git=True)
    with get_client(sync_client=True) as client:
        tables = [each for each in client.read_artifacts() if each.type == "table"]
    newest = {each.key.split("-")[-1]: each for each in sorted(tables, key=lambda each: each.created)}
    assert json.loads(newest["metrics"].data) == [{"metric": "score", "before": 1, "after": 9}]
    assert json.loads(newest["lost"].data) == [{"row": 2, "prompt": "lost", "target": "x", "now": "another answer"}]

    (served.folder / "dvc.yaml").write_text(yaml.safe_dump({"stages": {"copy": {"cmd": "echo Stopped >&2; exit 3"}}}))
    with pytest.raises(FactwrightError, match="Stopped"):
        scheduled_run(str(served.folder))


@pytest.mark.parametrize(
    ("cron", "zone", "git", "message"),
    [
        ("weekly", "UTC", False, "Write a cron line"),
        ("0 3 * * 1", "Paris", False, "Europe/Paris"),
        ("0 3 * * 1", "UTC", True, "follows no remote"),
    ],
)
def test_a_schedule_that_cannot_run_is_refused(tmp_path, cron, zone, git, message):
    with pytest.raises(InputError, match=message):
        serve_schedule(Project.new(tmp_path / "project").folder, cron, zone, git, 0, print)
