"""Projects made by `factwright init` and run by DVC itself, for the tests and the pipeline's benchmark."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml
from moto.server import ThreadedMotoServer

from factwright.project import init_project

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
IDENTITY = {
    f"GIT_{who}_{part}": value
    for who in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
}


class Project:
    """Each has a store of its own, as on another machine."""

    def __init__(self, folder):
        self.folder, self.data, self.store = folder, folder / "data", folder.with_name(f"{folder.name}-store")
        self.environment = os.environ | IDENTITY | {"PATH": PATH, "FACTWRIGHT_CACHE": str(self.store)}
        self.environment["AWS_EC2_METADATA_DISABLED"] = "true"

    @classmethod
    def new(cls, folder, **sections):
        init_project(folder)
        project = cls(folder)
        project.set(**sections)
        return project

    def clone(self, folder):
        self.run("git", "add", ".")
        self.run("git", "commit", "--message", "Share")
        self.run("git", "clone", ".", str(folder))
        return Project(folder)

    def set(self, **sections):
        path = self.folder / "params.yaml"
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | sections))

    def run(self, *command, check=True):
        result = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        assert (result.returncode == 0) == check, result.stdout + result.stderr
        return result.stdout + result.stderr

    def reproduce(self, *stages):
        """The stages that ran."""
        return set(re.findall(r"Running stage '(?:\S+:)?(\w+)'", self.run("dvc", "repro", *stages))) - {"stamp"}

    def entries(self):
        return {(path.parts[-3], path.parts[-2]) for path in self.store.glob("*/*/manifest.json")}

    def metrics(self):
        return json.loads((self.data / "run/metrics.json").read_bytes())


@contextmanager
def s3_remote(project):
    """Make an S3 server on loopback the project's default remote."""
    import boto3

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        address = "http://{}:{}".format(*server.get_host_and_port())
        keys = {"access_key_id": "test", "secret_access_key": "test"}
        client = boto3.client("s3", "us-east-1", endpoint_url=address, **{f"aws_{k}": v for k, v in keys.items()})
        client.create_bucket(Bucket="team")
        lines = "".join(f"    {key} = {value}\n" for key, value in (keys | {"endpointurl": address}).items())
        with (project.folder / ".dvc/config").open("a") as config:
            config.write(
                f"    remote = team\n['remote \"team\"']\n    url = s3://team\n    region = us-east-1\n{lines}"
            )
        yield
    finally:
        server.stop()
