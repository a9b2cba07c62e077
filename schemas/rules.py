"""The validation rules for parsed values.

Every parsed column is float64: a number, the index of a level, or NaN for a missing value. A value
that could not be parsed is a sentinel, so that one validation pass lists every error. Pandera runs
these rules in the pipeline, and scoring calls them directly.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from logitflow.schemas.columns import Column
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.text import format_number

UNPARSABLE_SENTINEL = math.inf
AMBIGUOUS_SENTINEL = -math.inf

NOT_A_NUMBER = "is not a number"
NOT_A_TIME = "is not a date or time"
NOT_A_LEVEL = "is not a level"
AMBIGUOUS_DECIMAL_MARK = "is ambiguous: its mark may be a decimal mark or may group thousands"
AMBIGUOUS_PERCENT_SCALE = "is ambiguous: it may be a percentage or a fraction of 1"
# A value that violates any other rule is a number outside its range.
PARSING_RULES = (
    NOT_A_NUMBER,
    NOT_A_TIME,
    NOT_A_LEVEL,
    AMBIGUOUS_DECIMAL_MARK,
    AMBIGUOUS_PERCENT_SCALE,
)

MAX_FRACTION_VALUE = 2.0  # in a column with larger numbers, 53% cannot mean 0.53
_MAX_MAGNITUDE = 1e100  # its square, summed over any table, is still finite

# By error message, a function from an array or a series to the mask of its invalid values.
type Rules = dict[str, Callable[[Any], Any]]
# A column's name, a rule's message, and the indices of the rows that violate the rule.
type RuleViolation = tuple[str, str, IntArray]
type ValueValidator = Callable[[FloatArray, Mapping[str, Column]], Iterator[RuleViolation]]


class TimeColumn(Column):
    """The column that the spec's `time` names."""


def build_rules(column: Column) -> Rules:
    if isinstance(column, TimeColumn):
        return {NOT_A_TIME: lambda values: values == UNPARSABLE_SENTINEL}
    if column.kind != "number":
        return {NOT_A_LEVEL: lambda values: values >= len(column.levels)}
    return _build_number_rules(*get_valid_range(column), column.unit, tuple(column.special))


def get_valid_range(column: Column) -> tuple[float, float]:
    return column.range or (-_MAX_MAGNITUDE, _MAX_MAGNITUDE)


@lru_cache(4096)
def _build_number_rules(
    low: float, high: float, unit: str, special_values: tuple[float, ...]
) -> Rules:
    separator = " to " if low < 0 else "–"
    message = f"is outside {format_number(low)}{separator}{format_number(high)} {unit}".rstrip()

    def mask_out_of_range(values: Any) -> Any:
        invalid_mask = ((values < low) | (values > high)) & (abs(values) < math.inf)
        for special_value in special_values:
            invalid_mask &= values != special_value
        return invalid_mask

    return {
        NOT_A_NUMBER: lambda values: values == UNPARSABLE_SENTINEL,
        AMBIGUOUS_DECIMAL_MARK: lambda values: values == AMBIGUOUS_SENTINEL,
        message: mask_out_of_range,
    }


def validate_with_numpy(
    values: FloatArray, columns: Mapping[str, Column]
) -> Iterator[RuleViolation]:
    """Yield the violations in `values`, of shape (row_count, len(columns))."""
    for (name, column), column_values in zip(columns.items(), values.T, strict=True):
        for message, find_invalid in build_rules(column).items():
            invalid_mask = find_invalid(column_values)
            if np.count_nonzero(invalid_mask):
                yield name, message, np.flatnonzero(invalid_mask)
