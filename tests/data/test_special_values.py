"""A spec's `special` values, from parsing to the served model."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import load_data, train_in_process

import logitflow
from logitflow.app.openapi import build_openapi_document
from logitflow.app.pages.score import build_form_fields
from logitflow.errors import DataError
from logitflow.evaluation.effects import compute_effects
from logitflow.schemas.loading import validate_spec
from logitflow.stats.leakage import detect_leak
from logitflow.stats.profile import summarize_distribution

COUNT_NAMES = [f"count_{index}" for index in range(19)]
TARGET = 'target = { column = "bad", event = "1", non_event = "0" }'
COLUMNS = "\n".join(
    [
        "months = { special = [-7, -8, -9], range = [-5, 30] }",
        *(f"{name} = {{ special = [-9] }}" for name in COUNT_NAMES),
    ]
)


def make_bureau_frame(row_count, seed=0, fractions=(0.15, 0.1, 0.1)):
    """The codes -7, -8 and -9 have `fractions` of the rows, and 61%, 17% and 80% events."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({name: random.poisson(4, row_count) for name in COUNT_NAMES})
    codes = random.choice([-7, -8, -9, 0], row_count, p=[*fractions, 1 - sum(fractions)])
    frame["months"] = np.where(codes, codes, random.integers(0, 25, row_count))
    frame.loc[codes == -9] = -9
    rates = np.select(
        [codes == -7, codes == -8, codes == -9], [0.61, 0.17, 0.8], expit(-frame["months"] / 12)
    )
    return frame.assign(bad=(random.random(row_count) < rates).astype(int))


def write_spec(directory, frame, columns=COLUMNS):
    frame.to_csv(directory / "bureau.csv", index=False)
    path = directory / "bureau.toml"
    path.write_text(f'name = "bureau"\nsources = "bureau.csv"\n{TARGET}\n[columns]\n{columns}\n')
    return str(path)


def parse_column(directory, values, keys):
    """Return the parsed `values`, which are repeated to make a dataset."""
    frame = pd.DataFrame({"x": values * 60, "z": np.arange(60 * len(values))})
    frame["bad"] = frame["z"] // len(values) % 2
    data = load_data(write_spec(directory, frame, f"x = {{ {keys} }}\nz = {{}}"))[0]
    return data.values[np.argsort(data.values[:, 1])[: len(values)], 0].tolist()


@pytest.fixture(scope="module")
def bureau_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bureau")
    train_in_process(write_spec(directory, make_bureau_frame(3000)), directory / "s", epochs=1)
    return logitflow.load("bureau", directory / "s")


@pytest.mark.parametrize(
    ("values", "keys", "expected"),
    [
        (["-7", "-7.0", "−7", "3"], "special = [-7], range = [0, 24]", [-7, -7, -7, 3]),
        ([float(np.float32(-99.9)), 3], "special = [-99.9], range = [0, 24]", [-99.9, 3]),
        (
            [999, 200, 50],
            'special = [999], convert = [{ unit = "lb", above = 150, factor = 0.5 }]',
            [999, 100, 50],
        ),
        (["53%", "0.2", "-9"], "special = [-9]", [0.53, 0.2, -9]),
        (["true", "false", "-9"], "special = [-9]", [1, 0, -9]),
    ],
)
def test_code_is_exempt_from_the_rules_for_numbers(tmp_path, values, keys, expected):
    assert parse_column(tmp_path, values, keys) == expected


def test_converted_measurement_does_not_become_a_code(tmp_path):
    keys = 'special = [99], convert = [{ unit = "lb", above = 150, factor = 0.5 }]'
    measurement, code = parse_column(tmp_path, [198, 99], keys)
    assert (measurement == pytest.approx(99), measurement != 99, code) == (True, True, 99)


def test_rare_code_is_not_an_outlier_and_does_not_hide_one(tmp_path):
    frame = make_bureau_frame(500).assign(x=np.random.default_rng(0).normal(size=500))
    frame.loc[:2, "x"] = 9999, 9999, 500
    data = load_data(write_spec(tmp_path, frame, "x = { special = [9999] }\nmonths = {}"))[0]
    assert (len(data.outliers), (data.values[:, 0] == 9999).sum()) == (1, 2)


@pytest.mark.parametrize(
    ("column", "missing", "message"),
    [
        ({"special": [-7, -7.0]}, [], "lists -7 twice"),
        ({"special": [-7], "missing": ["-7.0"]}, [], "-7 is in both"),
        ({"special": [-7]}, [-7], "columns.x: -7 is in both"),
    ],
)
def test_code_with_two_meanings_is_refused(column, missing, message):
    target = {"column": "bad", "event": "1", "non_event": "0"}
    with pytest.raises(DataError, match=message):
        validate_spec(
            {"name": "a", "target": target, "missing": missing, "columns": {"x": column}}, "a"
        )


def test_profile_describes_the_ordinary_values_and_counts_each_code():
    values = np.array([*range(25), -7, -7, 99, np.nan], dtype=float)
    distribution = summarize_distribution(values, special_values=[-7, -8, 99])
    assert (distribution.edges[0], distribution.edges[-1], distribution.mean) == (0, 24, 12)
    assert (distribution.special_counts, distribution.missing_fraction) == ([2, 0, 1], 1 / 29)
    assert distribution.count_in_bins(values).tolist() == distribution.counts


def test_each_code_is_predicted_at_its_own_rate(bureau_model):
    frame = make_bureau_frame(1000, seed=1)
    probabilities = bureau_model.predict(frame)["probability_1"].groupby(frame["months"]).mean()
    assert probabilities[[-7, -8, -9]].tolist() == pytest.approx([0.61, 0.17, 0.8], abs=0.06)


def test_code_in_one_column_implies_it_in_the_absent_columns(bureau_model):
    probability = bureau_model.predict({"count_3": -9})["probability_1"].item()
    assert probability == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("dtype", ["int8", "float32", "str"])
def test_only_an_ordinary_value_is_outside_the_training_range(bureau_model, dtype):
    frame = pd.DataFrame({"months": [-7, -3], **dict.fromkeys(COUNT_NAMES, 4)})
    notes = bureau_model.predict(frame.astype(dtype))["notes"]
    assert "outside" not in notes[0]
    assert "outside the training range, 0 to 24" in notes[1]


def test_code_in_the_same_rows_of_many_columns_has_one_joint_effect(bureau_model):
    model = bureau_model.model
    assert {level for _, level in model.unidentified} == {"-9"}
    [effect] = [effect for effect in compute_effects(model).terms if effect.level == "-9"]
    frame = make_bureau_frame(3000)
    rates = np.array(
        [frame["bad"][mask].mean() for mask in (frame["months"] == -9, frame["months"] >= 0)]
    )
    code_odds, ordinary_odds = rates / (1 - rates)
    assert effect.odds_ratio == pytest.approx(code_odds / ordinary_odds, rel=0.15)


def test_form_and_api_schema_accept_the_codes(bureau_model):
    [field] = [field for field in build_form_fields(bureau_model.model) if field.name == "count_0"]
    assert (field.hint.endswith("; special: -9"), field.is_unsigned) == (True, False)
    schema = build_openapi_document(bureau_model.model)["components"]["schemas"]["Case"]
    assert schema["properties"]["months"]["anyOf"][:2] == [
        {"type": "number", "minimum": -5, "maximum": 30},
        {"type": "number", "enum": [-7, -8, -9]},
    ]


@pytest.mark.parametrize("fractions", [(0.15, 0.3, 0.1), (0, 1, 0)])
def test_change_in_the_fraction_of_a_code_is_named_as_drift(bureau_model, fractions):
    drift = bureau_model.drift(make_bureau_frame(500, 1, fractions).drop(columns="bad"))
    assert drift.alarm
    assert "the special value -8 went from" in drift.columns.set_index("column")["change"]["months"]


def test_unchanged_codes_are_not_drift(bureau_model):
    drift = bureau_model.drift(make_bureau_frame(1000, seed=1))
    assert not drift.alarm
    assert drift.columns["moves_risks"].max() < 0.02


@pytest.mark.parametrize(("training_count", "fraction"), [(0, 0.3), (3000, 0.3), (3000, 0.1)])
def test_new_rows_of_codes_are_not_training_rows(bureau_model, training_count, fraction):
    batch = make_bureau_frame(1000, 1, (0.15, 0.1, fraction))
    drift = bureau_model.drift(pd.concat([make_bureau_frame(3000)[:training_count], batch]))
    assert (drift.untested.trained_on, drift.alarm) == (training_count, fraction > 0.1)


def test_code_is_a_leak_region_of_its_own_and_hides_no_leak():
    random = np.random.default_rng(0)
    y, draws = 1.0 * (np.arange(2000) % 2), random.random(2000)
    codes = np.select([(y == 1) & (draws < 0.3), draws > 0.7], [-7, -8])
    values = np.where(codes, codes, random.integers(0, 25, 2000)).astype(float)
    region = detect_leak(values, y, False, 0.95, special_values=[-7, -8]).region
    assert (region.low, region.high) == (-7, -7)
    values = np.where(draws < 0.5, -9, random.normal(10 + 4 * y))
    assert detect_leak(values, y, False, 0.95, special_values=[-9]).auc > 0.99
