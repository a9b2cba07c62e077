"""Raw tables from values that have types: a frame's, a database's, or those of a binary format.

Numbers stay numbers. Dates, periods and durations become text in one unambiguous form, by their
type. Text stays as it is, and is later parsed as in a CSV file. Any other type is unsupported.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from dataclasses import field as dataclass_field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable, cast_to_text, cast_to_unambiguous_text, drop_empty_rows
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.header import Header, build_table_from_columns
from logitflow.schemas.limits import check_shape

_EXTENSION_NAME_KEY, _EXTENSION_METADATA_KEY = b"ARROW:extension:name", b"ARROW:extension:metadata"
_UNSUPPORTED_TYPE_KEY = b"logitflow:unsupported_type"
_OPAQUE_VENDOR = "logitflow"
_UNSUPPORTED_PYTHON_TYPES = {
    "list": (list, tuple, set, frozenset, np.ndarray),
    "struct": (dict,),
    "binary": (bytes, bytearray, memoryview),
}
_PANDAS_EXTENSION = re.compile(r"pandas[.:](period|interval)")  # readers/arrow.py writes the colon
_SUPPORTED_EXTENSIONS = ("arrow.bool8", "arrow.json", "arrow.uuid")
_BINARY_TYPE_TESTS = (
    pa.types.is_binary,
    pa.types.is_binary_view,
    pa.types.is_fixed_size_binary,
    pa.types.is_large_binary,
)
_CALENDAR_FREQUENCIES = ("M", "Q-DEC", "Y-DEC")  # whose periods pandas writes as 2027-01 or 2027Q1
_DAYS_PER_MONTH = 30.4375


def convert_arrow_table(name: str, table: pa.Table, row_offset: int = 0) -> RawTable:
    """Convert the table of a file, within the size limits and without its empty rows."""
    check_shape(name, table.num_rows, table.num_columns)
    return drop_empty_rows(_build_raw_table(name, convert_pandas_extensions(table), row_offset))


def read_frame(frame: Any, options: ReadOptions, name: str = "the frame") -> RawTable:
    """Read a pandas frame, or any table with Arrow's stream interface, such as Polars'."""
    if isinstance(frame, pd.DataFrame):
        return _build_raw_table(name, _convert_frame(frame)).match_columns(options)
    table = convert_pandas_extensions(read_arrow_stream(frame))
    return _build_raw_table(name, table).match_columns(options)


def read_arrow_stream(frame: Any) -> pa.Table:
    try:
        return pa.RecordBatchReader.from_stream(frame).read_all()
    except (TypeError, pa.ArrowException) as error:
        raise DataError(
            "cases must be a pandas, Polars or Arrow table, a pandas Series, a NumPy array, a "
            f"dict, a list of dicts, a path or a Query; got {format_type_name(frame)}."
        ) from error


def format_type_name(value: object) -> str:
    """Return the type with its library, as in `polars.Series`."""
    library = type(value).__module__.partition(".")[0]
    return f"{library}.{type(value).__name__}".removeprefix("builtins.")


def _build_raw_table(name: str, table: pa.Table, row_offset: int = 0) -> RawTable:
    columns, unsupported_types = [], {}
    for field, values in zip(table.schema, table.columns, strict=True):
        type_name = _find_unsupported_type(field, values)
        try:
            columns.append(convert_to_numbers_or_text(values))
        except OverflowError:  # a value exceeds the range of Python's datetime or timedelta
            columns.append(pa.chunked_array([pa.repeat("", len(values))]))
            type_name = type_name or f"out-of-range {field.type}"
        if type_name:
            unsupported_types[" ".join(field.name.split())] = type_name
    line_numbers = np.arange(1, table.num_rows + 1) + row_offset
    raw_table = build_table_from_columns(name, Header(table.column_names), columns, line_numbers)
    return replace(raw_table, unsupported_types=unsupported_types)


def _convert_frame(frame: pd.DataFrame) -> pa.Table:
    """Convert the float columns together: making a series of each costs more than scoring it."""
    is_float = (frame.dtypes == np.float64).to_numpy()
    float_columns = iter(frame.take(np.flatnonzero(is_float), axis=1).to_numpy().T)
    other_frame = frame.take(np.flatnonzero(~is_float), axis=1) if is_float.any() else frame
    other_columns = (series.array for _, series in other_frame.items())
    columns = [
        convert_to_array(next(float_columns if flag else other_columns)) for flag in is_float
    ]
    return pa.table(columns, list(map(str, frame.columns.tolist())))


def build_unsupported_type_error(name: str, error: pa.ArrowNotImplementedError) -> DataError:
    """Describe a file that Arrow cannot load, because it does not implement one of its types."""
    return DataError(
        f"{name} has a column of an unsupported type ({error}). "
        "Export that column as numbers, text or dates, or leave it out."
    )


def mark_unsupported(field: pa.Field, type_name: str) -> pa.Field:
    """Return `field` with a note that its source's type has no meaning as a number or a level."""
    return field.with_metadata({_UNSUPPORTED_TYPE_KEY: type_name})


def convert_to_array(values: Any) -> pa.Array:
    """Convert a series or a list. Mixed values, and those without an Arrow type, become text."""
    with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        array = pa.array(values, from_pandas=True)
        is_extension = isinstance(_get_value_type(array.type), pa.BaseExtensionType)
        if not is_extension and not _has_coerced_values(array, values):
            return array
    missing_mask = values.isna() if hasattr(values, "isna") else [v is None for v in values]
    pairs = zip(values, np.asarray(missing_mask), strict=True)
    texts = ["" if is_missing else format_raw_value(value) for value, is_missing in pairs]
    array = pa.array([text.encode(errors="replace") for text in texts]).cast(pa.string())
    value_types = set(map(type, values))
    for type_name, python_types in _UNSUPPORTED_PYTHON_TYPES.items():
        if any(issubclass(value_type, python_types) for value_type in value_types):
            return _wrap_unsupported(array, type_name)
    return array


def _has_coerced_values(array: pa.Array, values: Any) -> bool:
    """Return True if Arrow changed some of `values` to fit the type that it inferred.

    After a `date` it drops the time of a `datetime`, and among floats it reads a boolean as one.
    """
    coerced_types: set[type] = {datetime, pd.Timestamp}
    if pa.types.is_floating(array.type):
        coerced_types = {bool, np.bool}
    elif not pa.types.is_date(array.type):
        return False
    is_object = getattr(getattr(values, "dtype", None), "kind", "O") == "O"
    return is_object and not coerced_types.isdisjoint(map(type, values))


def _wrap_unsupported(texts: pa.Array | pa.ChunkedArray, type_name: str) -> Any:
    """Give `texts` a type that records the unsupported type of the values that they represent."""
    return pa.opaque(pa.string(), type_name, _OPAQUE_VENDOR).wrap_array(texts)


def concatenate_chunks(chunks: Sequence[pa.Array]) -> pa.ChunkedArray:
    """Concatenate chunks whose types may differ."""
    columns = [pa.chunked_array([chunk]) for chunk in chunks]
    if any(column.type != columns[0].type for column in columns):
        columns = list(map(_widen_floats, columns))
    with suppress(pa.ArrowException):
        tables = [pa.table({"values": column}) for column in columns]
        return pa.concat_tables(tables, promote_options="permissive")["values"]
    parts = [cast_to_unambiguous_text(convert_to_numbers_or_text(column)) for column in columns]
    texts = pa.chunked_array([chunk for part in parts for chunk in part.chunks], pa.string())
    for column in columns:
        if type_name := _find_unsupported_type(pa.field("values", column.type), column):
            return _wrap_unsupported(texts, type_name)
    return texts


@dataclass
class TypeUnifier:
    """Gives tables, one at a time, the types that `concatenate_chunks` gives their columns."""

    # By column index, an empty array of each type that the column has.
    prototypes: defaultdict[int, dict[pa.DataType, pa.Array]] = dataclass_field(
        default_factory=lambda: defaultdict(dict)
    )

    def add_types(self, table: pa.Table) -> None:
        for index, column in enumerate(table.columns):
            if column.type not in self.prototypes[index]:
                self.prototypes[index][column.type] = pa.nulls(0, column.type)

    def unify_types(self, table: pa.Table) -> pa.Table:
        for index, prototypes in self.prototypes.items():
            if len(prototypes) > 1:
                column = concatenate_chunks([*prototypes.values(), *table[index].chunks])
                field = table.field(index).with_type(column.type).with_nullable(True)
                table = table.set_column(index, field, column)
        return table


def _widen_floats(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a narrower float to float64 by its shortest text: 38.1, not 38.099998."""
    if pa.types.is_floating(values.type) and values.type != pa.float64():
        return values.cast(pa.string()).cast(pa.float64())
    return values


def format_raw_value(value: object) -> str:
    if isinstance(value, float | Decimal):
        text = repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)
        # A stored number is never ambiguous; as text, "1.234" could be.
        return text + "0" if text[-4:-3] == "." and text[-3:].isdigit() else text
    if isinstance(value, pa.MonthDayNano):
        value = timedelta(_DAYS_PER_MONTH * value.months + value.days, value.nanoseconds / 1e9)
    if isinstance(value, timedelta):
        sign, length = "-" if value < timedelta() else "", abs(value)
        return (
            f"{sign}{length.days} days {format_clock(length.seconds + length.microseconds / 1e6)}"
        )
    if isinstance(value, pd.Period) and value.freqstr not in _CALENDAR_FREQUENCIES:
        return str(value.asfreq("s", "start")).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def format_clock(seconds: float) -> str:
    """Format as hours, minutes and seconds, such as `30:00:01.5`."""
    minutes, microseconds = divmod(round(abs(seconds) * 10**6), 60 * 10**6)
    second_text = f"{microseconds / 1e6:09.6f}".rstrip("0").removesuffix(".")
    return f"{'-' if seconds < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{second_text}"


def convert_to_numbers_or_text(values: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    if not isinstance(values, pa.ChunkedArray):
        values = pa.chunked_array([values], values.type)
    values = _widen_floats(_decode_values(values))
    data_type = values.type
    if (
        pa.types.is_integer(data_type)
        or pa.types.is_decimal(data_type)
        or data_type == pa.float64()
    ):
        return values
    if not (pa.types.is_duration(data_type) or isinstance(data_type, pa.BaseExtensionType)):
        with suppress(pa.ArrowException):  # intervals, lists, records and bytes
            return cast_to_text(values)
    return pa.chunked_array([list(map(format_raw_value, values.to_pylist()))], pa.string())


def convert_pandas_extensions(table: pa.Table) -> pa.Table:
    """Convert pandas' periods and intervals to text. Arrow holds a period as a bare ordinal."""
    for index, field in enumerate(table.schema):
        extension_name = _get_extension_name(field)
        if _PANDAS_EXTENSION.fullmatch(extension_name):
            # An invalid description leaves the extension in place, and so unsupported.
            with suppress(ValueError, KeyError, TypeError):
                storage = _decode_values(_get_storage(table[index]))
                values = _restore_pandas_dtype(field).__from_arrow__(storage)
                table = table.set_column(index, field.name, convert_to_array(values))
    return table


def _restore_pandas_dtype(field: pa.Field) -> Any:
    if isinstance(field.type, pa.BaseExtensionType):
        return field.type.to_pandas_dtype()
    parameters = json.loads(field.metadata[_EXTENSION_METADATA_KEY])
    if "freq" in parameters:
        return pd.PeriodDtype(parameters["freq"])
    bound_type = _get_value_type(field.type)["left"].type
    return pd.IntervalDtype(bound_type.to_pandas_dtype(), parameters["closed"])


def _get_storage(values: pa.ChunkedArray) -> pa.ChunkedArray:
    is_extension = isinstance(values.type, pa.BaseExtensionType)
    return values.cast(values.type.storage_type) if is_extension else values


def _get_extension_name(field: pa.Field) -> str:
    """Return the name of the field's extension type.

    Arrow leaves the name in the field's metadata if the extension type is not registered.
    """
    if isinstance(field.type, pa.BaseExtensionType):
        return field.type.extension_name
    return (field.metadata or {}).get(_EXTENSION_NAME_KEY, b"").decode(errors="replace")


def _get_value_type(data_type: pa.DataType) -> pa.DataType:
    is_encoded = pa.types.is_dictionary(data_type) or pa.types.is_run_end_encoded(data_type)
    return data_type.value_type if is_encoded else data_type


def _decode_values(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undo dictionary and run-end encoding, so that the values' type decides how they are read."""
    if pa.types.is_run_end_encoded(values.type):
        return pc.run_end_decode(values)
    if pa.types.is_dictionary(values.type):
        value_type = values.type.value_type
        if pa.types.is_string_view(value_type):  # `take` does not support view types
            value_type = pa.string()
        elif pa.types.is_binary_view(value_type):
            value_type = pa.binary()
        chunks = [chunk.dictionary.cast(value_type).take(chunk.indices) for chunk in values.chunks]
        return pa.chunked_array(chunks, value_type)
    return values


def _find_unsupported_type(field: pa.Field, values: pa.ChunkedArray) -> str:
    """Return the name of the column's type if it has no meaning as a number or a level, or ""."""
    if field.metadata and _UNSUPPORTED_TYPE_KEY in field.metadata:
        return field.metadata[_UNSUPPORTED_TYPE_KEY].decode(errors="replace")
    if isinstance(field.type, pa.OpaqueType):
        return field.type.type_name
    if extension_name := _get_extension_name(field):
        return "" if extension_name in _SUPPORTED_EXTENSIONS else extension_name
    value_type = _get_value_type(field.type)
    if pa.types.is_nested(value_type):
        return str(value_type).partition("<")[0]
    if any(is_type(value_type) for is_type in _BINARY_TYPE_TESTS):
        try:  # some writers store text without marking it as such
            _decode_values(values).cast(pa.string())
        except pa.ArrowInvalid:
            return "binary"
    return ""
