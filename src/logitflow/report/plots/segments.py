"""Plots of metrics by period, batch and subgroup. Intervals come from `stack_intervals`."""

from collections.abc import Iterable, Sequence

import numpy as np

from logitflow.report.plots.axes import (
    Axis,
    compute_limits,
    create_linear_axis,
    create_magnitude_axis,
    create_percent_axis,
    create_sequence_axis,
    format_percent_tick,
)
from logitflow.report.plots.figure import Color, Figure
from logitflow.report.plots.panels import add_panel, add_row_panel
from logitflow.stats.arrays import FloatArray
lazy from logitflow.evaluation.metrics import Interval

_RATES_TITLE = "Observed and expected event rates"


def stack_intervals(intervals: Iterable[Interval | None]) -> FloatArray:
    """Return rows of (value, low, high), with NaN for None."""
    return np.array([(i.value, i.low, i.high) if i else (np.nan,) * 3 for i in intervals])


def plot_auc_by_time(
    labels: Sequence[str], aucs: FloatArray, reference_auc: float, reference_label: str
) -> Figure:
    figure = Figure("Discrimination over time")
    panel = add_panel(figure, create_sequence_axis(labels), _create_auc_axis(aucs))
    panel.draw_column_intervals(np.arange(len(labels)), aucs, Color.BLUE, "with 95% interval")
    panel.draw_reference(y=reference_auc, label=reference_label)
    panel.draw_reference(y=0.5, label="chance", is_dashed=False)
    return figure.add_legend()


def plot_rates_by_time(
    labels: Sequence[str], observed: FloatArray, expected: FloatArray, event: str
) -> Figure:
    figure, indices = Figure(_RATES_TITLE), np.arange(len(labels))
    y_axis = _create_rate_axis(observed, expected, f"Rate of “{event}”")
    panel = add_panel(figure, create_sequence_axis(labels), y_axis)
    panel.draw_column_intervals(indices, observed, Color.BLUE, "observed")
    panel.draw_line(indices, expected, Color.ORANGE, 1, is_dashed=True)
    panel.draw_points(indices, expected, Color.ORANGE, 4, 0, "expected")
    return figure.add_legend()


def plot_auc_by_subgroup(labels: Sequence[str], aucs: FloatArray) -> Figure:
    figure = Figure("Discrimination")
    panel = add_row_panel(figure, labels, _create_auc_axis(aucs))
    panel.draw_row_intervals(aucs, Color.BLUE, "with 95% interval")
    panel.draw_reference(x=0.5, label="chance", is_dashed=False)
    return figure.add_legend()


def plot_rates_by_subgroup(
    labels: Sequence[str], observed: FloatArray, expected: FloatArray
) -> Figure:
    figure = Figure(_RATES_TITLE)
    panel = add_row_panel(figure, labels, _create_rate_axis(observed, expected, "Event rate"))
    panel.draw_row_intervals(observed, Color.BLUE, "observed")
    panel.draw_points(expected, np.arange(len(labels)), Color.ORANGE, 4, 0, "expected")
    return figure.add_legend()


def plot_recall_by_subgroup(labels: Sequence[str], recalls: FloatArray) -> Figure:
    figure, axis = Figure("Recall"), create_percent_axis(0, 1, "Fraction that the threshold finds")
    add_row_panel(figure, labels, axis).draw_row_intervals(recalls, Color.BLUE)
    return figure


def _create_auc_axis(aucs: FloatArray) -> Axis:
    return create_linear_axis(compute_limits(aucs, 0.5, 1)[0], 1, "AUC")


def _create_rate_axis(observed: FloatArray, expected: FloatArray, title: str) -> Axis:
    return create_magnitude_axis(np.append(observed, expected), title, format_percent_tick)
