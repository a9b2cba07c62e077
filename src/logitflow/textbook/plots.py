"""Plots that compare the optimizers."""

from collections.abc import Mapping, Sequence

import numpy as np

from logitflow.report.plots.axes import (
    Axis,
    compute_limits,
    create_linear_axis,
    create_log_axis,
    create_percent_axis,
)
from logitflow.report.plots.figure import Color, Figure
from logitflow.report.plots.panels import add_panel, add_row_panel
from logitflow.stats.arrays import FloatArray, IntArray

type EpochSeries = tuple[IntArray, FloatArray]  # epochs, and a value or a row of values for each

_OPTIMIZER_COLORS = {
    "newton": Color.BLUE,
    "batch": Color.YELLOW,
    "sga": Color.GREEN,
    "improved-sga": Color.PINK,
}
_LINE_COLORS = Color.BLUE, Color.ORANGE, Color.GREEN, Color.PINK, Color.YELLOW, Color.TEXT


def plot_split_errors(errors: Mapping[str, Sequence[float]], baseline_error: float) -> Figure:
    """Plot the test errors of each method, whose key is a name such as `batch/raw`."""
    figure = Figure("Error on each split")
    axis = create_percent_axis(*compute_limits(*errors.values(), baseline_error), "Test error")
    panel = add_row_panel(figure, list(errors), axis, min_row_height=26)
    for row, (method, values) in enumerate(errors.items()):
        optimizer, _, preprocessing = method.partition("/")
        y = row + np.linspace(-0.2, 0.2, len(values))
        opacity = 0 if preprocessing == "raw" else 1
        panel.draw_points(values, y, _OPTIMIZER_COLORS[optimizer], 2.5, opacity)
        label = "" if row else "mean"
        panel.draw_line(np.mean(values), (row - 0.38, row + 0.38), Color.TEXT, 2, label=label)
    panel.draw_reference(x=baseline_error, label="baseline")
    return figure.add_legend()


def plot_convergence(curves: Mapping[str, EpochSeries]) -> Figure:
    figure = Figure("Training loss on standardised values")
    last_epoch = max(epochs[-1] for epochs, _ in curves.values())
    x_axis = create_log_axis(1, 1.05 * (last_epoch + 1), "Epochs, plus one (log scale)")
    panel = add_panel(figure, x_axis, _create_loss_axis([losses for _, losses in curves.values()]))
    for optimizer, (epochs, losses) in curves.items():
        panel.draw_line(epochs + 1, losses, _OPTIMIZER_COLORS[optimizer], label=optimizer)
    return figure.add_legend()


def plot_coefficient_paths(paths: Mapping[str, EpochSeries], labels: Sequence[str]) -> Figure:
    figure = Figure("Standardised coefficients by epoch")
    limits = compute_limits(*(coefficients for _, coefficients in paths.values()))
    for number, (optimizer, (epochs, coefficients)) in enumerate(paths.items(), 1):
        last_epoch, is_last = max(int(epochs[-1]), 1), number == len(paths)
        x_axis = create_linear_axis(0, last_epoch, max_tick_count=min(last_epoch, 6))
        y_axis = create_linear_axis(*limits, optimizer, max_tick_count=4)
        panel = add_panel(figure, x_axis, y_axis, 70)
        for values, color, label in zip(coefficients.T, _LINE_COLORS, labels, strict=False):
            panel.draw_line(epochs, values, color, 1.3, label=label if is_last else "")
    figure.add_caption("Epochs", "end")
    return figure.add_legend()


def plot_step_size_sweep(
    preprocessing: str, curves: Mapping[str, tuple[IntArray, FloatArray, bool]]
) -> Figure:
    """Plot `curves`, which map a label to (epochs, losses, is_unstable)."""
    figure = Figure(f"batch on {preprocessing} values")
    last_epoch = max(int(epochs[-1]) for epochs, _, _ in curves.values()) or 1
    x_axis = create_linear_axis(0, last_epoch, "Iterations", max_tick_count=min(last_epoch, 6))
    y_axis = _create_loss_axis([losses for _, losses, _ in curves.values()])
    panel = add_panel(figure, x_axis, y_axis)
    lines = list(zip(curves.items(), _LINE_COLORS, strict=False))
    # The largest step is drawn first, so that its oscillation hides no stable curve.
    for (label, (epochs, losses, is_unstable)), color in reversed(lines):
        panel.draw_line(epochs, losses, color, 0.6 if is_unstable else 2, label=label)
    return figure.add_legend()


def _create_loss_axis(curves: Sequence[FloatArray]) -> Axis:
    losses = np.concatenate(curves)
    losses = np.clip(losses[np.isfinite(losses)], 1e-6, 1e30)
    return create_log_axis(losses.min() / 1.15, losses.max() * 1.15, "Log loss (log scale)")
