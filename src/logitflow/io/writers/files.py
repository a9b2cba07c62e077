"""Writing a table to a file. Text from users is escaped, so that a spreadsheet never runs it."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import batched
from pathlib import Path, PurePath
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json
lazy import pyarrow.parquet as pq

from logitflow.errors import DataError
from logitflow.io.kernels import join_lines
from logitflow.io.raw_table import cast_to_text
from logitflow.io.writers.atomic import open_output
from logitflow.io.writers.xlsx import MAX_WORKSHEET_ROW_COUNT, check_worksheet_size, write_xlsx
from logitflow.stats.parallel import map_in_threads
from logitflow.text import sanitize_line

type Writer = Callable[[pa.Table, IO[bytes]], None]
type StreamWriter = Callable[[Iterable[pa.Table], IO[bytes]], None]  # of one or more tables

_CSV_VALUES_PER_BATCH = 1_500_000
_MIN_COMPILED_VALUE_COUNT = 2_000_000  # fewer do not repay the loading of numba
_PARALLEL_BATCH_COUNT = 4
_JSON_VALUES_PER_BATCH = 200_000
_ROW_GROUP_BYTES = 2**25
_QUOTED_CHARACTERS = b'",;\t\r\n'  # a spreadsheet may also split on a semicolon or a tab
_SIGNED_NUMBER = r"^\s*[+-][0-9.,' ]*(?:[eE][+-]?[0-9]+)?\s*$"
# These name no format: none at all, a date as in scores.2027-01-31, and generic ones.
_NEUTRAL_SUFFIX = re.compile(r"|\.([0-9][0-9tz_:-]*|txt|dat|out|tmp)")


def select_stream_writer(name: str, as_json: bool = False) -> StreamWriter:
    """Return the writer for the suffix of the file `name`. Refuse that of any other format."""
    suffix = PurePath(name).suffix.lower()
    writers_by_suffix: dict[str, StreamWriter] = {
        ".csv": stream_csv,
        ".xlsx": _stream_xlsx,
        ".parquet": stream_parquet,
        ".json": stream_json,
    }
    if suffix not in writers_by_suffix and not _NEUTRAL_SUFFIX.fullmatch(suffix):
        raise DataError(
            f"{sanitize_line(suffix)} cannot be written. Use .csv, .xlsx, .parquet or .json, or "
            "for a database its URL and a table."
        )
    return stream_json if as_json else writers_by_suffix.get(suffix, stream_csv)


def write_table(table: pa.Table, path: Path, writer: Writer | None = None) -> None:
    """Write atomically with `writer`, or else in the format of the suffix, by default CSV."""
    with open_output(path) as file:
        if writer:
            writer(table, file)
        else:
            select_stream_writer(path.name)([table], file)


def write_csv(table: pa.Table, file: IO[bytes]) -> None:
    stream_csv([table], file)


def stream_csv(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    # Arrow's writer would quote every string, and the input's numbers are echoed as strings.
    total_value_count = 0
    for index, table in enumerate(tables):
        if not index:
            headers = [pa.array([name]) for name in table.column_names]
            file.write(_format_csv_lines(pa.record_batch(headers, table.column_names)))
        total_value_count += len(table) * table.num_columns
        is_compiled = total_value_count >= _MIN_COMPILED_VALUE_COUNT
        format_lines = partial(_format_csv_lines, is_compiled=is_compiled)
        batches = filter(len, table.to_batches(_CSV_VALUES_PER_BATCH // table.num_columns + 1))
        for group in batched(batches, _PARALLEL_BATCH_COUNT, strict=False):
            value_count = sum(map(len, group)) * table.num_columns
            file.writelines(map_in_threads(format_lines, group, value_count))


def stream_json(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    batches = (
        batch
        for table in tables
        for batch in table.to_batches(_JSON_VALUES_PER_BATCH // table.num_columns + 1)
    )
    file.write(b"[")
    for index, batch in enumerate(filter(len, batches)):
        if index:
            file.write(b",")
        file.write(to_json(batch.to_pylist(), inf_nan_mode="null")[1:-1])
    file.write(b"]\n")


def stream_parquet(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    remaining_tables = iter(tables)
    row_group = [next(remaining_tables)]
    schema = row_group[0].schema
    with pq.ParquetWriter(file, schema) as writer:
        for table in remaining_tables:
            if sum(part.nbytes for part in row_group) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(row_group))
                row_group = []
            row_group.append(table.cast(schema))
        writer.write_table(pa.concat_tables(row_group))


def _stream_xlsx(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Collect the tables, since a column's cell type depends on all of its values."""
    parts, row_count = [], 0
    for table in tables:
        row_count += len(table)
        if row_count <= MAX_WORKSHEET_ROW_COUNT:
            parts.append(table)
    check_worksheet_size(row_count)
    write_xlsx(pa.concat_tables(parts), file)


def _format_csv_lines(batch: pa.RecordBatch, is_compiled: bool = False) -> memoryview:
    columns, may_need_quotes = zip(*map(_escape_formulas, batch.columns), strict=True)
    if is_compiled:
        return join_lines(columns, may_need_quotes, _QUOTED_CHARACTERS)
    pairs = zip(columns, may_need_quotes, strict=True)
    fields = [_quote_fields(texts) if flag else texts for texts, flag in pairs]
    fields[-1] = pc.binary_join_element_wise(fields[-1], "", "\n")
    return _get_string_buffer(pc.binary_join_element_wise(*fields, ","))


def _escape_formulas(values: pa.Array) -> tuple[pa.Array, bool]:
    """Return text with an apostrophe before each formula, and whether any field needs quotes."""
    texts = cast_to_text(values)
    if values.type != pa.string():
        return texts, False
    content = _get_string_buffer(texts).tobytes()
    has_signs = any(character in content for character in b"=+-@")
    if has_signs and (b"=" in content or content.translate(None, b"0123456789.-")):
        formula_mask = pc.match_substring_regex(texts, r"^\s*[=+\-@]")
        if formula_mask.true_count:
            formula_mask = pc.and_not(formula_mask, pc.match_substring_regex(texts, _SIGNED_NUMBER))
            texts = pc.if_else(formula_mask, pc.binary_join_element_wise("'", texts, ""), texts)
    return texts, any(character in content for character in _QUOTED_CHARACTERS)


def _quote_fields(texts: pa.Array) -> pa.Array:
    quote_mask = pc.match_substring_regex(texts, f"[{_QUOTED_CHARACTERS.decode()}]")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(quote_mask, quoted, texts)


def _get_string_buffer(texts: pa.Array) -> memoryview:
    """Return the concatenated bytes of `texts`, without a copy."""
    _, offsets, content = texts.buffers()
    start, stop = np.frombuffer(offsets, dtype=np.int32)[[texts.offset, texts.offset + len(texts)]]
    return memoryview(content or b"")[start:stop]
