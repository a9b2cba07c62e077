import json

import numpy as np
import pytest
from support import CLINIC_SPEC, invoke_command, load_data, make_clinic_frame, write_dataset

from logitflow.errors import DataError


def test_bundled_colic_data_equals_uci_file(reference):
    bundled, original = (
        load_data("horse-colic")[0],
        load_data("horse-colic", reference / "horse-colic.data")[0],
    )
    np.testing.assert_array_equal(bundled.values, original.values)
    np.testing.assert_array_equal(bundled.outcome, original.outcome)
    np.testing.assert_array_equal(bundled.groups, original.groups)


def test_colic_cleaning_rules_are_applied_and_counted(reference):
    table = load_data(
        "horse-colic-full", *(reference / f"horse-colic.{suffix}" for suffix in ("data", "test"))
    )[0]
    accounting, columns = (
        table.row_accounting,
        dict(zip(table.spec.features, table.values.T, strict=True)),
    )
    assert (
        accounting.input_row_count,
        accounting.unlabeled_count,
        accounting.event_count,
        accounting.group_count,
    ) == (
        368,
        2,
        225,
        366 - 22,
    )
    assert ("total_protein", "converted from g/L", 98) in accounting.changes
    assert ("capillary_refill", "3 read as missing", 2) in accounting.changes
    assert np.nanmax(columns["total_protein"]) == 13
    assert len(columns) == 20
    # The fourth horse is coded 9 for age, and 2 for over a litre of reflux: the top of its scale.
    assert (columns["age"][3], columns["nasogastric_reflux"][3]) == (1, 2)


def test_one_error_lists_all_invalid_values(tmp_path):
    frame = make_clinic_frame(40).astype(object)
    frame.loc[0, "pulse"], frame.loc[0, "weight"], frame.loc[5, "ward"] = 880, "heavy", "nort"
    frame.loc[7, "outcome"], frame.loc[8, "marker"] = "unsure", "inf"
    result = invoke_command("validate", write_dataset(tmp_path, frame), "--json")
    assert result.exit_code == 2
    assert result.stderr.splitlines()[:-1] == [
        "clinic.csv: 5 cells cannot be used",
        '  line 2, weight: "heavy" is not a number',
        "  line 2, pulse: 880 is outside 0–300",
        '  line 7, ward: "nort" is not a level; did you mean "north"?',
        '  line 9, outcome: "unsure" is not a level ("well" or "ill")',
        '  line 10, marker: "inf" is not a number',
    ]
    assert [error["line"] for error in json.loads(result.stdout)["faults"]] == [2, 2, 7, 9, 10]


def test_max_bad_rows_excludes_invalid_rows(tmp_path):
    frame = make_clinic_frame(100)
    frame.loc[[3, 4], "pulse"] = 880
    frame.loc[9, ["outcome", "pulse"]] = None, 880
    table = load_data(write_dataset(tmp_path, frame, "max_bad_rows = 0.03"))[0]
    assert (
        table.row_accounting.row_count,
        table.row_accounting.invalid_row_count,
        table.row_accounting.unlabeled_count,
    ) == (97, 2, 1)
    assert table.row_accounting.validation_errors[0] == (
        "clinic.csv",
        5,
        "pulse",
        "is outside 0–300",
    )
    np.testing.assert_array_equal(table.values[:, 0], frame["weight"].drop([3, 4, 9]))
    with pytest.raises(DataError, match=r"2\.0% of the rows; the spec allows 1\.0%"):
        load_data(write_dataset(tmp_path, frame, "max_bad_rows = 0.01"))


def test_level_codes_and_names_encode_equally(tmp_path):
    raw_values = ["1", "1.0", "1", " 01", "", "Low ", "LOW", "3"]
    table = load_data(write_dataset(tmp_path, make_clinic_frame(40).assign(grade=raw_values * 5)))[
        0
    ]
    np.testing.assert_array_equal(table.values[:8, 4], [0, 0, 0, 0, np.nan, 0, 0, 2])


@pytest.mark.parametrize("level", ["None", "none", "NA"])
def test_declared_level_takes_precedence_over_missing_token(tmp_path, level):
    frame = make_clinic_frame(40).replace("north", level)
    table = load_data(write_dataset(tmp_path, frame, spec=CLINIC_SPEC.replace("north", level)))[0]
    np.testing.assert_array_equal(table.values[:, 3] == 0, frame["ward"] == level)


@pytest.mark.parametrize(
    ("declared", "raw_labels"),
    [
        (("true", "false"), (True, False)),
        (("false", "true"), (False, True)),
        (('"lived"', '"died"'), ("Lived ", "DIED")),
    ],
)
def test_declared_event_is_encoded_as_one(tmp_path, declared, raw_labels):
    frame = make_clinic_frame(40)
    spec = CLINIC_SPEC.replace('"ill"', declared[0]).replace('"well"', declared[1])
    is_event = frame["outcome"] == "ill"
    table = load_data(
        write_dataset(tmp_path, frame.assign(outcome=np.where(is_event, *raw_labels)), spec=spec)
    )[0]
    np.testing.assert_array_equal(table.outcome, is_event)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"outcome": "well"}, "only one class"),
        ({"outcome": ["ill"] * 4 + ["well"] * 36}, "4 cases, and at least 5 are needed"),
        (dict.fromkeys(["weight", "pulse", "marker", "ward", "grade"]), "no usable feature"),
    ],
)
def test_untrainable_data_raises_data_error(tmp_path, changes, message):
    with pytest.raises(DataError, match=message):
        load_data(write_dataset(tmp_path, make_clinic_frame(40).assign(**changes)))
