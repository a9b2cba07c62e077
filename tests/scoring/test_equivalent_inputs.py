"""A value means the same as text, in a typed file, in a frame and in a dict."""

import gzip
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlwt
from support import invoke_command, load_data, make_clinic_frame

from logitflow.data.encoder import encode_columns
from logitflow.evaluation.shifts import compute_feature_shifts
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.dispatch import read_content
from logitflow.io.readers.records import read_records
from logitflow.io.readers.typed import read_frame
from logitflow.io.sources.fetching import read_location
from logitflow.io.writers.files import write_table
from logitflow.schemas.columns import Column
from logitflow.schemas.limits import UploadTooLargeError, is_reading_upload
from logitflow.schemas.loading import load_dataset, validate_spec
from logitflow.schemas.spec import Query
from logitflow.scoring.output import append_predictions
from logitflow.stats.profile import summarize_distribution

INVALID = "invalid"
MISSING = "missing"


def widen_float32(value):
    return float(np.float32(value))


# By column: its spec, and pairs of a value and its meaning.
COLUMNS = {
    "=ratio": (
        {"missing": ["inf", -999.9], "range": [-5, 0.3]},
        [
            *[(0.25, 0.25), (-1.234, -1.234), (1e-7, 1e-7), (0.31, INVALID), (None, MISSING)],
            *[(np.inf, MISSING), (-np.inf, INVALID), (-999.9, MISSING)],
            *[(widen_float32(-999.9), MISSING), (widen_float32(0.3), 0.3)],
        ],
    ),
    "mixed": (
        {"missing": ["-Infinity"]},
        [(2.5, 2.5), (7, 7), (False, INVALID), (True, INVALID), (-np.inf, MISSING)],
    ),
    "flag": ({}, [(True, 1), (False, 0), (None, MISSING)]),
    "dose": (
        {"kind": "category", "levels": ["0.1", "2", "0.0000001"], "missing": [-9.9]},
        [
            *[(0.1, 0), (widen_float32(0.1), 0), (2.0, 1), (1e-7, 2), (3.0, INVALID)],
            (widen_float32(-9.9), MISSING),
        ],
    ),
    "@ward": (
        {"kind": "category", "levels": ["@home", "- none", "NA"]},
        [("@home", 0), ("- none", 1), ("NA", 2), ("?", MISSING), ("west", INVALID)],
    ),
}


def build_spec(columns):
    target = {"column": "y", "event": 1, "non_event": 0}
    return validate_spec({"name": "cases", "target": target, "columns": columns}, "cases.toml")


def decode_meanings(raw_table, spec):
    encoded = encode_columns(raw_table, spec.features, spec, non_boolean_names=["mixed"])
    meanings = pd.DataFrame(encoded.values, columns=list(spec.features)).astype(object)
    meanings = meanings.mask(meanings.isna(), MISSING)
    for row_index, name in encoded.validation_errors[["row", "column"]].to_numpy():
        meanings.loc[row_index, name] = INVALID
    return meanings.to_dict("list")


def iterate_raw_tables(records, options):
    frame = pd.DataFrame(records)
    yield "dicts", read_records("cases", records, options)
    yield "frame", read_frame(frame, options)
    yield "objects", read_frame(pd.DataFrame(records, dtype=object), options)
    frame.to_csv("cases.csv", index=False)
    text_options = {"engine_kwargs": {"options": {"strings_to_formulas": False}}}
    frame.to_excel("cases.xlsx", index=False, engine="xlsxwriter", **text_options)
    frame.astype({"mixed": str}).to_parquet("cases.parquet")
    Path("cases.json").write_text(json.dumps(records))
    Path("cases.jsonl").write_text("\n".join(map(json.dumps, records)))
    with closing(sqlite3.connect("cases.db")) as connection:  # SQLite has no booleans
        frame.astype({"mixed": str}).to_sql("cases", connection, index=False)
    yield (
        "sqlite",
        read_location(Query(url="sqlite:///cases.db", query="select * from cases"), options),
    )
    for suffix in ("csv", "xlsx", "parquet", "json", "jsonl"):
        yield suffix, read_location(f"cases.{suffix}", options)


@pytest.mark.parametrize("seed", range(12))
def test_value_means_the_same_in_every_container(seed):
    rng = np.random.default_rng(seed)
    spec = build_spec({name: column for name, (column, _) in COLUMNS.items()})
    options = ReadOptions.from_spec(spec)
    row_count = int(rng.choice([1, 3, 30]))
    values, expected = {}, {}
    for name, (_, pairs) in COLUMNS.items():
        drawn = [pairs[index] for index in rng.integers(len(pairs), size=row_count)]
        values[name], expected[name] = map(list, zip(*drawn, strict=True))
    records = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
    for container, raw_table in iterate_raw_tables(records, options):
        assert decode_meanings(raw_table, spec) == expected, container
        write_table(pa.table(raw_table.columns), Path("scored.csv"))
        assert decode_meanings(read_location("scored.csv", options), spec) == expected, container


@pytest.mark.parametrize("edges", [[0, 40, 60, 90], [0, 40.5, 60, np.inf]])
def test_binned_column_matches_the_levels_of_its_csv(edges):
    ages = pd.Series([30, 50, 70, None])
    frames = [pd.DataFrame({"age": pd.cut(part, edges), "y": 1}) for part in (ages, ages[:3])]
    for training_frame in frames:
        levels = pd.read_csv(io.StringIO(training_frame.to_csv()))["age"][:3].tolist()
        spec = build_spec({"age": {"kind": "category", "levels": levels}})
        for frame in frames:
            raw_table = read_frame(frame, ReadOptions.from_spec(spec))
            assert decode_meanings(raw_table, spec)["age"][:3] == [0, 1, 2]


def test_boolean_is_invalid_in_a_feature_that_held_measurements(clinic_model):
    notes = clinic_model.predict([{"pulse": False}, {"marker": "true"}])["notes"]
    assert notes.str.endswith("is not a number").all()


@pytest.mark.parametrize("log_sd", [0.5, 2])
def test_training_range_excludes_a_value_far_below_a_positive_minimum(log_sd):
    values = np.random.default_rng(0).lognormal(0.5, log_sd, 2000)
    assert values.min() / 2 < summarize_distribution(values).edges[0] < values.min()


@pytest.mark.parametrize("floor", [0.3, 0.7])
def test_float32_rounding_is_no_drift(floor):
    values = np.random.default_rng(0).normal(0.5, 1, 2000).round(2).clip(floor)
    rounded = values.astype(np.float32).astype(float)
    for old, new in ((values, rounded), (rounded, values)):
        shifts = compute_feature_shifts(Column(), summarize_distribution(old), new, 1)
        assert max(shift.size for shift in shifts) < 1e-9


def test_uncalculated_xls_formula_is_invalid():
    workbook, content = xlwt.Workbook(), io.BytesIO()
    workbook.add_sheet("notes").write(0, 0, "none")
    sheet = workbook.add_sheet("cases")
    for row_index, value in enumerate(["pulse", 80, xlwt.Formula("A2+1"), 90]):
        sheet.write(row_index, 0, value)
    workbook.save(content)
    spec = build_spec({"pulse": {}})
    raw_table = read_content("cases.xls", content.getvalue(), ReadOptions.from_spec(spec))
    assert decode_meanings(raw_table, spec) == {"pulse": [80, INVALID, 90]}


def test_upload_limits_apply_after_decompression():
    options = ReadOptions({"x": ["x"]})
    parquet = pd.DataFrame({"x": np.zeros(2_000_001, np.int8)}).to_parquet()
    many_rows = gzip.compress(b"x\n" + b"1\n" * 2_000_001, 1)
    for content in (parquet, many_rows, gzip.compress(bytes(2**26 + 1), 1)):
        with is_reading_upload.set(True), pytest.raises(UploadTooLargeError):
            read_content("The file", content, options)
    assert len(read_content("cases", parquet, options).line_numbers) == 2_000_001


def test_scored_file_gives_the_input_column_that_scoring_renamed():
    spec = build_spec({"low": {}})
    options = ReadOptions.from_spec(spec)
    predictions = pa.table(
        dict.fromkeys(["low", "high", "band", "reasons", "notes", "version"], (9,))
    )
    raw_table = read_frame(pd.DataFrame({"low": [1]}), options)
    for _ in range(2):
        write_table(append_predictions(raw_table, predictions), Path("scored.csv"))
        raw_table = read_location("scored.csv", options)
        assert decode_meanings(raw_table, spec) == {"low": [1]}


def infer_columns(path, target="outcome", event="ill"):
    result = invoke_command("init", path, "--target", target, "--event", event, "--force")
    assert result.exit_code == 0, result.output
    return load_dataset("cases.toml").spec.features


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_init_excludes_a_saved_index_that_repeats(is_shuffled):
    original = make_clinic_frame(500, intercept=-1.5)
    frame = pd.concat(rows.reset_index(drop=True) for _, rows in original.groupby("outcome"))
    if is_shuffled:
        frame = frame.sample(frac=0.8, random_state=0)
    frame.to_csv("cases.csv")
    frame.to_parquet("cases.parquet")
    frame.reset_index().to_json("cases.json", orient="records")
    for path in ("cases.csv", "cases.parquet", "cases.json"):
        assert list(infer_columns(path)) == list(original)[:-1]


@pytest.mark.parametrize("path", ["cases.csv", "cases.parquet"])
def test_init_reads_infinities_as_missing(path):
    frame = make_clinic_frame(400)
    frame.loc[::8, "weight"], frame.loc[1, "weight"] = np.inf, -np.inf
    frame.to_csv("cases.csv", index=False)
    frame.to_parquet("cases.parquet")
    assert infer_columns(path)["weight"].kind == "number"
    weights = load_data("cases.toml")[0].feature_columns["weight"]
    assert np.isnan(weights).tolist() == np.isinf(frame["weight"]).tolist()


@pytest.mark.parametrize("has_index", [False, True])
def test_header_of_an_array_is_not_a_row(has_index):
    rng = np.random.default_rng(0)
    array = np.column_stack([rng.normal(size=(200, 2)).round(2), rng.integers(2, size=200)])
    pd.DataFrame(array).to_csv("cases.csv", index=has_index)
    assert list(infer_columns("cases.csv", "2", "1")) == ["0", "1"]
    assert load_data("cases.toml")[0].values.tolist() == array[:, :2].tolist()
