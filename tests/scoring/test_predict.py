"""Predicting through the Python API and the command."""

import io
import json
import sys
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.special import expit
from support import (
    COLIC,
    invoke_command,
    load_data,
    make_clinic_frame,
    run_command,
    train_in_process,
    write_dataset,
)

import logitflow
from logitflow.errors import DataError

OUTPUT_COLUMNS = ["low", "high", "band", "reasons", "notes", "version"]


def run_predict(store, *arguments):
    result = invoke_command("predict", "--store", store, *arguments)
    return result, pd.read_csv(io.StringIO(result.stdout or "x"), dtype=str, keep_default_na=False)


def test_probability_and_interval_follow_from_model_json(tmp_path, store):
    train_in_process(
        write_dataset(tmp_path, make_clinic_frame(400), "penalty = 1"), store, epochs=1
    )
    clinic_model = logitflow.load("clinic", store)
    model, frame = (
        json.loads(clinic_model.stored.read_file("model.json")),
        make_clinic_frame(50, seed=1),
    )
    terms, x = {term["column"]: term for term in model["terms"]}, []
    for name in ("weight", "pulse", "marker"):
        x.append(((frame[name] - terms[name]["centre"]) / terms[name]["scale"]).fillna(0))
    for level, fraction in zip(
        ["north", "south", "east", "west"], terms["ward"]["shares"], strict=True
    ):
        x.append((frame["ward"] == level) - fraction)
    x.append(
        frame["grade"].map(
            dict(zip(["low", "middle", "high"], terms["grade"]["scores"], strict=True))
        )
    )
    x = np.column_stack([*x, np.ones(50)])
    logits = x @ [*model["weights"], model["intercept"]]
    margins = 1.959964 * np.sqrt(np.diag(x @ model["covariance"] @ x.T))
    scored = clinic_model.predict(frame)
    assert list(scored) == ["probability_ill", *OUTPUT_COLUMNS]
    expected = expit(np.column_stack([logits, logits - margins, logits + margins]))
    np.testing.assert_allclose(scored.iloc[:, :3], expected, atol=1e-7)
    bands = np.select(
        [expected[:, 0] < 0.3, expected[:, 0] > 0.7], ["unlikely", "likely"], "examine further"
    )
    assert scored["band"].tolist() == bands.tolist()


def test_single_row_prediction_equals_batch_prediction(clinic_model):
    frame = make_clinic_frame(30, seed=1).set_axis([f"case {n // 2}" for n in range(30)])
    singles = pd.concat(clinic_model.predict(frame.iloc[[row]]) for row in range(30))
    pd.testing.assert_frame_equal(singles, clinic_model.predict(frame), atol=1e-14, rtol=0)
    assert singles.index.equals(frame.index)
    assert clinic_model.predict(frame[:0]).empty


def test_columns_match_by_name(clinic_model):
    frame = make_clinic_frame(30, seed=1)
    shuffled = frame.drop(columns="outcome").iloc[:, ::-1].rename(columns=str.upper)
    pd.testing.assert_frame_equal(clinic_model.predict(shuffled), clinic_model.predict(frame))
    with pytest.raises(DataError, match='no column "pulse"; did you mean "puls"'):
        clinic_model.predict(frame.rename(columns={"pulse": "puls"}))


def test_reasons_name_the_largest_contributions_of_each_sign(clinic_model):
    record = make_clinic_frame(1).assign(
        weight=110, pulse=120, marker=None, ward=None, grade="high"
    )
    [reasons] = clinic_model.predict(record)["reasons"]
    assert reasons == "for: weight = 110 kg, grade = high; against: pulse = 120"


def test_nested_format_has_reasons_and_notes_as_lists(clinic_model):
    def predict_nested(values):
        return clinic_model.formatter.format_records(clinic_model.score(dict(values)))[0]

    values = [("weight", "500"), ("pulse", "100"), ("grade", "high"), ("ward", "west")]
    actual = predict_nested(values)
    assert [reason["reading"] for reason in actual["reasons"]] == [
        "weight = 500 kg",
        "grade = high",
        "pulse = 100",
    ]
    contributions = clinic_model.explain(dict(values)).iloc[0].drop("(intercept)")
    total = sum(reason["log_odds"] for reason in actual["reasons"])
    assert total == pytest.approx(contributions.sum(), abs=0.05)
    assert [note.split()[0] for note in actual["notes"]] == ["ward", "key", "weight", "not", "not"]
    rejected = predict_nested([("weight", "80"), ("pulse", "x")])
    assert list(rejected.values()) == [
        *[None] * 4,
        [],
        ['not scored: pulse: "x" is not a number'],
        [{"code": "invalid_value", "feature": "pulse"}],
    ]


def test_level_unseen_in_training_counts_as_missing(clinic_model):
    scored = clinic_model.predict(pd.concat([make_clinic_frame(1)] * 2).assign(ward=["west", None]))
    assert scored["probability_ill"].iloc[0] == scored["probability_ill"].iloc[1]
    assert (
        "ward = west was never seen in training, so it counts as missing" in scored["notes"].iloc[0]
    )


def test_notes_report_missing_key_features_and_out_of_range_values(clinic_model):
    frame = make_clinic_frame(3).assign(weight=[None, 500, 75], marker=0)
    notes = clinic_model.predict(frame)["notes"].tolist()
    assert notes[0].startswith("key feature missing: weight; not measured")
    assert notes[1].startswith("weight is outside the training range")
    assert notes[2] == ""


def test_invalid_rows_keep_their_position_and_get_a_note(tmp_path, colic_store):
    frame = pd.read_csv(COLIC, dtype=str)[:5].assign(hospital_number=[f"00{n}" for n in range(5)])
    frame.loc[1, "pulse"], frame.loc[2, "pain"] = "880", "sever"
    frame.loc[3, frame.columns != "hospital_number"] = None
    frame.to_csv("today.csv", index=False)
    result, scored = run_predict(colic_store, "--input", "today.csv")
    assert result.exit_code == 1
    assert list(scored) == [*frame, "probability_lived", *OUTPUT_COLUMNS]
    assert scored["hospital_number"].tolist() == ["000", "001", "002", "003", "004"]
    assert (scored["probability_lived"] != "").tolist() == [True, False, False, False, True]
    for row, expected_note in (
        (1, "880 is outside 20–250 bpm"),
        (2, 'did you mean "severe"'),
        (3, "no values"),
    ):
        assert expected_note in scored["notes"][row]


def test_case_option_accepts_level_names_and_codes(colic_store):
    by_name, by_code = (
        run_predict(colic_store, "--case", "Pulse=88", "--case", f"pain={pain}")[1]
        for pain in ("Depressed", 2)
    )
    row = {"pulse": 88, "pain": "depressed"}
    expected = logitflow.load(store=colic_store).predict(row)["probability_lived"][0]
    assert (
        float(by_name["probability_lived"][0]) == float(by_code["probability_lived"][0]) == expected
    )
    result, _ = run_predict(colic_store, "--case", "puls=88")
    assert (result.exit_code, 'did you mean "pulse"' in result.stderr) == (2, True)


@pytest.mark.statistical
def test_mean_probability_of_a_rare_event_equals_its_rate(tmp_path, store):
    train_in_process(write_dataset(tmp_path, make_clinic_frame(4000, intercept=-5)), store)
    frame = make_clinic_frame(4000, seed=1, intercept=-5)
    scored = logitflow.load("clinic", store).predict(frame)
    assert scored["probability_ill"].mean() == pytest.approx(
        (frame["outcome"] == "ill").mean(), abs=0.007
    )


def test_exported_text_is_never_a_formula(colic_store):
    notes = ["=1+1", "@SUM(A1)", "-2+3", 'a;=1,"b"\nc', "-2.5", "{=A1}"]
    pd.read_csv(COLIC)[:6].assign(**{"=A1": notes, "notes": "mine"}).to_csv(
        "today.csv", index=False
    )
    _, scored = run_predict(colic_store, "--input", "today.csv")
    assert scored["'=A1"].tolist() == ["'=1+1", "'@SUM(A1)", "'-2+3", *notes[3:]]
    assert set(scored["input_notes"]) == {"mine"}
    for name in ("scores.xlsx", "scores.parquet", "scores.json"):
        run_predict(colic_store, "--input", "today.csv", "--output", name)
    cell_values = [cell for row in openpyxl.load_workbook("scores.xlsx").active for cell in row]
    assert "f" not in {cell.data_type for cell in cell_values}
    for other in (
        pd.read_excel("scores.xlsx", engine="openpyxl"),
        pd.read_parquet("scores.parquet"),
        pd.read_json("scores.json"),
    ):
        assert other["=A1"].astype(str).tolist() == notes
        np.testing.assert_allclose(
            other["probability_lived"], scored["probability_lived"].astype(float)
        )


def test_xlsx_input_cells_keep_their_types_in_the_output(colic_store):
    extra = {
        "day": [datetime(2027, 1, 31), datetime(1999, 12, 1)],
        "moment": [datetime(2027, 1, 31, 14, 5), datetime(2027, 2, 1, 0, 0, 1)],
        "number": [1 / 3, 1.5e-7],
        "flag": [True, False],
        "id": ["12345", "2027-01-31"],
        "share": [0.25, 0.1234],
    }
    with pd.ExcelWriter("today.xlsx", engine="openpyxl") as writer:
        pd.read_csv(COLIC)[:2].assign(**extra).to_excel(writer, index=False, startcol=1)
        for cell in [*writer.book.active.columns][-1]:
            cell.number_format = "0%"
    run_predict(colic_store, "--input", "today.xlsx", "--output", "scores.xlsx")
    columns = openpyxl.load_workbook("scores.xlsx").active.iter_cols(values_only=True)
    assert repr({name: cell_values for name, *cell_values in columns if name in extra}) == repr(
        extra
    )


def test_csv_codes_stay_text_in_xlsx_output(colic_store):
    codes = {"section": ["1.1", "1.10"], "zip": ["90210", "02134"], "no day": ["2027-02-30", "x"]}
    pd.read_csv(COLIC)[:2].assign(**codes, change=[0.0, -0.0]).to_csv("today.csv", index=False)
    run_predict(colic_store, "--input", "today.csv", "--output", "scores.xlsx")
    columns = openpyxl.load_workbook("scores.xlsx").active.iter_cols(values_only=True)
    actual = {name: cell_values for name, *cell_values in columns}
    assert ({name: actual[name] for name in codes}, actual["pulse"]) == (codes, [66, 88])
    assert actual["change"] == [0, 0]  # as rounding leaves them, and no codes


def test_input_is_never_overwritten(tmp_path, colic_store):
    (tmp_path / "today.csv").write_bytes(COLIC.read_bytes())
    result, _ = run_predict(colic_store, "--input", "today.csv", "--output", "./today.csv")
    assert (result.exit_code, (tmp_path / "today.csv").read_bytes()) == (2, COLIC.read_bytes())


def test_predictions_equal_training_logits(colic_store):
    live, data = logitflow.load(store=colic_store), load_data("horse-colic")[0]
    scored = live.predict(pd.read_csv(COLIC).dropna(subset="outcome"))["probability_lived"]
    np.testing.assert_allclose(scored, expit(live.model.compute_logits(data.values)))
    np.testing.assert_array_equal(live.predict(COLIC)["probability_lived"][scored.index], scored)
    assert scored.mean() == pytest.approx(data.outcome.mean())  # as a free intercept ensures


@pytest.mark.integration
def test_scoring_one_case_imports_no_heavy_library(colic_store):
    script = """if True:
        import sys
        from logitflow.cli.main import main
        try: main()
        finally: print(list({"prefect", "numba", "scipy", "matplotlib"} & set(sys.modules)))"""
    arguments = "predict", "--store", colic_store, "--case", "pulse=88", "--output", "scores.csv"
    process = run_command("-c", script, *arguments, program=sys.executable)
    assert (process.returncode, process.stdout) == (0, "[]\n")


def test_frame_dtypes_do_not_change_predictions(clinic_model):
    frame = make_clinic_frame(20, seed=1).assign(marker=[0, 1] * 10)
    dtypes = {"weight": pd.SparseDtype(float), "pulse": "Int16", "marker": "u1", "ward": "category"}
    other = frame.astype(dtypes).assign(unused=1j)
    pd.testing.assert_frame_equal(clinic_model.predict(other), clinic_model.predict(frame))
    assert "is not a number" in clinic_model.predict(frame.assign(weight="10²"))["notes"][0]


def test_list_of_records_equals_single_predictions(clinic_model):
    records = [
        {"weight": 90, "Ward": "north"},
        {"WEIGHT": "61,5", "pulse": None, "grade": "high"},
        {"pulse": 1.234},
    ]
    invalid_records = [{"wieght": 90}, 7, {"pulse": [1, 2]}, {"pulse": 1, "Pulse": 2}, {}]
    actual = clinic_model.predict([*invalid_records, *records])
    singles = pd.concat(map(clinic_model.predict, records))
    pd.testing.assert_frame_equal(actual[len(invalid_records) :].set_axis(singles.index), singles)
    assert actual["probability_ill"][: len(invalid_records)].isna().all()
    causes = ['did you mean "weight"', "is an object", "than one", "than one", "no values"]
    assert all(cause in note for cause, note in zip(causes, actual["notes"], strict=False))
