"""A store that commit 1dfad7a wrote gives the output that it gave then. See format-2/README.md."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from rewording import update_wording
from support import invoke_command, run_command, snapshot_directory, train_in_process

import logitflow
from logitflow.gate.checks import CHECKS
from logitflow.store.history import find_pin
from logitflow.store.versions import VersionStore

FORMAT_2 = Path(__file__).with_name("format-2")
RECORDED_COMMANDS = json.loads(update_wording((FORMAT_2 / "expected/commands.json").read_text()))
PREFECT_COMMANDS = ("train", "monitor", "status")
PARTIAL_CASES = {
    "clinic": {"pulse": 120, "smoker": "yes"},
    "loans": {"debt": "60%"},
    "survey": {"children": 3},
}


@pytest.fixture(autouse=True)
def _copy_store(tmp_path):
    shutil.copytree(FORMAT_2, tmp_path, dirs_exist_ok=True)


def flatten_json(value, path=()):
    """Return every leaf by its path. An empty list or object is a leaf."""
    if not value or not isinstance(value, dict | list):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    leaves = {}
    for key, child in children:
        leaves |= flatten_json(child, (*path, key))
    return leaves


def apply_intended_changes(recorded, actual):
    """Return the recorded output and exit code, with the only differences that are intended."""
    command, dataset = recorded["arguments"].split()[:2]
    output = recorded["output"]
    if command == "versions":  # each reason is the version's own, and not that of a manual move
        manifests = [json.loads(Path(row["path"], "manifest.json").read_text()) for row in output]
        reasons = [update_wording(manifest["reason"]) for manifest in manifests]
        return [row | {"reason": reason} for row, reason in zip(output, reasons, strict=True)], 0
    if command == "predict" and any(" with " in (row["reasons"] or "") for row in output):
        pairs = zip(output, actual, strict=True)  # a pair's reason is divided between its features
        return [row | {"reasons": actual_row["reasons"]} for row, actual_row in pairs], recorded[
            "exit_code"
        ]
    if command == "monitor":  # new keys
        rows = zip(output["columns"], actual["columns"], strict=True)
        columns = [row | {"psi": actual_row["psi"]} for row, actual_row in rows]
        for row, actual_row in zip(columns, actual["columns"], strict=True):
            if row["column"] == "age":  # it is in a pair, so it is now mapped by value
                row["moves_risks"] = actual_row["moves_risks"]
        added = {"tested": ["features", "outcomes"], "served": None, "columns": columns}
        if output["performance"]:
            new_metrics = {
                key: actual["performance"][key] for key in ("ranking", "precision_recall")
            }
            added["performance"] = output["performance"] | new_metrics
        return output | added | {"estimated": actual["estimated"]}, recorded["exit_code"]
    if command in ("promote", "rollback"):  # new keys
        return output | {"user": "ada", "note": ""}, 0
    if command == "status":  # its last move is a rollback, and its alarm affects predictions
        assert dataset == "clinic"
        output = output | {"last_score": None}
        pin = {
            "version": output["live"],
            "time": "2027-01-08T05:35:45+00:00",
            "age_seconds": actual["pin"]["age_seconds"],
            "reason": "Rolled back manually from 20270108T053539Z.",
            "user": None,
            "note": "",
        }
        alarm = f"A drift alarm against {output['live']} affects predictions."
        problems = [f"{alarm} {output['drift']['reason']}"]
        return output | {"ok": False, "pin": pin, "waiting": None, "problems": problems}, 1
    return output, recorded["exit_code"]


def parametrize_command(recorded):
    needs_prefect = recorded["arguments"].startswith(PREFECT_COMMANDS)
    marks = [pytest.mark.integration] if needs_prefect else []
    return pytest.param(recorded, id=recorded["arguments"], marks=marks)


@pytest.mark.parametrize("recorded", list(map(parametrize_command, RECORDED_COMMANDS)))
def test_command_output_equals_recorded_output(recorded, tmp_path, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ada")
    arguments = [*recorded["arguments"].split(), "--json"]
    for path in tmp_path.glob("clinic-*.csv"):  # each batch was exported on its last row's date
        os.utime(path, (0, pd.Timestamp("2026-06-08").timestamp()))
    if arguments[0] in PREFECT_COMMANDS:
        result = run_command(*arguments)
        exit_code = result.returncode
    else:
        result = invoke_command(*arguments)
        exit_code = result.exit_code
    output = json.loads(update_wording(result.stdout).replace(f"{tmp_path}/", ""))
    if arguments[0] == "train":
        assert output.pop("checks") == []  # a newer key; nothing is trained
    expected_output, expected_exit_code = apply_intended_changes(recorded, output)
    actual, expected = flatten_json(output), flatten_json(expected_output)
    # These name the moment of the call.
    for path in [("time",), ("path",)] if arguments[0] == "monitor" else [("time",)]:
        if path in expected:
            expected[path] = actual[path]
    assert exit_code == expected_exit_code
    assert actual == {path: pytest.approx(leaf, abs=1e-9) for path, leaf in expected.items()}


@pytest.mark.parametrize(
    "path", sorted(FORMAT_2.glob("expected/explain-*.csv")), ids=lambda path: path.stem
)
def test_explain_equals_recorded_contributions(path):
    _, dataset, version_id = path.stem.split("-")
    model = logitflow.load(dataset, version=version_id)
    inputs = f"{dataset}-cases.csv", PARTIAL_CASES[dataset]
    actual = pd.concat(map(model.explain, inputs), ignore_index=True)
    pd.testing.assert_frame_equal(actual, pd.read_csv(path), atol=1e-12, rtol=0)


def test_rollback_and_holds_still_apply(store):
    before = snapshot_directory(store)
    pd.read_csv("clinic.csv")[:700].to_csv("clinic-held.csv", index=False)
    pd.read_csv("loans.csv")[:400].to_csv("loans-pruned.csv", index=False)
    results = [
        train_in_process("clinic.toml", store),
        train_in_process("clinic.toml", store, "clinic-held.csv"),
        train_in_process("loans.toml", store, "loans-pruned.csv"),
        train_in_process("survey.toml", store, optimizer="improved-sga"),
    ]
    assert [(result.status, result.version) for result in results] == [
        ("unchanged", "20270108T053515Z"),
        ("held", "20270108T053532Z"),
        ("held", "20270108T053636Z"),
        ("held", "20270108T053702Z"),
    ]
    assert snapshot_directory(store) == before


def test_store_whose_last_move_is_a_rollback_opens_as_pinned(store):
    pins = {name: find_pin(VersionStore(store, name).read_history()) for name in PARTIAL_CASES}
    assert [name for name in pins if pins[name]] == ["clinic"]


def test_stored_digests_identify_training_rows(store):
    """The live version was trained on the first 1,500 rows, all mature by the 1,600th."""
    frame = pd.read_csv("clinic.csv")
    drift = logitflow.load("clinic", store).drift(pd.concat([frame[1000:1400], frame[1600:]]))
    assert drift.untested.trained_on == 400


def test_training_adds_a_version_and_rewrites_none(store):
    before = snapshot_directory(store / "loans/versions")
    result = train_in_process("loans.toml", store, force=True)
    assert (result.status, VersionStore(store, "loans").get_live_id()) == (
        "promoted",
        result.version,
    )
    assert snapshot_directory(store / "loans/versions").items() > before.items()


def test_effects_are_matched_with_those_of_a_new_version(store):
    old_id = VersionStore(store, "loans").get_live_id()
    new_id = train_in_process("loans.toml", store, force=True).version
    result = invoke_command("compare", "loans", "--old", old_id, "--new", new_id, "--json")
    effects = json.loads(result.stdout)["weights"]
    assert any(effect["contrast"].startswith("not measured") for effect in effects)
    assert all(effect["standard_errors"] is not None for effect in effects)


def test_new_manifest_stores_every_check_and_an_old_one_has_none(store):
    versions = VersionStore(store, "loans")
    assert versions.get_version().manifest.checks == ()
    result = train_in_process("loans.toml", store, force=True)
    assert len(result.checks) == len(CHECKS)
    assert versions.get_version(result.version).manifest.checks == result.checks
