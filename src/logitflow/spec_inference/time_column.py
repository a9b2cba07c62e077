"""Inferring whether a column, or the order of the rows, gives the time of each prediction."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from scipy.special import chdtrc

from logitflow.data.parsing.dates import ParsedTimes, parse_times
from logitflow.data.timeline import has_label_dependent_missingness, is_ordered_by_label
from logitflow.io.raw_table import RawTable
from logitflow.schemas.missing_tokens import DEFAULT_MISSING_TOKENS
from logitflow.schemas.spec import Gate
from logitflow.spec_inference.inferred_column import InferredColumn
from logitflow.spec_inference.names import is_non_prediction_date_name, is_period_name
from logitflow.stats.arrays import FloatArray
from logitflow.text import format_list, format_percent, quote_text

_MAX_SPAN_DAYS = 45 * 365  # dates that span more are probably birth dates
_MIN_DATED_FRACTION = 0.9
_ROW_BIN_COUNT = 10
_SIGNIFICANCE_LEVEL = 1e-4


@dataclass(frozen=True)
class InferredTime:
    spec_keys: dict[str, Any] = field(default_factory=dict)  # `time` and `day_first`, if certain
    note: str = ""


def infer_time(
    table: RawTable, columns: Mapping[str, InferredColumn], labels: FloatArray
) -> InferredTime:
    """Choose the `time` if exactly one column qualifies, and otherwise only advise."""
    candidates = {}
    for name, column in columns.items():
        if column.is_date and not is_non_prediction_date_name(name):
            times = parse_times(table.columns[name], DEFAULT_MISSING_TOKENS, table.separator)
            if _may_be_prediction_times(times, labels):
                candidates[name] = times
    if len(candidates) > 1:
        return InferredTime(
            note="To validate forward in time, set `time` to whichever of "
            f"{format_list(candidates, 'or')} is when the prediction would have been made."
        )
    if candidates:
        return _resolve_date_order(table, *candidates.popitem())
    note = _describe_row_order_trend(labels)
    if period_names := list(filter(is_period_name, columns)):
        note += (
            f" If {format_list(period_names, 'or')} says when each case was, unlike a car's model "
            "year, make it the `time`: the model is then validated forward."
        )
    return InferredTime(note=note.strip())


def _resolve_date_order(table: RawTable, name: str, times: ParsedTimes) -> InferredTime:
    """Make the column `name` the time, unless the order of day, month and year is ambiguous."""
    day_first_evidence = times.find_order_evidence()
    ambiguous_row_index = times.find_first_ambiguous_row()
    if times.may_be_year_first or len(day_first_evidence) > 1:
        return InferredTime(
            note=f"{name} dates each case, but its dates can be read in more than one way. "
            "Save them like 2027-01-31, and set `time` to validate forward in time."
        )
    if not day_first_evidence and ambiguous_row_index is not None:
        example = quote_text(table.columns[name][ambiguous_row_index].as_py())
        return InferredTime(
            note=f"{name} dates each case, but does {example} start with the day or the month? "
            f"To validate forward in time, set time = {quote_text(name)}, and day_first = true "
            "or false."
        )
    # The spec states `day_first`, because a later, shorter export may be ambiguous.
    return InferredTime(
        {"time": name, "day_first": next(iter(day_first_evidence), None)},
        f"{name} dates each case, so it is the time: the model is validated forward. If "
        'outcomes are recorded with a delay, set it, as in outcome_after = "30 days".',
    )


def _may_be_prediction_times(times: ParsedTimes, labels: FloatArray) -> bool:
    """Return True if nearly all rows have a date, and the dates do not reveal the label."""
    days = np.fmin(times.day_first, times.month_first)
    dated_mask = np.isfinite(days)
    if np.isinf(days).any() or dated_mask.mean() < _MIN_DATED_FRACTION:
        return False
    if has_label_dependent_missingness(days, labels):
        return False
    if is_ordered_by_label(days, labels, Gate().leak_auc):
        return False
    low, high = np.quantile(days[dated_mask], [0.02, 0.98])
    return times.are_dates and bool(0 < high - low < _MAX_SPAN_DAYS)


def _describe_row_order_trend(labels: FloatArray) -> str:
    """Return a note if the event rate varies along the file, or else "".

    This is Pearson's chi-squared test over equal bins of rows: Σ n_b (p_b - p)² / (p (1 - p)).
    """
    bin_indices = np.arange(len(labels)) * _ROW_BIN_COUNT // len(labels)
    bin_sizes = np.bincount(bin_indices)
    bin_rates = np.bincount(bin_indices, labels) / np.maximum(bin_sizes, 1)
    event_rate = labels.mean()
    chi_squared = bin_sizes @ (bin_rates - event_rate) ** 2 / (event_rate * (1 - event_rate))
    p_value = chdtrc(_ROW_BIN_COUNT - 1, chi_squared)
    if p_value > _SIGNIFICANCE_LEVEL or np.ptp(bin_rates) < min(event_rate, 1 - event_rate) / 3:
        return ""
    if np.count_nonzero(np.diff(labels)) < _ROW_BIN_COUNT:
        return ""  # the file is sorted by label, which says nothing about time
    earlier_rate, later_rate = bin_rates[sorted([bin_rates.argmin(), bin_rates.argmax()])]
    return (
        f"The rows' order alone predicts the outcome: its rate goes from "
        f"{format_percent(earlier_rate)} to {format_percent(later_rate)} along the file. If the "
        "oldest case is first, set rows_in_time_order = true, or shuffled splits will overestimate "
        "the model's accuracy."
    )
