"""Writing a workbook in which numbers and dates are typed, and text is never a formula."""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import IO, Any

import pyarrow as pa
lazy import xlsxwriter

from logitflow.errors import DataError
from logitflow.io.raw_table import factorize_texts

TEXT_FIELD_METADATA = {b"stored as": b"text"}  # marks a field whose values must remain text
MAX_WORKSHEET_ROW_COUNT = 1_048_575

_MAX_CELL_LENGTH = 32_767
_MAX_COLUMN_WIDTH = 40
_WIDTH_SAMPLE_ROW_COUNT = 200
_ROWS_PER_BATCH = 50_000
_NUMBER = re.compile(
    r"(?P<number>-?[0-9]+(?P<fraction>\.[0-9]+)?(?:e[+-][0-2]?[0-9]{1,2})?)(?P<percent>%?)"
)
_COMMA_NUMBER = re.compile(r"-?([0-9]+|[1-9][0-9]{0,2}([. \xa0\u202f][0-9]{3})+)(,[0-9]+)?%?")
_COMMA_TO_POINT = str.maketrans(",", ".", ". \xa0\u202f")
_GROUPED_INTEGER = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}%?")  # or it has three decimals
_OPTION_PAIR = re.compile(r"([1-9]|1[0-9]),([1-9]|1[0-9])")
_DIGITS_AND_MARKS = re.compile(r"[0-9][0-9.,]*")
_CODE = re.compile(r"-?(0[0-9]|[0-9]{16})")  # a number would lose its leading 0, or its last digits
_DATE = re.compile(r"(19[1-9]|20\d)\d-\d\d-\d\d(?P<time> \d\d:\d\d:\d\d)?")


def check_worksheet_size(row_count: int) -> None:
    if row_count > MAX_WORKSHEET_ROW_COUNT:
        raise DataError(
            f"A worksheet holds {MAX_WORKSHEET_ROW_COUNT:,} rows, and the table has {row_count:,}. "
            "Write CSV or Parquet instead."
        )


def write_xlsx(table: pa.Table, file: IO[bytes]) -> None:
    check_worksheet_size(table.num_rows)
    texts_by_column = list(map(_list_convertible_texts, table.schema, table.columns, strict=True))
    has_decimal_comma = _detect_decimal_commas(texts_by_column)
    is_convertible = list(map(_is_convertible, texts_by_column, has_decimal_comma, strict=True))
    options = {"constant_memory": True, "nan_inf_to_errors": True}
    with xlsxwriter.Workbook(file, options) as workbook:
        get_style = cache(lambda code: workbook.add_format({"num_format": code}))

        def write_cell(sheet: Any, row_index: int, column_index: int, cell: object, *_: Any) -> int:
            text = str(cell)
            plain_text = _replace_comma(text) if has_decimal_comma[column_index] else text
            if row_index and is_convertible[column_index] and (parsed := _parse_cell(plain_text)):
                value, format_code = parsed
                return sheet.write(row_index, column_index, value, get_style(format_code))
            if len(text) > _MAX_CELL_LENGTH:  # xlsxwriter would skip the rest of the row
                text = text[: _MAX_CELL_LENGTH - 1] + "…"
            return sheet.write_string(row_index, column_index, text) if text else 0

        sheet = workbook.add_worksheet("scores")
        for value_type in (str, int, Decimal):
            sheet.add_write_handler(value_type, write_cell)
        _set_column_widths(sheet, table)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, table.column_names)
        records = (r for batch in table.to_batches(_ROWS_PER_BATCH) for r in batch.to_pylist())
        for row_index, record in enumerate(records, 1):
            sheet.write_row(row_index, 0, list(record.values()))


def _set_column_widths(sheet: Any, table: pa.Table) -> None:
    """Fit each column to its first rows. In a column that is too narrow, a date shows as ####."""
    for index, (name, cells) in enumerate(table[:_WIDTH_SAMPLE_ROW_COUNT].to_pydict().items()):
        max_length = max(len(str(cell)) for cell in (name, *cells))
        sheet.set_column(index, index, min(max_length + 2, _MAX_COLUMN_WIDTH))


def _list_convertible_texts(field: pa.Field, values: pa.ChunkedArray) -> list[str]:
    if field.metadata == TEXT_FIELD_METADATA or pa.types.is_floating(field.type):
        return []
    return factorize_texts(values)[0]


def _detect_decimal_commas(texts_by_column: list[list[str]]) -> list[bool]:
    """Decide from each column's own numbers or, if all are ambiguous, from the other columns'."""
    if not any("," in text and text[-1] in "0123456789%" for c in texts_by_column for text in c):
        return [False] * len(texts_by_column)
    marks_by_column = [set(map(_find_decimal_mark, texts)) - {""} for texts in texts_by_column]
    table_marks = set[str]().union(*marks_by_column) - {"?"}
    return [(marks or table_marks) == {","} for marks in marks_by_column]


def _find_decimal_mark(text: str) -> str:
    """Return the mark that `text` requires, "" if it is no evidence, or "?" for a list of codes."""
    pair = _OPTION_PAIR.fullmatch(text)  # such as a multi-select answer
    if _GROUPED_INTEGER.fullmatch(text) or (pair and int(pair[1]) < int(pair[2])):
        return ""
    if "," in text:
        if _COMMA_NUMBER.fullmatch(text):
            return ","
        return "?" if _DIGITS_AND_MARKS.fullmatch(text) else ""
    return "." if "." in text and _NUMBER.fullmatch(text) else ""


def _replace_comma(text: str) -> str:
    """Rewrite a number such as `1.234,5` or `1.234` for a decimal point."""
    is_number = _COMMA_NUMBER.fullmatch(text) and ("," in text or _GROUPED_INTEGER.fullmatch(text))
    return text.translate(_COMMA_TO_POINT) if is_number else text


def _is_convertible(unique_texts: list[str], has_decimal_comma: bool) -> bool:
    """Return False if the column must remain text, as with 007, or with both 1.1 and 1.10."""
    if not unique_texts:
        return False
    if has_decimal_comma:
        unique_texts = list(map(_replace_comma, unique_texts))
    numbers = {match["number"] for match in map(_NUMBER.fullmatch, unique_texts) if match}
    parsed_numbers = {repr(float(number)) for number in numbers}  # repr separates -0.0 from 0.0
    return not any(map(_CODE.match, numbers)) and len(parsed_numbers) == len(numbers)


def _parse_cell(text: str) -> tuple[float | bool | datetime, str] | None:
    """Return the typed value of `text` and its format code, or None if it is only text."""
    if match := _NUMBER.fullmatch(text):
        if not match["percent"]:
            return float(text), "General"
        return float(Decimal(match["number"]) / 100), "0.00%" if match["fraction"] else "0%"
    if match := _DATE.fullmatch(text):
        format_code = "yyyy-mm-dd hh:mm:ss" if match["time"] else "yyyy-mm-dd"
        with suppress(ValueError):  # such as 30 February
            return datetime.fromisoformat(text), format_code
    if text.lower() in ("true", "false"):
        return text.lower() == "true", "General"
    return None
