"""Reading Excel's binary format with xlrd, which unlike calamine gives the number formats."""

import io
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

lazy import xlrd

from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.typed import format_raw_value
from logitflow.io.readers.workbook import (
    MAX_SERIAL_DAY,
    UNCALCULATED,
    Worksheet,
    find_text_columns,
    format_duration,
    format_percent_cell,
    is_clock_format,
    is_elapsed_time_format,
    is_percent_format,
    read_best_worksheet,
)

# Record types and values of the format's specification, MS-XLS.
_FORMULA, _BOUND_SHEET, _RECALC_ID = 0x0006, 0x0085, 0x01C1
_EMPTY_RESULT = re.compile(rb"\x03\0{5}\xff\xff")


def read_xls(name: str, content: bytes, options: ReadOptions) -> RawTable:
    try:
        workbook = xlrd.open_workbook(
            file_contents=content, formatting_info=True, logfile=io.StringIO()
        )
        format_codes = [
            workbook.format_map[style.format_key].format_str or "" for style in workbook.xf_list
        ]
        uncalculated_cells = _find_uncalculated_cells(content)
    except Exception as error:  # xlrd raises many types on a corrupt file
        raise DataError(
            f"{name} is an encrypted or corrupt workbook, or another Office file. Save it as xlsx "
            "without a password."
        ) from error
    worksheets = [
        Worksheet(
            sheet.name,
            sheet.nrows,
            partial(
                _iterate_rows,
                sheet,
                format_codes,
                workbook.datemode,
                uncalculated_cells[sheet.number],
            ),
            find_text_columns(map(sheet.row_values, range(sheet.nrows))),
            [(start, stop - 1, column) for start, stop, column, _ in sheet.merged_cells],
        )
        for sheet in workbook.sheets()
        if not sheet.visibility
    ]
    return read_best_worksheet(name, worksheets, options)


def _find_uncalculated_cells(content: bytes) -> dict[int, set[tuple[int, int]]]:
    """Return, by worksheet index, the row and column indices of the formulas without a value.

    A library that cannot calculate saves empty text as every result, which xlrd reads as such.
    It is a true result if a formula has another, or if a calculation engine left its id.
    """
    cells: dict[int, set[tuple[int, int]]] = defaultdict(set)
    if not _EMPTY_RESULT.search(content):
        return cells
    document = xlrd.compdoc.CompDoc(content, logfile=io.StringIO())
    stream = document.get_named_stream("Workbook") or document.get_named_stream("Book")
    sheet_indices_by_offset: dict[int, int] = {}
    offset = sheet_index = 0
    while offset + 4 <= len(stream):
        sheet_index = sheet_indices_by_offset.get(offset, sheet_index)
        record_type, length = struct.unpack_from("<HH", stream, offset)
        offset += 4
        if record_type == _BOUND_SHEET:
            sheet_offset, sheet_type = struct.unpack_from("<IxB", stream, offset)
            if sheet_type == 0:  # a worksheet, and not a chart
                sheet_indices_by_offset[sheet_offset] = len(sheet_indices_by_offset)
        elif record_type == _FORMULA and _EMPTY_RESULT.match(stream, offset + 6):
            cells[sheet_index].add(struct.unpack_from("<HH", stream, offset))
        elif record_type in (_FORMULA, _RECALC_ID):
            return defaultdict(set)
        offset += length
    return cells


def _iterate_rows(
    sheet: Any, format_codes: list[str], date_mode: int, uncalculated_cells: set[tuple[int, int]]
) -> Iterator[list[str]]:
    styles = list(enumerate(format_codes))
    percent_styles = {style for style, code in styles if is_percent_format(code)}
    elapsed_styles = {style for style, code in styles if is_elapsed_time_format(code)}
    clock_styles = {style for style, code in styles if is_clock_format(code)}

    def format_cell(cell: Any) -> str:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code.get(cell.value, "#ERROR!")
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return str(bool(cell.value))
        if cell.ctype not in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
            return format_raw_value(cell.value)
        value, style = cell.value, cell.xf_index
        # xlrd ignores what is in brackets, so its cell type does not identify a duration.
        is_duration = style in elapsed_styles or (style in clock_styles and value < 0)
        if is_duration and abs(value) < MAX_SERIAL_DAY:
            return format_duration(value)
        if cell.ctype == xlrd.XL_CELL_DATE and value >= 0:
            with suppress(OverflowError):
                timestamp = xlrd.xldate_as_datetime(value, date_mode)
                return str(timestamp.time() if value < 1 else timestamp).removesuffix(" 00:00:00")
        return format_percent_cell(value) if style in percent_styles else format_raw_value(value)

    for row_index, cells in enumerate(sheet.get_rows()):
        texts = list(map(format_cell, cells))
        if uncalculated_cells:
            for column_index in range(len(texts)):
                if (row_index, column_index) in uncalculated_cells:
                    texts[column_index] = UNCALCULATED
        yield texts
