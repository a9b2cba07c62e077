"""Reading xlsx with calamine. It gives neither formats nor formulas, which come from the XML."""

import io
import re
import zipfile
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any
lazy from xml.etree import ElementTree

lazy import python_calamine as calamine

from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.compression import DECOMPRESSION_ERRORS
from logitflow.io.readers.typed import format_raw_value
from logitflow.io.readers.workbook import (
    MAX_SERIAL_DAY,
    UNCALCULATED,
    Worksheet,
    find_text_columns,
    format_duration,
    format_percent_cell,
    is_clock_format,
    is_percent_format,
    read_best_worksheet,
)
from logitflow.schemas.limits import check_size, check_value_count

# By row and column index: _PERCENT, _DATE, or the text that replaces calamine's value.
type CellOverrides = dict[int, dict[int, str]]

_PERCENT, _DATE, _CLOCK = "%", "date", "clock"
_BUILT_IN_FORMAT_KINDS = (
    dict.fromkeys([9, 10], _PERCENT)
    | dict.fromkeys([18, 19, 20, 21, 45, 47], _CLOCK)
    # East Asian dates, which calamine reads as numbers.
    | dict.fromkeys([*range(27, 32), 36, *range(50, 59)], _DATE)
)
_CELL_REFERENCE = re.compile(rb'\br="([A-Z]{1,3})(\d+)"')
_FORMULA = rb"<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</[^>]*>)"
_NEGATIVE_VALUE = rb"(?:%b)?<(?:\w+:)?v>(?P<value>-[\d.Ee+-]+)<" % _FORMULA
_FORMULA_WITHOUT_VALUE = re.compile(
    rb"<(?:\w+:)?c(?P<attributes> [^>]*)>%b"
    rb"(?P<empty_value><(?:\w+:)?v ?/>|<(?:\w+:)?v></[^>]*>)?</(?:\w+:)?c>" % _FORMULA
)


def read_xlsx(name: str, content: bytes, options: ReadOptions) -> RawTable:
    try:
        worksheets = list(_load_worksheets(name, content))
    except DataError:
        raise
    except (
        *DECOMPRESSION_ERRORS,
        calamine.CalamineError,
        LookupError,
        ElementTree.ParseError,
    ) as error:
        message = f"{name} is a truncated or corrupt xlsx workbook ({error}). Save it again."
        raise DataError(message) from error
    return read_best_worksheet(name, worksheets, options)


def _load_worksheets(name: str, content: bytes) -> Iterator[Worksheet]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_size(name, sum(member.file_size for member in archive.infolist()), is_xml=True)
        paths = _read_worksheet_paths(archive)
        format_kinds = _read_format_kinds(archive)
        epoch = _read_epoch(archive)
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        for metadata in workbook.sheets_metadata:
            if metadata.visible != calamine.SheetVisibleEnum.Visible:
                continue
            xml = archive.read(paths[metadata.name])
            _check_dimension(name, xml)
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=True)
            yield Worksheet(
                sheet.name,
                sheet.height,
                partial(_iterate_rows, sheet, _find_overrides(xml, format_kinds), epoch),
                find_text_columns(sheet.iter_rows(), sheet.start[1]) if sheet.start else set(),
                [(start[0], end[0], start[1]) for start, end in sheet.merged_cell_ranges],
            )


def _read_worksheet_paths(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return each worksheet's path in `archive`, by its name."""
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {element.attrib["Id"]: element.attrib["Target"] for element in relationships}
    paths = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        for target in (targets[value] for key, value in sheet.items() if key.endswith("}id")):
            paths[sheet.attrib["name"]] = target[1:] if target.startswith("/") else f"xl/{target}"
    return paths


def _read_format_kinds(archive: zipfile.ZipFile) -> dict[int, str]:
    """Return, by style index, the kind of each format that changes the meaning of a number."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    stylesheet = ElementTree.fromstring(archive.read("xl/styles.xml"))
    kinds_by_id = dict(_BUILT_IN_FORMAT_KINDS)
    for element in stylesheet.iterfind("{*}numFmts/{*}numFmt"):
        format_id = int(element.attrib["numFmtId"])
        kinds_by_id[format_id] = _classify_format(element.attrib["formatCode"])
    styles = stylesheet.iterfind("{*}cellXfs/{*}xf")
    kinds = (kinds_by_id.get(int(style.get("numFmtId", 0))) for style in styles)
    return {index: kind for index, kind in enumerate(kinds) if kind}


def _classify_format(code: str) -> str:
    if is_percent_format(code):
        return _PERCENT
    return _CLOCK if is_clock_format(code) else ""


def _read_epoch(archive: zipfile.ZipFile) -> datetime:
    properties = ElementTree.fromstring(archive.read("xl/workbook.xml")).find("{*}workbookPr")
    is_1904 = properties is not None and properties.get("date1904") in ("1", "true")
    return datetime(1904, 1, 1) if is_1904 else datetime(1899, 12, 30)


def _check_dimension(name: str, xml: bytes) -> None:
    """Limit the declared cell range, since calamine loads even a sparse sheet as a dense grid."""
    if last_cell := re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', xml[:4096]):
        check_value_count(name, (_parse_column_letters(last_cell[1]) + 1) * int(last_cell[2]))


def _find_overrides(xml: bytes, format_kinds: dict[int, str]) -> CellOverrides:
    overrides: CellOverrides = {}

    def add_override(cell: re.Match[bytes], override: str) -> None:
        if reference := _CELL_REFERENCE.search(cell["attributes"]):
            row_overrides = overrides.setdefault(int(reference[2]) - 1, {})
            row_overrides[_parse_column_letters(reference[1])] = override

    def find_cells(kinds: tuple[str, ...], content: bytes = b"") -> Iterator[re.Match[bytes]]:
        styles = b"|".join(b"%d" % style for style, kind in format_kinds.items() if kind in kinds)
        pattern = rb'<(?:\w+:)?c(?P<attributes> [^>]*?\bs="(?P<style>%b)"[^>]*)>' % styles
        return re.finditer(pattern + content, xml) if styles else iter(())

    for cell in find_cells((_PERCENT, _DATE)):
        add_override(cell, format_kinds[int(cell["style"])])
    # calamine wraps a negative time around midnight, so that -6:00 would be 18:00.
    for cell in find_cells((_CLOCK,), _NEGATIVE_VALUE):
        days = float(cell["value"])
        if days > -MAX_SERIAL_DAY:
            add_override(cell, format_duration(days))
    if re.search(rb"[<:]f[ >]", xml):
        for cell in _FORMULA_WITHOUT_VALUE.finditer(xml):
            has_empty_text_result = cell["empty_value"] and b't="str"' in cell["attributes"]
            if not has_empty_text_result:
                add_override(cell, UNCALCULATED)
    return overrides


def _iterate_rows(
    sheet: calamine.CalamineSheet, overrides: CellOverrides, epoch: datetime
) -> Iterator[list[str]]:
    # calamine omits the empty columns on the left, and the cells without a value at the ends.
    left_padding = [""] * (sheet.start[1] if sheet.start else 0)
    column_count = len(left_padding) + sheet.width
    row_count = sheet.end[0] + 1 if sheet.end else 0
    for row_index, row_overrides in overrides.items():
        for column_index, override in row_overrides.items():
            if override == UNCALCULATED:
                row_count = max(row_count, row_index + 1)
                column_count = max(column_count, column_index + 1)

    error_type = calamine.CellError
    stored_rows: Any = sheet.iter_rows(preserve_errors=True) if sheet.height else iter(())
    for row_index in range(row_count):
        cells: list[Any] = left_padding + next(stored_rows, [])
        cells += [""] * (column_count - len(cells))
        texts = [c.value if isinstance(c, error_type) else format_raw_value(c) for c in cells]
        for column_index, override in overrides.get(row_index, {}).items():
            if column_index >= column_count:
                continue
            if override not in (_PERCENT, _DATE):
                texts[column_index] = override
            elif type(cells[column_index]) in (int, float):
                texts[column_index] = _apply_format(float(cells[column_index]), override, epoch)
        yield texts


def _apply_format(value: float, format_kind: str, epoch: datetime) -> str:
    if format_kind == _PERCENT:
        return format_percent_cell(value)
    is_date = 0 < value < (datetime.max - epoch).days + 1
    return str(epoch + timedelta(value)) if is_date else format_raw_value(value)


def _parse_column_letters(letters: bytes) -> int:
    """Return the column index: 0 for A, and 26 for AA."""
    digits = (letter - ord("A") + 1 for letter in reversed(letters))
    return sum(digit * 26**power for power, digit in enumerate(digits)) - 1
