"""`logitflow serve`, with the real server, worker and UI."""

import json
import signal
import stat
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest
from services import (
    ApiClient,
    ServiceProcess,
    find_processes,
    query_database,
    read_notifications,
    start_command,
)
from support import CLINIC_SPEC, make_clinic_frame, run_command, train_in_process, wait_until

from logitflow import LogitflowError
from logitflow.service.deployments import plan_deployments, validate_schedule
from logitflow.store.versions import VersionStore

pytestmark = pytest.mark.integration

FRAME = make_clinic_frame(500)
LEAP_DAY_SCHEDULE = "--cron", "0 0 29 2 *"


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def set_source(tmp_path, site):
    """A function that sets the frame, or the request handler, behind the spec's URL."""
    sources = f'sources = "{site.url}/cases.csv"\nrecent = "{site.url}/recent.csv"'
    (tmp_path / "clinic.toml").write_text(f"{sources}\n{CLINIC_SPEC}")
    site.pages["/recent.csv"] = make_clinic_frame(60, seed=1).to_csv().encode()

    def set_response(page):
        site.pages["/cases.csv"] = page if callable(page) else page.to_csv().encode()

    set_response(FRAME[:300])
    return set_response


def block_source(set_source):
    """Make requests for the source hang, and return an event that the first one sets."""
    is_requested = threading.Event()
    set_source(lambda handler: (is_requested.set(), threading.Event().wait(300)))
    return is_requested


def read_status(home, dataset_name="clinic"):
    result = run_command("status", dataset_name, "--json", LOGITFLOW_HOME=home)
    return result.returncode, json.loads(result.stdout)


def test_scheduled_runs_publish_skip_and_fail_safely(home, store, set_source, site):
    version_store, spec_path = VersionStore(store, "clinic"), Path("clinic.toml")
    scoring = f'[scoring]\nsources = "{site.url}/recent.csv"\ndestination = "scores.csv"'
    spec_path.write_text(f'id = "column 1"\n{spec_path.read_text()}\n{scoring}')
    with ServiceProcess(home, "clinic.toml", "--every", 8) as service:
        api = service.api
        site.pages["/hook"] = b"ok"
        api.post("/automations/", **api.build_documented_automation(f"{site.url}/hook"))

        def list_run_names():
            return [run["name"] for run in api.find_runs("COMPLETED") if run["auto_scheduled"]]

        wait_until(lambda: "clinic: unchanged" in list_run_names())
        [first_version] = version_store.list_versions()
        set_source(FRAME)
        wait_until(lambda: version_store.get_live_id() not in (first_version.id, None))
        live_id = version_store.get_live_id()
        assert [version.id for version in version_store.list_versions()] == [
            first_version.id,
            live_id,
        ]
        service.find_child("service.app").kill()
        wait_until(lambda: "clinic: no drift" in list_run_names())
        api.post(f"/deployments/{api.find_deployment('clinic-monitor')['id']}/pause_deployment")
        wait_until(
            lambda: service.request_prediction("clinic", pulse=70).json().get("version") == live_id
        )

        set_source(FRAME.assign(pulse=[880, *FRAME["pulse"][1:]]))
        failures = wait_until(
            lambda: [run for run in api.find_runs("FAILED") if "pulse" in run["state"]["message"]]
        )
        assert "line 2, pulse: <…> is outside" in failures[0]["state"]["message"]
        wait_until(
            lambda: any(
                run["name"] == "clinic: scored" and run["created"] > failures[0]["end_time"]
                for run in api.find_runs("COMPLETED")
            )
        )
        assert Path("scores.csv").read_text().count(live_id) == 60
        # A failure stands even if the schedule's later runs are cancelled meanwhile.
        exit_code, status = read_status(home)
        assert (exit_code, status["live"], status["last_run"]["result"]) == (1, live_id, "failed")
        wait_until(lambda: not read_status(home)[1]["overdue"])
        # The scheduler emits no event for the state that a scheduled run's events follow.
        wait_until(
            lambda: any("line 2, pulse" in each["body"] for each in read_notifications(site))
        )

        url = service.startup["ui"]
        anonymous_client = ApiClient(url).client
        assert anonymous_client.get("/admin/settings").status_code == 401
        assert anonymous_client.post("/flow_runs/filter", json={}).status_code in (401, 403)
        preflight_headers = {"Origin": site.url, "Access-Control-Request-Method": "POST"}
        assert (
            "access-control-allow-origin"
            not in anonymous_client.options("/flows/", headers=preflight_headers).headers
        )
        assert stat.S_IMODE((home / "password").stat().st_mode) == 0o600
        listeners = [
            connection
            for connection in service.find_child("service.server").net_connections()
            if connection.status == "LISTEN"
        ]
        assert {connection.laddr.ip for connection in listeners} == {"127.0.0.1"}
        settings = api.client.get("/admin/settings").json()
        assert not settings["server"]["analytics_enabled"]

        second_service = run_command("serve", "--port", 0, LOGITFLOW_HOME=home)
        assert (
            second_service.returncode,
            f"already running at {url}" in second_service.stderr,
        ) == (2, True)
        assert block_source(set_source).wait(100)
        [blocked_run] = api.find_runs("RUNNING", deployment="clinic")
    assert service.process.returncode == 0
    wait_until(lambda: not find_processes(home))  # a run that was sent SIGKILL exits with a delay
    state_query = f"select state_type from flow_run where id = '{blocked_run['id']}'"
    assert query_database(home, state_query) == [("CRASHED",)]

    # Without a service, a command's own server delivers the notification, despite one failure.
    def fail_once(handler):
        site.pages["/hook"] = b"ok"
        handler.reply(503, b"")

    site.pages["/hook"] = fail_once
    result = run_command("train", "clinic.toml", "--source", "gone.csv", LOGITFLOW_HOME=home)
    assert result.returncode == 2
    assert sum("gone.csv" in each["body"] for each in read_notifications(site)) == 2
    wait_until(lambda: read_status(home)[1]["overdue"])


def test_service_recovers_after_any_process_is_killed(home, set_source):
    def start_blocked_run():
        """Start a run that blocks in its download, and return its id."""
        is_requested = block_source(set_source)
        run_id = service.api.start_run("clinic")
        assert is_requested.wait(100)
        set_source(FRAME[:300])
        return run_id

    def assert_recovers(run_id, is_requeued):
        assert service.api.wait_for_run(run_id)["state_type"] == "CRASHED"
        if not is_requeued:
            service.api.start_run("clinic")
        expected_count = len(service.api.find_runs("CRASHED")) + 1
        wait_until(lambda: len(service.api.find_runs("COMPLETED")) == expected_count)

    with ServiceProcess(home, "clinic.toml", *LEAP_DAY_SCHEDULE) as service:
        wait_until(lambda: service.api.find_runs("COMPLETED"))
        for index in range(2):
            run_id = start_blocked_run()
            launcher_and_engine = service.find_run_processes(run_id)
            launcher_and_engine[index].kill()
            assert_recovers(run_id, is_requeued=False)
            assert psutil.wait_procs(launcher_and_engine, 100)[1] == []
        for child_name in ("service.worker", "service.server"):
            run_id = start_blocked_run()
            service.find_child(child_name).kill()
            assert_recovers(run_id, is_requeued=True)

        run_id = start_blocked_run()
        psutil.Process(service.process.pid).suspend()  # so that it restarts nothing
        for process in find_processes(home):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_until(lambda: not find_processes(home))
    assert read_status(home)[1]["last_run"]["result"] == "crashed"
    with ServiceProcess(home, "clinic.toml", *LEAP_DAY_SCHEDULE) as service:
        assert_recovers(run_id, is_requeued=True)
        is_requested = block_source(set_source)
        with start_command(home, "train", "clinic.toml") as command:
            assert is_requested.wait(100)
            command.kill()
        wait_until(lambda: not service.api.find_runs("RUNNING"))
        service.process.kill()
        wait_until(lambda: not find_processes(home))


def test_restart_resumes_each_deployment_as_it_was_left(home, store, set_source, site):
    """`clinic` misses runs, `paused` has manual ones, `scored` is idle, and `dropped` goes."""
    Path("paused.toml").write_text(Path("clinic.toml").read_text())
    scoring = '[scoring]\nsources = "gone.csv"\ndestination = "scores.csv"'
    Path("scored.toml").write_text(
        f'id = "column 1"\nsources = "gone.csv"\n{CLINIC_SPEC}\n{scoring}'
    )
    Path("dropped.toml").write_text(f'sources = "gone.csv"\n{CLINIC_SPEC}')
    train_in_process("scored.toml", store, f"{site.url}/cases.csv")
    specs = "clinic.toml", "paused.toml", "scored.toml"
    with ServiceProcess(home, *specs, "dropped.toml", *LEAP_DAY_SCHEDULE) as service:
        api = service.api
        api.start_run("scored")
        wait_until(
            lambda: (len(api.find_runs("COMPLETED")), len(api.find_runs("FAILED"))) == (2, 3)
        )
        deployments = api.post("/deployments/filter")
        assert [each["global_concurrency_limit"]["limit"] for each in deployments] == [1] * 8
        worker = service.find_child("service.worker")
        worker.suspend()
        for hours in range(1, 13):
            due_time = (datetime.now(UTC) - timedelta(hours=hours)).isoformat()
            state = {"type": "SCHEDULED", "state_details": {"scheduled_time": due_time}}
            api.start_run("clinic", state=state)
        manual_run_ids = [api.start_run("paused", parameters={"seed": seed}) for seed in (1, 2)]
        paused_id = api.find_deployment("paused")["id"]
        api.post(f"/deployments/{paused_id}/pause_deployment")
        monitor = api.find_deployment("paused-monitor")
        schedule_path = f"/deployments/{monitor['id']}/schedules/{monitor['schedules'][0]['id']}"
        api.client.patch(schedule_path, json={"active": False}).raise_for_status()
        service.process.send_signal(signal.SIGINT)
        worker.kill()
    assert service.process.returncode == 0
    wait_until(lambda: not find_processes(home))
    assert run_command("pin", "clinic", LOGITFLOW_HOME=home).stderr == ""

    with ServiceProcess(home, *specs, *LEAP_DAY_SCHEDULE, "--timezone", "Asia/Tokyo") as service:
        api = service.api
        assert service.startup["datasets"]["clinic"]["next_run"].endswith("-02-28T15:00:00+00:00")
        runs = [api.wait_for_run(run_id) for run_id in manual_run_ids]
        assert [(run["state_type"], run["parameters"]["seed"]) for run in runs] == [
            ("COMPLETED", 1),
            ("COMPLETED", 2),
        ]
        wait_until(lambda: len(api.find_runs("COMPLETED", deployment="clinic")) == 2)
        # The loop that starts scoring runs also shows this change, so it has run by then.
        VersionStore(store, "clinic").set_pinned(False)
        wait_until(lambda: "Pinned" not in api.wait_for_status("clinic", "is live"))
        assert api.find_runs("CANCELLED", "PENDING", "RUNNING") == []
        count_query = """select deployment.name, count(flow_run.id) from deployment
            left join flow_run on deployment_id = deployment.id and not auto_scheduled group by 1"""
        assert dict(query_database(home, count_query)) == {
            "clinic": 2, "clinic-monitor": 0, "paused": 3, "paused-monitor": 0,
            "scored": 1, "scored-monitor": 0, "scored-score": 1,
        }  # fmt: skip
        assert read_status(home)[0] == 0
        exit_code, status = read_status(home, "paused")
        assert (exit_code, status["problems"]) == (
            1,
            [
                "The deployment paused is paused, so nothing is retrained.",
                "The schedule of paused-monitor is switched off, so drift is not checked.",
            ],
        )
    event_query = "select event from events where event like 'logitflow.%pinned' order by occurred"
    assert query_database(home, event_query) == [
        ("logitflow.version.pinned",),
        ("logitflow.version.unpinned",),
    ]


def test_schedule_survives_run_timeout_and_app_start_failure(home, set_source, site):
    block_source(set_source)
    options = "--time-limit", 8, "--app-port", site.server_port
    with ServiceProcess(home, "clinic.toml", *LEAP_DAY_SCHEDULE, *options) as service:
        assert service.startup["app"] is None
        assert "Try another --app-port" in next(
            line for line in service.process.stderr if "app" in line
        )
        [failed_run] = wait_until(lambda: service.api.find_runs("FAILED"))
        assert "timeout of 8 s" in failed_run["state"]["message"]
        assert query_database(home, "select name, state_type from task_run") == [
            ("download", "CRASHED")
        ]
        assert read_status(home)[0] == 1
        is_requested = block_source(set_source)
        service.api.start_run("clinic")
        assert is_requested.wait(100)


def test_port_in_use_and_invalid_schedule_are_reported_without_traceback(home, site):
    for options, message in (
        (["--port", site.server_port], "already in use"),
        (["--port", 0, "--cron", "daily"], "not a valid cron"),
    ):
        result = run_command("serve", *options, LOGITFLOW_HOME=home)
        assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (
            2,
            True,
            False,
        )


@pytest.mark.parametrize(
    ("cron", "message"), [("0 0 2 * * *", "over five fields"), ("0 2 31 2 *", "matches no date")]
)
def test_schedule_that_prefect_would_misread_is_rejected(store, cron, message):
    with pytest.raises(LogitflowError, match=message):
        validate_schedule(plan_deployments(["horse-colic"], store, cron, None, None, 60))
