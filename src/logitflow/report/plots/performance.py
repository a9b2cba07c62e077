"""Plots of a model's discrimination, calibration and net benefit, and of its versions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from logitflow.evaluation.performance import Curve, Performance, SmoothCurve
from logitflow.report.plots.axes import (
    Axis,
    compute_limits,
    create_linear_axis,
    create_magnitude_axis,
    create_percent_axis,
    create_sequence_axis,
)
from logitflow.report.plots.figure import Color, Figure
from logitflow.report.plots.panels import Panel, add_panel
from logitflow.stats.arrays import FloatArray, IntArray

_TAIL_ROW_FRACTION = 0.004  # is cut from each end of the calibration curve
_HISTOGRAM_BIN_COUNT = 25
_STATUS_STYLES = {  # color and opacity
    "promoted": (Color.TEXT, 1),
    "promoted manually": (Color.BLUE, 1),
    "waiting": (Color.GRAY, 0),
    "held": (Color.ORANGE, 0),
    "rolled back": (Color.ORANGE, 1),
}


def plot_roc(curve: Curve) -> Figure:
    figure = Figure("ROC curve")
    x_axis = create_percent_axis(0, 1, "False positive rate")
    panel = add_panel(figure, x_axis, create_percent_axis(0, 1, "Recall (sensitivity)"))
    _draw_curve(panel, curve)
    panel.draw_reference(label="chance")
    return figure.add_legend()


def plot_precision_recall(curve: Curve, event_rate: float, event: str) -> Figure:
    figure = Figure("Precision-recall curve")
    x_axis = create_percent_axis(0, 1, f"Recall of “{event}”")
    y_axis = create_percent_axis(0, min(1.1 * max(curve.high), 1), "Precision")
    panel = add_panel(figure, x_axis, y_axis)
    _draw_curve(panel, curve)
    panel.draw_reference(y=event_rate, label="base rate")
    return figure.add_legend()


def plot_lift(lifts: FloatArray, event: str) -> Figure:
    figure, indices = Figure("Lift by decile"), np.arange(len(lifts))
    x_axis = create_sequence_axis(
        [str(index + 1) for index in indices], "Decile, from the highest probabilities"
    )
    y_axis = create_magnitude_axis(lifts, f"Rate of “{event}” over the base rate")
    panel = add_panel(figure, x_axis, y_axis)
    for index, lift in enumerate(lifts):
        label = "" if index else "decile"
        panel.draw_area((index - 0.36, index + 0.36), 0, lift, Color.BLUE, 0.85, label)
    panel.draw_line(indices, lifts.cumsum() / (indices + 1), Color.ORANGE, label="cumulative")
    panel.draw_reference(y=1, label="chance")
    return figure.add_legend()


def plot_calibration(smooth: SmoothCurve, binned: Curve, event: str) -> Figure:
    """Plot both calibration curves over a histogram of the predictions."""
    fractions = np.array(smooth.row_fractions)
    is_central = np.minimum(fractions.cumsum(), fractions[::-1].cumsum()[::-1]) > _TAIL_ROW_FRACTION
    arrays = np.array([smooth.x, smooth.y, smooth.low, smooth.high])
    central = Curve(*arrays[:, is_central].tolist())
    coordinates = [*central.x, *central.y, *binned.x, *binned.y]
    high = min(1.0, 1.15 * max(coordinates)) or 1
    low = 0.0 if min(coordinates) < 0.5 else max(0.0, 0.999 - 1.15 * (1 - min(coordinates)))

    figure = Figure("Calibration")
    x_axis = create_percent_axis(low, high, f"Predicted probability of “{event}”")
    y_axis = replace(x_axis, low=low - 0.16 * (high - low), title="Observed rate")
    panel = add_panel(figure, x_axis, y_axis)
    _draw_curve(panel, central, "smoothed")
    panel.draw_points(binned.x, binned.y, Color.TEXT, 2.2, label="binned")
    panel.draw_reference(y=(low, high), label="perfect")
    edges = np.linspace(low, high, _HISTOGRAM_BIN_COUNT + 1)
    histogram = np.diff(np.interp(edges, smooth.x, fractions.cumsum(), left=0))
    panel.draw_histogram(edges, 0.12 * histogram / (histogram.max() or 1), "cases")
    return figure.add_legend()


def plot_decision_curve(performance: Performance, adverse_class: str) -> Figure:
    figure, curve, rate = (
        Figure("Decision curve"),
        performance.net_benefit,
        performance.adverse_rate,
    )
    x_axis = create_percent_axis(
        0, curve.x[-1], f"Probability of “{adverse_class}” at which to act"
    )
    y_axis = create_linear_axis(
        -0.15 * rate, 1.2 * rate, "Net benefit per 100 cases", lambda value: f"{100 * value:zg}"
    )
    panel = add_panel(figure, x_axis, y_axis)
    _draw_curve(panel, curve, "act by the model")
    panel.draw_reference(curve.x, performance.treat_all_benefit, "on everyone")
    panel.draw_reference(y=0, label="on no one", is_dashed=False)
    return figure.add_legend()


def plot_selection_curve(
    feature_counts: IntArray, log_losses: FloatArray, used_count: int
) -> Figure:
    figure, counts = Figure("Feature selection"), sorted(feature_counts.tolist())
    ticks = [(count, str(count)) for count in counts]
    x_axis = Axis(counts[0] / 1.1, counts[-1] * 1.1, ticks, "Number of features", np.log)
    y_axis = create_linear_axis(*compute_limits(log_losses), "Held-out log loss")
    panel = add_panel(figure, x_axis, y_axis)
    panel.draw_line(feature_counts, log_losses, Color.BLUE)
    panel.draw_points(feature_counts, log_losses, Color.BLUE)
    panel.draw_reference(x=used_count, label="this model")
    return figure.add_legend()


def plot_version_trend(
    labels: Sequence[str], metrics: Mapping[str, FloatArray], statuses: Sequence[str]
) -> Figure:
    figure, indices = Figure("Versions"), np.arange(len(labels))
    was_live = np.isin(statuses, ["promoted", "promoted manually"])
    for number, (name, values) in enumerate(metrics.items(), 1):
        x_axis, is_last = create_sequence_axis(labels, "Trained (UTC)"), number == len(metrics)
        # The range is widened, so that noise does not look like a trend.
        limits = compute_limits(values, 0.95 * values.mean(), 1.05 * values.mean(), margin=0.1)
        y_axis = create_linear_axis(*limits, name, max_tick_count=4)
        panel = add_panel(
            figure,
            x_axis if is_last else replace(x_axis, ticks=(), title=""),
            y_axis,
            60,
            min_left=64,
        )
        panel.draw_line(indices[was_live], values[was_live], Color.GRAY)
        for status, (color, opacity) in _STATUS_STYLES.items():
            mask = np.array(statuses) == status
            label = status if is_last else ""
            panel.draw_points(indices[mask], values[mask], color, 3.5, opacity, label)
    return figure.add_legend()


def _draw_curve(panel: Panel, curve: Curve, label: str = "model, with 95% band") -> None:
    panel.draw_area(curve.x, curve.low, curve.high, Color.BLUE)
    panel.draw_line(curve.x, curve.y, Color.BLUE, label=label)
