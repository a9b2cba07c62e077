"""The status, and the manual changes that Prefect is sent, from records and with no server."""

import shutil
import sys
from datetime import UTC, datetime, timedelta

import pytest
from support import make_clinic_frame, run_command, train_in_process, write_dataset

from logitflow.orchestration.run_records import RunRecord, RunRecords
from logitflow.orchestration.status import read_status
from logitflow.orchestration.sync import list_manual_changes
from logitflow.store.history import HistoryEntry
from logitflow.store.versions import VersionStore


@pytest.fixture(scope="module")
def held_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("held")
    for row_count in (300, 150):
        train_in_process(write_dataset(directory, make_clinic_frame(300)[:row_count]), directory)
    return VersionStore(directory, "clinic")


def build_records(*states):
    """Return one training run for each (type, name) in `states`, all later than the hold."""
    times = (datetime.now(UTC) + timedelta(seconds=index) for index in range(len(states)))
    return RunRecords(
        [
            RunRecord("train", *state, "", time, time, {}, {}, is_deployed=True, is_command=False)
            for state, time in zip(states, times, strict=True)
        ]
    )


@pytest.mark.parametrize(
    ("states", "expected_result", "is_hold_open"),
    [
        ([("FAILED", "Held")], "held", True),
        ([("FAILED", "Held"), ("CANCELLED", "Cancelled")], "held", True),
        ([("FAILED", "Held"), ("FAILED", "Failed")], "failed", True),
        ([("FAILED", "Held"), ("COMPLETED", "Unchanged")], "unchanged", False),
    ],
)
def test_hold_is_open_until_a_run_succeeds(held_store, states, expected_result, is_hold_open):
    status = read_status(held_store, build_records(*states))
    assert status.runs.last_run.result == expected_result
    assert (bool(status.hold_entry), bool(status.problems)) == (is_hold_open, is_hold_open)


def test_deleted_version_is_not_offered_for_promotion(held_store, store):
    shutil.copytree(held_store.directory, store / "clinic")
    version_store = VersionStore(store, "clinic")
    shutil.rmtree(version_store.get_latest_version().directory)
    assert read_status(version_store, RunRecords()).hold_entry is None


def test_unusable_external_api_is_a_problem(held_store, site, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", f"{site.url}/api")
    monkeypatch.setenv("PREFECT_API_KEY", "key")
    status = read_status(held_store)
    assert status.live
    assert "cannot be used (404)" in status.problems[0]
    assert site.requests[0].headers["Authorization"] == "Bearer key"


def test_status_and_notification_import_neither_prefect_nor_numba(held_store):
    script = f"""if True:
        import sys
        from logitflow.orchestration.status import VersionStore, read_status
        from logitflow.service.notification import notify_prefect
        store = VersionStore("{held_store.directory.parent}", "clinic")
        assert read_status(store, must_score=True).live and not notify_prefect(store)
        print({{"prefect", "numba"}} & sys.modules.keys())"""
    assert run_command("-c", script, program=sys.executable).stdout == "set()\n"


def test_each_command_is_one_manual_change():
    def build_entry(action, version_id, reason="", user="ann"):
        return HistoryEntry("2027-01-01", action, version_id, reason, True, version_id, None, user)

    history = [
        build_entry("pinned", "V1", user=None),
        build_entry("promoted", "V3"),
        build_entry("promoted", "V4"),
        build_entry("rolled back", "V3", "From V3 and V4."),
        build_entry("rolled back", "V2", "From V3 and V4."),
        build_entry("rolled back", "V1", "From V2."),
    ]
    assert [entry.version for entry in list_manual_changes(history)] == ["V3", "V4", "V2", "V1"]
