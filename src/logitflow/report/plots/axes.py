"""Axes: the range, scale and ticks of one dimension of a plot or a dashboard chart."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from logitflow.stats.arrays import FloatArray

type Tick = tuple[float, str]

_LOG_TICK_MANTISSAS = (
    [1, 1.2, 1.5, 2, 3, 4, 5, 6, 8],
    [1, 1.5, 2, 3, 5, 7],
    [1, 2, 5],
    [1, 3],
    [1],
)
_TICK_ODDS_RATIOS = (1000, 100, 20, 10, 5, 3, 2, 1.5)
_SUFFIXES_BY_DIVISOR = {1e9: "G", 1e6: "M", 1e3: "k"}
_MAX_TIME_TICK_COUNT = 4  # as many labels as fit on a phone
_DAY_SECONDS = 86_400
_TIME_STEPS = (
    *(1, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10_800, 21_600),
    *(days * _DAY_SECONDS for days in (1, 2, 4, 7, 14, 28)),
)
_MONTH_STEPS = (2, 3, 6, 12, 24, 60, 120, 1200)


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[Tick]
    title: str = ""
    transform: Callable[[Any], Any] = np.asarray  # monotonic, such as `np.log`
    keeps_last_tick: bool = False  # if crowded ticks are thinned out; otherwise the first is kept

    def normalize(self, values: Any) -> FloatArray:
        """Map `low` to 0 and `high` to 1."""
        start, end = self.transform(np.array([self.low, self.high], dtype=float))
        with np.errstate(divide="ignore", invalid="ignore"):
            return (self.transform(np.asarray(values, dtype=float)) - start) / (end - start)

    def to_percent(self, value: float) -> float:
        """Return the percentage of the axis below `value`, which is clipped to the axis."""
        start, end, position = self.low, self.high, value
        if self.transform is not np.asarray:  # a page calls this thousands of times
            start, end, position = self.transform((start, end, position)).tolist()
        return round(100 * min(max((position - start) / (end - start), 0), 1), 2)


def compute_limits(*arrays: Any, margin: float = 0.05) -> tuple[float, float]:
    """Return a nonempty range around the finite values, widened by a fraction at each end."""
    values = np.concatenate([np.ravel(array) for array in arrays]).astype(float)
    values = values[np.isfinite(values)].clip(-1e300, 1e300)  # so that the range is finite
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    padding = margin * (high - low) if high > low else 0.1 * abs(low) or 1
    return low - padding, high + padding


def list_round_values(low: float, high: float, max_count: int) -> list[float]:
    """Return the multiples of 1, 2 or 5 times a power of ten, from `low` to `high`."""
    min_step = (high - low) / max_count
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= 0.999 * min_step)
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [index * step for index in range(first, last + 1)]


def format_tick(value: float) -> str:
    """Format without rounding noise. A year has no thousands separator."""
    return format(value, "z,.12g" if abs(value) >= 10_000 else "z.12g")


def format_percent_tick(fraction: float) -> str:
    return format_tick(100 * fraction) + "%"


def label_ticks(values: Sequence[float]) -> list[Tick]:
    """Label `values` with one precision, and abbreviate large round ones, as in `250k`."""
    magnitude = max(map(abs, values), default=0)
    for divisor, suffix in _SUFFIXES_BY_DIVISOR.items():
        if max(divisor, 10_000) <= magnitude < 1000 * divisor:
            scaled_values = [value / divisor for value in values]
            if (decimals := _count_decimals(scaled_values)) <= 2:
                labels = (f"{v:.{decimals}f}{suffix}" if v else "0" for v in scaled_values)
                return list(zip(values, labels, strict=True))
    if 1e-4 <= magnitude < 10_000:
        decimals = _count_decimals(values)
        return [(value, f"{value:z.{decimals}f}" if value else "0") for value in values]
    return [(value, format_tick(value)) for value in values]


def list_odds_ticks(odds_ratio: float) -> list[Tick]:
    """Return the ticks of an axis in logits, at 1 and at `odds_ratio` in each direction."""
    position = math.log(odds_ratio)
    return [(-position, f"÷{odds_ratio:g}"), (0, "1"), (position, f"×{odds_ratio:g}")]


def create_linear_axis(
    low: float,
    high: float,
    title: str = "",
    format_label: Callable[[float], str] | None = None,
    max_tick_count: int = 6,
) -> Axis:
    values = list_round_values(low, high, max_tick_count)
    ticks = [(v, format_label(v)) for v in values] if format_label else label_ticks(values)
    return Axis(low, high, ticks, title)


def create_percent_axis(low: float, high: float, title: str = "") -> Axis:
    return create_linear_axis(low, high, title, format_percent_tick)


def create_magnitude_axis(
    values: Any, title: str, format_label: Callable[[float], str] | None = None
) -> Axis:
    """Return an axis from 0 to beyond the largest of `values`."""
    high = compute_limits(values, 0)[1]
    return create_linear_axis(0, high, title, format_label)


def create_log_axis(low: float, high: float, title: str = "", max_tick_count: int = 7) -> Axis:
    """Return a logarithmic axis with plain tick labels, such as 0.5 and 20."""
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for mantissas in _LOG_TICK_MANTISSAS:
        values = [mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas]
        values = [value for value in values if low <= value <= high]
        if len(values) <= max_tick_count:
            break
    if len(values) < 2:
        values = list_round_values(low, high, max_tick_count)
    values = values[:: (len(values) - 1) // max_tick_count + 1]
    return Axis(low, high, [(value, f"{value:g}") for value in values], title, np.log)


def create_sequence_axis(labels: Sequence[str], title: str = "") -> Axis:
    """Return an axis with `labels` at 0, 1, 2 and so on. Crowded ones are thinned out."""
    return Axis(-0.5, len(labels) - 0.5, list(enumerate(labels)), title, keeps_last_tick=True)


def create_odds_axis(logit_limit: float) -> Axis:
    """Return an axis in logits from -`logit_limit` to `logit_limit`, labeled with odds ratios."""
    odds_ratio = next(ratio for ratio in _TICK_ODDS_RATIOS if math.log(ratio) < logit_limit)
    return Axis(-logit_limit, logit_limit, list_odds_ticks(odds_ratio))


def create_time_axis(timestamps: Sequence[float], title: str = "") -> Axis:
    """Return an axis around POSIX `timestamps`, with ticks at round times in UTC."""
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
    return Axis(low, high, ticks, title)


def _count_decimals(values: Sequence[float]) -> int:
    texts = (np.format_float_positional(value, 12, fractional=False, trim="-") for value in values)
    return max(len(text.partition(".")[2].rstrip("0")) for text in texts)
