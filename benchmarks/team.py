"""The pipeline's promises on gpt2, with real processes, servers and kills. It needs the `dev` extra.

python -m benchmarks.team CHECK FACTS CORPUS FOLDER
"""

import json
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import polars as pl
import psutil
import typer
from safetensors.torch import load_file

from factwright.editing.patch import Patch
from factwright.settings.parsing import flatten, read_mapping
from tests.killing import end_when, left_behind
from tests.projects import Project, s3_remote

SMALL = {"round_size": 10, "evaluation": {"retention_facts": 5}}
PATCH = "run/patch.safetensors"


class Checks:
    def __init__(self, facts, corpus, folder):
        self.records, self.corpus, self.folder = json.loads(facts.read_bytes()), corpus.resolve(), folder.resolve()

    def project(self, name, count=30, tokens=16000, **sections):
        shutil.rmtree(self.folder / name, ignore_errors=True)
        corpus = {"source": str(self.corpus), "tokens": tokens} | (
            {"guard_tokens": 512, "perplexity_tokens": 512} if tokens else {}
        )
        common = {"facts": {"source": "facts.json"}, "corpus": corpus, "guard": {"enabled": False}}
        common["method"] = "specedit"  # It stores the most for a fact, and has the longest solves.
        project = Project.new(self.folder / name, **common | sections)
        shutil.rmtree(project.store, ignore_errors=True)
        project.environment["PREFECT_HOME"] = str(project.store / "prefect")
        give(project, self.records[:count])
        return project

    def kills(self):
        """Twenty times `kill -9`, under `dvc repro` and `factwright edit` in turn."""
        rephrase = {"count": 2, "attempts": 1, "model": "HuggingFaceTB/SmolLM2-135M-Instruct"}
        whole, killed = (self.project(name, rephrase=rephrase, **SMALL) for name in ("whole", "killed"))
        whole.reproduce()

        def begun(project):
            locks = [lock for lock in project.store.glob("*/*.lock") if lock.parent.name not in ("reply", "prefect")]
            return sorted(locks, key=lambda lock: lock.stat().st_mtime)

        chance = random.Random(0)  # Two kills are aimed at the start and at rephrasing, which is one long step.
        for number, steps in enumerate(sorted([0, 2, *chance.choices(range(len(begun(whole)) - 3), k=18)])):
            delay, deadline = chance.uniform(0, 3), []

            def moment(steps=steps, delay=delay, deadline=deadline):
                if not deadline and len(begun(killed)) >= steps:
                    deadline.append(time.time() + delay)
                return deadline and time.time() > deadline[0]

            command = edit_command(killed) if number % 2 else ["dvc", "repro"]
            status = end_when(command, moment, signal.SIGKILL, cwd=killed.folder, env=killed.environment)
            assert not left_behind(killed.store)
            half_done = sorted({path.parent.name for path in killed.store.glob("*/*.partial")})
            print(f"{number + 1}: {command[0]}, status {status}, {len(begun(killed))} steps begun, in {half_done}")
        killed.reproduce()
        killed.run(*edit_command(killed))
        print("Same bits:", same(whole.data / PATCH, killed.data / PATCH), end=" ")
        print(same(whole.data / PATCH, killed.folder / "out/patch.safetensors"))
        print("Same figures:", whole.metrics()["after"] == killed.metrics()["after"])

    def append(self):
        """A row is deleted from 1,001, and 100 are appended. The other run has the final file from the start."""
        living, scratch = (self.project(name, 1100, None) for name in ("living", "scratch"))
        give(living, [*self.records[:950], self.records[-1], *self.records[950:1000]])
        living.reproduce("edit")
        for change, count in (("Deleting row 951", 1000), ("Appending 100", 1100)):
            give(living, self.records[:count])
            before, began = living.entries(), time.time()
            living.reproduce("edit")
            seconds = json.loads((living.data / "timings/edit.json").read_bytes())["edit"]
            print(f"{change}: {seconds:.1f} s of editing, {time.time() - began:.1f} s in all;", added(living, before))
        scratch.reproduce("edit")
        for project in (living, scratch):
            print(
                "Seconds by round:", pl.read_parquet(project.data / "edit/rounds.parquet")["seconds"].round(1).to_list()
            )
        print("Same bits:", same(*(project.data / "edit/patch.safetensors" for project in (living, scratch))))
        sizes = [
            sum(file.stat().st_size for file in scratch.data.glob(f"{name}/**/*.*")) for name in ("rounds", "edit")
        ]
        print("kB a fact, in the rounds and in the run:", [round(size / 1100 / 1000) for size in sizes])

    def share(self):
        """Two clones and an S3 server."""
        first = self.project("first", **SMALL)
        first.reproduce()
        shutil.rmtree(self.folder / "second", ignore_errors=True)
        with s3_remote(first):
            first.run("dvc", "push", "--run-cache")
            second = first.clone(self.folder / "second")
            shutil.rmtree(second.store, ignore_errors=True)
            second.run("dvc", "pull")
        print("Stages after a pull:", second.reproduce())
        before = second.entries()
        give(second, self.records[30:40])
        second.set(method="rome")
        print("With other facts and another method:", second.reproduce(), added(second, before))

    def schedule(self):
        """Two firings on a standing server, with facts pushed through git between them. It stays up for a look."""
        author, remote = self.project("author", **SMALL), self.folder / "remote"
        for folder in (remote, self.folder / "scheduled", self.folder / "scheduled-store"):
            shutil.rmtree(folder, ignore_errors=True)
        author.run("git", "init", "--bare", str(remote / "git"))
        author.run("dvc", "remote", "add", "--default", "team", str(remote / "dvc"))
        served = author.clone(self.folder / "scheduled")
        served.run("git", "remote", "set-url", "origin", str(remote / "git"))
        served.run("git", "push", "--set-upstream", "origin", "HEAD")
        served.environment |= {
            "PREFECT_HOME": str(served.store / "prefect"),
            "PREFECT_SERVER_API_AUTH_STRING": "bench:mark",
        }
        api = httpx.Client(base_url="http://127.0.0.1:4277/api", auth=("bench", "mark"), trust_env=False)

        def finished(count):
            for _ in range(600):
                with suppress(httpx.TransportError):
                    runs = api.post("/flow_runs/filter", json={"sort": "START_TIME_ASC"}).json()
                    if len(runs := [run for run in runs if run["deployment_id"] and run["end_time"]]) >= count:
                        return [(run["state_name"], run["start_time"], run["end_time"]) for run in runs]
                time.sleep(1)
            raise TimeoutError

        command = ["factwright", "schedule", "* * * * *", "--git", "--port", "4277"]
        with subprocess.Popen(command, cwd=served.folder, env=served.environment) as server:
            try:
                while not (served.data / "run/metrics.json").exists() and server.poll() is None:
                    time.sleep(0.2)
                give(author, self.records[:40])
                author.run("git", "commit", "--all", "--message", "Append")
                author.run("git", "pull", "--rebase", str(remote / "git"), "HEAD")
                author.run("git", "push", str(remote / "git"), "HEAD")
                before = served.entries()
                print(finished(2), served.metrics()["facts"], "facts;", added(served, before), flush=True)
                print(sorted(artifact["description"] for artifact in api.post("/artifacts/filter").json()), flush=True)
                time.sleep(60)
            finally:
                server.kill()
        print("Left after kill -9:", left_behind(served.store))

    def workers(self):
        """Two Ray workers, one of which is killed in a target search."""
        alone, spread = self.project("alone", **SMALL), self.project("spread", hardware={"workers": 2}, **SMALL)
        alone.run(*edit_command(alone))
        with subprocess.Popen(edit_command(spread), cwd=spread.folder, env=spread.environment) as run:
            while not list(spread.store.glob("targets/*.partial")) and run.poll() is None:
                time.sleep(0.05)
            busy = [
                each for each in psutil.Process(run.pid).children(True) if "ray::targets" in " ".join(each.cmdline())
            ]
            busy[0].kill()
        print("Status", run.returncode, "; left:", left_behind(spread.store))
        first, second = (Patch.load(project.folder / "out/patch.safetensors") for project in (alone, spread))
        for layer in first.header.layers:
            a, b = (sum(r[layer].outputs.T @ r[layer].inputs for r in patch.rounds) for patch in (first, second))
            print(f"Layer {layer}: relative error {(a - b).norm() / a.norm():.1e}")


def give(project, records):
    (project.folder / "facts.json").write_text(json.dumps(records))


def edit_command(project):
    values = {key: value for key, value in flatten(read_mapping(project.folder / "params.yaml")) if value is not None}
    return [
        "factwright",
        "edit",
        "facts.json",
        "--out",
        "out",
        *(f"--set={key}={each}" for key, each in values.items()),
    ]


def added(project, before):
    return dict(Counter(kind for kind, _ in sorted(project.entries() - before)))


def same(first, second):
    first, second = load_file(first), load_file(second)
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


def main(check: str, facts: Path, corpus: Path, folder: Path):
    """CHECK is kills, append, share, schedule or workers. FACTS has 1,101 CounterFact records or more."""
    getattr(Checks(facts, corpus, folder), check)()


if __name__ == "__main__":
    typer.run(main)
