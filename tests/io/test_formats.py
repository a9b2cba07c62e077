"""Reading workbooks as they are displayed, and the other file formats."""

import bz2
import gzip
import json
import lzma
import zipfile
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlwt
from support import (
    CLINIC_SPEC,
    invoke_command,
    load_data,
    make_clinic_frame,
    run_command,
    train_in_process,
    write_dataset,
)

import logitflow
from logitflow.errors import DataError
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.dispatch import read_content


@pytest.fixture
def table(tmp_path):
    return load_data(write_dataset(tmp_path, make_clinic_frame(60)))[0]


def write_edited_xlsx(frame, edit):
    frame.to_excel("cases.xlsx", index=False)
    workbook = openpyxl.load_workbook("cases.xlsx")
    edit(workbook.active)
    workbook.save("cases.xlsx")
    return "cases.xlsx"


def write_xls(frame, styles=()):
    workbook = xlwt.Workbook()
    worksheet = workbook.add_sheet("cases")
    for row, cells in enumerate([list(frame), *frame.values.tolist()]):
        for column, cell in enumerate(cells):
            if cell == cell:
                style = dict(styles).get(frame.columns[column], "General")
                worksheet.write(row, column, cell, xlwt.easyxf(num_format_str=style))
    workbook.save("cases.xls")
    return "cases.xls"


def test_each_format_reads_as_the_csv(tmp_path, table):
    frame, text = make_clinic_frame(60), (tmp_path / "clinic.csv").read_bytes()
    frame.to_json("a.jsonl", orient="records", lines=True)
    frame.fillna({"marker": np.inf}).replace(np.inf, "NA").to_json(
        "b.jsonl", orient="records", lines=True
    )
    frame.to_json("c.json", orient="records")
    frame.to_feather("d.arrow")
    (tmp_path / "e.bz2").write_bytes(bz2.compress(text))
    (tmp_path / "f.xz").write_bytes(lzma.compress(text))
    with zipfile.ZipFile("g.zip", "w") as archive:
        archive.writestr("export/cases.csv", text)
        archive.writestr("__MACOSX/export/._cases.csv", "x")
    frame.astype({"marker": "float32"}).to_stata("h.dta", write_index=False)
    frame.assign(photo=b"\xff\xd8").astype({"ward": "category"}).to_parquet("i.parquet")
    for name in [write_xls(frame), *(path.name for path in tmp_path.glob("?.*"))]:
        np.testing.assert_array_equal(
            load_data("clinic.toml", name)[0].row_hashes, table.row_hashes, name
        )


@pytest.mark.parametrize("source", ["parts", "parts/**/*.parquet"])
def test_parquet_directory_is_one_table_with_partition_columns(tmp_path, table, source):
    make_clinic_frame(60).to_parquet("parts", partition_cols=["ward", "grade"])
    (tmp_path / "parts/_SUCCESS").touch()
    assert sorted(load_data("clinic.toml", source)[0].row_hashes) == sorted(table.row_hashes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"RDX3\nX\n\0\0\0\3"), "an R data file"),
        (b"% iris\n\n@RELATION iris\n@ATTRIBUTE x REAL\n", "an ARFF file"),
        (b"SQLite format 3\0", "sqlite:///other"),
        (b'{"a": 1}\n{"a": \n', "line 2: invalid or truncated JSON"),
    ],
    ids=range(4),
)
def test_unsupported_format_is_named_in_one_line(tmp_path, table, content, message):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(DataError, match=message) as failure:
        load_data("clinic.toml", "other")
    assert "\n" not in str(failure.value)


@pytest.mark.parametrize(("unit", "scale"), [('unit = "%"', 1), ("", 0.01)])
def test_percentage_is_equal_in_every_format(tmp_path, unit, scale):
    percentages = np.arange(60) + 0.5
    spec, frame = CLINIC_SPEC.replace("marker = {", "marker = {" + unit), make_clinic_frame(60)
    write_dataset(tmp_path, frame.assign(marker=[f"{value}%" for value in percentages]), spec=spec)

    def apply_percent_format(worksheet):
        for cell in worksheet["C"]:
            cell.number_format = "0.0%"

    fractions = frame.assign(marker=percentages / 100)
    for name in (
        "clinic.csv",
        write_edited_xlsx(fractions, apply_percent_format),
        write_xls(fractions, {"marker": "0%"}),
    ):
        assert load_data("clinic.toml", name)[0].values[:, 2] == pytest.approx(percentages * scale)


@pytest.mark.integration
@pytest.mark.parametrize("step", [5, 0.1])
def test_fraction_in_a_percent_column_is_rejected_as_ambiguous(tmp_path, store, step):
    frame = make_clinic_frame(400).assign(
        marker=(np.arange(400) % round(30 / step) * step).round(1)
    )
    train_in_process(
        write_dataset(tmp_path, frame, spec=CLINIC_SPEC.replace("r = {", 'r = { unit = "%"')), store
    )
    model = logitflow.load("clinic", store)

    def find_ambiguous_rows(markers):
        notes = model.predict(frame[: len(markers)].assign(marker=markers))["notes"]
        return notes.str.contains("percentage or a fraction of 1").tolist()

    assert find_ambiguous_rows([0.25, 0.1, 0, 0.05, 0.2]) == [True, True, False, True, True]
    assert find_ambiguous_rows(["25%", "0.25%", "0.25"]) == [False, False, True]
    assert not any(find_ambiguous_rows(frame["marker"].tolist()))
    # A lone fraction is an ordinary value, where training had some.
    assert find_ambiguous_rows([0.5]) == find_ambiguous_rows([0.5, 20])[:1] == [step == 5]


def test_percentage_is_rejected_if_training_values_exceed_fractions(clinic_model):
    [note] = clinic_model.predict({"weight": "53%", "pulse": 80})["notes"]
    assert 'unit = "%"' in note


@pytest.mark.parametrize(("cell", "message"), [("#DIV/0!", "#DIV/0!"), ("=40*2", "no saved value")])
def test_cell_error_or_uncalculated_formula_is_invalid(table, cell, message):
    with pytest.raises(DataError, match=f"line 61, pulse: .*{message}"):
        load_data(
            "clinic.toml",
            write_edited_xlsx(make_clinic_frame(60), lambda worksheet: worksheet.cell(61, 2, cell)),
        )


def test_merged_cell_value_applies_to_each_row(table):
    values = load_data(
        "clinic.toml",
        write_edited_xlsx(make_clinic_frame(60), lambda worksheet: worksheet.merge_cells("B3:B5")),
    )[0].values
    assert values[1:5, 1].tolist() == [*[table.values[1, 1]] * 3, table.values[4, 1]]


@pytest.mark.integration
@pytest.mark.parametrize("label", ["Total", "Grand total:", "合计", "Everyone", None])
def test_total_row_is_skipped_with_a_warning(tmp_path, table, label):
    frame = make_clinic_frame(60).assign(y=np.arange(60) % 2)
    frame.insert(0, "name", [f"P{n}" for n in range(60)])
    frame.loc[60] = {"name": label, **frame[["weight", "pulse", "y"]].sum()}
    frame.to_csv("total.csv", index=False)
    for name in ("total.csv", write_edited_xlsx(frame, lambda worksheet: None)):
        other = load_data("clinic.toml", name)[0]
        assert (
            other.row_accounting.input_row_count,
            "line 62" in other.row_accounting.reader_warnings[0],
        ) == (60, True)
    assert "totals" in invoke_command("init", "total.csv", "--target", "y", "--event", "1").stdout


def test_nonresponse_label_is_missing_and_duration_can_exceed_a_day(table):
    import pyreadstat

    frame = make_clinic_frame(60).assign(pulse=[11, 3] * 30, weight=30 * 3600.0)
    labels = {"variable_value_labels": {"pulse": {11: "Refused"}}}
    pyreadstat.write_sav(frame, "a.sav", variable_format={"weight": "TIME8"}, **labels)
    spec = write_dataset(Path(), frame, spec=CLINIC_SPEC.replace('"kg"', '"hours"'))
    np.testing.assert_array_equal(
        load_data(spec, "a.sav")[0].values[:2, :2], [[30, np.nan], [30, 3]]
    )


@pytest.mark.parametrize(
    ("marker", "message"), [("_delta_log", "Delta"), ("_temporary", "still being")]
)
def test_delta_or_unfinished_directory_is_rejected(tmp_path, table, marker, message):
    make_clinic_frame(60).to_parquet("parts", partition_cols=["ward"])
    (tmp_path / "parts" / marker).mkdir()
    (tmp_path / "parts" / marker / "0.json").touch()
    with pytest.raises(logitflow.LogitflowError, match=message):
        load_data("clinic.toml", "parts")


@pytest.mark.parametrize("layout", ["%s\n", "[%s]"])
def test_json_record_with_a_duplicate_key_is_rejected(layout):
    content = (layout % '{"pulse": 80, "ward": "north", "pulse": 120}').encode()
    with pytest.raises(logitflow.LogitflowError, match='a record has "pulse" twice'):
        read_content("cases.json", content, ReadOptions({}))


def test_level_named_total_is_not_a_total_row(tmp_path):
    frame = make_clinic_frame(60).iloc[:, [3, 0, 1, 2, 4, 5]]
    frame.loc[59, "ward"] = "total"
    assert (
        load_data(write_dataset(tmp_path, frame, spec=CLINIC_SPEC.replace("west", "total")))[
            0
        ].row_accounting.input_row_count
        == 60
    )


def test_workbook_serial_days_are_dates_and_durations_are_numbers():
    stays = [timedelta(hours=n + 0.5) for n in range(200)]
    frame = make_clinic_frame(200).assign(seen=45_000 + np.arange(200) // 2)

    def add_stays(worksheet):
        for row, cell in enumerate(["stay", *stays], 1):
            worksheet.cell(row, 8, cell)

    invoke_command(
        "init", write_edited_xlsx(frame, add_stays), "--target", "outcome", "--event", "ill"
    )
    table = load_data("cases.toml")[0]
    assert table.timeline.format_time(table.timeline.times[0]) == "2023-03-15"
    assert (table.spec.columns["stay"].unit, table.values[30, -1]) == ("hours", 30.5)


def test_nulls_and_bytes_do_not_change_predictions(clinic_model):
    frame = make_clinic_frame(5).assign(ward=["north", None, "east", None, "south"])
    unusual_frame = frame.astype({"ward": pd.StringDtype("python", np.nan)}).assign(photo=b"\xff")
    columns = frame.to_dict("list") | {"ward": ["north", None, "east", None, "south"]}
    pyarrow.parquet.write_table(pa.table(columns), "nulls.parquet")
    for cases in (unusual_frame, "nulls.parquet"):
        pd.testing.assert_frame_equal(clinic_model.predict(cases), clinic_model.predict(frame))


@pytest.mark.integration
def test_output_keeps_long_ids_and_scores_beside_long_texts(tmp_path, store):
    train_in_process(write_dataset(tmp_path, make_clinic_frame(300)), store, epochs=1)
    long = 12345678901234567891
    extra = {
        "a": [Decimal(long), Decimal(long + 1)],
        "b": [2**53 + 1, None],
        "c": ["x" * 40_000, ""],
    }
    pyarrow.parquet.write_table(
        pa.table(extra | make_clinic_frame(2).to_dict("list")), "in.parquet"
    )
    for name in ("out.json", "out.xlsx"):
        invoke_command("predict", "clinic", "--input", "in.parquet", "--output", name)
    probabilities = (
        logitflow.load("clinic", store).predict(make_clinic_frame(2))["probability_ill"].tolist()
    )
    for rows in (
        json.loads((tmp_path / "out.json").read_text()),
        pd.read_excel("out.xlsx", dtype=object, engine="openpyxl").to_dict("records"),
    ):
        assert [int(rows[0]["a"]), int(rows[1]["a"]), int(rows[0]["b"])] == [
            long,
            long + 1,
            2**53 + 1,
        ]
        assert [row["probability_ill"] for row in rows] == pytest.approx(probabilities)


@pytest.mark.integration
@pytest.mark.parametrize("setting", [{"ENABLED": "False"}, {"DEPTH": "SCHEMA_ONLY"}])
def test_validation_runs_under_any_pandera_environment(tmp_path, setting):
    spec = write_dataset(tmp_path, make_clinic_frame(60).assign(pulse=["abc", *range(59)]))
    result = run_command(
        "validate", spec, **{f"PANDERA_VALIDATION_{k}": v for k, v in setting.items()}
    )
    assert (result.returncode, '"abc" is not a number' in result.stderr) == (2, True)
