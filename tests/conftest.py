import gc
import json
import os
import tempfile
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

# Before Prefect is imported: tests touch neither the user's Prefect database nor the user's server.
_PREFECT_HOME = tempfile.TemporaryDirectory()
os.environ |= {"PREFECT_HOME": _PREFECT_HOME.name, "DO_NOT_TRACK": "1", "DVC_NO_ANALYTICS": "1"}
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for _name in ("PREFECT_API_URL", "OPENAI_API_KEY"):
    os.environ.pop(_name, None)
if _workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # torch's threads spin when they outnumber the cores.
    os.environ["OMP_NUM_THREADS"] = str(max(os.cpu_count() // int(_workers), 1))
gc.set_threshold(100_000)  # As the command line does.

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from factwright.facts.reading import read_facts  # noqa: E402
from factwright.model.loading import load_model  # noqa: E402
from factwright.settings.schema import FactSettings, HardwareSettings, ModelSettings  # noqa: E402
from tests.tiny import ARCHITECTURES, ROOT, SAMPLE, WITH_BOS, save_tiny  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def load(name, precision="float32", **hardware):
    """On CUDA where there is any, so that the same tests check that path."""
    return load_model(ModelSettings(name=str(name), precision=precision), HardwareSettings(**hardware))


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and reference tensors, which the repository does not hold."""
    folder = Path(os.environ.get("FACTWRIGHT_SHARED", ROOT.parent / "shared"))
    if not (folder / "reference").is_dir():
        pytest.skip("no reference data; FACTWRIGHT_SHARED names its folder")
    return folder


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("FACTWRIGHT_CACHE", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return load(tiny_folder)


@pytest.fixture(scope="session", params=ARCHITECTURES)
def any_tiny(request, tmp_path_factory):
    return load(save_tiny(tmp_path_factory.mktemp(request.param), request.param, bos=request.param in WITH_BOS))


@pytest.fixture(scope="session")
def sample_facts():
    return read_facts(FactSettings(source=str(SAMPLE)))


@pytest.fixture
def facts_file(tmp_path):
    def write(records):
        path = tmp_path / "facts.json"
        path.write_text(json.dumps(records))
        return path

    return write


@pytest.fixture
def serve():
    """Start a loopback server with a handler class, and give its address."""
    servers = []

    def start(handler):
        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=servers[-1].serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
