import csv
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import CLINIC_SPEC, load_data, make_clinic_frame, write_dataset

from logitflow.errors import DataError
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.dispatch import read_content
from logitflow.schemas import limits

SPEC = CLINIC_SPEC.replace("weight", '"poids à jeun"').replace("south", "süd")
HEADER = "weight,pulse,marker,ward,grade,outcome\n"


def encode_in_random_dialect(frame, random):
    """Encode `frame` with a random separator, decimal mark, letter case, layout and encoding."""

    def choose_option(*options):
        return options[random.integers(len(options))]

    separator, mark = choose_option(
        (",", "."), (";", ","), ("\t", "."), ("\t", ","), ("|", "."), (",", ",")
    )
    case, blank = choose_option(str, str.upper, str.title), choose_option("", "NA", "?", " ", "n/a")
    padding, extra = choose_option("", " "), [""] * choose_option(0, 2)

    def format_value(value):
        if isinstance(value, str):
            return case(value) + padding
        return blank if np.isnan(value) else padding + repr(value).replace(".", mark)

    frame = frame[random.permutation(frame.columns)]
    rows = [
        [format_value(value) for value in row] + extra
        for row in [list(frame), *frame.values.tolist()]
    ]
    for _ in range(choose_option(0, 3)):
        rows.insert(random.integers(len(rows) + 1), choose_option([], [""] * len(frame.columns)))
    rows[:0] = choose_option([], [["Export of March, all wards"], []], [["Cases", *[""] * 5]])
    text = io.StringIO()
    options = {
        "lineterminator": choose_option("\n", "\r\n", "\r"),
        "quoting": choose_option(0, csv.QUOTE_ALL),
    }
    csv.writer(text, delimiter=separator, **options).writerows(rows)
    content = text.getvalue().encode(choose_option("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    return choose_option(bytes, gzip.compress)(content)


@pytest.fixture
def clean(tmp_path):
    frame = make_clinic_frame(60).rename(columns={"weight": "poids à jeun"}).replace("south", "süd")
    return frame, load_data(write_dataset(tmp_path, frame, spec=SPEC))[0]


def assert_same_data(path, table):
    other = load_data("clinic.toml", path)[0]
    np.testing.assert_array_equal(other.values, table.values)
    np.testing.assert_array_equal(other.outcome, table.outcome)
    np.testing.assert_array_equal(other.row_hashes, table.row_hashes)


@pytest.mark.parametrize("seed", range(60))
def test_any_text_dialect_reads_as_the_clean_file(tmp_path, clean, seed):
    frame, table = clean
    np.testing.assert_array_equal(table.values[:, :3], frame.iloc[:, :3])
    (tmp_path / "resaved").write_bytes(encode_in_random_dialect(frame, np.random.default_rng(seed)))
    assert_same_data("resaved", table)


def test_workbooks_parquet_and_aligned_text_read_as_the_clean_file(tmp_path, clean):
    frame, table = clean
    with pd.ExcelWriter("cases.xlsx") as workbook:
        pd.DataFrame({"Notes": ["outcome", "see the next sheet"]}).to_excel(
            workbook, sheet_name="a"
        )
        frame.to_excel(workbook, sheet_name="b", startrow=3, startcol=1, index=False)
    frame.astype({"marker": "float32", "ward": "category"}).to_parquet("cases.parquet")
    text = frame.rename(columns={"poids à jeun": "poids_à_jeun"}).to_string(index=False)
    (tmp_path / "cases.txt").write_text(text)
    for name in ("cases.xlsx", "cases.parquet", "cases.txt"):
        assert_same_data(name, table)


@pytest.mark.parametrize("row_count", [1, 3, 300])
@pytest.mark.parametrize(
    ("name", "level", "encoding"),
    [
        ("temp °C", "north", "cp1252"),
        ("city", "Köln", "cp1252"),
        ("température", "sévère", "cp1252"),
        ("体重", "north", "gbk"),
        ("性别", "女", "gb18030"),
    ],
)
def test_western_and_chinese_code_pages_are_detected(name, level, encoding, row_count):
    text = f"x,{name}\n" + "".join(f"{index},{level}\n" for index in range(row_count))
    table = read_content("a.csv", text.encode(encoding), ReadOptions({name: [name]}, [level]))
    assert table.columns[name].to_pylist() == [level] * row_count


@pytest.mark.parametrize(
    ("name", "encoding"), [("вес", "cp1251"), ("рост", "cp1251"), ("płeć", "cp1250")]
)
def test_other_code_page_requires_a_declared_encoding(tmp_path, name, encoding):
    frame = make_clinic_frame(40).rename(columns={"weight": name})
    table = load_data(
        write_dataset(tmp_path, frame, spec=CLINIC_SPEC.replace("weight", f'"{name}"'))
    )[0]
    frame.to_csv("other.csv", index=False, encoding=encoding)
    with pytest.raises(DataError, match=f'does not contain "{name}".*set `encoding`'):
        load_data("clinic.toml", "other.csv")
    spec_path = tmp_path / "clinic.toml"
    spec_path.write_text(f'encoding = "{encoding}"\n{spec_path.read_text()}')
    assert_same_data("other.csv", table)


def read_weights(tmp_path, separator, weights, marker=""):
    frame = make_clinic_frame(40).assign(
        weight=np.resize(weights, 40), marker=marker, pulse=range(40)
    )
    spec = write_dataset(tmp_path, frame)
    frame.to_csv("clinic.csv", sep=separator, index=False)
    return load_data(spec)[0].values[: len(weights), 0].tolist()


@pytest.mark.parametrize(
    ("separator", "raw_values", "marker", "expected"),
    [
        (";", ["1,234", "2"], "", [1.234, 2]),
        (",", ["1,234", "2"], "", [1234, 2]),
        ("\t", ["1,234", "2,5"], "", [1.234, 2.5]),
        ("\t", ["1,234", "2.5"], "", [1234, 2.5]),
        ("\t", ["1,234", "2"], "0,5", [1.234, 2]),
        (";", ["1.234", "2"], "0,5", [1234, 2]),
        (";", ["1.234", "2"], "0.5", [1.234, 2]),
        (",", ["1.234", "2"], "", [1.234, 2]),
        (";", ["1.234.567,5", "1\u00a0234", "−3", "+4", "1e3"], "", [1234567.5, 1234, -3, 4, 1000]),
        (",", ["(1.5)", "2.5-", "(3 kg)"], "", [-1.5, -2.5, -3]),
        (",", ["70 kg", "71KG", "７２"], "", [70, 71, 72]),
    ],
)
def test_decimal_mark_is_inferred_from_other_values_or_the_separator(
    tmp_path, separator, raw_values, marker, expected
):
    assert read_weights(tmp_path, separator, raw_values, marker) == expected


@pytest.mark.parametrize(("separator", "cell"), [("\t", "1,234"), (";", "1.234")])
def test_ambiguous_decimal_mark_is_rejected(tmp_path, separator, cell):
    with pytest.raises(DataError, match=f'line 3, weight: "{cell}" is ambiguous'):
        read_weights(tmp_path, separator, ["2", cell])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ('"' + HEADER, "line 1: a quote"),
        (HEADER, "No row has an outcome"),
        (HEADER + "1,2,3,north,low,ill\n\n1,2,north,low,ill\n", "line 4 has 5 cells"),
        (HEADER + "1,2,3,,,\n1,5,2,3,,,\n1,2,3,,,\n", "line 3 has 7 cells"),
        (HEADER + "1,2,3,5,north,low,ill\n", "line 2 has 7 cells"),
        (HEADER + '1,2,3,north,low,ill\n1,2,3,"north,low,ill\n1,2,3,,,\n', "line 3: a quote"),
        ("Title\n" + HEADER.replace("marker", "pulse "), "line 2: columns 2 and 3 are both named"),
        (HEADER.replace("pulse", "puls"), 'no column "pulse"; did you mean "puls"'),
        ("PK\x03\x04 cut off", "truncated or corrupt xlsx workbook"),
        ("PAR1\x15 cut off", "truncated or corrupt Parquet file"),
        ("\0\1\2" * 50, "not a text table"),
        (",".join(map(str, range(limits.MAX_COLUMN_COUNT + 1))), "over the limit of 2,000"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_malformed_file_error_gives_the_line_and_cause(tmp_path, text, message):
    spec = write_dataset(tmp_path, make_clinic_frame(1))
    (tmp_path / "clinic.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        load_data(spec)


def test_invalid_value_error_gives_the_line_in_the_file(tmp_path):
    spec = write_dataset(tmp_path, make_clinic_frame(1))
    rows = '"two\nlines",1,2,3,north,low,ill\n\n,1,999,3,north,low,ill\n'
    (tmp_path / "clinic.csv").write_text(f"Title\n\nnote,{HEADER}{rows}")
    with pytest.raises(DataError, match="line 7, pulse: 999"):
        load_data(spec)
    frame = make_clinic_frame(5).assign(pulse=[1, 1, 999, 1, 1])
    frame.to_excel("cases.xlsx", startrow=3, index=False)
    with pytest.raises(DataError, match="line 7, pulse: 999"):
        load_data(spec, "cases.xlsx")


def test_oversized_worksheet_dimension_is_rejected_before_loading(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1000000"] = 1
    workbook.save("far.xlsx")
    with pytest.raises(DataError, match="over the limit"):
        load_data(write_dataset(tmp_path, make_clinic_frame(1)), "far.xlsx")


def test_two_worksheets_with_equal_columns_are_rejected(tmp_path):
    with pd.ExcelWriter("cases.xlsx") as workbook:
        for month in ("March", "April"):
            make_clinic_frame(40).to_excel(workbook, sheet_name=month, index=False)
    with pytest.raises(DataError, match='"March" and "April" have the same columns'):
        load_data(write_dataset(tmp_path, make_clinic_frame(1)), "cases.xlsx")
