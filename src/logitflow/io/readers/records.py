"""Reading records from Python, a form or a request. Each has only the keys that it supplies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from logitflow.errors import DataError
from logitflow.io.raw_table import MAX_SUGGESTION_COUNT, RawTable
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.typed import convert_to_array, convert_to_numbers_or_text
from logitflow.schemas.limits import check_shape
from logitflow.stats.arrays import BoolArray
from logitflow.text import format_list, format_suggestion, quote_text

Record = Mapping[str, object]

_PLAIN_TYPES = frozenset([float, int, str, type(None)])


@dataclass(frozen=True)
class RecordTable(RawTable):
    """A table of independent records, in which each row can supply different columns."""

    supplied_masks: Mapping[str, BoolArray] = field(default_factory=dict)
    has_uniform_format: ClassVar[bool] = False

    def get_supplied_mask(self, name: str) -> BoolArray | bool:
        return self.supplied_masks.get(name, False)


def read_records(name: str, records: Sequence[Any], options: ReadOptions) -> RecordTable:
    """Build a table from `records`. An invalid record gets an entry in `row_errors`."""
    check_shape(name, len(records), len(options.headers_by_column))
    find_column_name = cache(options.find_column_name)
    rows: list[Record] = []
    row_errors: dict[int, str] = {}
    for row_index, record in enumerate(records):
        with_suggestion = len(row_errors) < MAX_SUGGESTION_COUNT
        try:
            rows.append(_normalize_record(record, options, find_column_name, with_suggestion))
        except DataError as error:
            rows.append({})
            row_errors[row_index] = str(error)
    supplied_masks, columns = {}, {}
    for key in dict.fromkeys(chain.from_iterable(rows)):
        supplied_masks[key] = np.array([key in row for row in rows])
        columns[key] = convert_to_numbers_or_text(convert_to_array([row.get(key) for row in rows]))
    return RecordTable(
        name,
        columns,
        np.arange(1, len(records) + 1),
        headers_by_name={key: key if key in columns else None for key in options.headers_by_column},
        row_errors=row_errors,
        supplied_masks=supplied_masks,
    )


def _normalize_record(
    record: Any,
    options: ReadOptions,
    find_column_name: Callable[[str], str | None],
    with_suggestion: bool,
) -> Record:
    """Return `record` with column names as its keys, and scalars as its values."""
    if not isinstance(record, Mapping):
        raise DataError("a case is an object, with each value under its column's name")
    has_exact_keys = record.keys() <= options.headers_by_column.keys()
    if has_exact_keys and _PLAIN_TYPES.issuperset(map(type, record.values())):
        return record
    row: dict[str, object] = {}
    for key, value in record.items():
        name = find_column_name(str(key))
        if name is None:
            advice = _format_key_advice(str(key), options) if with_suggestion else ""
            raise DataError(f"{quote_text(str(key))} is not one of the model's columns{advice}")
        if name in row or isinstance(value, list | dict):
            raise DataError(f"{quote_text(name)} has more than one value")
        if isinstance(value, bool):
            value = str(value).lower()
        row[name] = None if value is pd.NA else value
    return row


def _format_key_advice(key: str, options: ReadOptions) -> str:
    names = options.column_specs
    return format_suggestion(key, names) or f". They are {format_list(names, max_count=40)}."
