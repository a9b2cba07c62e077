"""The fixtures that all tests share, and their isolation from the user's environment.

Fixtures import in their bodies. pytest would resolve a `lazy import` as it scans this module, and
`support` must not import Prefect before `pytest_configure` has run.
"""

import gc
import os
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import logitflow
from logitflow.orchestration import NO_ANALYTICS


def pytest_configure(config):
    """Hide the user's Prefect server, store and proxy, before an import of a flow reads them."""
    for name in list(os.environ):
        if name.startswith("PREFECT_") or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.pop("LOGITFLOW_STORE", None)
    directory = tempfile.TemporaryDirectory()
    config.add_cleanup(directory.cleanup)
    homes = {
        "LOGITFLOW_HOME": f"{directory.name}/home",
        "PREFECT_HOME": f"{directory.name}/prefect",
    }
    os.environ |= NO_ANALYTICS | homes
    # pytest's filters do not apply to subprocesses.
    categories = "DeprecationWarning", "PendingDeprecationWarning", "FutureWarning"
    os.environ["PYTHONWARNINGS"] = ",".join(f"error::{name}:/logitflow/" for name in categories)
    # These keep the S3 client from requesting credentials from a metadata service.
    os.environ |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "test")
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}


def pytest_collection_finish():
    gc.freeze()  # otherwise each full collection traverses all of the imported libraries
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "artifacts"


@pytest.fixture(scope="session")
def reference():
    from support import skip_unless_in_ci

    directory = os.environ.get("LOGITFLOW_REFERENCE_DATA", "")
    if not (directory and Path(directory).is_dir()):
        skip_unless_in_ci(f"LOGITFLOW_REFERENCE_DATA={directory!r} is not a directory")
    return Path(directory)


@pytest.fixture(scope="session")
def colic_store(tmp_path_factory):
    from support import train_in_process

    directory = tmp_path_factory.mktemp("colic")
    train_in_process("horse-colic", directory)
    return directory


@pytest.fixture(scope="session")
def clinic_model(tmp_path_factory):
    from support import make_clinic_frame, train_in_process, write_dataset

    directory = tmp_path_factory.mktemp("clinic")
    train_in_process(write_dataset(directory, make_clinic_frame(400)), directory)
    return logitflow.load("clinic", directory)


@pytest.fixture(scope="session")
def postgres():
    from databases import run_postgres_server

    with run_postgres_server() as url:
        yield url


@pytest.fixture
def bucket(monkeypatch):
    """The bucket `exports`, on a local mock S3 server."""
    import fsspec
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    filesystem = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
    filesystem.mkdirs("exports", exist_ok=True)
    yield filesystem
    filesystem.rm("exports", recursive=True)
    server.stop()


class MockServer(ThreadingHTTPServer):
    """Serves `pages`: for each path, its bytes, or a function that receives the handler."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockRequestHandler)
        self.pages, self.requests = {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"


class MockRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        page = self.server.pages.get(self.path.partition("?")[0])
        if callable(page):
            page(self)
        else:
            self.reply(200 if page else 404, page or b"")

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def reply(self, status, content, **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()
