"""Reading, parsing and writing in chunks gives what the whole table gives."""

import gzip
import io
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support import COLIC, invoke_command

from logitflow.batch.passes import process_stream
from logitflow.data.encoder import encode_columns
from logitflow.data.parsing.kernels import parse_short_decimals
from logitflow.errors import DataError, DownloadError
from logitflow.io import table_stream
from logitflow.io.read_options import ReadOptions
from logitflow.io.sources import sql
from logitflow.io.sources.fetching import open_stream, read_location
from logitflow.io.writers import files
from logitflow.schemas.loading import validate_spec
from logitflow.schemas.spec import Query

ROW_COUNT = 300
COLUMNS = {
    "x": {},
    "rate": {"unit": "%"},
    "dose": {"open": True},
    "ward": {"kind": "category", "levels": ["north", "süd"], "open": True},
}
TARGET = {"column": "y", "event": "1", "non_event": "0"}
SPEC = validate_spec({"name": "test", "target": TARGET, "columns": COLUMNS}, "test.toml")
OPTIONS = ReadOptions.from_spec(SPEC)


@pytest.fixture(autouse=True)
def _use_small_chunks(monkeypatch):
    monkeypatch.setattr(table_stream, "CHUNK_BYTES", 1500)
    monkeypatch.setattr(table_stream, "CHUNK_VALUE_COUNT", 1500)


def make_frame(**columns):
    """Return text columns. Each of `columns` is a value for all rows, and those of the last."""
    frame = pd.DataFrame({"name": [f"case {index}" for index in range(ROW_COUNT)]})
    frame = frame.assign(x="2.5", rate="30", dose="7", ward="north")
    for name, (value, *last_values) in columns.items():
        frame[name] = [value] * (ROW_COUNT - len(last_values)) + last_values
    return frame


def make_csv(separator=",", **columns):
    return make_frame(**columns).to_csv(index=False, sep=separator)


def describe_chunk(chunk):
    encoded = encode_columns(chunk, SPEC.features, SPEC, fraction_rates={"rate": 0.97})
    errors = encoded.validation_errors
    return {
        "table": pa.table(chunk.columns).to_pylist(),
        "lines": chunk.line_numbers.tolist(),
        "values": np.nan_to_num(encoded.values, nan=-99).tolist(),
        "errors": list(zip(chunk.line_numbers[errors["row"]], errors["problem"], strict=True)),
        "warnings": list(chunk.warnings),
    }


def assert_stream_equals_whole(location):
    def read_chunks():
        stream = open_stream([location], Path.cwd(), OPTIONS)
        chunks = process_stream(stream, describe_chunk, list)
        assert len(chunks) > 1
        return {key: [item for chunk in chunks for item in chunk[key]] for key in chunks[0]}

    try:
        expected = describe_chunk(read_location(location, OPTIONS))
    except DataError as error:
        with pytest.raises(DataError) as raised:
            read_chunks()
        assert str(raised.value) == str(error)
    else:
        assert read_chunks() == expected


def replace_line(text, index, line):
    lines = text.splitlines()
    lines[index] = line
    return "\n".join(lines) + "\n"


def zip_text(text):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("cases.csv", text)
    return file.getvalue()


NEW_LEVELS = [f"ward {index}" for index in range(250)]
CONTENTS = {
    "title and CRLF": ("Export\n\n" + make_csv()).replace("\n", "\r\n"),
    "CR, and no last newline": make_csv().replace("\n", "\r").strip(),
    "late decimal comma": make_csv("\t", x=["1.234", "2,5"]),
    "late decimal comma in another column": make_csv("\t", x=["1,234"], dose=["7", "2,5"]),
    "both marks": replace_line(make_csv(";", x=["1.234", "2,5"]), 1, "a;2.5;30;7;north"),
    "exponents": make_csv(";", x=["1.234e+05", "text"]),
    "late large number among percentages": make_csv(x=["53%", "70"]),
    "late percentage among large numbers": make_csv(x=["70", *["53%"] * 150]),
    "late number among booleans": make_csv(x=["true", "5"]),
    "fractions": make_csv(rate=["0.3"]),
    "fractions with a late percentage": make_csv(rate=["0.3", "45"]),
    "few stray texts": make_csv(dose=["7", *["text"] * 80]),
    "many stray texts": make_csv(dose=["7", *["text"] * 81]),
    "few new levels": make_csv(ward=["north", *NEW_LEVELS[:200]]),
    "many new levels": make_csv(ward=["north", *NEW_LEVELS]),
    "missing tokens and long numbers": make_csv(x=["-0.5", "NA", "", "0.12345678901234567", "1e3"]),
    "totals": replace_line(make_csv(), 100, "north Total,,,,")
    + "Total,747.5,,,\n"
    + ",,,,\n" * 400,
    "unlabeled sums": make_csv() + "all,750,9000,2100,north\n",
    "repeated total label": replace_line(make_csv(), 100, "Total,1,,,") + "Total,750,,,\n",
    "late value without a header": replace_line(
        make_csv().replace("\n", ",,\n"), -1, "a,1,30,7,north,note,"
    ),
    "late line break": replace_line(make_csv(x=[" 2"]), 150, '"a\nb",1,30,7,north'),
    "late short row": replace_line(make_csv(), 150, "a,1"),
    "late padded row": replace_line(make_csv(), 150, "a,1,30,7,north,"),
    "late open quote": replace_line(make_csv(), 150, 'a,1,30,7,"north'),
    "late cp1252": make_csv(ward=["north", "süd"]).encode("cp1252"),
    "UTF-16": make_csv(ward=["süd"]).encode("utf-16"),
    "gzip": gzip.compress(make_csv().encode()),
    "truncated gzip": gzip.compress(make_csv().encode())[:-20],
    "zip": zip_text(make_csv()),
}


@pytest.mark.parametrize("content", CONTENTS.values(), ids=CONTENTS)
def test_delimited_stream_equals_whole_file(content):
    Path("cases.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    assert_stream_equals_whole("cases.csv")


@pytest.mark.parametrize(
    "location", ["parts", "parts/*/*", "parts/site=b/0.parquet", "cases.arrow", "cases.*", "*.gz"]
)
def test_typed_stream_equals_whole_table(location):
    frame = make_frame().assign(x=1.234, dose=7)
    for site, part in {"a": frame, "b": frame.assign(x="2,5", dose=np.float32(38.1))}.items():
        Path(f"parts/site={site}").mkdir(parents=True)
        pq.write_table(pa.table(part), f"parts/site={site}/0.parquet", row_group_size=70)
    Path("packed.gz").write_bytes(gzip.compress(Path("parts/site=a/0.parquet").read_bytes()))
    pyarrow.feather.write_feather(pa.table(frame), "cases.arrow")
    Path("cases.csv").write_text(make_csv(";"))
    assert_stream_equals_whole(location)


def test_query_has_one_type_for_values_of_several(monkeypatch):
    monkeypatch.setattr(sql, "_VALUES_PER_CHUNK", 200)
    rows = [(1.5, None, 7, "north")] * ROW_COUNT + [(2**53 + 1, 30, "text", "north")] * 60
    with closing(sqlite3.connect("cases.db")) as connection, connection:
        connection.execute("create table cases (x, rate, dose, ward)")
        connection.executemany("insert into cases values (?, ?, ?, ?)", rows)
    query = Query(url="sqlite:///cases.db", query="select * from cases")
    assert_stream_equals_whole(query)
    last_row = pa.table(read_location(query, OPTIONS).columns).to_pylist()[-1]
    assert last_row == {"x": str(2**53 + 1), "rate": 30, "dose": "text", "ward": "north"}


def test_file_that_changes_during_a_pass_is_refused():
    Path("cases.csv").write_text(make_csv())
    stream = open_stream(["cases.csv"], Path.cwd(), OPTIONS)
    Path("cases.csv").write_text(make_csv(x=["3.25"]))
    with pytest.raises(DownloadError, match="changed while it was read"):
        process_stream(stream, describe_chunk, list)


def test_compiled_parser_equals_float():
    rng = np.random.default_rng(0)
    numbers = rng.standard_normal(5000) * 10.0 ** rng.integers(-3, 7, 5000)
    texts = [f"{number:.{index % 9}f}" for index, number in enumerate(numbers)] + ["5.", ".5"]
    others = ["-", ".", "1.2.3", "1-", "+1", "1e3", " 1", "1.5x", "x1.5", "1234567890123456"]
    values, is_unparsed, *_ = parse_short_decimals(pa.chunked_array([texts, others]))
    assert values[~is_unparsed].tolist() == list(map(float, texts))


def test_compiled_csv_writer_equals_arrow_writer(monkeypatch):
    texts = ["", None, 'a "b"', "a,b", "=1+1", "-5", "é" * 40, "a\nb", "12345678", "a;b"]
    table = pa.table({"text": texts, "a,b": np.linspace(0, 1, 10), "last": texts[::-1]})[1:]
    outputs = io.BytesIO(), io.BytesIO()
    files.write_csv(table, outputs[0])
    monkeypatch.setattr(files, "_MIN_COMPILED_VALUE_COUNT", 0)
    files.write_csv(table, outputs[1])
    assert outputs[0].getvalue() == outputs[1].getvalue()


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".json"])
def test_predict_writes_all_rows_or_keeps_the_old_output(colic_store, monkeypatch, suffix):
    read_output = {".csv": pd.read_csv, ".parquet": pd.read_parquet, ".json": pd.read_json}[suffix]

    def predict(*arguments):
        return invoke_command("predict", "--store", colic_store, "--input", *arguments)

    monkeypatch.setattr(table_stream, "CHUNK_BYTES", 2**20)
    predict(COLIC, "--output", f"whole{suffix}")
    monkeypatch.setattr(table_stream, "CHUNK_BYTES", 6000)
    predict(COLIC, "--output", f"scores{suffix}")
    Path("bad.csv").write_text(replace_line(COLIC.read_text(), 150, '1,"2'))  # never closed
    assert predict("bad.csv", "--output", f"scores{suffix}").exit_code == 2
    assert predict("bad.csv").stdout == ""
    pd.testing.assert_frame_equal(read_output(f"scores{suffix}"), read_output(f"whole{suffix}"))
    assert len(list(Path().iterdir())) == 3


def test_predict_refuses_a_format_that_it_does_not_write(colic_store):
    result = invoke_command("predict", "--case", "pulse=88", "--output", "scores.db")
    assert (result.exit_code, ".db cannot be written" in result.stderr) == (2, True)
