"""`logitflow train` and `monitor` as processes, with their embedded Prefect API."""

import json
import signal
import sys
import tempfile
import threading
import time

import httpx
import psutil
import pytest
from services import find_database_files_containing, find_processes, query_database, start_command
from support import (
    COLIC,
    make_clinic_frame,
    read_published_json,
    run_command,
    snapshot_directory,
    train_in_process,
    wait_until,
    write_dataset,
)

from logitflow.store.versions import VersionStore

pytestmark = pytest.mark.integration

STEPS = ["download", "validate", "impute", "train newton", "train batch", "train sga"]
STEPS += ["train improved-sga", "evaluate", "challenge", "gate", "report", "publish"]
CHECK_KEYS = ("check_id", "status", "statistic", "threshold", "message")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


def read_last_run(home):
    query = "select id, name, state_name from flow_run order by created desc"
    run_id, name, state = query_database(home, query)[0]
    task_query = (
        f"select name, state_name from task_run where flow_run_id = '{run_id}' order by start_time"
    )
    return name, state, query_database(home, task_query)


def test_run_logs_little_is_fully_recorded_and_leaves_no_process(home, store):
    result = run_command("train", LOGITFLOW_HOME=home)
    assert result.returncode == 0, result.stderr
    version = VersionStore(store, "horse-colic").get_version()
    assert result.stdout.index("newton/additive (this version)") < result.stdout.index("batch/")
    assert result.stdout.splitlines()[-1] == f"Report: {version.directory / 'report.html'}"
    assert len(result.stderr.splitlines()) == 9
    assert "prefect" not in result.stderr.lower()
    assert find_processes(home) == []
    assert read_last_run(home) == (
        "horse-colic: promoted",
        "Completed",
        [(step, "Completed") for step in [*STEPS[:-1], f"publish {version.id}"]],
    )
    artifacts = dict(
        query_database(home, "select key, data from artifact where key like 'horse-colic-%'")
    )
    assert {"horse-colic-report", "horse-colic-metrics", "horse-colic-weights"} <= set(artifacts)
    plots = list(store.glob("horse-colic/versions/*/plots/*.png"))
    assert artifacts["horse-colic-report"].count("](data:image/png;base64,") == len(plots) >= 10
    assert ("logitflow.version.promoted",) in query_database(home, "select event from events")
    # The log holds the terminal's progress lines and the outcome, and none of Prefect's.
    log_messages = [
        message for (message,) in query_database(home, "select message from log order by timestamp")
    ]
    assert log_messages[0].startswith("Current status: http://127.0.0.1:4200/v2/artifacts/")
    assert log_messages[1:-1] == result.stderr.splitlines()
    assert log_messages[-1].startswith("Promoted.")
    metrics = version.read_json("metrics.json")
    assert (metrics["cases"], metrics["served"], len(metrics["models"])) == (
        299,
        "newton/additive",
        9,
    )
    assert len(metrics["models"]["baseline"]["brier"]["splits"]) == 10

    repeated = json.loads(run_command("train", "--json", LOGITFLOW_HOME=home).stdout)
    assert repeated.keys() == {"version", "status", "reason", "path", "checks"}
    assert (repeated["status"], repeated["version"]) == ("unchanged", version.id)
    assert repeated["checks"] == []
    assert read_last_run(home) == (
        "horse-colic: unchanged",
        "Unchanged",
        [(step, "Completed") for step in STEPS[:2]],
    )
    assert run_command("report", BROWSER="echo %s").stdout.count("report.html") == 2


def test_invalid_data_fails_with_short_message_and_leaves_store_unchanged(home, tmp_path, store):
    train_in_process("horse-colic", store)
    original_files = snapshot_directory(store)
    (tmp_path / "bad.csv").write_text(COLIC.read_text().replace(",66,28,", ",880,28,", 1))
    result = run_command("train", "--source", "bad.csv", LOGITFLOW_HOME=home)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 4)
    assert "line 2, pulse: 880 is outside 20–250 bpm" in result.stderr
    assert snapshot_directory(store) == original_files
    steps = [("download", "Completed"), ("validate", "Failed")]
    assert read_last_run(home) == ("horse-colic: failed", "Failed", steps)
    assert list(home.glob("prefect/storage/*")) == []  # where Prefect would pickle the error
    status = run_command("status", LOGITFLOW_HOME=home)
    assert status.returncode == 1
    assert "line 2, pulse: <…> is outside 20–250 bpm" in status.stdout
    assert find_database_files_containing(home, "880 is outside") == []


def test_download_is_retried_and_its_secrets_are_never_written(home, site, store):
    def fail_once(handler):
        site.pages["/hunter2/horses.csv"] = COLIC.read_bytes()
        handler.reply(503, b"")

    site.pages["/hunter2/horses.csv"] = fail_once
    url = site.url.replace("//", "//me:hunter2@") + "/hunter2/horses"
    success = run_command("train", f"--source={url}.csv?key=hunter2", LOGITFLOW_HOME=home)
    failure = run_command(
        "train", "--debug", f"--source={url}.gone?key=hunter2", LOGITFLOW_HOME=home
    )
    assert (success.returncode, failure.returncode, len(site.requests)) == (0, 2, 3)
    assert VersionStore(store, "horse-colic").get_version().metrics.row_count == 299
    assert site.requests[0].headers["Authorization"].startswith("Basic ")
    assert "hunter2" not in success.stdout + success.stderr + failure.stdout + failure.stderr
    files = snapshot_directory(home) | snapshot_directory(store)
    assert [path for path, content in files.items() if content and b"hunter2" in content] == []


def test_full_dataset_combines_both_uci_files(site, reference, store):
    names = "horse-colic.data", "horse-colic.test"
    site.pages |= {f"/{name}": (reference / name).read_bytes() for name in names}
    result = train_in_process("horse-colic-full", store, *(f"{site.url}/{name}" for name in names))
    assert read_published_json(result)["cases"] == 366


def test_hold_and_drift_alarm_exit_with_1_and_emit_events(home, tmp_path, store):
    train_in_process(
        write_dataset(tmp_path, make_clinic_frame(400), 'recent = "recent.csv"'), store
    )
    make_clinic_frame(80, seed=1).assign(weight=120).to_csv("recent.csv", index=False)
    drifted = run_command("monitor", "clinic.toml", "--json", LOGITFLOW_HOME=home)
    assert (drifted.returncode, "weight" in json.loads(drifted.stdout)["reason"]) == (1, True)
    [report] = store.glob("clinic/monitor/*/report.md")
    assert "External validation" in report.read_text()
    assert len(list(report.parent.glob("plots/*.png"))) == 8
    held = run_command(
        "train", write_dataset(tmp_path, make_clinic_frame(400)[:150]), LOGITFLOW_HOME=home
    )
    assert (held.returncode, read_last_run(home)[1]) == (1, "Held")
    events = query_database(
        home, "select event from events where resource_id = 'logitflow.dataset.clinic'"
    )
    assert sorted(events) == [("logitflow.drift.detected",), ("logitflow.version.held",)]
    assert ("clinic-drift",) in query_database(home, "select key from artifact")
    status = run_command("status", "clinic", LOGITFLOW_HOME=home)
    assert (status.returncode, "ALARM" in status.stdout, "held" in status.stdout) == (1, True, True)
    status_json = json.loads(run_command("status", "clinic", "--json", LOGITFLOW_HOME=home).stdout)
    repeated = run_command("train", "clinic.toml", "--force", "--json", LOGITFLOW_HOME=home)
    training = json.loads(repeated.stdout)
    assert (repeated.returncode, training["status"]) == (1, "held")
    assert {tuple(check) for check in training["checks"]} == {CHECK_KEYS}
    latest_version = VersionStore(store, "clinic").get_latest_version()
    assert training["checks"] == latest_version.read_json("manifest.json")["checks"]
    failed_check = next(check for check in training["checks"] if check["status"] == "failed")
    assert failed_check["message"] == training["reason"] == status_json["last_run"]["message"]
    assert (status_json["last_run"]["result"], status_json["last_check"]["result"]) == (
        "held",
        "drifted",
    )
    time.sleep(1)  # the history's times have a resolution of one second
    VersionStore(store, "clinic").promote(held.stdout.splitlines()[-2].split()[0])
    assert run_command("status", "clinic", LOGITFLOW_HOME=home).returncode == 0
    VersionStore(store, "clinic").roll_back(note="Short export")
    waiting = run_command(
        "train",
        write_dataset(tmp_path, make_clinic_frame(400), "bands = [0.2, 0.8]"),
        LOGITFLOW_HOME=home,
    )
    assert (waiting.returncode, read_last_run(home)[:2]) == (0, ("clinic: waiting", "Waiting"))
    assert ("logitflow.version.waiting",) in query_database(home, "select event from events")
    manual_query = "select event from events where payload ->> 'by_hand' order by occurred"
    assert query_database(home, manual_query) == [
        ("logitflow.version.promoted",),
        ("logitflow.version.rolled-back",),
    ]
    [(markdown,)] = query_database(home, "select data from artifact where key = 'clinic-status'")
    for text in (
        "**Pinned:** for less than an hour",
        "Short export",
        "**Waiting:**",
        "affects predictions",
    ):
        assert text in markdown
    assert (
        run_command("status", "clinic", "--store", "elsewhere", LOGITFLOW_HOME=home).returncode == 1
    )


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_embedded_api_requires_password_and_exits_with_command(home, site, signal_number):
    release = threading.Event()
    site.pages["/slow.csv"] = lambda handler: release.wait(60)
    with start_command(home, "train", "--source", f"{site.url}/slow.csv") as process:
        wait_until(lambda: site.requests)
        [(host, port)] = {
            connection.laddr
            for child in find_processes(home)
            for connection in child.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        assert host == "127.0.0.1"
        assert httpx.get(f"http://{host}:{port}/api/admin/settings", timeout=60).status_code == 401
        process.send_signal(signal_number)
        process.communicate(timeout=60)
    release.set()
    wait_until(lambda: not find_processes(home), 30)
    if signal_number == signal.SIGTERM:
        assert (process.returncode, read_last_run(home)[1]) == (130, "Crashed")


def test_four_concurrent_runs_are_serialized(tmp_path, store):
    home, spec = tmp_path / "new-home", write_dataset(tmp_path, make_clinic_frame(300))
    runs = [start_command(home, "train", spec, "--json", "--seed", seed) for seed in range(4)]
    results = [json.loads(run.communicate(timeout=240)[0]) for run in runs]
    version_store = VersionStore(store, "clinic")
    assert [version.id for version in version_store.list_versions()] == sorted(
        result["version"] for result in results
    )
    assert [entry.version for entry in version_store.read_history()] == [
        version.id for version in version_store.list_versions()
    ]
    assert version_store.get_version().id == version_store.read_history()[-1].version
    assert query_database(home, "select count(*) from task_run where state_name = 'Completed'") == [
        (4 * len(STEPS),)
    ]


def test_store_in_temporary_worker_directory_is_rejected(home):
    with tempfile.TemporaryDirectory(suffix="prefect") as directory:  # named as by Prefect's worker
        result = run_command("train", cwd=directory, LOGITFLOW_HOME=home)
    assert (result.returncode, "absolute path" in result.stderr) == (2, True)


def test_unusable_external_api_is_an_error_without_fallback(site, store):
    result = run_command("train", PREFECT_API_URL=f"{site.url}/api")
    assert (result.returncode, "Traceback" in result.stderr, store.exists()) == (2, False, False)
    assert "PREFECT_API_URL" in result.stderr


def test_importing_flow_disables_analytics():
    script = """if True:
        import os
        del os.environ["DO_NOT_TRACK"], os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"]
        from logitflow.flows.train import train
        import prefect.settings
        server = prefect.settings.get_current_settings().server
        print(isinstance(train, prefect.Flow), server.analytics_enabled)"""
    assert run_command("-c", script, program=sys.executable).stdout == "True False\n"
