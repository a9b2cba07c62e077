"""A table as it was saved: named columns of raw values, which are not yet parsed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitflow.errors import DataError
from logitflow.io.read_options import ReadOptions
from logitflow.io.table_context import MAX_DISTINCT_TEXT_COUNT, TableContext
from logitflow.schemas.limits import check_shape
from logitflow.stats.arrays import BoolArray, IntArray
from logitflow.text import (
    format_count,
    format_list,
    format_suggestion,
    mark_data,
    normalize_label,
    quote_text,
    sanitize_line,
)

MAX_LISTED_ERROR_COUNT = 500  # in one message
# The search for a suggestion is slow, so later errors get none.
MAX_SUGGESTION_COUNT = MAX_DISTINCT_TEXT_COUNT
_MAX_LISTED_COLUMN_COUNT = 25
_HEADER_SAMPLE_ROW_COUNT = 2000
_EMPTY_TEXT = pa.scalar("")


@dataclass(frozen=True)
class RawTable:
    """Columns by header. A header is the file's spelling, and a name is the spec's."""

    name: str
    columns: dict[str, pa.ChunkedArray]  # text, or numbers if the format stores numbers
    line_numbers: IntArray  # of each row in the file
    separator: str = ""
    is_workbook: bool = False
    text_headers: Collection[str] = ()  # workbook columns of text, even if it looks numeric
    headers_by_name: Mapping[str, str | None] = field(
        default_factory=dict
    )  # of the expected columns
    warnings: Sequence[str] = ()  # about skipped rows
    row_errors: Mapping[int, str] = field(default_factory=dict)  # by the index of an unreadable row
    # By header, the types that have no meaning as a number or a level. Such a column holds text.
    unsupported_types: Mapping[str, str] = field(default_factory=dict)
    context: TableContext | None = None  # if this is one chunk of a stream
    export_timestamp: float | None = None  # as in `SourceSnapshot`

    # True if one program wrote all rows, so that one row can resolve an ambiguity in another.
    has_uniform_format: ClassVar[bool] = True

    def match_columns(self, options: ReadOptions) -> RawTable:
        """Return a copy that records the header of each column that `options` expects."""
        return replace(self, headers_by_name=options.match_headers(self.name, self.columns))

    def find_header(self, name: str) -> str | None:
        """Look `name` up as a matched column, then as a header, then as a normalized header."""
        if name in self.headers_by_name:
            return self.headers_by_name[name]
        if name in self.columns:
            return name
        return self._headers_by_normalized_name.get(normalize_label(name))

    def find_column(self, name: str) -> pa.ChunkedArray | None:
        header = self.find_header(name)
        return None if header is None else self.columns[header]

    def get_supplied_mask(self, name: str) -> BoolArray | bool:
        """Return whether the rows supply the column `name`. A blank value counts as supplied."""
        return self.find_header(name) is not None

    def take_rows(self, row_indices: IntArray) -> RawTable:
        columns = {header: values.take(row_indices) for header, values in self.columns.items()}
        table = replace(self, columns=columns, line_numbers=self.line_numbers[row_indices])
        if not self.row_errors:
            return table
        return replace(table, row_errors=_look_up_errors(row_indices, self.row_errors))

    def attach_errors(self, errors_by_line: Mapping[int, str]) -> RawTable:
        """Return a copy whose `row_errors` are those of its lines."""
        if not errors_by_line:
            return self
        return replace(self, row_errors=_look_up_errors(self.line_numbers, errors_by_line))

    def blank_unreadable_rows(self) -> RawTable:
        """Return a copy without the values of `row_errors`, which may be in the wrong columns."""
        if not (self.row_errors and self.has_uniform_format):  # an invalid record has no values
            return self
        error_mask = np.zeros(len(self.line_numbers), dtype=bool)
        error_mask[list(self.row_errors)] = True
        columns = {
            header: pc.if_else(error_mask, "", values) for header, values in self.columns.items()
        }
        return replace(self, columns=columns)

    def require_columns(self, names: Iterable[str]) -> None:
        """Raise DataError unless each of `names` matches a column."""
        missing_names = [name for name in names if self.find_column(name) is None]
        if not missing_names:
            return
        unmatched_headers = self.list_unmatched_headers()
        suggestions = {
            name: suggestion
            for name in missing_names[:_MAX_LISTED_COLUMN_COUNT]
            if (suggestion := format_suggestion(name, unmatched_headers))
        }
        details = [quote_text(name) + suggestion for name, suggestion in suggestions.items()]
        if other_names := [quote_text(name) for name in missing_names if name not in suggestions]:
            details.append(format_list(other_names, "or", _MAX_LISTED_COLUMN_COUNT))
        remedy = "Add them, with a blank where a value was not measured."
        if suggestions or len(unmatched_headers) >= len(missing_names):
            remedy = "Add or rename them, or list the new names as `aliases`."
        raise DataError(
            f"{self.name}: {format_count(len(missing_names), 'column')} not found\n"
            + "".join(f"  no column {detail}\n" for detail in details)
            + f"Its header reads: {mark_data(sanitize_line(', '.join(self.columns), 300), '\n')}"
            f"Columns match by name. {remedy}"
        )

    def check_column_type(self, name: str) -> None:
        """Raise DataError if the column `name` has a type that cannot be parsed."""
        if type_name := self.unsupported_types.get(self.find_header(name) or ""):
            raise DataError(
                f"{self.name}: column {quote_text(name)} has the unsupported type "
                f"{quote_text(type_name)}. "
                "Export it as numbers, text or dates, or give it an `ignore` in the spec."
            )

    def is_header_among_values(self, name: str) -> bool:
        """Return True if the header of the column `name` recurs in it, as a data row's would."""
        header = self.find_header(name) or ""
        top_values = cast_to_text(self.columns[header][:_HEADER_SAMPLE_ROW_COUNT])
        return header in top_values.to_pylist()

    def list_unmatched_headers(self) -> list[str]:
        matched_headers = set(self.headers_by_name.values())
        return [header for header in self.columns if header not in matched_headers]

    @cached_property
    def _headers_by_normalized_name(self) -> dict[str, str | None]:
        headers_by_name = {header: header for header in self.columns} | dict(self.headers_by_name)
        return {normalize_label(name): header for name, header in headers_by_name.items()}


def _look_up_errors(keys: IntArray, errors_by_key: Mapping[int, str]) -> dict[int, str]:
    """Return the errors by the index of their key in `keys`."""
    indices = np.flatnonzero(np.isin(keys, list(errors_by_key))).tolist()
    return {index: errors_by_key[int(keys[index])] for index in indices}


def drop_empty_rows(table: RawTable) -> RawTable:
    empty_mask = np.ones(len(table.line_numbers), dtype=bool)
    empty_mask[list(table.row_errors)] = False
    for values in table.columns.values():
        empty_mask &= compute_blank_mask(values).to_numpy()
        if not empty_mask.any():
            return table
    return table.take_rows(np.flatnonzero(~empty_mask))


def concatenate_tables(tables: Sequence[RawTable], name: str) -> RawTable:
    """Stack `tables` under the first one's headers. Each row keeps its line number."""
    first = tables[0]
    if len(tables) == 1:
        return first
    names_by_header = {header: column_name for column_name, header in first.headers_by_name.items()}
    columns, unsupported_types = {}, {}
    for header in first.columns:
        parts = []
        for table in tables:
            table_header = table.find_header(names_by_header.get(header, header))
            if table_header is None:
                raise DataError(
                    f"{table.name} has no column {quote_text(header)}, which {first.name} has."
                )
            parts.append(table.columns[table_header])
            if table_header in table.unsupported_types:
                unsupported_types[header] = table.unsupported_types[table_header]
        if len({part.type for part in parts}) > 1:
            parts = list(map(cast_to_unambiguous_text, parts))
        chunks = [chunk for part in parts for chunk in part.chunks]
        columns[header] = pa.chunked_array(chunks, parts[0].type)
    line_numbers = np.concatenate([table.line_numbers for table in tables])
    check_shape(name, len(line_numbers), len(columns))
    timestamps = [table.export_timestamp for table in tables]
    has_one_separator = len({table.separator for table in tables}) == 1
    offsets = accumulate((len(table.line_numbers) for table in tables), initial=0)
    row_errors = {
        offset + index: message
        for table, offset in zip(tables, offsets, strict=False)
        for index, message in table.row_errors.items()
    }
    return replace(
        first,
        row_errors=row_errors,
        name=name,
        columns=columns,
        line_numbers=line_numbers,
        separator=first.separator if has_one_separator else "",
        warnings=[warning for table in tables for warning in table.warnings],
        unsupported_types=unsupported_types,
        export_timestamp=min(filter(None, timestamps), default=None),
    )


def cast_to_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast `values` to strings, with "" for null."""
    texts = values if values.type == pa.string() else values.cast(pa.string())
    return texts.fill_null(_EMPTY_TEXT) if texts.null_count else texts


def cast_to_unambiguous_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast for a column that mixes numbers and text. 1.234 could mean 1234, so it is "1.2340"."""
    if values.type == pa.string():
        return cast_to_text(values)
    return pc.replace_substring_regex(cast_to_text(values), r"^(-?\d+\.\d{3})$", r"\10")


def factorize_texts(values: pa.ChunkedArray) -> tuple[list[str], IntArray]:
    """Return the unique texts of a column, and each row's index into them."""
    is_numeric = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    chunked = (values if is_numeric else cast_to_text(values)).dictionary_encode("encode")
    encoded = chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()
    texts = encoded.dictionary.cast(pa.string()) if is_numeric else encoded.dictionary
    return [text or "" for text in texts.to_pylist()], encoded.indices.to_numpy()


def compute_blank_mask(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return True for each value that is null, NaN, empty or only whitespace."""
    if values.type != pa.string():
        return pc.is_null(values, nan_is_null=True)
    return pc.equal(pc.utf8_trim_whitespace(cast_to_text(values)), "")
