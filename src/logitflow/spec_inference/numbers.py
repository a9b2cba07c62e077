"""Heuristics for numeric columns: IDs, day numbers, outliers and mixed units."""

import numpy as np

from logitflow.io.raw_table import RawTable
from logitflow.spec_inference import names
from logitflow.spec_inference.inferred_column import (
    InferredColumn,
    exclude_column,
    exclude_date_column,
    exclude_id_column,
)
from logitflow.spec_inference.special_values import ColumnCodes, find_codes
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.profile import summarize_distribution
from logitflow.text import format_codes, format_number

ROW_NUMBER_REASON = "a row number or ID"
MAX_ZERO_PADDED_NUMBER_COUNT = 31  # as of the days 01 to 31; more unique values are codes

_MIN_UNIT_RATIO = 1.9
_SERIAL_DAY_2000, _SERIAL_DAY_2036 = 36_526, 49_700


def exclude_non_measurement(
    name: str, values: FloatArray, table: RawTable, is_zero_padded: bool
) -> InferredColumn | None:
    """Exclude a column whose finite `values` are constant, day numbers, row numbers or IDs."""
    if not len(values):
        return exclude_column("empty")
    low, high = values.min(), values.max()
    if low == high:
        return exclude_column("constant")
    if names.is_date_name(name) and low > 10_000 and high < 60_000:
        return exclude_date_column()
    if (values != np.round(values)).any():
        return None
    unique_values, counts = np.unique(values, return_counts=True)
    unique_count = len(unique_values)
    if names.is_id_name(name, unique_count, len(values)):
        return exclude_id_column()
    if names.is_reference_number_name(name) and unique_count > 20 and _have_fixed_width(values):
        return exclude_id_column()
    # A workbook shows a date as its serial day if the cell's format is lost.
    are_serial_days = table.is_workbook and low >= _SERIAL_DAY_2000 and high < _SERIAL_DAY_2036
    if are_serial_days and unique_count >= 10 and not names.is_code_name(name):
        return exclude_date_column()
    row_count = len(table.line_numbers)
    has_row_number_name = names.is_row_number_name(name)
    if unique_count == row_count and (has_row_number_name or _are_nearly_consecutive(values)):
        is_id = bool(low > row_count) and not has_row_number_name
        return exclude_column(ROW_NUMBER_REASON, is_id)
    is_unnamed_index = low >= 0 and names.is_unnamed_index(name, table.columns)
    if is_unnamed_index or _are_repeated_row_numbers(values, counts, has_row_number_name):
        return exclude_column(ROW_NUMBER_REASON)
    return exclude_id_column() if _are_id_like(values, unique_count, is_zero_padded) else None


def _are_repeated_row_numbers(
    integers: FloatArray, counts: IntArray, has_row_number_name: bool
) -> bool:
    """Return True for the row numbers of a few concatenated tables, in any order.

    `counts` has the frequency of each unique value, in ascending order of the values.
    """
    if len(counts) < max(50, len(integers) / (20 if has_row_number_name else 10)):
        return False
    if np.mean(np.diff(integers) == 1) > 0.8:
        return True
    # Each table counts up from the start, so a number is at most as frequent as the one before.
    is_complete = integers.min() in (0, 1) and np.ptp(integers) + 1 == len(counts)
    if is_complete and (np.diff(counts) <= 0).all():
        return True
    # Rows may have been dropped since. A measurement seldom has so many values from about 0.
    starts_near_zero = 0 <= integers.min() < 0.02 * integers.max()
    return bool(
        has_row_number_name and starts_near_zero and len(counts) > max(101, len(integers) / 5)
    )


def _have_fixed_width(integers: FloatArray) -> bool:
    """Return True if all have at least five digits, and their widths differ by at most one."""
    digit_counts = np.floor(np.log10(np.maximum(integers, 1))) + 1
    return bool(digit_counts.min() >= 5 and np.ptp(digit_counts) <= 1)


def _are_nearly_consecutive(integers: FloatArray) -> bool:
    """Return True if unique `integers` nearly fill their range, or increase in small steps."""
    value_range = np.ptp(integers)
    is_increasing = value_range < 3 * len(integers) and (np.diff(integers) > 0).all()
    return bool(value_range < 1.1 * len(integers) or is_increasing)


def _are_id_like(integers: FloatArray, unique_count: int, is_zero_padded: bool) -> bool:
    """Return True for long integers of one width that rarely repeat. Amounts vary in width."""
    if is_zero_padded:
        return unique_count > max(MAX_ZERO_PADDED_NUMBER_COUNT, len(integers) / 20)
    low, high = integers.min(), integers.max()
    is_long = low >= 10**9 and len(str(int(low))) == len(str(int(high)))
    is_rounded_amount = (integers % 10 == 0).mean() > 0.5
    if is_long and not is_rounded_amount and unique_count > 20:
        return True
    has_narrow_range = low >= 10**5 and high - low < 100 * len(integers)
    return bool(has_narrow_range and unique_count > 0.9 * len(integers))


def describe_numeric_column(
    name: str, values: FloatArray, unit: str, missing_tokens: list[str], shared_codes: list[float]
) -> tuple[InferredColumn, ColumnCodes]:
    """Return a numeric column's keys and notes, and its codes, which include `shared_codes`."""
    unique_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    is_percentage = unit == "%" or names.is_percentage_name(name)
    codes = find_codes(values, unique_values, counts, is_percentage, shared_codes)
    column = InferredColumn({"kind": "number"})
    if unit:
        column.spec_keys["unit"] = unit
    if missing_tokens:
        column.spec_keys["missing"] = missing_tokens
    if codes.certain:
        column.spec_keys["special"] = [int(c) if c.is_integer() else c for c in codes.certain]
        column.notes.append(f"Special values, apart from the curve: {format_codes(codes.certain)}.")
    for code in codes.possible:
        column.notes.append(f"If {format_codes([code])} is a code, add it to `special`.")

    ordinary_mask = ~np.isin(unique_values, codes.certain)
    unique_values, counts = unique_values[ordinary_mask], counts[ordinary_mask]
    if summarize_distribution(values, special_values=codes.certain).has_outliers:
        value_range = f"{format_number(unique_values[0])} to {format_number(unique_values[-1])}"
        column.notes.append(
            f"A few extreme values dominate it ({value_range}). If errors, set a `range`."
        )
    if _may_be_category_codes(unique_values, int(counts.sum())):
        column.notes.append('If these are codes, set kind = "category" and list the levels.')
    elif gap := _find_unit_gap(unique_values, counts):
        low, high = map(format_number, gap)
        column.notes.append(
            f"It may mix units: nothing lies between {low} and {high}. See `convert`."
        )
    return column, codes


def _may_be_category_codes(unique_values: FloatArray, non_missing_count: int) -> bool:
    """Return True for a few integers, or for repeated integers that are sparse in their range."""
    unique_count = len(unique_values)
    if unique_count < 3 or (unique_values != np.round(unique_values)).any():
        return False
    value_range = np.ptp(unique_values)
    if value_range > 1e15:
        return False
    step = np.gcd.reduce(np.diff(unique_values).astype(np.int64))
    # Most amounts are rounded to a power of ten, although a few exact ones make the divisor 1.
    while np.mean(unique_values % (10 * step) == 0) > 0.5:
        step *= 10
    is_sparse = unique_count < non_missing_count / 4 and value_range / step > 100 * unique_count
    return unique_count <= 9 or bool(is_sparse)


def _find_unit_gap(unique_values: FloatArray, counts: IntArray) -> tuple[float, float] | None:
    """Return the adjacent positive values with a large ratio and over 3% of rows on each side."""
    positive_mask = unique_values > 0
    values, counts = unique_values[positive_mask], counts[positive_mask]
    if len(values) < 10:
        return None
    cumulative_fractions = counts.cumsum()[:-1] / counts.sum()
    interior_mask = (cumulative_fractions > 0.03) & (cumulative_fractions < 0.97)
    ratios = np.where(interior_mask, values[1:] / values[:-1], 0)
    ratios[:3] = ratios[-3:] = 0
    index = int(ratios.argmax())
    return (values[index], values[index + 1]) if ratios[index] >= _MIN_UNIT_RATIO else None
