"""Plots of the time series of monitor runs."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import numpy as np

from logitflow.report.plots.axes import Axis, compute_limits, create_linear_axis
from logitflow.report.plots.figure import Color, Figure
from logitflow.report.plots.panels import Panel, add_panel
from logitflow.stats.arrays import BoolArray, FloatArray

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400  # seconds
_TICK_STEPS = (1, 5, 15, _MINUTE, 5 * _MINUTE, 15 * _MINUTE, _HOUR, 3 * _HOUR, 12 * _HOUR)
_MAX_TICK_COUNT = 5


def plot_auc_series(
    times: Sequence[datetime], intervals_by_label: Mapping[str, FloatArray], is_manual: BoolArray
) -> Figure:
    """Plot up to three series, each with rows of (value, low, high) that may be NaN."""
    figure, seconds = Figure("AUC at each check"), _convert_to_seconds(times)
    y_axis = create_linear_axis(*compute_limits(*intervals_by_label.values()), "AUC")
    panel = add_panel(figure, _create_time_axis(seconds), y_axis)
    colors = Color.GRAY, Color.BLUE, Color.GREEN
    for (label, intervals), color in zip(intervals_by_label.items(), colors, strict=False):
        panel.draw_segments((seconds, intervals[:, 1]), (seconds, intervals[:, 2]), color, 0.6)
        _draw_checks(panel, seconds, intervals[:, 0], is_manual, color, label)
    return figure.add_legend()


def plot_psi_series(
    times: Sequence[datetime], psi: FloatArray, is_alarm: BoolArray, is_manual: BoolArray
) -> Figure:
    figure, seconds = Figure("Largest PSI at each check"), _convert_to_seconds(times)
    y_axis = create_linear_axis(0, compute_limits(psi, 0, 0.25)[1], "Population stability index")
    panel = add_panel(figure, _create_time_axis(seconds), y_axis)
    for mask, color, label in (
        (~is_alarm, Color.GRAY, "no feature alarm"),
        (is_alarm, Color.ORANGE, "feature alarm"),
    ):
        _draw_checks(panel, seconds, np.where(mask, psi, np.nan), is_manual, color, label)
    return figure.add_legend()


def _draw_checks(
    panel: Panel,
    seconds: FloatArray,
    values: FloatArray,
    is_manual: BoolArray,
    color: Color,
    label: str,
) -> None:
    radius = 3 if len(seconds) < 50 else 1.6
    panel.draw_points(seconds[~is_manual], values[~is_manual], color, radius, 1, label)
    panel.draw_points(seconds[is_manual], values[is_manual], color, radius, 0, f"{label}, manual")


def _convert_to_seconds(times: Sequence[datetime]) -> FloatArray:
    return np.array([time.timestamp() for time in times])


def _create_time_axis(seconds: FloatArray) -> Axis:
    low, high = compute_limits(seconds)
    min_step = (high - low) / _MAX_TICK_COUNT
    step = next((s for s in _TICK_STEPS if s >= min_step), _DAY * np.ceil(min_step / _DAY))
    time_format = " %H:%M:%S" if step < _MINUTE else " %H:%M" if step < _DAY else ""
    ticks = [
        (value, datetime.fromtimestamp(value, UTC).strftime("%Y-%m-%d" + time_format))
        for value in np.arange(step * np.ceil(low / step), high, step).tolist()
    ]
    return Axis(low, high, ticks, "Time of the check (UTC)")
