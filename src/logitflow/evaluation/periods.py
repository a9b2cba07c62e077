"""The splits of forward validation: each trains on the past, and tests on the next period."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from logitflow.data.timeline import Timeline
from logitflow.data.training_data import TrainingData
from logitflow.evaluation.splits import Period, Split
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.text import format_number

_MIN_PERIOD_COUNT, _MAX_PERIOD_COUNT = 3, 6
_MIN_PERIOD_FRACTION, _MIN_TRAIN_FRACTION = 1 / 30, 1 / 4  # of the dated rows
# These count the rows of the minority class.
_MIN_PER_PERIOD, _MIN_PER_MEDIAN_PERIOD, _MIN_TESTED, _MIN_TRAINED = 5, 10, 40, 20

_DAYS_BY_UNIT = {"hour": 1 / 24, "day": 1, "week": 7}
_MONTHS_BY_UNIT = {
    "month": 1,
    "quarter": 3,
    "half-year": 6,
    "year": 12,
    "2 years": 24,
    "5 years": 60,
}
_FIRST_MONDAY = 4  # in days since 1970


def build_forward_periods(data: TrainingData) -> list[Period]:
    """Return the latest periods, in the shortest unit that gives enough rows, or an empty list."""
    if data.timeline is None:
        return []
    dated_indices = np.flatnonzero(~np.isnan(data.timeline.times))
    order = dated_indices[np.argsort(data.timeline.times[dated_indices], kind="stable")]
    timeline, row_count = data.timeline.take(order), len(order)
    cumulative_events = np.append(0, np.cumsum(data.outcome[order]))

    def count_minority(start: IntArray | int, stop: IntArray | int) -> FloatArray:
        event_count = cumulative_events[stop] - cumulative_events[start]
        return np.minimum(event_count, stop - start - event_count)

    for unit, period_indices in _iterate_units(timeline):
        edges = np.append(np.flatnonzero(np.diff(period_indices, prepend=-np.inf)), row_count)
        recent_edges = edges[-2 - _MAX_PERIOD_COUNT :]
        median_size = np.median(np.diff(recent_edges))
        median_minority = np.median(count_minority(recent_edges[:-1], recent_edges[1:]))
        if (
            median_size < _MIN_PERIOD_FRACTION * row_count
            or median_minority < _MIN_PER_MEDIAN_PERIOD
        ):
            continue
        periods: list[Period] = []
        stop = row_count
        for start in edges[-2::-1]:
            if stop - start < median_size / 2 or count_minority(start, stop) < _MIN_PER_PERIOD:
                continue  # it is merged into the previous period
            # In production, the labels of the latest rows would not be known yet.
            cutoff_time = timeline.subtract_label_delay(timeline.times[start - 1], data.spec)
            train_count = int(np.searchsorted(timeline.times[:start], cutoff_time, "right"))
            if (
                len(periods) == _MAX_PERIOD_COUNT
                or train_count < _MIN_TRAIN_FRACTION * row_count
                or count_minority(0, train_count) < _MIN_TRAINED
            ):
                break
            train_mask, test_mask = np.zeros((2, len(data.outcome)), dtype=bool)
            train_mask[order[:train_count]] = test_mask[order[start:stop]] = True
            name = _format_period_name(timeline, unit, *timeline.times[[start, stop - 1]])
            periods.insert(0, Period(name, unit, Split(train_mask, test_mask)))
            stop = start
        if len(periods) >= _MIN_PERIOD_COUNT and count_minority(stop, row_count) >= _MIN_TESTED:
            return periods
    return []


def _iterate_units(timeline: Timeline) -> Iterator[tuple[str, FloatArray]]:
    """Yield units of increasing length, each with every row's period index."""
    times = timeline.times
    if timeline.scale == "date":
        for unit, day_count in _DAYS_BY_UNIT.items():
            if np.ptp(times) > day_count and (day_count >= 1 or (times % 1).any()):
                yield unit, np.floor((times - _FIRST_MONDAY) / day_count + 1e-9)
        months = np.floor(times).astype(int).astype("M8[D]").astype("M8[M]").astype(int)
        for unit, month_count in _MONTHS_BY_UNIT.items():
            yield unit, months // month_count
        return
    times = times - (timeline.scale == "row")  # row numbers start at 1
    for exponent in count(int(np.floor(np.log10(np.ptp(times) / 200 or 1)))):
        if 10.0**exponent > np.ptp(times):
            return
        for mantissa in (1, 2, 5):
            yield "period", np.floor(times / (mantissa * 10.0**exponent) + 1e-9)


def _format_period_name(timeline: Timeline, unit: str, first_time: float, last_time: float) -> str:
    def format_time(time: float) -> str:
        if timeline.scale != "date":
            return f"{time:,.0f}" if timeline.scale == "row" else format_number(time)
        date = timeline.format_time(time)
        year, month_index = date[:4], int(date[5:7]) - 1
        return {
            "hour": f"{date} {int(time % 1 * 24 + 1e-6):02}:00",
            "day": date,
            "week": date,
            "month": date[:7],
            "quarter": f"{year} Q{month_index // 3 + 1}",
            "half-year": f"{year} H{month_index // 6 + 1}",
        }.get(unit, year)

    name = " to ".join(dict.fromkeys([format_time(first_time), format_time(last_time)]))
    return f"rows {name}" if timeline.scale == "row" else name
