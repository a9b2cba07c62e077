"""The time of each row, and which rows are too recent for their labels to be complete."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from logitflow.data.parsing.dates import ParsedTimes, parse_times
from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable, cast_to_text
from logitflow.schemas.missing_tokens import DEFAULT_MISSING_TOKENS
from logitflow.schemas.spec import Spec
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import compute_auc
from logitflow.text import format_number, format_percent, quote_text, sanitize_line

TimeScale = Literal["date", "number", "row"]

_MIN_EXCESS_UNLABELED_FRACTION = 0.04  # above the fraction that is never labeled
_EXCESS_FRACTION_SLOPE = 0.15  # the older a row, the less likely that its label is pending
_MIN_Z_SCORE = 3.5
_MIN_LOG_LIKELIHOOD_RATIO = 7
_YEARS_PER_UNIT = {"year": 1, "month": 1 / 12, "week": 7 / 365, "day": 1 / 365, "hour": 1 / 8760}


@dataclass(frozen=True)
class Timeline:
    times: FloatArray  # NaN for an undated row
    scale: TimeScale

    def take(self, selection: IntArray | BoolArray) -> Timeline:
        return Timeline(self.times[selection], self.scale)

    @property
    def year_length(self) -> float | None:
        """The length of a year in units of `times`, or None if they are not dates."""
        return 365.25 if self.scale == "date" else None

    @property
    def has_years(self) -> bool:
        if self.scale != "number":
            return False
        return bool(np.nanmin(self.times) > 1800 and np.nanmax(self.times) < 2200)

    @property
    def max_label_delay(self) -> float:
        """Half a year in units of `times`, or infinity if they are neither dates nor years."""
        return 0.5 if self.has_years else (self.year_length or math.inf) / 2

    def convert_dates(self, days: FloatArray) -> FloatArray:
        """Convert days since 1970 to units of `times`. Numbers other than years give NaN."""
        if self.has_years:  # a case of the year y may be as late as y + 1
            return 1970 + days / 365.25 - 1
        return days.copy() if self.scale == "date" else np.full(len(days), np.nan)

    def format_time(self, time: float) -> str:
        if self.scale == "date":
            return str(np.datetime64(math.floor(time), "D"))
        return f"row {time:,.0f}" if self.scale == "row" else format_number(time)

    def subtract_label_delay(self, time: float, spec: Spec) -> float:
        """Return `time` minus the spec's `outcome_after`."""
        amount, unit = spec.label_delay
        if not amount:
            return time
        if self.scale != "date":
            if unit and not 1800 < time < 2200:
                raise DataError(
                    f"{quote_text(spec.time)} holds numbers, not dates or years. Give "
                    "outcome_after as a plain number, in that column's units."
                )
            return time - amount * _YEARS_PER_UNIT.get(unit, 1)
        if not unit:
            raise DataError(f'outcome_after needs a unit, as in "{format_number(amount)} days".')
        if unit in ("month", "year"):
            month_count = round(amount * _YEARS_PER_UNIT[unit] * 12)
            day = np.datetime64(math.floor(time), "D").astype("M8[s]")
            earlier_day = (pd.Timestamp(day) - pd.DateOffset(months=month_count)).to_datetime64()
            return time - float((day - earlier_day) / np.timedelta64(1, "D"))
        return time - round(amount * _YEARS_PER_UNIT[unit] * 365, 9)


def read_times(raw_tables: Sequence[RawTable], spec: Spec) -> tuple[list[FloatArray], TimeScale]:
    """Return each table's times, and their scale.

    The date order is inferred from the table, then `day_first`, then the other tables.
    """
    for raw_table in raw_tables:
        raw_table.check_column_type(spec.time)
    column = spec.columns.get(spec.time)
    missing_tokens = [*DEFAULT_MISSING_TOKENS, *spec.missing, *(column.missing if column else ())]
    parsed_columns = []
    for raw_table in raw_tables:
        parsed = parse_times(raw_table.find_column(spec.time), missing_tokens, raw_table.separator)
        is_invalid = np.isinf(np.fmin(parsed.day_first, parsed.month_first))
        if is_invalid.sum() > max(len(is_invalid) / 2, 5):
            example = _quote_time(raw_table, spec, int(is_invalid.argmax()))
            raise DataError(
                f"{raw_table.name}: {quote_text(spec.time)} holds values such as {example}, not "
                "dates or numbers. Name another `time`, or save them like 2027-01-31."
            )
        parsed_columns.append(parsed)
    are_dates = {
        parsed.are_dates for parsed in parsed_columns if np.isfinite(parsed.day_first).any()
    }
    if len(are_dates) > 1:
        raise DataError(f"{quote_text(spec.time)} has dates in some files and numbers in others.")

    default_day_first = spec.day_first
    observed_orders = {
        day_first for parsed in parsed_columns for day_first in parsed.find_order_evidence()
    }
    if default_day_first is None and len(observed_orders) == 1:
        default_day_first = observed_orders.pop()
    times = [
        _resolve_date_order(raw_table, parsed, spec, default_day_first)
        for raw_table, parsed in zip(raw_tables, parsed_columns, strict=True)
    ]
    return times, "number" if False in are_dates else "date"


def clip_outlying_times(times: FloatArray) -> FloatArray:
    """Set early outliers such as 1900-01-01 to NaN, and clip a sparse late tail to its start.

    A typing error such as 2204 must not define the end of the data. If the tail is real, its labels
    are the least mature of all.
    """
    sorted_times = np.sort(times[np.isfinite(times)])
    if len(sorted_times) < 30:
        return times
    earliest = -_find_tail_start(-sorted_times[::-1], min_span=np.ptp(sorted_times[3:-3]) / 4)
    latest = _find_tail_start(sorted_times)
    return np.where(times >= earliest, np.minimum(times, latest), np.nan)


def find_immature_labels(
    timeline: Timeline, is_unlabeled: BoolArray, spec: Spec, baseline: float | None = None
) -> BoolArray:
    """Return a mask of the latest period, in which one class may be labeled before the other.

    Without `outcome_after`, it is the period with the largest significant excess of unlabeled rows.
    `baseline` is the fraction that is never labeled, by default that of the oldest quarter of rows.
    """
    times = timeline.times
    dated_indices = np.flatnonzero(~np.isnan(times))
    row_count = len(dated_indices)
    if not row_count:
        return np.zeros_like(is_unlabeled)
    if spec.outcome_after:
        return times > timeline.subtract_label_delay(times[dated_indices].max(), spec)

    latest_first = dated_indices[np.argsort(-times[dated_indices], kind="stable")]
    unlabeled_flags = is_unlabeled[latest_first]
    # The candidate periods, as row counts. Rows with equal times are never split.
    sizes = np.flatnonzero(np.diff(times[latest_first], append=-np.inf)) + 1
    margins = np.full(len(sizes), _MIN_EXCESS_UNLABELED_FRACTION)
    max_size = row_count
    inverse_baseline_size = 0.0  # accounts for the sampling error of an estimated baseline
    if baseline is None:
        max_size = row_count * 3 // 4
        baseline = (unlabeled_flags[max_size:].sum() + 0.5) / (row_count - max_size + 1)
        inverse_baseline_size = 4 / row_count
        margins += _EXCESS_FRACTION_SLOPE * sizes / row_count
    excess_counts = np.cumsum(unlabeled_flags - baseline)[sizes - 1]
    # The margin includes half the baseline, because that varies over time too.
    scores = np.where(sizes <= max_size, excess_counts - (margins + baseline / 2) * sizes, -np.inf)
    best_index = scores.argmax()
    size = sizes[best_index]
    standard_error = math.sqrt(size * baseline * (1 + size * inverse_baseline_size) + 0.5)
    if scores[best_index] > 0 and excess_counts[best_index] > _MIN_Z_SCORE * standard_error:
        return times >= times[latest_first[size - 1]]
    return np.zeros_like(is_unlabeled)


def list_delay_prone_classes(event_rate: float, spec: Spec) -> tuple[int, ...]:
    """Return the minority and the adverse class, unless the spec states the label delay."""
    if spec.outcome_after:
        return ()
    return tuple(sorted({int(event_rate <= 0.5), int(spec.target.adverse == "event")}))


def is_ordered_by_label(times: FloatArray, outcome: FloatArray, leak_auc: float) -> bool:
    """Return True if the finite `times` predict the label, in either direction, by `leak_auc`."""
    is_dated = np.isfinite(times)
    return abs(compute_auc(outcome[is_dated], times[is_dated]) - 0.5) >= leak_auc - 0.5


def check_time_leakage(times: FloatArray, outcome: FloatArray, spec: Spec) -> None:
    """Raise DataError if `times` are mostly missing, or their presence or order leaks the label."""
    is_dated = np.isfinite(times)
    event_fraction = float(is_dated[outcome == 1].mean())
    non_event_fraction = float(is_dated[outcome == 0].mean())
    if max(event_fraction, non_event_fraction) < 0.5 or has_label_dependent_missingness(
        times, outcome
    ):
        raise DataError(
            f"{quote_text(spec.time)} is filled in for {format_percent(event_fraction)} of "
            f"“{spec.target.format_class(True)}” and {format_percent(non_event_fraction)} of "
            f"“{spec.target.format_class(False)}”. `time` must name when the prediction would have "
            "been made, which is known for a case whatever its outcome."
        )
    if is_ordered_by_label(times, outcome, spec.gate.leak_auc):
        if spec.time:
            raise DataError(
                f"{quote_text(spec.time)} alone leaks the outcome, so it cannot be when the "
                "prediction would have been made. Name another `time`."
            )
        raise DataError(
            "The rows are sorted by their outcome, not by time. Export them oldest first, or "
            "remove rows_in_time_order."
        )


def has_label_dependent_missingness(times: FloatArray, outcome: FloatArray) -> bool:
    """Return True if the classes' dated fractions differ by over 0.1 and 3.5 standard errors."""
    is_dated = np.isfinite(times)
    events, non_events = is_dated[outcome == 1], is_dated[outcome == 0]
    standard_error = math.sqrt(is_dated.var() * (1 / len(events) + 1 / len(non_events)))
    return bool(abs(events.mean() - non_events.mean()) > max(0.1, _MIN_Z_SCORE * standard_error))


def _find_tail_start(sorted_times: FloatArray, min_span: float = 0.0) -> float:
    """Return the change point after which rows arrive far more slowly, for over `min_span`.

    A tail of k rows, where the recent rate predicts m, has the Poisson log-likelihood ratio
    m - k - k log(m / k). Without a significant tail, the last time is returned.
    """
    max_tail_size = max(3, len(sorted_times) // 30)
    recent_times = sorted_times[len(sorted_times) // 2 : -max_tail_size]
    intervals = np.diff(np.unique(recent_times))
    if not len(intervals):
        return float(sorted_times[-1])
    mean_interval = np.ptp(recent_times) / len(recent_times)
    tail_sizes = np.arange(1, max_tail_size + 1)
    spans = sorted_times[-1] - sorted_times[-1 - tail_sizes]
    expected = np.maximum(spans / mean_interval, 1e-9)
    log_ratios = expected - tail_sizes - tail_sizes * np.log(expected / tail_sizes)
    log_ratios[(expected < 5 * tail_sizes) | (spans <= max(min_span, 3 * intervals.max()))] = 0
    tail_size = 0
    if log_ratios.max() > _MIN_LOG_LIKELIHOOD_RATIO:
        # The shortest tail whose likelihood is close to the maximum.
        tail_size = tail_sizes[np.argmax(log_ratios >= log_ratios.max() - 1)]
    return float(sorted_times[-1 - tail_size])


def _resolve_date_order(
    raw_table: RawTable, parsed: ParsedTimes, spec: Spec, default_day_first: bool | None
) -> FloatArray:
    def describe_row(index: int) -> str:
        return f"{_quote_time(raw_table, spec, index)} in line {raw_table.line_numbers[index]}"

    location = f"{raw_table.name}, {sanitize_line(spec.time)}"
    if parsed.may_be_year_first:
        raise DataError(
            f"{location}: these dates may start or end with the year. "
            "Save them with four-digit years."
        )
    evidence = parsed.find_order_evidence()
    if len(evidence) == 2 and spec.day_first is None:
        raise DataError(
            f"{location}: {describe_row(evidence[True])} has the day first, and "
            f"{describe_row(evidence[False])} the month. Write all the dates one way."
        )
    day_first = next(iter(evidence)) if len(evidence) == 1 else default_day_first
    ambiguous_index = parsed.find_first_ambiguous_row() if day_first is None else None
    if ambiguous_index is not None:
        raise DataError(
            f"{location}: does {describe_row(ambiguous_index)} start with the day or the month? "
            "Set day_first = true or false at the top of the spec."
        )
    return parsed.day_first if day_first else parsed.month_first


def _quote_time(raw_table: RawTable, spec: Spec, index: int) -> str:
    return quote_text(cast_to_text(raw_table.find_column(spec.time))[index].as_py())
