"""Promotions, rollbacks and comparisons, and what happens when a stored file is corrupt."""

import json
import shutil
import stat

import pytest
from support import (
    invoke_command,
    make_clinic_frame,
    snapshot_directory,
    train_in_process,
    write_dataset,
)

import logitflow
from logitflow.gate import candidate
from logitflow.store.versions import VersionStore

pytestmark = pytest.mark.integration

FRAME = make_clinic_frame(600)


@pytest.fixture
def train_rows(tmp_path, store):
    return lambda row_count, **options: train_in_process(
        write_dataset(tmp_path, FRAME[:row_count]), store, epochs=5, **options
    )


def run_json_command(*arguments):
    return json.loads(
        invoke_command(*arguments[:1], "clinic.toml", *arguments[1:], "--json").stdout
    )


def test_rollbacks_go_back_in_order_and_are_in_the_history(train_rows, store):
    first, second, third, held = (
        train_rows(row_count).version for row_count in (300, 400, 500, 200)
    )
    assert [run_json_command("rollback")["version"] for _ in range(2)] == [second, first]
    assert invoke_command("rollback", "clinic").exit_code == 2
    run_json_command("promote", "--version", held)
    assert [v["status"] for v in run_json_command("versions")] == [
        "replaced",
        "rolled back",
        "rolled back",
        "live",
    ]
    assert logitflow.load("clinic.toml").version == held
    assert logitflow.load("clinic", version=third).version == third
    entries = [
        json.loads(line) for line in (store / "clinic/history.jsonl").read_text().splitlines()
    ]
    assert [entry["action"] for entry in entries] == [
        *["promoted"] * 3,
        "held",
        *["rolled back"] * 2,
        "promoted",
    ]
    assert all(entry["reason"] and entry["time"].endswith("+00:00") for entry in entries)


def test_next_run_does_not_undo_a_rollback(train_rows, store, monkeypatch):
    first, _ = train_rows(300), train_rows(400)
    run_json_command("rollback")
    assert (train_rows(400).status, train_rows(400).version) == ("unchanged", first.version)
    monkeypatch.setattr(candidate, "installed", lambda package: "99")
    assert "which was rolled back" in train_rows(400).reason
    assert VersionStore(store, "clinic").get_live_id() == first.version
    assert train_rows(401).status == "waiting"


def test_compare_shows_data_settings_metrics_and_effects(train_rows):
    old, new = train_rows(300), train_rows(500, seed=3)
    diff = run_json_command("compare", "--old", old.version, "--new", new.version)
    assert (diff["cases"], diff["settings"]) == ([300, 500], ["seed from 0 to 3"])
    assert diff["sources"] == ["clinic.csv changed"]
    assert {effect["column"] for effect in diff["weights"]} == set(FRAME) - {"outcome"}
    assert "Log loss" in invoke_command(
        "compare", "clinic", "--old", old.version, "--new", new.version
    ).stdout.replace("log", "Log")


def test_only_the_owner_can_read_the_digests(train_rows, store):
    train_rows(300)
    private = store / "clinic/private"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (private, *private.iterdir())] == [
        0o700,
        0o600,
        0o600,
    ]


@pytest.mark.parametrize("name", ["model.json", "manifest.json", "weights.json"])
def test_corrupt_file_is_named_and_rollback_recovers(train_rows, store, name):
    first, second = train_rows(300), train_rows(400)
    path = store / "clinic/versions" / second.version / name
    path.chmod(0o644)
    path.write_text(path.read_text().replace("pulse", "pulsa", 1))
    listing = invoke_command("versions", "clinic")
    assert (listing.exit_code, f"{path} is corrupt" in listing.stderr) == (1, True)
    if name != "weights.json":
        assert (
            f"{path} is corrupt" in invoke_command("predict", "clinic", "--case", "pulse=80").stderr
        )
    assert run_json_command("rollback")["version"] == first.version
    assert invoke_command("promote", "clinic", "--version", second.version).exit_code == 2
    assert train_rows(500).status == "waiting"


def test_versions_reports_a_missing_live_version(train_rows):
    _, live = train_rows(300), train_rows(400)
    shutil.rmtree(live.path)
    listing = invoke_command("versions", "clinic")
    assert (listing.exit_code, live.version in listing.stderr) == (1, True)
    assert "`logitflow rollback`" in listing.stderr


def test_store_of_a_newer_format_is_rejected_and_unchanged(train_rows, store):
    path = store / "clinic/versions" / train_rows(300).version / "manifest.json"
    path.chmod(0o644)
    path.write_text(json.dumps({"format": 99}))
    before = snapshot_directory(store)
    for arguments in (["versions"], ["predict", "--case", "pulse=80"], ["rollback"]):
        assert "Upgrade logitflow" in invoke_command(*arguments, "clinic").stderr
    with pytest.raises(logitflow.LogitflowError, match="format 99"):
        train_rows(400)
    assert snapshot_directory(store) == before


@pytest.mark.parametrize("version", ["../../..", "nonsense"])
def test_version_option_accepts_only_an_id(train_rows, version):
    train_rows(300)
    assert "has no version" in invoke_command("promote", "clinic", "--version", version).stderr


def test_missing_reference_version_requires_force(train_rows, store):
    first, _ = train_rows(300), train_rows(305)
    shutil.rmtree(first.path)
    with pytest.raises(logitflow.LogitflowError, match="pass --force"):
        train_rows(310)
    assert "cannot be compared" in train_rows(310, force=True).reason
    assert train_rows(315).status == "promoted"
