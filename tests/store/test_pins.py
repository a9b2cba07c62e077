"""Pins, approval, and commands that wait for the lock while another changes the store."""

import json
import shutil
from pathlib import Path

import pytest
from support import (
    CLINIC_SPEC,
    invoke_command,
    make_clinic_frame,
    train_in_process,
    write_dataset,
)

from logitflow.store.history import find_pin
from logitflow.store.versions import VersionStore

pytestmark = pytest.mark.integration

FRAME = make_clinic_frame(500)
APPROVAL_SPEC = f"{CLINIC_SPEC}\n[gate]\napproval = true\n"


@pytest.fixture
def train_rows(tmp_path, store):
    def train(row_count, spec=CLINIC_SPEC, **options):
        path = write_dataset(tmp_path, FRAME[:row_count], 'shape = "linear"\npairs = []', spec)
        return train_in_process(path, store, epochs=1, **options)

    return train


@pytest.fixture
def version_store(store):
    return VersionStore(store, "clinic")


def list_statuses():
    return [
        row["status"] for row in json.loads(invoke_command("versions", "clinic", "--json").stdout)
    ]


def test_rollback_lasts_until_unpin(train_rows, version_store, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ada")
    first, _ = train_rows(300), train_rows(400)
    assert "is pinned" in invoke_command("rollback", "clinic", "--note", "Bad export").stdout
    waiting = train_rows(401, report=True)
    assert (waiting.status, "was pinned on" in waiting.reason) == ("waiting", True)
    assert "**waiting** for a manual promotion" in Path(waiting.path, "report.md").read_text()
    repeated = train_rows(401)
    assert (repeated.version, repeated.reason) == (waiting.version, waiting.reason)
    assert train_rows(401, force=True).status == "waiting"
    assert train_rows(100).status == "held"
    listing = invoke_command("versions", "clinic").stdout
    assert "User: ada. Note: Bad export" in listing
    assert first.reason in listing

    assert invoke_command("unpin", "clinic").exit_code == 0
    assert version_store.get_live_id() == first.version
    assert train_rows(401).status == "promoted"
    assert list_statuses() == ["replaced", "rolled back", *["superseded"] * 2, "held", "live"]
    assert train_rows(400).status == "unchanged"  # the rolled-back export


def test_run_after_unpin_checks_even_the_rolled_back_export(train_rows, version_store):
    train_rows(300), train_rows(400)
    version_store.roll_back()
    version_store.set_pinned(False)
    assert train_rows(400).status == "promoted"


@pytest.mark.parametrize("lost_names", ["history.jsonl", "live", "history.jsonl live"])
def test_pin_survives_lost_files(train_rows, version_store, lost_names):
    first = train_rows(300)
    pin = version_store.set_pinned(True, "Audit")
    for name in lost_names.split():
        (version_store.directory / name).unlink()
    assert train_rows(310).status == "waiting"
    assert (version_store.get_live_id(), find_pin(version_store.read_history())) == (
        first.version,
        pin,
    )


def test_pin_is_inferred_from_a_waiting_version_if_both_histories_are_lost(
    train_rows, version_store
):
    train_rows(300)
    version_store.set_pinned(True)
    train_rows(310)
    for path in version_store.directory.glob("history*"):
        path.unlink()
    assert train_rows(320).status == "waiting"


def test_force_lifts_a_pin_only_if_no_version_is_intact(train_rows, version_store):
    first, second = train_rows(300), train_rows(400)
    version_store.set_pinned(True)
    shutil.rmtree(second.path)
    waiting = train_rows(400, force=True)
    assert waiting.status == "waiting"
    shutil.rmtree(first.path)
    Path(waiting.path, "model.json").unlink()
    assert train_rows(400, force=True).status == "promoted"
    assert find_pin(version_store.read_history()) is None


def test_approval_applies_to_the_first_version_and_keeps_the_reference(train_rows, version_store):
    first = train_rows(300, APPROVAL_SPEC)
    assert (first.status, train_rows(300, APPROVAL_SPEC).version) == ("waiting", first.version)
    assert (
        "waiting for approval" in invoke_command("predict", "clinic", "--case", "pulse=80").stderr
    )
    version_store.promote(first.version)
    assert train_rows(300, APPROVAL_SPEC).status == "unchanged"
    train_rows(305, APPROVAL_SPEC)
    third = train_rows(310, APPROVAL_SPEC)
    assert f"{first.version} (10 so far)" in third.reason
    version_store.promote(third.version)
    assert f"{first.version} (15 so far)" in train_rows(315, APPROVAL_SPEC).reason
    assert list_statuses() == ["replaced", "superseded", "live", "waiting"]


def test_rollback_from_a_replaced_version_undoes_later_promotions(train_rows):
    _, second, _ = train_rows(300), train_rows(400), train_rows(410)
    assert invoke_command("rollback", "clinic", "--from", second.version).exit_code == 0
    assert list_statuses() == ["live", "rolled back", "rolled back"]
    repeated = invoke_command("rollback", "clinic", "--from", second.version)
    assert (repeated.exit_code, "nothing was changed" in repeated.stderr) == (2, True)
