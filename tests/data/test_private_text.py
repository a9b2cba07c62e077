"""Nothing that is published names a value that fewer than 5 people have."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import (
    CLINIC_SPEC,
    invoke_command,
    load_data,
    make_clinic_frame,
    make_numeric_spec,
    train_in_process,
    write_dataset,
)

import logitflow
from logitflow.app.openapi import build_openapi_document
from logitflow.errors import DataError
from logitflow.flows.monitor import run_monitoring_steps
from logitflow.store.versions import VersionStore

NAME = "Quillfeather"
SECRET = f"Ada {NAME} hepatitis"
OPEN_SPEC = CLINIC_SPEC.replace('"west"] }', '"west"], open = true }')


def infer_spec_text(frame, target="outcome", **csv_options):
    frame.to_csv("cases.csv", index=False, **csv_options)
    result = invoke_command("init", "cases.csv", "--target", target, "--event", "ill")
    assert result.exit_code == 0, result.output
    return Path("cases.toml").read_text()


@pytest.mark.integration
def test_stray_text_is_in_no_public_file(store):
    frame = make_clinic_frame(400).astype(object).assign(smoker=["yes", "no"] * 200)
    frame.loc[3, ["ward", "smoker", "pulse"]] = SECRET
    frame.loc[4:5, "grade"] = SECRET, f"Bo {NAME}"
    frame.loc[6, "weight"] = f"#{NAME}"
    spec_text = infer_spec_text(frame)
    assert NAME not in spec_text
    Path("cases.toml").write_text(f'subgroups = ["ward", "site"]\n{spec_text}')
    frame["site"] = [SECRET] * 4 + ["a", "b"] * 198
    frame[SECRET] = [1] + [None] * 399
    frame.to_csv("cases.csv", index=False)
    assert train_in_process("cases.toml", store, report=True, epochs=2).status == "promoted"
    batch = make_clinic_frame(200, seed=1).assign(smoker="no", site="a")
    batch.loc[:3, ["ward", "site", "outcome"]] = SECRET
    batch.to_csv("batch.csv", index=False)
    run_monitoring_steps("cases.toml", VersionStore(store, "cases"), ["batch.csv"])

    paths = [path for path in store.rglob("*.*") if path.is_file() and "private" not in path.parts]
    assert {"model.json", "report.html", "drift.json"} <= {path.name for path in paths}
    assert not [path for path in paths if NAME.lower().encode() in path.read_bytes().lower()]
    live_model = logitflow.load("cases", store)
    assert NAME not in json.dumps(build_openapi_document(live_model.model))
    blank_row = frame[3:4].assign(ward=None, smoker=None, pulse=None)
    actual, expected = (live_model.predict(row).iloc[0, 0] for row in (frame[3:4], blank_row))
    assert actual == expected


@pytest.mark.parametrize(
    ("settings", "columns", "is_named"),
    [
        ("", {}, True),
        ('group = "patient"', {"patient": np.arange(300) // 2}, False),
        ("", {"outcome": [None] + ["ill", "well", "ill"] * 99 + ["ill"] * 2}, False),
        ('count = "n"', {"n": 10}, True),
        ('count = "n"', {"n": [0] + [10] * 299}, False),
    ],
)
def test_new_level_needs_five_people_in_the_training_rows(tmp_path, settings, columns, is_named):
    frame = make_clinic_frame(300).assign(**columns)
    frame.loc[:4, "ward"], frame.loc[290:, "ward"] = SECRET, "zone 2"
    data, _ = load_data(write_dataset(tmp_path, frame, settings, OPEN_SPEC))
    assert (NAME in f"{data.spec}{data.row_accounting}") == is_named
    levels = list(data.spec.columns["ward"].levels)
    wards = [np.nan if np.isnan(i) else levels[int(i)] for i in data.feature_columns["ward"]]
    expected = frame["ward"].where(frame["ward"].isin(levels))[data.row_indices]
    assert pd.Series(wards, expected.index).equals(expected)
    assert "zone 2" in levels


def test_init_counts_one_patient_once():
    frame = make_clinic_frame(600).astype(object).assign(patient_id=np.arange(600) // 6)
    frame.loc[:5, ["ward", "pulse"]] = SECRET
    assert NAME not in infer_spec_text(frame)
    assert len(load_data("cases.toml")[0].outcome) == 600


def test_init_does_not_name_the_level_of_one_counted_row():
    table = (
        make_clinic_frame(900)[["ward", "grade", "outcome"]].value_counts().reset_index(name="n")
    )
    table.loc[0, "ward"] = SECRET
    assert NAME not in infer_spec_text(table)
    data, _ = load_data("cases.toml")
    assert sorted(data.spec.columns["ward"].levels) == ["east", "north", "south"]


def test_init_does_not_take_a_data_row_for_the_header():
    frame = make_clinic_frame(300).assign(note=[SECRET] + [None] * 299)
    assert NAME not in infer_spec_text(frame, frame["outcome"][0], header=False)


def test_open_number_rejects_a_changed_format(tmp_path):
    frame = make_clinic_frame(300).assign(marker="see chart")
    spec = CLINIC_SPEC.replace("marker = {}", "marker = { open = true }")
    with pytest.raises(DataError, match="is not a number"):
        load_data(write_dataset(tmp_path, frame, spec=spec))


@pytest.mark.integration
def test_report_does_not_name_a_level_or_token_that_was_removed_from_the_spec(tmp_path, store):
    frame = make_clinic_frame(300)
    spec = CLINIC_SPEC.replace('"west"', '"J. Doe"').replace(
        "marker = {}", 'marker = { missing = ["J. Doe"] }'
    )
    train_in_process(write_dataset(tmp_path, frame, spec=spec), store, epochs=1)
    result = train_in_process(write_dataset(tmp_path, frame), store, report=True, epochs=1)
    report = Path(result.path, "report.md").read_text()
    assert ("ward.levels" in report, "Doe" in report) == (True, False)


@pytest.mark.integration
def test_frequency_table_that_grows_past_the_row_budget_has_not_shrunk(tmp_path, store):
    frame = pd.DataFrame({"a": [0, 0, 1, 1] * 2, "b": [0, 1] * 4, "y": [0] * 4 + [1] * 4})
    counts = np.array([5000, 3000, 2500, 1000, 1000, 1500, 2000, 3000])
    for factor in (1, 1.1):  # the total passes 20,000, so each row stands for two cases
        export = frame.assign(n=(counts * factor).astype(int))
        spec_path = write_dataset(tmp_path, export, 'count = "n"', make_numeric_spec(frame))
        result = train_in_process(spec_path, store, epochs=1)
        assert result.status == "promoted", result.reason
