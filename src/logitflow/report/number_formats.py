"""Formatting numbers and confidence intervals for a report."""

from logitflow.evaluation.metrics import Interval, MetricSummary
from logitflow.text import count_percent_decimals


def format_fixed(value: float, decimals: int = 3) -> str:
    if abs(value) >= 1000:
        return f"{value:,.0f}" if abs(value) < 1e9 else f"{value:.2g}"
    return f"{value:z.{decimals}f}"


def format_estimate(interval: Interval, decimals: int = 2) -> str:
    """Format as `0.80 (0.75 to 0.85)`."""
    return "{} ({})".format(*format_estimate_parts(interval, decimals))


def format_estimate_parts(interval: Interval, decimals: int = 2) -> tuple[str, str]:
    """Format the value and the range, with more decimals if the bounds would look equal, or 0."""
    while decimals < 4 and interval.high - interval.low < 2 * 10**-decimals:
        decimals += 1
    nearest_bound = min(abs(interval.low), abs(interval.high))
    while decimals < 6 and interval.excludes(0) and not round(nearest_bound, decimals):
        decimals += 1
    low, high = format_fixed(interval.low, decimals), format_fixed(interval.high, decimals)
    return format_fixed(interval.value, decimals), f"{low} to {high}"


def format_rate(interval: Interval | None) -> str:
    """Format as `86% (79–91%)`."""
    if interval is None:
        return "–"
    decimals = _count_rate_decimals(interval)
    low, high = f"{interval.low * 100:.{decimals}f}", f"{interval.high:.{decimals}%}"
    return f"{interval.value:.{decimals}%} ({low}–{high})"


def format_rate_like(rate: float, reference: Interval) -> str:
    """Format `rate` with at least as many decimals as `format_rate(reference)` has."""
    return f"{rate:.{max(_count_rate_decimals(reference), count_percent_decimals(rate))}%}"


def _count_rate_decimals(interval: Interval) -> int:
    width = interval.high - interval.low
    if width >= 0.05:
        return 0
    return max(count_percent_decimals(interval.value), 1 if width >= 0.003 else 2)


def format_mean_and_sd(summary: MetricSummary) -> str:
    decimals = 3 if summary.mean >= 0.02 else 4
    if summary.mean >= 2:
        decimals = 1
    return f"{format_fixed(summary.mean, decimals)} ± {format_fixed(summary.sd, decimals)}"
