"""Reading JSON Lines with an object for each row, or one array of such objects."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.json as arrow_json

from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable, cast_to_unambiguous_text, compute_blank_mask
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.encoding import check_detected_encoding, convert_to_utf8
from logitflow.io.readers.typed import convert_arrow_table, convert_to_array
from logitflow.schemas.limits import check_shape
from logitflow.text import normalize_label, quote_text

_SAMPLE_BYTES = 2**20
_MAX_EXACT_INTEGER = 2.0**53
_NON_RECORD_LAYOUT = re.compile(rb'\s*(\[\s*\[|\{\s*"[^"]*":\s*\{\s*"0":)')


def read_json(name: str, content: bytes, options: ReadOptions) -> RawTable:
    content, detected_encoding = convert_to_utf8(name, content, options)
    table = _parse_table(name, content)
    if detected_encoding:
        check_detected_encoding(name, detected_encoding, table.columns, options)
    return table


def _parse_table(name: str, content: bytes) -> RawTable:
    if _NON_RECORD_LAYOUT.match(content):
        raise DataError(f'{name} is JSON without an object for each row. Save it as "records".')
    # Arrow's threaded reader rejects a column of mixed types, and rounds a very long ID.
    with suppress(pa.ArrowException, UnicodeError):
        table = _read_with_arrow(content)
        if not any(map(_may_be_rounded, table.columns)):
            return _build_raw_table(name, table)
    records = _parse_records(name, content)
    keys = list(dict.fromkeys(key for record in records for key in record))
    check_shape(name, len(records), len(keys))
    columns = [convert_to_array([record.get(key) for record in records]) for key in keys]
    headers = [key.encode(errors="replace").decode() for key in keys]
    return _build_raw_table(name, pa.table(columns, headers))


def _read_with_arrow(content: bytes) -> pa.Table:
    """Keep strings as text. Arrow would parse those that look like timestamps, and respell them."""
    head = content[: content.find(b"\n", _SAMPLE_BYTES) + 1 or None]
    sample = arrow_json.read_json(pa.BufferReader(head))
    text_fields = [(f.name, pa.string()) for f in sample.schema if pa.types.is_timestamp(f.type)]
    options = arrow_json.ParseOptions(explicit_schema=pa.schema(text_fields))
    table = arrow_json.read_json(pa.BufferReader(content), parse_options=options)
    table.validate(full=True)
    return table.select(list(dict.fromkeys(sample.column_names + table.column_names)))


def _may_be_rounded(values: pa.ChunkedArray) -> bool:
    if not pa.types.is_floating(values.type):
        return False
    return bool(pc.any(pc.greater(pc.abs(values), _MAX_EXACT_INTEGER)).as_py())


def _build_raw_table(name: str, table: pa.Table) -> RawTable:
    """Merge the keys that differ only in spelling into one column, if no record has both."""
    raw_table = convert_arrow_table(name, table.flatten())
    columns = dict(raw_table.columns)
    first_headers: dict[str, str] = {}
    for header, values in raw_table.columns.items():
        first_header = first_headers.setdefault(normalize_label(header), header)
        if first_header == header:
            continue
        first_texts = cast_to_unambiguous_text(columns[first_header])
        texts = cast_to_unambiguous_text(values)
        first_blank_mask = compute_blank_mask(first_texts)
        if pc.all(pc.or_(first_blank_mask, compute_blank_mask(texts))).as_py():
            columns[first_header] = pc.if_else(first_blank_mask, texts, first_texts)
            del columns[header]
    return replace(raw_table, columns=columns)


def _parse_records(name: str, content: bytes) -> list[dict[str, Any]]:
    is_array = content.lstrip().startswith(b"[")
    documents = [content] if is_array else content.splitlines()
    records: list[Any] = []
    for line_number, document in enumerate(documents, 1):
        if not document.strip():
            continue
        try:
            value = json.loads(document, object_pairs_hook=_build_record)
        except DataError as error:
            location = name if is_array else f"{name}, line {line_number}"
            raise DataError(f"{location}: {error}") from None
        except (ValueError, RecursionError) as error:
            error_line = line_number + getattr(error, "lineno", 1) - 1
            raise DataError(
                f"{name}, line {error_line}: invalid or truncated JSON. Correct that line."
            ) from None
        if value is not None:
            records += value if is_array else [value]
    if not records or not all(isinstance(record, dict) for record in records):
        raise DataError(f"{name} is JSON, but does not hold an object for each row.")
    return records


def _build_record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise DataError(f"a record has {quote_text(key)} twice. Rename or remove one.")
    return record
