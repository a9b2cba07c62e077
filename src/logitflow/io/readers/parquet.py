"""Parquet files, and directories of parts as Spark and Hive write them."""

import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
lazy import pyarrow.parquet as pq

from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.typed import (
    build_unsupported_type_error,
    concatenate_chunks,
    convert_arrow_table,
    convert_pandas_extensions,
)
from logitflow.schemas.limits import check_shape, check_size

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(name: str, content: bytes, options: ReadOptions) -> RawTable:
    return convert_arrow_table(name, _load_table(name, content))


def _load_table(name: str, content: bytes) -> pa.Table:
    with translate_parquet_errors(name):
        file = open_parquet(pa.BufferReader(content))
        metadata = file.metadata
        check_shape(name, metadata.num_rows, metadata.num_columns)
        row_groups = map(metadata.row_group, range(metadata.num_row_groups))
        check_size(name, sum(row_group.total_byte_size for row_group in row_groups))
        table = file.read()
    return decode_parquet_table(name, table, file.schema)


def open_parquet(source: Any, **options: Any) -> pq.ParquetFile:
    # In the default of nanoseconds, an INT96 timestamp outside the years 1677–2262 overflows.
    return pq.ParquetFile(source, coerce_int96_timestamp_unit="us", **options)


@contextmanager
def translate_parquet_errors(name: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowNotImplementedError as error:
        raise build_unsupported_type_error(name, error) from error
    except (pa.ArrowException, OSError, UnicodeError) as error:
        message = f"{name} is a truncated or corrupt Parquet file ({error}). Export it again."
        raise DataError(message) from error


def decode_parquet_table(name: str, table: pa.Table, schema: pq.ParquetSchema) -> pa.Table:
    """Validate, and add the partition columns in the `name`, as in site=north/part-0.parquet."""
    with translate_parquet_errors(name):
        table.validate(full=True)
    table = convert_pandas_extensions(_decode_intervals(table, schema))
    for column, value in re.findall(r"([^/=]+)=([^/]*)/", name):
        if unquote(column) not in table.column_names:
            text = "" if value == _NULL_PARTITION else unquote(value)
            table = table.append_column(unquote(column), pa.repeat(text, len(table)))
    return table


def check_part_signature(name: str, path: str, head: bytes) -> None:
    if not head.startswith(b"PAR1"):
        raise DataError(
            f"{name} is a directory, and {path} in it is not Parquet. To read other files, "
            f"name them with a glob such as {name.rstrip('/')}/*.csv."
        )


def check_part_columns(name: str, path: str, table: pa.Table, first_table: pa.Table) -> None:
    if set(table.column_names) != set(first_table.column_names):
        raise DataError(f"{name}: {path} has other columns than the parts before it.")


def read_parquet_parts(name: str, parts: Iterable[tuple[str, bytes]]) -> pa.Table:
    """Read `parts` as one table. Each is its path within the directory, and its content."""
    tables: list[pa.Table] = []
    for path, content in parts:
        check_part_signature(name, path, content)
        tables.append(_load_table(f"{name}/{path}", content))
        check_shape(name, sum(map(len, tables)), tables[0].num_columns)
        check_part_columns(name, path, tables[-1], tables[0])
    if not tables:
        raise DataError(f"{name} is an empty directory.")
    fields, columns = [], []
    for field in tables[0].schema:
        columns.append(
            concatenate_chunks([c for table in tables for c in table[field.name].chunks])
        )
        fields.append(field.with_type(columns[-1].type).with_nullable(True))
    return pa.table(columns, schema=pa.schema(fields))


def _decode_intervals(table: pa.Table, schema: pq.ParquetSchema) -> pa.Table:
    """Decode the INTERVAL type, which Arrow reads as 12 bytes: months, days and milliseconds."""
    names = {column.path for column in schema if column.converted_type == "INTERVAL"}
    for index, field in enumerate(table.schema):
        if field.name in names and field.type == pa.binary(12):
            intervals = [value and _unpack_interval(value) for value in table[index].to_pylist()]
            column = pa.array(intervals, pa.month_day_nano_interval())
            table = table.set_column(index, field.name, column)
    return table


def _unpack_interval(value: bytes) -> tuple[int, int, int]:
    months, days, milliseconds = struct.unpack("<iiI", value)
    return months, days, milliseconds * 10**6
