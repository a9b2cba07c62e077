"""Finding the header among rows of text, and building the table below it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitflow.errors import DataError
from logitflow.io.raw_table import MAX_LISTED_ERROR_COUNT, RawTable, compute_blank_mask
from logitflow.io.read_options import ReadOptions
from logitflow.schemas.limits import check_shape
from logitflow.schemas.vocabulary import unescape_formula
from logitflow.stats.arrays import IntArray
from logitflow.text import format_count, normalize_label, quote_text

type NumberedRow = tuple[int, list[str]]  # a line number, and the fields of the row on it

_MAX_HEADER_ROW = 50  # from the top, not counting empty rows
_FIELDS_PER_CHUNK = 1_000_000
_MAX_RAGGED_ROW_COUNT = 10_000  # more, or most of the rows, indicate a wrong header or separator


@dataclass(frozen=True)
class Header:
    """A candidate header. The best has the most matches, and then the most filled fields."""

    names: list[str]
    line_number: int = 0  # the data starts after this line
    match_count: int = 0  # of expected headers
    filled_count: int = 0

    @property
    def named_width(self) -> int:
        """The number of columns up to the last one with a name."""
        return max(number for number, text in enumerate(self.names, 1) if text.strip())


@dataclass(frozen=True)
class RowBatch:
    columns: list[pa.Array]  # of text
    line_numbers: IntArray


def find_header(rows: Iterable[NumberedRow], options: ReadOptions) -> Header | None:
    """Return the row near the top that matches the most expected headers, or None if no row."""
    top_rows = list(islice((row for row in rows if not is_empty_row(row[1])), _MAX_HEADER_ROW))
    if not top_rows:
        return None
    if not options.has_header:
        return _build_numbered_header(top_rows)
    expected = {key for key in map(normalize_label, options.expected_headers) if not key.isdigit()}
    candidates = []
    for line_number, fields in top_rows:
        keys = {
            normalize_label(text) for field in fields for text in {field, unescape_formula(field)}
        }
        match_count = len(expected & keys)
        candidates.append(Header(fields, line_number, match_count, sum(map(bool, fields))))
    best = max(candidates, key=lambda header: (header.match_count, header.filled_count))
    names = list(options.headerless_names)
    first_line_number, first_fields = top_rows[0]
    if not best.match_count and has_positional_header([fields for _, fields in top_rows]):
        if len(names) == len(first_fields):
            first_fields = names
        return Header(first_fields, first_line_number, 1, len(first_fields))
    if best.match_count < len(names) / 4:  # a few can be levels that are spelled like a column
        for line_number, fields in top_rows:
            if len(fields) >= len(names) and is_empty_row(fields[len(names) :]):
                return Header(names, line_number - 1, match_count=1, filled_count=len(names) + 1)
    return best


def has_positional_header(top_rows: Sequence[Sequence[str]]) -> bool:
    """Return True if only the first row is 0, 1, 2, …, as pandas names an array's columns."""
    first_row, *other_rows = top_rows
    texts = list(dropwhile(lambda text: not text, first_row))  # an index has no name
    is_range = texts == list(map(str, range(len(texts))))
    return is_range and len(first_row) > 2 and len(texts) > 1 and first_row not in other_rows


def _build_numbered_header(rows: list[NumberedRow]) -> Header:
    """Place `column 1`, `column 2`, … above the first row of the most common length."""
    [(column_count, _)] = Counter(len(fields) for _, fields in rows).most_common(1)
    first_line = next(line_number for line_number, fields in rows if len(fields) == column_count)
    names = [f"column {index + 1}" for index in range(column_count)]
    return Header(names, first_line - 1, int(column_count > 1), column_count)


def build_table_from_rows(
    name: str,
    header: Header,
    rows: Iterator[NumberedRow],
    separator: str = "",
    allows_ragged_rows: bool = False,
) -> RawTable:
    """Collect the rows below `header`. Raise DataError if their lengths do not match it."""
    batches, row_count = [], 0
    errors_by_line: dict[int, str] | None = {} if allows_ragged_rows else None
    batch_size = 1 + _FIELDS_PER_CHUNK // len(header.names)
    for batch in iterate_row_batches(name, header, rows, batch_size, errors_by_line):
        batches.append(batch)
        row_count += len(batch.line_numbers)
        check_shape(name, row_count, header.named_width)
    chunks_by_column = zip(*(batch.columns for batch in batches), strict=True)
    columns = [pa.chunked_array(chunks, pa.string()) for chunks in chunks_by_column]
    line_numbers = np.concatenate([batch.line_numbers for batch in batches])
    table = build_table_from_columns(name, header, columns, line_numbers, separator)
    return table.attach_errors(errors_by_line or {})


def iterate_row_batches(
    name: str,
    header: Header,
    rows: Iterator[NumberedRow],
    batch_size: int,
    errors_by_line: dict[int, str] | None = None,
) -> Iterator[RowBatch]:
    """Yield one or more batches of the rows below `header`, and then raise for any ragged row.

    If `errors_by_line` is given and the ragged rows are few, they are added to it instead.
    """
    width, named_width = len(header.names), header.named_width
    check_shape(name, 0, named_width)
    body = (row for row in rows if row[0] > header.line_number and not is_empty_row(row[1]))
    row_count = error_count = 0
    field_counts: dict[int, int] = {}  # of the ragged rows, by line number
    padded_counts = Counter[int]()  # by width, of the rows with empty fields past the header
    padded_lines = defaultdict[int, list[int]](list)
    while batch := list(islice(body, batch_size)):
        for line_number, fields in batch:
            if len(fields) < named_width or not is_empty_row(fields[width:]):
                error_count += 1
                if error_count <= _MAX_RAGGED_ROW_COUNT:
                    field_counts[line_number] = len(fields)
            elif len(fields) > width:
                padded_counts[len(fields)] += 1
                if padded_counts[len(fields)] <= _MAX_RAGGED_ROW_COUNT:
                    padded_lines[len(fields)].append(line_number)
            fields += [""] * (width - len(fields))
        row_count += len(batch)
        batch_columns = islice(zip(*(fields for _, fields in batch), strict=False), width)
        line_numbers = np.array([line_number for line_number, _ in batch], dtype=np.int64)
        yield RowBatch([pa.array(values, pa.string()) for values in batch_columns], line_numbers)
    if not row_count:
        yield RowBatch([pa.array([], pa.string())] * width, np.empty(0, dtype=np.int64))
    # Some programs end every row with a separator. In a minority of rows, it suggests a shift.
    for padded_width, padded_count in padded_counts.items():
        if padded_count <= row_count / 2:
            error_count += padded_count
            field_counts |= dict.fromkeys(padded_lines[padded_width], padded_width)
    errors = {
        line_number: f"line {line_number} has {format_count(field_count, 'cell')}"
        for line_number, field_count in sorted(field_counts.items())
    }
    if errors_by_line is not None and error_count <= min(row_count / 2, _MAX_RAGGED_ROW_COUNT):
        errors_by_line |= {
            n: f"{text}, and the header has {named_width}" for n, text in errors.items()
        }
    elif errors:
        details = "\n".join(f"  {text}" for text in islice(errors.values(), MAX_LISTED_ERROR_COUNT))
        raise DataError(
            f"{name} has {format_count(error_count, 'row')} with more or fewer cells than the "
            f"header's {named_width}\n{details}\n"
            "Look for a missing or extra separator, a note among the rows, or a truncated file."
        )


def build_table_from_columns(
    name: str,
    header: Header,
    columns: Sequence[pa.ChunkedArray],
    line_numbers: IntArray,
    separator: str = "",
) -> RawTable:
    """Name `columns` by `header`, and drop those that have neither a name nor a value."""
    columns_by_header: dict[str, pa.ChunkedArray] = {}
    column_numbers: dict[str, int] = {}
    for number, (text, values) in enumerate(zip(header.names, columns, strict=True), 1):
        is_named = is_column_name(text)
        if not is_named and is_blank_column(values):
            continue
        text = " ".join(text.split()) if is_named else f"column {number}"
        if text in column_numbers:
            location = f"{name}, line {header.line_number}" if header.line_number else name
            remedy = "Rename or remove one."
            if not any(map(str.isalpha, text)):
                remedy = "If the file has no header, add one, or set `names` in the spec."
            raise DataError(
                f"{location}: columns {column_numbers[text]} and {number} are both named "
                f"{quote_text(text)}. {remedy}"
            )
        column_numbers[text] = number
        columns_by_header[text] = values
    return RawTable(name, columns_by_header, line_numbers, separator)


def is_column_name(text: str) -> bool:
    return text[:1].isalnum() or bool(normalize_label(text))


def is_blank_column(values: pa.ChunkedArray) -> bool:
    return pc.all(compute_blank_mask(values), min_count=0).as_py()


def is_empty_row(fields: Sequence[str]) -> bool:
    return not any(map(str.strip, fields))
