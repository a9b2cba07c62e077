"""`status` after failures, and home directories that are unusual, corrupt or large."""

import json
import shutil
import sqlite3
import threading
import uuid
from contextlib import closing

import pytest
from prefect.utilities.names import generate_slug
from services import find_database_files_containing, query_database, start_command
from support import make_clinic_frame, run_command, wait_until, write_dataset

from logitflow.orchestration.external_api import has_external_api
from logitflow.orchestration.pipeline import is_generated_name
from logitflow.service import database

pytestmark = pytest.mark.integration

FUTURE_TIME = "'2099-01-01 00:00:00.000000'"


@pytest.fixture(scope="module")
def trained_snapshot(tmp_path_factory):
    """Train in a home whose path is invalid in a URL, with a SOCKS proxy and no writable HOME."""
    directory = tmp_path_factory.mktemp("trained")
    home = directory / "what? 100%"
    environment = {"ALL_PROXY": "socks5://127.0.0.1:9", "HOME": "/dev/null/none"}
    environment["NUMBA_CACHE_LOCATOR_CLASSES"] = "UserProvidedCacheLocator,UserWideCacheLocator"
    result = run_command(
        "train",
        write_dataset(directory, make_clinic_frame(200)),
        cwd=directory,
        LOGITFLOW_HOME=home,
        **environment,
    )
    assert result.returncode == 0, result.stderr
    return directory, home, shutil.copytree(directory, tmp_path_factory.mktemp("copy") / "trained")


@pytest.fixture
def trained(trained_snapshot):
    """Restore the snapshot, since the tests modify it and may run in any order."""
    directory, home, snapshot = trained_snapshot
    shutil.rmtree(directory)
    shutil.copytree(snapshot, directory)
    return directory, home


def read_status(directory, home):
    result = run_command("status", "clinic", "--json", cwd=directory, LOGITFLOW_HOME=home)
    return result.returncode, json.loads(result.stdout)


def execute_script(home, script):
    with closing(sqlite3.connect(home / "prefect/prefect.db")) as connection:
        connection.executescript(script)


def test_killed_run_is_reported_despite_run_with_future_timestamp(trained, site):
    directory, home = trained
    assert read_status(directory, home)[0] == 0
    execute_script(
        home,
        f"update flow_run set start_time = {FUTURE_TIME}, expected_start_time = {FUTURE_TIME}",
    )
    site.pages["/slow.csv"] = lambda handler: threading.Event().wait(20)
    with start_command(
        home, "train", "clinic.toml", "--source", f"{site.url}/slow.csv", cwd=directory
    ) as process:
        wait_until(lambda: site.requests)
        process.kill()
    exit_code, status = read_status(directory, home)
    assert (exit_code, status["last_run"]["result"]) == (1, "crashed")


def test_run_with_invalid_spec_is_reported_as_failed(trained):
    directory, home = trained
    spec = (directory / "clinic.toml").read_text()
    (directory / "clinic.toml").write_text(spec + "oops = [")
    assert run_command("train", "clinic.toml", cwd=directory, LOGITFLOW_HOME=home).returncode == 2
    (directory / "clinic.toml").write_text(spec)
    exit_code, status = read_status(directory, home)
    assert (exit_code, status["last_run"]["result"]) == (1, "failed")


def test_only_generated_run_names_are_recognized():
    assert [name for _ in range(500) if not is_generated_name(name := generate_slug(2))] == []
    assert not any(
        map(is_generated_name, ["retry-otter", "colic-horse", "brave-attempt", "my try"])
    )


def test_trim_keeps_latest_runs_and_all_runs_of_other_flows(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("LOGITFLOW_HOME", str(home := tmp_path / "home"))
    (home / "prefect").mkdir(parents=True)
    with closing(sqlite3.connect(trained[1] / "prefect/prefect.db")) as connection:
        connection.execute("vacuum into ?", [str(home / "prefect/prefect.db")])
    [(flow_id, tags)] = query_database(home, "select distinct flow_id, tags from flow_run")
    other_flow_id = uuid.uuid4()
    original_keys = query_database(home, "select key from artifact where key not null order by key")
    inserts = [
        "insert into flow_run (name, flow_id, tags, state_type) "
        f"values ('{index}', '{run_flow_id}', '{tags}', 'COMPLETED');"
        for index in range(database.MAX_RUN_COUNT + 50)
        for run_flow_id in (flow_id, other_flow_id)
    ]
    execute_script(
        home,
        f"begin; insert into flow (id, name) values ('{other_flow_id}', 'other');"
        f"{''.join(inserts)} commit",
    )
    (home / "worker.log").write_bytes(bytes(5_000_000))
    database.trim_home()
    count_query = "select count(*), min(0 + name) from flow_run group by flow_id order by 1"
    assert query_database(home, count_query) == [
        (database.MAX_RUN_COUNT, 50),
        (database.MAX_RUN_COUNT + 50, 0),
    ]
    assert query_database(home, "select count(*) from log union select count(*) from task_run") == [
        (0,)
    ]
    assert query_database(home, "select key from artifact order by key") == original_keys
    assert (home / "worker.log").stat().st_size == 0


def test_trim_identifies_artifacts_by_metadata_or_legacy_description(trained, monkeypatch):
    _, home = trained
    monkeypatch.setenv("LOGITFLOW_HOME", str(home))
    [(metadata,)] = query_database(
        home, "select metadata_ from artifact where key = 'clinic-report'"
    )
    rows = [
        ("current", "Any", metadata),
        ("legacy", "Version 1, held", "null"),
        ("other", "Any", "null"),
    ]
    inserts = [f"insert into artifact (key, description, metadata_) values {row};" for row in rows]
    execute_script(home, "".join(inserts * 25))
    execute_script(home, """update flow_run set job_variables = '{"env": {"KEY": "hunter2"}}'""")
    database.trim_home()
    counts = dict(query_database(home, "select key, count(*) from artifact group by key"))
    assert (counts["current"], counts["legacy"], counts["other"]) == (20, 20, 25)
    assert find_database_files_containing(home, "hunter2") == []  # a finished run's job variables


def test_run_of_release_0_2_is_reported_without_its_live_version_line(trained):
    directory, home = trained
    expected = read_status(directory, home)[1]["last_run"]
    assert expected["result"] == "promoted"
    assert "\n" not in expected["message"]
    execute_script(
        home,
        """update flow_run set labels = '{}';
        update flow_run_state set message = replace(message, 'when this run ended', 'version')""",
    )
    assert read_status(directory, home)[1]["last_run"] == expected


def test_corrupt_database_is_reported(trained, tmp_path):
    home = tmp_path / "home"
    (home / "prefect").mkdir(parents=True)
    (home / "prefect/migrated").write_bytes((trained[1] / "prefect/migrated").read_bytes())
    (home / "prefect/prefect.db").write_bytes(b"garbage" * 1000)
    result = run_command("train", LOGITFLOW_HOME=home)
    assert (result.returncode, "database is corrupt" in result.stderr) == (2, True), result.stderr
    result = run_command("status", LOGITFLOW_HOME=home)
    assert (result.returncode, "database is corrupt" in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("prefect.toml", 'api = {url = "URL"}'),
        ("pyproject.toml", '[tool.prefect.api]\nurl = "URL"'),
    ],
)
def test_api_in_settings_file_is_detected(tmp_path, name, text):
    assert not has_external_api()
    (tmp_path / name).write_text(text.replace("URL", "http://127.0.0.1:9/api"))
    assert has_external_api()
