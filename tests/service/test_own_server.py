"""An external Prefect server, which is operated only with Prefect's standard commands."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import pytest
from services import ApiClient
from support import LOGITFLOW, ROOT, run_command, wait_until

from logitflow.store.versions import VersionStore

pytestmark = pytest.mark.integration

PREFECT = LOGITFLOW.with_name("prefect")


@contextmanager
def run_prefect(*arguments):
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [PREFECT, *map(str, arguments)], start_new_session=True, **streams
    ) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def is_healthy(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/api/health").is_success


def test_prefect_yaml_deploys_and_runs(tmp_path, store, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "team"))
    monkeypatch.setenv("PREFECT_SERVER_UI_ENABLED", "false")
    monkeypatch.setenv("PREFECT_WORKER_QUERY_SECONDS", "1")
    with run_prefect("server", "start", "--port", port):
        wait_until(lambda: is_healthy(url))
        run_command("config", "set", f"PREFECT_API_URL={url}/api", program=PREFECT)
        api = ApiClient(url)
        api.post("/work_pools/", name="logitflow", type="process")
        shutil.copy(ROOT / "prefect.yaml", tmp_path)
        with run_prefect("worker", "start", "--pool", "logitflow"):
            wait_until(lambda: api.client.get("/work_pools/logitflow").json()["base_job_template"])
            assert run_command("--no-prompt", "deploy", "--all", program=PREFECT).returncode == 0
            assert api.wait_for_run(api.start_run("horse-colic"))["name"] == "horse-colic: promoted"
        assert len(VersionStore(store, "horse-colic").list_versions()) == 1

        script = f"""if True:
            from pathlib import Path
            from logitflow.flows.train import train
            print(train(store=Path("{store}"), seed=None).status)
            print(train(store="{store}", optimizer="sga", step_size=9).status)"""
        assert run_command("-c", script, program=sys.executable).stdout.split() == [
            "unchanged",
            "held",
        ]

        # The command finds the server through the user's profile.
        assert run_command("train", "--source", "gone.csv").returncode == 2
        assert [run["state_name"] for run in api.find_runs("FAILED")] == ["Held", "Failed"]
        status = json.loads(run_command("status", "--json").stdout)
        assert (status["last_run"]["result"], bool(status["next_run"])) == ("failed", True)
        assert run_command("pin", "--note", "Audit", PREFECT_API_URL=f"{url}/api").stderr == ""
        assert "Audit" in api.find_artifacts("horse-colic-status")[0]["data"]
    result = run_command("unpin", PREFECT_API_URL=f"{url}/api")
    assert (result.returncode, "could not be notified" in result.stderr) == (0, True)
