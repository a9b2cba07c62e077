"""The geometry of the charts. `charts.html` draws it as SVG, in percentages of the plot area."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import numpy as np

_MAX_TICK_COUNT = 5
_MAX_TIME_TICK_COUNT = 4  # as many labels as fit on a phone
_MAX_MARKED_POINT_COUNT = 15  # a longer line shows a marker only under the pointer
_MAX_TOOLTIP_COUNT = 100  # of a line
_PADDING = 0.08  # of an axis, at each end
_DAY_SECONDS = 86_400
_TIME_STEPS = (
    *(1, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10_800, 21_600),
    *(days * _DAY_SECONDS for days in (1, 2, 4, 7, 14, 28)),
)
_MONTH_STEPS = (2, 3, 6, 12, 24, 60, 120, 1200)


@dataclass(frozen=True, slots=True)
class Point:
    x: float
    y: float
    tooltip: str = ""
    low: float = math.nan  # of the 95% interval
    high: float = math.nan
    tone: str = ""  # a CSS class, for a point outside a series


@dataclass(frozen=True)
class Series:
    name: str  # for the legend, which omits a series without one
    points: Sequence[Point]
    mark: Literal["line", "curve", "dashed", "dots", "diamonds", "bars"]
    tone: str = "primary"

    @property
    def marked_points(self) -> Sequence[Point]:
        max_counts = {"line": _MAX_TOOLTIP_COUNT, "curve": 1, "dashed": 1}
        return self.points if len(self.points) <= max_counts.get(self.mark, math.inf) else []

    @property
    def is_dense(self) -> bool:
        return self.mark == "line" and len(self.points) > _MAX_MARKED_POINT_COUNT


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def locate(self, value: float) -> float:
        """Return the percentage of the axis below `value`, which is clipped to the axis."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 2)


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x_axis: Axis
    y_axis: Axis
    series: Sequence[Series]

    def locate_y(self, value: float) -> float:
        return round(100 - self.y_axis.locate(value), 2)

    def format_line(self, series: Series) -> str:
        return self._format_points([(point.x, point.y) for point in series.points])

    def format_band(self, series: Series) -> str:
        points = [point for point in series.points if math.isfinite(point.low + point.high)]
        upper_edge = [(point.x, point.high) for point in points]
        return self._format_points([*upper_edge, *((p.x, p.low) for p in reversed(points))])

    def compute_bar_width(self) -> float:
        bar_count = sum(len(series.points) for series in self.series if series.mark == "bars")
        return round(min(60 / bar_count, 5), 2)

    def _format_points(self, points: list[tuple[float, float]]) -> str:
        lefts = np.interp([x for x, _ in points], (self.x_axis.low, self.x_axis.high), (0, 100))
        tops = np.interp([y for _, y in points], (self.y_axis.low, self.y_axis.high), (100, 0))
        return " ".join(map("{:.2f},{:.2f}".format, lefts.tolist(), tops.tolist(), strict=True))


def build_time_chart(
    title: str,
    caption: str,
    time_axis: Axis,
    all_series: Iterable[Series],
    min_span: float = 0,
    starts_at_zero: bool = False,
    format_tick: Callable[[float], str] | None = None,
) -> Chart | None:
    """Return a chart of the finite points, or None if there are none.

    The vertical axis spans at least `min_span`, so that noise does not look like a trend.
    """
    finite_series = [
        Series(series.name, points, series.mark, series.tone)
        for series in all_series
        if (points := [point for point in series.points if math.isfinite(point.y)])
    ]
    points = [point for series in finite_series for point in series.points]
    values = [v for point in points for v in (point.y, point.low, point.high) if math.isfinite(v)]
    if not values:
        return None
    low, high = min(values), max(values)
    margin = max((min_span - (high - low)) / 2, _PADDING * (high - low)) or 1
    if starts_at_zero:
        low, high = 0, max(high * (1 + _PADDING), min_span)
    else:
        low, high = max(low - margin, 0), high + margin
    return Chart(title, caption, time_axis, build_axis(low, high, format_tick), finite_series)


def build_axis(low: float, high: float, format_tick: Callable[[float], str] | None = None) -> Axis:
    """Return an axis with ticks at the multiples of 1, 2 or 5 times a power of ten."""
    magnitude = 10 ** math.floor(math.log10((high - low) / _MAX_TICK_COUNT))
    steps = (factor * magnitude for factor in (1, 2, 5, 10, 20))
    step = next(step for step in steps if (high - low) / step <= _MAX_TICK_COUNT)
    decimals = max(-math.floor(math.log10(step) + 1e-9), 0)
    values = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    if format_tick:
        return Axis(low, high, [(value, format_tick(value)) for value in values])
    return Axis(low, high, [(value, format_compact(value, decimals)) for value in values])


def format_compact(value: float, decimals: int) -> str:
    """Abbreviate a round number of five or more digits, as in `250k`."""
    for limit, divisor, suffix in ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if abs(value) >= limit and value % (divisor / 100) == 0:
            return f"{value / divisor:g}{suffix}"
    return f"{value:z.{decimals}f}"


def build_time_axis(timestamps: Sequence[float]) -> Axis:
    margin = (max(timestamps) - min(timestamps)) * 0.04 or _DAY_SECONDS
    low, high = min(timestamps) - margin, max(timestamps) + margin
    for step in _TIME_STEPS:
        if (high - low) / step <= _MAX_TIME_TICK_COUNT:
            pattern = "%H:%M:%S" if step < 60 else "%H:%M" if step < _DAY_SECONDS else "%-d %b"
            values = range(math.ceil(low / step) * step, math.floor(high) + 1, step)
            times = [datetime.fromtimestamp(value, UTC) for value in values]
            break
    else:
        first, last = (datetime.fromtimestamp(value, UTC) for value in (low, high))
        months = range(12 * first.year + first.month, 12 * last.year + last.month)
        step = next(step for step in _MONTH_STEPS if len(months) <= step * _MAX_TIME_TICK_COUNT)
        times = [datetime(m // 12, m % 12 + 1, 1, tzinfo=UTC) for m in months if m % step == 0]
        pattern = "%b %Y" if step < 12 else "%Y"
    ticks = []
    for time in times:
        is_midnight = "%H" in pattern and time.timestamp() % _DAY_SECONDS == 0
        ticks.append((time.timestamp(), time.strftime("%-d %b" if is_midnight else pattern)))
    return Axis(low, high, ticks)
