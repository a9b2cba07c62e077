"""Plots of missing values, and of how a batch differs from the training data."""

from collections.abc import Sequence

import numpy as np

from logitflow.report.plots.axes import (
    compute_limits,
    create_magnitude_axis,
    create_percent_axis,
    format_percent_tick,
)
from logitflow.report.plots.figure import Color, Figure
from logitflow.report.plots.panels import add_panel, add_row_panel, compute_filling_row_height
from logitflow.stats.arrays import FloatArray


def plot_missing_fractions(labels: Sequence[str], fractions: Sequence[float]) -> Figure:
    figure = Figure("Missing values")
    axis = create_magnitude_axis(fractions, "Fraction of cases", format_percent_tick)
    add_row_panel(figure, labels, axis).draw_row_bars(fractions, Color.GRAY)
    return figure


def plot_drift_influence(
    labels: Sequence[str], influences: Sequence[float], is_alarm: Sequence[bool]
) -> Figure:
    """Plot the mean absolute change in probability that each feature's drift causes."""
    figure, points = Figure("Influence of drift on predictions"), np.multiply(influences, 100)
    axis = create_magnitude_axis(points, "Mean change in probability, in percentage points")
    panel = add_row_panel(figure, labels, axis, compute_filling_row_height(len(labels)))
    panel.draw_row_bars(np.where(is_alarm, points, np.nan), Color.ORANGE, "alarm")
    panel.draw_row_bars(np.where(is_alarm, np.nan, points), Color.GRAY, "no alarm")
    return figure.add_legend()


def plot_missing_change(
    labels: Sequence[str], training_fractions: Sequence[float], batch_fractions: Sequence[float]
) -> Figure:
    figure, rows = Figure("Missing values"), np.arange(len(labels))
    panel = add_row_panel(figure, labels, create_percent_axis(-0.03, 1.03, "Fraction of cases"))
    panel.draw_segments((training_fractions, rows), (batch_fractions, rows), Color.GRAY)
    panel.draw_points(training_fractions, rows, Color.GRAY, 4.5, 0, "training")
    panel.draw_points(batch_fractions, rows, Color.BLUE, 2.5, label="recent")
    return figure.add_legend()


def plot_prediction_quantiles(
    training_quantiles: FloatArray, batch_quantiles: FloatArray, event: str
) -> Figure:
    """Plot the predicted probability from the 5th to the 95th percentile."""
    figure = Figure("Distribution of predictions")
    limits = compute_limits(training_quantiles, batch_quantiles, 0, margin=0)
    x_axis = create_percent_axis(*limits, f"Predicted probability of “{event}”")
    panel = add_panel(figure, x_axis, create_percent_axis(0, 1, "Cumulative fraction of cases"))
    quantile_levels = np.linspace(0.05, 0.95, len(batch_quantiles))
    panel.draw_reference(training_quantiles, quantile_levels, "training")
    panel.draw_line(batch_quantiles, quantile_levels, Color.BLUE, label="recent")
    return figure.add_legend()
