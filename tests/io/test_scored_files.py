"""Files that are scored and returned: ragged rows, missing columns and decimal commas."""

import io

import numpy as np
import openpyxl
import pyarrow as pa
import pytest

from logitflow.batch.prediction import predict_stream
from logitflow.errors import DataError
from logitflow.io import table_stream
from logitflow.io.readers.dispatch import open_file_stream, read_content
from logitflow.io.writers.xlsx import write_xlsx

HEADER = "weight,pulse,marker,ward,grade\n"
ROWS = [f"{60 + index},80,0.5,north,low\n" for index in range(12)]


def test_ragged_rows_get_a_note_and_do_not_affect_other_rows(clinic_model, tmp_path, monkeypatch):
    ragged_path, clean_path = tmp_path / "ragged.csv", tmp_path / "clean.csv"
    clean_path.write_text(HEADER + "".join(ROWS))
    lines = [*ROWS[:2], "70,80\n", "\n", *ROWS[2:], "70,5,80,0.5,north,low\n", ",,,,,,x\n"]
    ragged_path.write_text(HEADER + "".join(lines))
    actual = clinic_model.predict(ragged_path)
    is_scored = actual.iloc[:, 0].notna()
    assert actual["notes"][~is_scored].to_dict() == {
        2: "not scored: line 4 has 2 cells, and the header has 5",
        13: "not scored: line 16 has 6 cells, and the header has 5",
        14: "not scored: line 17 has 7 cells, and the header has 5",
    }
    expected = clinic_model.predict(clean_path)
    np.testing.assert_allclose(actual[is_scored].iloc[:, :3], expected.iloc[:, :3])

    monkeypatch.setattr(table_stream, "CHUNK_VALUE_COUNT", 60)
    chunks = []
    with ragged_path.open("rb") as file:
        stream = open_file_stream("ragged.csv", file, clinic_model.read_options)
        predict_stream(stream, clinic_model.scorer, clinic_model.formatter, chunks.extend)
    table = pa.concat_tables(chunks)
    assert len(chunks) > 1 and table["notes"].to_pylist() == actual["notes"].tolist()
    assert table["weight"][2].as_py() == "70"


def test_file_of_mostly_ragged_rows_is_refused(clinic_model):
    content = (HEADER + ROWS[0] + "70,80\n" * 2).encode()
    with pytest.raises(DataError, match="2 rows with more or fewer cells than the header's 5"):
        read_content("cases.csv", content, clinic_model.read_options)


def test_missing_columns_share_one_line(clinic_model):
    table = read_content("cases.csv", b"weight,pulse\n70,80\n", clinic_model.read_options)
    with pytest.raises(DataError, match='no column "marker", "ward" or "grade"\n') as error:
        table.require_columns(clinic_model.feature_names)
    assert "aliases" not in str(error.value)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([["38,5", "-0,25", "40", "n/a"]], [[38.5, -0.25, 40, "n/a"]]),
        ([["1.234,5", "2.500", "1,250", "12,5%"]], [[1234.5, 2500, 1.25, 0.125]]),
        ([["38,5"], ["1,250"], ["3,5"]], [[38.5], [1.25], [3.5]]),
        ([["38.5"], ["1,250"], ["2.500"]], [[38.5], ["1,250"], [2.5]]),
        ([["1,2", "2,10"], ["2.500", "3"]], [["1,2", "2,10"], [2.5, 3]]),
        ([["3,1", "1,2,3"], ["38,5", "007"]], [["3,1", "1,2,3"], ["38,5", "007"]]),
    ],
)
def test_decimal_comma_numbers_become_numeric_cells(columns, expected):
    file = io.BytesIO()
    write_xlsx(pa.table(columns, list("abc")[: len(columns)]), file)
    sheet = openpyxl.load_workbook(file).active
    assert list(map(list, sheet.iter_cols(min_row=2, values_only=True))) == expected
