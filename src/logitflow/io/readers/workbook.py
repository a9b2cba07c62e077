"""What the xls and xlsx readers share: worksheet selection, merged cells and number formats.

A workbook is read as it is displayed, with its errors, percentages and merged cells.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from itertools import islice

from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.header import (
    Header,
    NumberedRow,
    build_table_from_rows,
    find_header,
    is_empty_row,
)
from logitflow.io.readers.totals import drop_empty_and_total_rows
from logitflow.io.readers.typed import format_raw_value
from logitflow.text import format_list, normalize_label, quote_text

MAX_SERIAL_DAY = 2_958_466  # the day after 9999-12-31
UNCALCULATED = "a formula with no saved value"  # the text of such a cell, which is invalid

_TYPE_SAMPLE_ROW_COUNT = 1000
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].')
_FORMAT_BRACKETS = re.compile(r"\[[^]]*\]")


@dataclass(frozen=True)
class Worksheet:
    """A visible worksheet. All indices start from 0."""

    name: str
    row_count: int
    iterate_rows: Callable[[], Iterator[list[str]]]  # from cell A1
    text_column_indices: set[int]
    merged_ranges: Sequence[tuple[int, int, int]]  # the first row, last row and first column


def read_best_worksheet(name: str, worksheets: list[Worksheet], options: ReadOptions) -> RawTable:
    """Read the worksheet whose header matches best or, among equals, the longest."""
    worksheet, header = _select_worksheet(name, worksheets, options)
    rows = _fill_merged_cells(worksheet, header.line_number)
    table = build_table_from_rows(name, header, rows)
    text_headers = {
        " ".join(text.split())
        for index, text in enumerate(header.names)
        if index in worksheet.text_column_indices
    }
    table = replace(table, is_workbook=True, text_headers=text_headers)
    return drop_empty_and_total_rows(table, options)


def _select_worksheet(
    name: str, worksheets: list[Worksheet], options: ReadOptions
) -> tuple[Worksheet, Header]:
    candidates = []
    for worksheet in worksheets:
        if header := find_header(enumerate(worksheet.iterate_rows(), 1), options):
            candidates.append((worksheet, header))
    if not candidates:
        raise DataError(f"{name} is empty.")
    best, best_header = max(candidates, key=lambda pair: (pair[1].match_count, pair[0].row_count))
    column_keys = set(map(normalize_label, best_header.names))
    tied_names = [
        quote_text(worksheet.name)
        for worksheet, header in candidates
        if set(map(normalize_label, header.names)) == column_keys
    ]
    if len(tied_names) > 1:
        raise DataError(
            f"{name}: the worksheets {format_list(tied_names)} have the same columns. "
            "Put the rows on one worksheet, or save each as a file and name them all as sources."
        )
    return best, best_header


def _fill_merged_cells(worksheet: Worksheet, first_data_row: int) -> Iterator[NumberedRow]:
    """Repeat the value of a merged cell in each row that it covers, unless that row is empty."""
    ranges_by_first_row = defaultdict[int, list[tuple[int, int]]](list)
    for first_row, last_row, column_index in worksheet.merged_ranges:
        if first_data_row <= first_row < last_row:
            ranges_by_first_row[first_row].append((last_row, column_index))
    active_ranges: dict[int, tuple[int, str]] = {}
    for row_index, cells in enumerate(worksheet.iterate_rows()):
        if not is_empty_row(cells):
            for column_index, (last_row, text) in active_ranges.items():
                if row_index <= last_row:
                    cells[column_index] = text
        for last_row, column_index in ranges_by_first_row.get(row_index, ()):
            if column_index < len(cells):
                active_ranges[column_index] = last_row, cells[column_index]
        yield row_index + 1, cells


def find_text_columns(rows: Iterable[Sequence[object]], first_column: int = 0) -> set[int]:
    """Return the indices of the columns whose top rows hold a header, text and no other type."""
    column_indices = set()
    columns = zip(*islice(rows, _TYPE_SAMPLE_ROW_COUNT), strict=False)
    for index, cells in enumerate(columns, first_column):
        cell_types = [type(cell) for cell in cells if cell != ""]
        if len(cell_types) > 1 and set(cell_types) == {str}:
            column_indices.add(index)
    return column_indices


def is_percent_format(code: str) -> bool:
    """Return True if `code` scales by 100. A quoted or escaped percent sign does not."""
    return "%" in _extract_placeholders(code)


def is_elapsed_time_format(code: str) -> bool:
    """Return True for a format with `[h]`, `[mm]` or `[ss]`, which do not wrap around."""
    return bool(re.search(r"\[(h+|m+|s+)\]", _FORMAT_LITERAL.sub("", code), re.IGNORECASE))


def is_clock_format(code: str) -> bool:
    """Return True for a format such as `h:mm`, which shows a time and no date."""
    placeholders = _extract_placeholders(code).lower()
    has_time = re.search(r"h\W*m|m\W*s|^\W*h+\W*$", placeholders)
    return bool(has_time) and not re.search(r"[dy]", placeholders)


def _extract_placeholders(code: str) -> str:
    return _FORMAT_BRACKETS.sub("", _FORMAT_LITERAL.sub("", code))


def format_duration(days: float) -> str:
    """Format to the millisecond, which is a workbook's precision."""
    return format_raw_value(timedelta(milliseconds=round(days * 86_400_000)))


def format_percent_cell(fraction: float) -> str:
    return format_raw_value(float(Decimal(repr(fraction)) * 100)) + "%"
