"""Dates, periods and durations are read by their type, and an unsupported type is an error."""

import struct
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlwt
from support import (
    CLINIC_SPEC,
    invoke_command,
    load_data,
    make_clinic_frame,
    run_command,
    write_dataset,
)

from logitflow.data.parsing.dates import parse_times
from logitflow.data.parsing.numbers import parse_numbers
from logitflow.errors import DataError
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.parquet import _unpack_interval
from logitflow.io.readers.typed import read_frame
from logitflow.io.sources.fetching import read_location
from logitflow.io.sources.files import read_file

TIMESTAMP = datetime(2027, 5, 17, 14, 5, 9)
DAY, MONTH, QUARTER = datetime(2027, 5, 17), datetime(2027, 5, 1), datetime(2027, 4, 1)
DAYS_SINCE_1960 = (DAY - datetime(1960, 1, 1)).days
SECONDS_SINCE_1960 = (TIMESTAMP - datetime(1960, 1, 1)).total_seconds()
WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}


def count_spss_seconds(timestamp):
    return (timestamp - datetime(1582, 10, 14)).total_seconds()


def read_column(path, encoding=""):
    return read_file(Path(path), ReadOptions({"x": ["x"]}, encoding=encoding)).columns["x"]


def parse_timestamps(column):
    times = parse_times(column, [""])
    assert times.are_dates
    return [
        None if np.isnan(days) else datetime(1970, 1, 1) + timedelta(seconds=round(days * 86_400))
        for days in times.day_first
    ]


def parse_minutes(column):
    return parse_numbers(column, [""], "minutes", "", lambda: None).tolist()


def write_formatted(suffix, display_format, number):
    frame = pd.DataFrame({"x": [float(number), np.nan], "y": [1.0, 2.0]})
    WRITERS[suffix](frame, f"a.{suffix}", variable_format={"x": display_format})
    return f"a.{suffix}"


@pytest.mark.parametrize(
    ("suffix", "display_format", "number", "expected"),
    [
        ("dta", "%td", DAYS_SINCE_1960, DAY),
        ("dta", "%tdDD/NN/CCYY", DAYS_SINCE_1960, DAY),
        ("dta", "%-dD_m_Y", -1, datetime(1959, 12, 31)),
        ("dta", "%tw", 67 * 52 + 51, datetime(2027, 12, 24)),
        ("dta", "%tm", 67 * 12 + 4, MONTH),
        ("dta", "%tmMon_CCYY", -1, datetime(1959, 12, 1)),
        ("dta", "%tq", 67 * 4 + 1, QUARTER),
        ("dta", "%th", 67 * 2 + 1, datetime(2027, 7, 1)),
        ("dta", "%tcCCYY-NN-DD_HH:MM:SS", 1000 * SECONDS_SINCE_1960, TIMESTAMP),
        ("dta", "%tcHH:MM", 1000 * SECONDS_SINCE_1960, TIMESTAMP),
        ("dta", "%tC", 1000 * (SECONDS_SINCE_1960 + 27), TIMESTAMP),
        ("sav", "EDATE10", count_spss_seconds(DAY), DAY),
        ("sav", "MOYR8", count_spss_seconds(MONTH), MONTH),
        ("sav", "QYR8", count_spss_seconds(QUARTER), QUARTER),
        ("sav", "WKYR10", count_spss_seconds(DAY), DAY),
        ("sav", "DATETIME20", count_spss_seconds(TIMESTAMP), TIMESTAMP),
        ("xpt", "DATE9", DAYS_SINCE_1960, DAY),
        ("xpt", "MONYY7", DAYS_SINCE_1960, DAY),
        ("xpt", "WORDDATE18", DAYS_SINCE_1960, DAY),
        ("xpt", "YYQ6", DAYS_SINCE_1960, DAY),
        ("xpt", "E8601DA10", DAYS_SINCE_1960, DAY),
        ("xpt", "DTDATE9", SECONDS_SINCE_1960, TIMESTAMP),
        ("xpt", "DATETIME20.", SECONDS_SINCE_1960, TIMESTAMP),
    ],
)
def test_statistical_date_format_gives_the_date(suffix, display_format, number, expected):
    column = read_column(write_formatted(suffix, display_format, number))
    assert parse_timestamps(column) == [expected, None]


@pytest.mark.parametrize(
    ("suffix", "display_format", "units_per_second"),
    [
        ("dta", "%tcHH:MM:SS", 1000),
        ("dta", "%tcMM:SS", 1000),
        ("sav", "TIME11.2", 1),
        ("sav", "DTIME12", 1),
        ("sav", "MTIME8", 1),
        ("xpt", "TIME8", 1),
        ("xpt", "MMSS8", 1),
    ],
)
def test_statistical_duration_keeps_its_length(suffix, display_format, units_per_second):
    seconds = 30 * 3600 + 1.5
    column = read_column(write_formatted(suffix, display_format, seconds * units_per_second))
    assert parse_minutes(column) == pytest.approx([seconds / 60, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("suffix", "display_format"),
    [("dta", "%9.0g"), ("dta", "%ty"), ("sav", "WKDAY3"), ("xpt", "DOLLAR8"), ("xpt", "DAYSF")],
)
def test_other_statistical_format_stays_a_number(suffix, display_format):
    assert read_column(write_formatted(suffix, display_format, 2027)).to_pylist() == [2027, None]


def test_init_makes_a_stata_month_the_time():
    frame = make_clinic_frame(240).assign(seen=67 * 12 + np.arange(240) // 20)
    pyreadstat.write_dta(frame, "cases.dta", variable_format={"seen": "%tm"})
    invoke_command("init", "cases.dta", "--target", "outcome", "--event", "ill")
    timeline = load_data("cases.toml")[0].timeline
    assert timeline.format_time(timeline.times.max()) == "2027-12-01"


@pytest.mark.parametrize("version", [114, 117, 118])
def test_spec_encoding_applies_only_to_a_stata_file_that_is_not_unicode(version):
    text = "север" if version == 118 else "север".encode("cp1251").decode("latin-1")
    pd.DataFrame({"x": [text]}).to_stata("a.dta", version=version)
    assert read_column("a.dta", "windows-1251").to_pylist() == ["север"]


def test_spec_encoding_does_not_apply_to_a_unicode_spss_file():
    pyreadstat.write_sav(pd.DataFrame({"x": ["север"]}), "a.sav")
    assert read_column("a.sav", "cp1251").to_pylist() == ["север"]


@pytest.mark.parametrize(
    ("code", "label", "is_missing"),
    [
        (0, "No teeth missing", False),
        (32, "Missing all teeth", False),
        (0, "Refused treatment", False),
        (0, "Unknown primary site", False),
        (-1, "Below the limit of detection", False),
        (0, "0 missing", False),
        (9, "9 teeth missing", False),
        (8, "Eight teeth missing", False),
        (120, "Na < 120 mmol/L", False),
        (9, "Low serum Na", False),
        (9, "Respondent refused", True),
        (9, "Unknown if smoked", True),
        (8, "Refused question", True),
        (999.9, "Weight unknown", True),
        (99, "99 Refused", True),
        (0, "DK/NA", True),
        (0, "Missing", True),
        (8, "Don't know / not sure", True),
        (9, "9. Not applicable (never smoked)", True),
        (99, "Respondent refused", True),
        (-9, "Item missing by design", True),
    ],
)
def test_value_label_is_missing_only_if_it_means_no_response(code, label, is_missing):
    frame = pd.DataFrame({"x": [code, 1.0, 2.0, 3.0, 4.0], "y": 1.0})
    pyreadstat.write_sav(frame, "a.sav", variable_value_labels={"x": {code: label}})
    assert read_column("a.sav").to_pylist()[0] == (None if is_missing else code)


def test_int96_timestamp_outside_the_nanosecond_range():
    timestamps = [datetime(9999, 12, 31), datetime(1600, 1, 1), TIMESTAMP]
    table = pa.table({"x": pa.array(timestamps, pa.timestamp("us"))})
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert parse_timestamps(read_column("a.parquet")) == timestamps


@pytest.mark.parametrize(
    ("frequency", "expected"),
    [
        ("M", MONTH),
        ("Q", QUARTER),
        ("Q-JAN", MONTH),
        ("Y-MAR", QUARTER),
        ("W", DAY),
        ("D", DAY),
        ("h", datetime(2027, 5, 17, 14)),
    ],
)
def test_period_is_its_start_in_a_frame_and_in_files(frequency, expected):
    frame = pd.DataFrame({"x": pd.PeriodIndex([TIMESTAMP, None], freq=frequency), "y": [1, 2]})
    frame.to_parquet("a.parquet")
    frame.to_feather("a.arrow")
    from_frame = read_frame(frame, ReadOptions({})).columns["x"]
    for column in (from_frame, read_column("a.parquet"), read_column("a.arrow")):
        assert parse_timestamps(column) == [expected, None]


@pytest.mark.integration
def test_period_is_read_in_a_process_where_pandas_has_not_registered_its_types(tmp_path):
    frame = make_clinic_frame(240).assign(
        seen=pd.period_range("2027-01", periods=12, freq="M").repeat(20)
    )
    (tmp_path / "parts").mkdir()
    frame.assign(band=pd.cut(frame["weight"], 3).astype("interval")).to_parquet("parts/0.parquet")
    run_command("init", "parts", "--target", "outcome", "--event", "ill", "--output", "a.toml")
    spec_text = (tmp_path / "a.toml").read_text()
    assert ('time = "seen"' in spec_text, "unsupported" in spec_text) == (True, False)


def test_dictionary_encoded_values_are_read_by_their_type():
    frame = pd.DataFrame(
        {
            "stay": pd.Categorical(pd.to_timedelta([90, 30], "min")),
            "dose": pd.Categorical([1.234, 2.5]),
            "band": pd.cut([1, 5], [0, 2, 6]),
        }
    )
    columns = read_frame(frame, ReadOptions({})).columns
    assert parse_minutes(columns["stay"]) == [90, 30]
    assert columns["dose"].to_pylist() == [1.234, 2.5]
    assert columns["band"].to_pylist() == ["(0, 2]", "(2, 6]"]


def test_any_duration_is_read_to_the_microsecond():
    random = np.random.default_rng(0)
    microseconds = np.append(random.integers(-(10**13), 10**13, 500), [1, 59_999_999, 0])
    frame = pd.DataFrame({"x": pd.to_timedelta(microseconds, "us")})
    minutes = parse_minutes(read_frame(frame, ReadOptions({})).columns["x"])
    assert minutes == pytest.approx(microseconds / 60e6, abs=1e-9, rel=0)


def test_parquet_interval_layout():
    assert _unpack_interval(struct.pack("<III", 1, 2, 3)) == (1, 2, 3_000_000)


def test_json_string_that_looks_like_a_date_keeps_its_spelling(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"y": 1, "x": "2027-01-31"}\n{"y": 2, "x": "2027-02-01"}\n')
    columns = read_file(tmp_path / "a.jsonl", ReadOptions({})).columns
    assert (list(columns), columns["x"].to_pylist()) == (["y", "x"], ["2027-01-31", "2027-02-01"])


def write_workbooks(number, number_format):
    xlsx_workbook, xls_workbook = openpyxl.Workbook(), xlwt.Workbook()
    xlsx_workbook.active.append(["x"])
    xlsx_workbook.active.cell(2, 1, number).number_format = number_format
    xlsx_workbook.save("a.xlsx")
    xls_sheet = xls_workbook.add_sheet("a")
    xls_sheet.write(0, 0, "x")
    xls_sheet.write(1, 0, number, xlwt.easyxf(num_format_str=number_format))
    xls_workbook.save("a.xls")
    return "a.xlsx", "a.xls"


@pytest.mark.parametrize(
    ("days", "number_format", "expected_minutes"),
    [
        (0.25, "[h]", 360),
        (-0.25, "[h]:mm", -360),
        (-0.25, "h:mm", -360),
        (-0.25, "h.mm", -360),
        (-0.25, 'h "h" mm', -360),
        (-1.25, "hh:mm:ss;@", -1800),
        (1.25, "[mm]:ss", 1800),
        (1.25, '[Red][hh]" hours"', 1800),
        (0.5 / 86_400, "[ss].00", 0.5 / 60),
        (0.25, "h:mm", 360),
        (3, '0 "[h]"', 3),
        (3, "[Magenta]0", 3),
    ],
)
def test_workbook_duration_in_minutes(days, number_format, expected_minutes):
    for path in write_workbooks(days, number_format):
        assert parse_minutes(read_column(path)) == pytest.approx([expected_minutes]), path


def test_last_date_of_a_workbook():
    for path in write_workbooks((date(9999, 12, 31) - date(1899, 12, 30)).days, "yyyy-mm-dd"):
        assert parse_timestamps(read_column(path)) == [datetime(9999, 12, 31)], path


UNKNOWN_EXTENSION = {"ARROW:extension:name": "example.ordinal", "ARROW:extension:metadata": ""}


@pytest.mark.parametrize(
    ("values", "metadata", "type_name"),
    [
        ([[1], [2]], None, "list"),
        ([{"a": 1}, {"a": 2}], None, "struct"),
        ([b"\xff\x01", b"\xff\x02"], None, "binary"),
        ([684, 685], UNKNOWN_EXTENSION, "example.ordinal"),
    ],
)
def test_unsupported_type_is_an_error_only_if_the_spec_uses_it(
    tmp_path, values, metadata, type_name
):
    column = pa.array(values * 50)
    field = pa.field("extra", column.type, metadata=metadata)
    pq.write_table(pa.table(make_clinic_frame(100)).append_column(field, column), "a.parquet")
    assert (
        load_data(write_dataset(tmp_path, make_clinic_frame(100)), "a.parquet")[
            0
        ].row_accounting.row_count
        == 100
    )

    message = f'column "extra" has the unsupported type "{type_name}"'
    feature = 'extra = { kind = "category", levels = ["other"], pool = "other" }'
    for top, columns in (("", feature), ('time = "extra"', ""), ('subgroups = "extra"', "")):
        with pytest.raises(DataError, match=message):
            load_data(
                write_dataset(tmp_path, make_clinic_frame(100), top, CLINIC_SPEC + columns),
                "a.parquet",
            )

    output = invoke_command("init", "a.parquet", "--target", "outcome", "--event", "ill").stdout
    assert f"unsupported type: {type_name}" in output
    assert "extra" not in load_data("a.toml")[0].spec.features


def test_binary_key_can_be_the_group(tmp_path):
    make_clinic_frame(100).assign(key=[bytes([255, n // 2]) for n in range(100)]).to_parquet(
        "a.parquet"
    )
    assert (
        load_data(write_dataset(tmp_path, make_clinic_frame(100), 'group = "key"'), "a.parquet")[
            0
        ].row_accounting.group_count
        == 50
    )


def test_stata_business_date_is_unsupported():
    table = read_file(Path(write_formatted("dta", "%tbsimple", 12)), ReadOptions({}))
    assert table.unsupported_types == {"x": "business calendar date"}


@pytest.mark.parametrize(("code", "label"), [(0, "Never"), (99, "Still in hospital")])
def test_labeled_code_in_a_date_column_is_missing(code, label):
    frame = pd.DataFrame({"x": [code, float(DAYS_SINCE_1960)], "y": 1.0})
    labels = {"x": {code: label}}
    pyreadstat.write_dta(frame, "a.dta", variable_format={"x": "%td"}, variable_value_labels=labels)
    assert parse_timestamps(read_column("a.dta")) == [None, DAY]


@pytest.mark.parametrize(
    ("encoding", "codec"), [("mac_roman", "mac_roman"), ("utf-8-sig", "utf-8")]
)
def test_python_codec_name_applies_to_a_stata_file(encoding, codec):
    pd.DataFrame({"x": ["été".encode(codec).decode("latin-1")]}).to_stata("a.dta", version=117)
    assert read_column("a.dta", encoding).to_pylist() == ["été"]


def write_parts(*columns):
    Path("parts").mkdir()
    for index, column in enumerate(columns):
        pq.write_table(pa.table({"x": column}), f"parts/{index}.parquet")


@pytest.mark.parametrize("location", ["parts", "parts/*.parquet"])
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (([1.234], ["1,5"]), [1.234, 1.5]),
        (([Decimal("1.234")], ["1,5"]), [1.234, 1.5]),
        ((pa.array([38.1], pa.float32()), [1.234]), [38.1, 1.234]),
    ],
)
def test_number_keeps_its_value_beside_a_part_of_another_type(location, columns, expected):
    write_parts(*columns)
    assert parse_minutes(read_location(location, ReadOptions({})).columns["x"]) == expected


def test_decimal_keeps_its_value_beside_text():
    table = read_frame(pd.DataFrame({"x": [Decimal("1.234"), "1,5"]}), ReadOptions({}))
    assert parse_minutes(table.columns["x"]) == [1.234, 1.5]


def test_unsupported_value_is_detected_among_scalars():
    frame = pd.DataFrame({"a": [[1, 2], 3], "b": [1, {"k": 1}], "c": [b"\xff", 1], "d": ["x", 1]})
    expected = {"a": "list", "b": "struct"}
    assert read_frame(frame, ReadOptions({})).unsupported_types == expected | {"c": "binary"}
    frame.drop(columns="c").to_json("a.jsonl", orient="records", lines=True)
    assert read_location("a.jsonl", ReadOptions({})).unsupported_types == expected
    write_parts([1], [[2]])
    assert read_location("parts", ReadOptions({})).unsupported_types == {"x": "list"}


def test_timestamp_keeps_its_time_after_a_date_object():
    table = read_frame(pd.DataFrame({"x": [DAY.date(), TIMESTAMP]}), ReadOptions({}))
    assert parse_timestamps(table.columns["x"]) == [DAY, TIMESTAMP]


def write_arrow(table):
    with pa.ipc.new_file("a.arrow", table.schema) as writer:
        writer.write_table(table)
    return "a.arrow"


def test_dictionary_of_string_views_is_text():
    indices = pa.array([1, None, 0], pa.uint32())
    column = pa.DictionaryArray.from_arrays(indices, pa.array(["a", "b"], pa.string_view()))
    path = write_arrow(pa.table({"x": column, "y": [1, 2, 3]}))
    assert read_column(path).to_pylist() == ["b", "", "a"]


def test_categorical_intervals_and_periods_in_an_arrow_file_are_text():
    months = pd.Categorical(pd.period_range("2027-01", periods=2, freq="M"))
    pd.DataFrame({"x": pd.cut([1, 5], [0, 2, 9]), "y": months}).to_feather("a.arrow")
    table = read_file(Path("a.arrow"), ReadOptions({}))
    assert table.columns["x"].to_pylist() == ["(0, 2]", "(2, 9]"]
    assert table.columns["y"].to_pylist() == ["2027-01", "2027-02"]
    assert not table.unsupported_types


def test_out_of_range_value_makes_only_its_column_unsupported():
    columns = {
        "x": [1],
        "stay": pa.array([2**62], pa.duration("s")),
        "visits": pa.array([[2**62]], pa.list_(pa.timestamp("s"))),
    }
    table = read_file(Path(write_arrow(pa.table(columns))), ReadOptions({}))
    assert table.columns["x"].to_pylist() == [1]
    assert table.unsupported_types == {"stay": "out-of-range duration[s]", "visits": "list"}


def test_type_that_arrow_does_not_implement_is_not_reported_as_corruption():
    content = Path(write_arrow(pa.table({"x": pa.array([1], pa.int64())}))).read_bytes()
    # Change the bit width in the schema from 64 to 128, as Polars writes an Int128.
    Path("a.arrow").write_bytes(content.replace(b"\x01\x40\0\0\0", b"\x01\x80\0\0\0"))
    with pytest.raises(DataError, match="has a column of an unsupported type"):
        read_column("a.arrow")
