"""Reading text tables that are separated by commas, semicolons, tabs, bars or spaces."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.encoding import check_detected_encoding, convert_to_utf8
from logitflow.io.readers.header import (
    Header,
    NumberedRow,
    build_table_from_columns,
    build_table_from_rows,
    find_header,
)
from logitflow.io.readers.totals import drop_empty_and_total_rows
from logitflow.schemas.limits import check_shape

HEAD_BYTES = 2**20
ARROW_BLOCK_BYTES = 2**23

_SEPARATORS = ",;\t| "
_MARKUP_PREFIXES = ("<!doctype", "<html", "<head", "<body", "<?xml", "<!--")


def read_delimited(name: str, content: bytes, options: ReadOptions) -> RawTable:
    content, detected_encoding = convert_to_utf8(name, content, options)
    head = content[:HEAD_BYTES].decode(errors="ignore")
    separator, header = inspect_head(name, head, detected_encoding, options)
    table = _read_with_arrow(name, content, head, header, separator)
    if table is None:
        lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
        rows = parse_rows(name, lines, separator)
        table = build_table_from_rows(name, header, rows, separator, options.allows_ragged_rows)
    return drop_empty_and_total_rows(table, options)


def inspect_head(
    name: str, head: str, detected_encoding: str, options: ReadOptions
) -> tuple[str, Header]:
    """Return the separator and the header. Raise DataError if `head` does not start a table."""
    if head.lstrip().lower().startswith(_MARKUP_PREFIXES):
        raise DataError(
            f"{name} is an HTML or XML page, not a table. "
            "Its source may need a login, or a link to the raw file."
        )
    if "\0" in head:
        raise DataError(f"{name} is not a text table, nor in another supported format.")
    separator, header = _detect_layout(name, head, options)
    if detected_encoding:
        check_detected_encoding(name, detected_encoding, header.names, options)
    return separator, header


def is_arrow_compatible(head: str, separator: str) -> bool:
    # Arrow would keep a quote after a space as text.
    return separator != " " and f'{separator} "' not in head


def locate_body(head: str, header: Header) -> tuple[int, bytes]:
    """Return the byte offset of the line below `header`, and the byte that ends a line."""
    offset = len("".join(islice(io.StringIO(head, newline=""), header.line_number)).encode())
    return offset, b"\n" if "\n" in head else b"\r"


def parse_lines(
    content: bytes | memoryview, line_count: int, column_count: int, separator: str
) -> list[pa.ChunkedArray] | None:
    """Parse with Arrow's threaded reader. Return None unless each line holds one complete row."""
    column_keys = [str(index) for index in range(column_count)]
    is_threaded = len(content) > ARROW_BLOCK_BYTES
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(
                column_names=column_keys, block_size=ARROW_BLOCK_BYTES, use_threads=is_threaded
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(column_keys, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    return table.columns if table.num_rows == line_count else None


def _detect_layout(name: str, head: str, options: ReadOptions) -> tuple[str, Header]:
    """Return the separator under which the header matches best, and that header."""
    headers = {}
    for separator in _SEPARATORS:
        if header := find_header(_parse_head_rows(head, separator), options):
            headers[separator] = header
    if not headers:
        list(parse_rows(name, io.StringIO(head, newline=""), ","))  # raises on a malformed row
        raise DataError(f"{name} is empty.")
    # Names can contain spaces, so a space is the separator only if it matches more names.
    best = max(headers, key=lambda s: (headers[s].match_count, s != " ", headers[s].filled_count))
    return best, headers[best]


def _read_with_arrow(
    name: str, content: bytes, head: str, header: Header, separator: str
) -> RawTable | None:
    if not is_arrow_compatible(head, separator):
        return None
    if header.names[-1]:
        check_shape(name, 0, len(header.names))
    body_offset, newline = locate_body(head, header)
    line_count = content.count(newline, body_offset) + (not content.endswith(newline))
    check_shape(name, line_count, sum(map(bool, header.names)))
    body = memoryview(content)[body_offset:]
    columns = parse_lines(body, line_count, len(header.names), separator)
    if columns is None:
        return None
    line_numbers = np.arange(line_count) + header.line_number + 1
    return build_table_from_columns(name, header, columns, line_numbers, separator)


def _parse_head_rows(head: str, separator: str) -> Iterator[NumberedRow]:
    # An error means a wrong separator, or else it is raised again when the whole file is read.
    with suppress(DataError):
        yield from parse_rows("", io.StringIO(head, newline=""), separator)


def parse_rows(name: str, lines: Iterable[str], separator: str) -> Iterator[NumberedRow]:
    """Parse row by row, which is slower than Arrow but gives the line on which each row starts."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    is_exhausted = False

    def iterate_lines() -> Iterator[str]:
        nonlocal is_exhausted
        yield from lines
        is_exhausted = True

    reader = csv.reader(iterate_lines(), delimiter=separator, skipinitialspace=True)
    line_number = 1
    try:
        for fields in reader:
            if is_exhausted:  # the reader went past the last line to finish this row
                raise csv.Error
            yield line_number, fields
            line_number = reader.line_num + 1
    except csv.Error:
        raise DataError(
            f"{name}, line {line_number}: a quote is never closed, or a field is over "
            f"{csv.field_size_limit():,} characters. Correct that line."
        ) from None
