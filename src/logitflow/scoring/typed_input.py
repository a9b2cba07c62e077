"""Encoding typed input without parsing any text.

Each method returns None if the input has anything else in it, such as a number as text, an unknown
level or an invalid value. `data.encoder` then decides, so no check is skipped.
"""

import math
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from logitflow.data.encoder import apply_numeric_rules, build_level_encoder
from logitflow.io.raw_table import factorize_texts
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.typed import convert_to_array, convert_to_numbers_or_text
from logitflow.schemas.missing_tokens import parse_missing_codes
from logitflow.schemas.rules import build_rules, get_valid_range
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import FloatArray
from logitflow.stats.profile import FLOAT32_EPSILON

_NUMBER_TYPES = frozenset([float, int, type(None), np.float64, np.int64])
_SCALAR_TYPES = _NUMBER_TYPES | {str}
_MAX_CACHED_VALUE_COUNT = 200_000  # of one column
_NOT_PLAIN = math.inf  # in place of a level index; it is outside every column's limits
_LEVEL_TYPES = pa.string(), pa.large_string(), pa.string_view(), pa.float64(), pa.bool_()
_MAX_ROW_WISE_ROW_COUNT = 50  # of a frame; for more, converting each column is faster


class _LevelCache(dict[Any, float]):
    """The level index of each value that a column has had."""

    def __init__(
        self, encode_text: Callable[[str], float], unseen_indices: Container[float]
    ) -> None:
        self._encode_text, self._unseen_indices = encode_text, unseen_indices

    def __missing__(self, value: Any) -> float:
        text = value
        if not isinstance(value, str):
            if value != value:  # each NaN would be another key
                return self[None]
            [text], _ = factorize_texts(convert_to_numbers_or_text(convert_to_array([value])))
        if len(self) > _MAX_CACHED_VALUE_COUNT:
            self.clear()
        index = self._encode_text(text)
        self[value] = index = _NOT_PLAIN if index in self._unseen_indices else index
        return index


class TypedEncoder:
    """Encodes the inputs of one model.

    Attributes:
        limits: Shape (feature_count, 2). A feature with a value outside them needs `apply_rules`.
    """

    def __init__(self, model: ServedModel, options: ReadOptions) -> None:
        columns = model.spec.features
        self._options, self._names = options, list(columns)
        self._level_caches = {
            index: _LevelCache(build_level_encoder(column, model.spec), model.unseen_levels[index])
            for index, column in enumerate(columns.values())
            if column.levels
        }
        self._number_indices = [i for i in range(len(columns)) if i not in self._level_caches]
        self._columns = list(columns.values())
        self._missing_codes = [
            parse_missing_codes([*model.spec.missing, *c.missing]) for c in self._columns
        ]
        ranges = map(partial(_find_plain_range, model), columns, self._missing_codes, strict=True)
        self.limits = np.array(list(ranges), float)
        self._find_positions = lru_cache(16)(self._match_headers)

    def encode_records(self, records: Sequence[Any]) -> FloatArray | None:
        """Encode dicts that have every feature, under its exact name."""
        rows, names, known_names = [], self._names, self._options.headers_by_column.keys()
        for record in records:
            if type(record) is not dict:
                return None
            if len(record) > len(names):
                has_scalars = _SCALAR_TYPES.issuperset(map(type, record.values()))
                if not (has_scalars and record.keys() <= known_names):
                    return None
            try:
                rows.append(list(map(record.__getitem__, names)))
            except KeyError:
                return None
        return self._encode_rows(rows)

    def _encode_rows(self, rows: list[list[Any]]) -> FloatArray | None:
        """Encode rows of Python values, in place."""
        value_types = set(map(type, chain.from_iterable(rows)))
        if not rows or not value_types <= _SCALAR_TYPES:
            return None
        for index, level_cache in self._level_caches.items():
            for row in rows:
                row[index] = level_cache[row[index]]
        if str in value_types and str in map(type, chain.from_iterable(rows)):
            return None
        try:
            return np.array(rows, float)
        except OverflowError:
            return None

    def apply_rules(self, values: FloatArray, feature_indices: list[int]) -> FloatArray | None:
        """Return a copy with those features' missing codes masked and their units converted."""
        values = values.copy("K")
        for index in feature_indices:
            column, numbers = self._columns[index], values[:, index]
            if column.levels or column.unit == "%" or np.isinf(numbers).any():
                return None
            apply_numeric_rules(numbers, column, self._missing_codes[index])
            if any(find_invalid(numbers).any() for find_invalid in build_rules(column).values()):
                return None
        return values

    def encode_array(self, array: Any) -> FloatArray | None:
        """Take a matrix of the features as it is, if they are all numbers."""
        if self._level_caches or not _is_exact_number(array.dtype):
            return None
        return np.asarray(array, float)

    def encode_frame(self, frame: pd.DataFrame) -> FloatArray | None:
        positions = self._find_positions(tuple(frame.columns.tolist()))
        if positions is None:
            return None
        dtypes = frame.dtypes.tolist()
        number_positions = [positions[index] for index in self._number_indices]
        if not all(map(_is_exact_number, {dtypes[position] for position in number_positions})):
            return None
        if number_positions == list(range(len(dtypes))):
            return frame.to_numpy(float)
        if len(frame) <= _MAX_ROW_WISE_ROW_COUNT and np.dtype(np.float32) not in dtypes:
            return self._encode_rows(frame.to_numpy(object)[:, positions].tolist())
        X = np.empty((len(frame), len(positions)), order="F")
        X[:, self._number_indices] = frame.take(number_positions, axis=1).to_numpy(float)
        level_frame = frame.take([positions[index] for index in self._level_caches], axis=1)
        for index, (_, series) in zip(self._level_caches, level_frame.items(), strict=True):
            X[:, index] = self._encode_levels(index, convert_to_array(series.array))
        return X

    def encode_table(self, table: pa.Table) -> FloatArray | None:
        positions = self._find_positions(tuple(table.column_names))
        if positions is None or any(_is_extension(table.field(i)) for i in positions):
            return None
        X = np.empty((len(table), len(positions)), order="F")
        for index, values in enumerate(map(table.column, positions)):
            if index in self._level_caches:
                X[:, index] = self._encode_levels(index, values)
            elif values.type == pa.float64() or pa.types.is_integer(values.type):
                X[:, index] = values.to_numpy()
            else:
                return None
        return X

    def _encode_levels(self, index: int, values: pa.Array | pa.ChunkedArray) -> FloatArray | float:
        value_type = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
        if not (value_type in _LEVEL_TYPES or pa.types.is_integer(value_type)):
            return _NOT_PLAIN
        encoded = pc.dictionary_encode(values)
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        distinct_values = [*encoded.dictionary.to_pylist(), None]
        if value_type == pa.bool_():  # as keys they would equal 0 and 1
            distinct_values = [None if v is None else str(v).lower() for v in distinct_values]
        level_indices = np.array(list(map(self._level_caches[index].__getitem__, distinct_values)))
        value_indices = encoded.indices
        if value_indices.null_count:
            value_indices = value_indices.cast(pa.int64()).fill_null(len(distinct_values) - 1)
        return level_indices.take(value_indices.to_numpy())

    def _match_headers(self, headers: tuple[Hashable, ...]) -> list[int] | None:
        """Return each feature's position, if headers are distinct texts without extra spaces."""
        texts = [" ".join(str(header).split()) for header in headers]
        if list(headers) != texts or len(set(texts)) < len(texts):
            return None
        matches = self._options.match_headers("the frame", texts)
        positions: Mapping[str | None, int] = {text: index for index, text in enumerate(texts)}
        if not all(matches[name] for name in self._names):
            return None
        return [positions[matches[name]] for name in self._names]


def _is_extension(field: pa.Field) -> bool:
    """Return True if the field has an extension type that Arrow has not registered."""
    return b"ARROW:extension:name" in (field.metadata or {})


def _is_exact_number(dtype: Any) -> bool:
    """Return False for float32 too, whose 38.1 the parser reads as 38.1 and not 38.099998."""
    return isinstance(dtype, np.dtype) and (dtype.kind in "iu" or dtype == np.float64)


def _find_plain_range(
    model: ServedModel, name: str, missing_codes: Mapping[str, float]
) -> tuple[float, float]:
    """Return the widest range around the training median that no parsing rule applies to."""
    column = model.spec.columns[name]
    if column.levels:
        return 0, len(column.levels) - 1
    distribution = model.profiles[name].distribution
    median = distribution.compute_quantile(0.5) if distribution.edges else 0.0
    codes = [*missing_codes.values(), *column.special]
    # The ranges that a rule applies to. A code may have been rounded to float32.
    ruled_ranges = [
        (code - FLOAT32_EPSILON * abs(code), code + FLOAT32_EPSILON * abs(code))
        for code in codes
        if math.isfinite(code)
    ]
    for rule in column.convert:
        above = -math.inf if rule.above is None else rule.above
        ruled_ranges.append((above, math.inf if rule.below is None else rule.below))
    if column.unit == "%" and name in model.unit_interval_fractions:
        ruled_ranges.append((-1, 1))  # it may be a fraction
    low, high = get_valid_range(column)
    for start, stop in ruled_ranges:
        if stop < median:
            low = max(low, math.nextafter(stop, math.inf))
        else:
            high = min(high, math.nextafter(start, -math.inf))
    return low, high
