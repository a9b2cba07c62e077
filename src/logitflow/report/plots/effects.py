"""Plots of importance, partial effects, odds ratios and the decision boundary."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy from contourpy import contour_generator

from logitflow.report.plots.axes import (
    Axis,
    Tick,
    create_linear_axis,
    create_log_axis,
    create_magnitude_axis,
    format_percent_tick,
    format_tick,
    list_round_values,
)
from logitflow.report.plots.figure import (
    FONT_SIZE,
    LINE_HEIGHT,
    MARGIN,
    SMALL_FIGURE_WIDTH,
    Circle,
    Color,
    Figure,
    LegendEntry,
    Polygon,
    Text,
    build_rectangle,
)
from logitflow.report.plots.fonts import measure_text
from logitflow.report.plots.panels import (
    add_panel,
    add_row_panel,
    compute_filling_row_height,
    draw_column_labels,
)
from logitflow.stats.arrays import FloatArray
from logitflow.stats.binary import logit
from logitflow.text import format_number

MISSING_LABEL = "missing"
BAR_HEIGHT = 0.27  # of a histogram's tallest bar, as a fraction of the plot area
POINTS_MARGIN = 0.07  # between a curve and its separate points, likewise

_POINT_WIDTH, _MAX_POINTS_WIDTH = 0.11, 0.45  # likewise
_TICK_ODDS_RATIOS = (1000, 100, 20, 10, 5, 3, 2, 1.5)
_MIN_LOGIT_LIMIT, _MAX_LOGIT_LIMIT = 0.75, 12
_MAX_POINT_COLUMNS_WIDTH, _CURVE_GAP = 110, 18  # pixels
_MAX_CELL_OPACITY = 0.7  # keeps the cell's text legible
_CONTOUR_COLORS = Color.ORANGE, Color.GREEN, Color.PINK, Color.YELLOW


@dataclass(frozen=True)
class AxisScale:
    """A linear scale or, with a `linear_width`, one that is logarithmic beyond it (asinh)."""

    linear_width: float | None = None

    def transform(self, values: Any) -> FloatArray:
        values = np.asarray(values, dtype=float)
        return np.arcsinh(values / self.linear_width) if self.linear_width else values

    def invert(self, positions: FloatArray) -> FloatArray:
        return np.sinh(positions) * self.linear_width if self.linear_width else positions

    def space_evenly(self, low: float, high: float, count: int) -> FloatArray:
        values = self.invert(np.linspace(self.transform(low), self.transform(high), count))
        return np.array([low, *values[1:-1], high])  # the ends without rounding error


@dataclass(frozen=True)
class FeatureEffect:
    """One feature's contribution to the logit, relative to the average row.

    `logits`, `margins` and `row_fractions` end with an entry for each of `point_labels`.
    """

    name: str
    grid: FloatArray  # the feature values at which `logits` are evaluated
    levels: list[str]  # the labels of `grid`; empty for a curve
    point_labels: list[str]  # of the special values and the missing value
    logits: FloatArray
    margins: FloatArray  # half the width of the 95% interval
    row_fractions: FloatArray  # by level, or in bins over `grid` that are equal on `scale`
    scale: AxisScale

    @property
    def is_curve(self) -> bool:
        return len(self.grid) > len(self.levels)

    @property
    def intervals(self) -> FloatArray:
        """Rows of (logit, low, high)."""
        return self.logits[:, None] + np.outer(self.margins, [0, -1, 1])

    @property
    def x_limits(self) -> tuple[float, float]:
        """In the feature's units for a curve, and otherwise in level positions."""
        return float(self.bar_edges[0, 0]), float(self.bar_edges[-1, 1])

    @property
    def bar_edges(self) -> FloatArray:
        """The left and right end of each of `row_fractions`. The points follow a curve."""
        point_count = len(self.point_labels)
        if not self.is_curve:
            return np.arange(len(self.row_fractions))[:, None] + np.array([-0.5, 0.5])
        low, high = self.scale.transform(self.grid[[0, -1]])
        bin_edges = np.linspace(low, high, len(self.row_fractions) - point_count + 1)
        point_width = min(_POINT_WIDTH, _MAX_POINTS_WIDTH / max(point_count, 1))
        width = (high - low) / (1 - POINTS_MARGIN - point_width * point_count)
        point_edges = high + width * (POINTS_MARGIN + point_width * np.arange(point_count + 1))
        bars = [np.column_stack([edges[:-1], edges[1:]]) for edges in (bin_edges, point_edges)]
        return self.scale.invert(np.vstack(bars))

    @property
    def point_positions(self) -> FloatArray:
        """The x of each of `point_labels`."""
        centers = self.scale.invert(self.scale.transform(self.bar_edges).mean(axis=1))
        return centers[len(centers) - len(self.point_labels) :]


@dataclass(frozen=True)
class PairEffect:
    """The interaction of two features, beyond their main effects."""

    x_name: str
    y_name: str
    x_labels: list[str]
    y_labels: list[str]
    logits: FloatArray  # shape (len(y_labels), len(x_labels)); NaN where there is no row


@dataclass(frozen=True)
class PairCells:
    """The strongest cells of a random effect of two features, whose grid is mostly empty."""

    x_name: str
    y_name: str
    labels: list[tuple[str, str]]
    logits: FloatArray


@dataclass(frozen=True)
class DecisionBoundary:
    """The logits over two features. Each list holds the x axis and then the y axis."""

    feature_names: list[str]
    edges: list[FloatArray]
    row_counts: FloatArray  # in the bins between `edges`
    event_counts: FloatArray
    grid: list[FloatArray]
    logits: FloatArray  # at each point of `grid`

    def has_contour(self, probability: float) -> bool:
        return bool(self.logits.min() < logit(probability) < self.logits.max())


def plot_importance(
    title: str, labels: Sequence[str], importances: Sequence[float], is_trees: Sequence[bool]
) -> Figure:
    figure = Figure(title)
    axis = create_magnitude_axis(importances, "SD of the contribution to the log-odds")
    panel = add_row_panel(figure, labels, axis, compute_filling_row_height(len(labels)))
    panel.draw_row_bars(np.where(is_trees, np.nan, importances), Color.BLUE)
    panel.draw_row_bars(np.where(is_trees, importances, np.nan), Color.GREEN)
    return figure


def plot_odds_ratios(
    labels: Sequence[str], intervals: FloatArray, limits: tuple[float, float], event: str
) -> Figure:
    """Draw a forest plot of (odds ratio, low, high) rows, on an axis that covers `limits`."""
    figure = Figure("Odds ratios, with 95% intervals")
    low, high = min(limits[0], 0.9) / 1.1, max(limits[1], 1.1) * 1.1
    axis = create_log_axis(low, high, f"Odds ratio of “{event}” (log scale)", 5)
    panel = add_row_panel(figure, labels, axis)
    panel.draw_reference(x=1)
    panel.draw_row_intervals(intervals, Color.BLUE)
    return figure


def plot_feature_effect(effect: FeatureEffect, logit_limit: float) -> Figure:
    """Draw a curve, or a row for each level, on an axis from -`logit_limit` to `logit_limit`."""
    odds_axis = _create_odds_axis(logit_limit)
    if effect.is_curve:
        return _plot_curve(effect, odds_axis)
    figure = Figure(effect.name, SMALL_FIGURE_WIDTH)
    panel = add_row_panel(figure, [*effect.levels, *effect.point_labels], odds_axis)
    bar_lengths = 2 * logit_limit * BAR_HEIGHT * effect.row_fractions
    bar_ends = bar_lengths / (effect.row_fractions.max() or 1) - logit_limit
    panel.draw_row_bars(bar_ends, Color.GRAY, opacity=0.35)
    panel.draw_reference(x=0, is_dashed=False)
    is_level = (np.arange(len(effect.logits)) < len(effect.levels))[:, None]
    panel.draw_row_intervals(np.where(is_level, effect.intervals, np.nan), Color.BLUE)
    panel.draw_row_intervals(np.where(is_level, np.nan, effect.intervals), Color.ORANGE)
    return figure


def plot_pair_effect(effect: PairEffect, logit_limit: float) -> Figure:
    """Draw a heat map of odds ratios, whose colors saturate at ±`logit_limit`."""
    figure = Figure(f"{effect.y_name} × {effect.x_name}")
    figure.add_caption(effect.y_name)
    x_axis = Axis(-0.5, len(effect.x_labels) - 0.5, ())
    panel = add_row_panel(figure, effect.y_labels[::-1], x_axis, min_row_height=26)
    cell_width = (panel.right - panel.left) / len(effect.x_labels)
    for (row, column), value in np.ndenumerate(effect.logits[::-1]):
        if not np.isnan(value):
            [(x, y)] = panel.to_pixels(column, row).tolist()
            corners = build_rectangle(
                x - cell_width / 2 + 1, y - 12, x + cell_width / 2 - 1, y + 12
            )
            opacity = max(_MAX_CELL_OPACITY * min(abs(value) / logit_limit, 1), 0.04)
            text = format_number(math.exp(np.clip(value, -4.6, 4.6)), 2)
            size = min(FONT_SIZE - 1, (cell_width - 2) / measure_text(text, 1))
            color = Color.ORANGE if value > 0 else Color.BLUE
            figure.shapes += [
                Polygon(corners, color, opacity),
                Text(x, y, text, "middle", size=size),
            ]
    draw_column_labels(panel, effect.x_labels)
    figure.add_caption(effect.x_name, "end")
    return figure


def plot_pair_cells(cells: PairCells) -> Figure:
    figure = Figure(f"{cells.x_name} × {cells.y_name}")
    axis = _create_odds_axis(1.1 * np.abs(cells.logits).max(initial=0.4))
    labels = [f"{x_label} × {y_label}" for x_label, y_label in cells.labels]
    panel = add_row_panel(figure, labels, replace(axis, title="The largest effects on the odds"))
    rows = np.arange(len(labels))
    panel.draw_reference(x=0, is_dashed=False)
    panel.draw_segments((0, rows), (cells.logits, rows), Color.GRAY, 0.8)
    panel.draw_points(cells.logits, rows, Color.BLUE)
    return figure


def plot_decision_boundary(
    boundary: DecisionBoundary, labels: Sequence[str], probabilities: Sequence[float], event: str
) -> Figure:
    """Draw a contour for each of `probabilities`, over one dot for each bin of rows."""
    figure = Figure(f"Decision boundary for “{event}”")
    x_axis, y_axis = (
        create_linear_axis(edges[0], edges[-1], label)
        for edges, label in zip(boundary.edges, labels, strict=True)
    )
    panel = add_panel(figure, x_axis, y_axis, 250)
    x, y = np.meshgrid(*((edges[1:] + edges[:-1]) / 2 for edges in boundary.edges), indexing="ij")
    has_rows = boundary.row_counts > 0
    row_counts = boundary.row_counts[has_rows]
    radii = np.sqrt(4 + 85 * row_counts / row_counts.max(initial=1))
    rates = boundary.event_counts[has_rows] / row_counts
    max_rate = rates.max(initial=0) or 1
    for dot_x, dot_y, radius, rate in zip(x[has_rows], y[has_rows], radii, rates, strict=True):
        panel.draw_points(dot_x, dot_y, Color.BLUE, radius, rate / max_rate)
    contours = contour_generator(boundary.grid[0], boundary.grid[1], boundary.logits.T)
    for probability, color in zip(probabilities, _CONTOUR_COLORS, strict=False):
        lines: Any = contours.lines(logit(probability))
        for index, points in enumerate(lines):
            label = "" if index else f"predicted {100 * probability:.3g}%"
            panel.draw_line(points[:, 0], points[:, 1], color, 2, probability != 0.5, label)
    for opacity in (0, 1):
        label = f"observed {format_percent_tick(round(opacity * max_rate, 2))}"
        figure.legend_entries.append(LegendEntry(label, Circle(0, 0, 0, Color.BLUE, opacity)))
    return figure.add_legend()


def list_curve_ticks(effect: FeatureEffect, max_count: int) -> list[Tick]:
    low, high = effect.grid[[0, -1]]
    if linear_width := effect.scale.linear_width:
        exponents = np.arange(math.ceil(math.log10(linear_width)), math.log10(high) + 1e-9)
        values = [0, *10.0 ** exponents[:: math.ceil(len(exponents) / max_count)]]
    else:
        values = list_round_values(low, high, max_count)
    return [(value, format_tick(value)) for value in values if low <= value <= high]


def compute_logit_limit(effects: Sequence[FeatureEffect]) -> float:
    """Fit in each level's interval, but not that of a curve's ends or of an unidentified code."""
    limit = _MIN_LOGIT_LIMIT
    for effect in effects:
        margins = effect.margins.copy()
        margins[len(effect.grid) :] = margins[len(effect.grid) :].clip(max=_MIN_LOGIT_LIMIT)
        if effect.is_curve:
            margins[: len(effect.grid)] = np.median(margins[: len(effect.grid)])
        limit = max(limit, float((np.abs(effect.logits) + margins).max()))
    return min(limit, _MAX_LOGIT_LIMIT)


def list_odds_ticks(odds_ratio: float) -> list[Tick]:
    """Return the ticks of an axis in logits, at 1 and at `odds_ratio` in each direction."""
    position = math.log(odds_ratio)
    return [(-position, f"÷{odds_ratio:g}"), (0, "1"), (position, f"×{odds_ratio:g}")]


def _create_odds_axis(logit_limit: float) -> Axis:
    odds_ratio = next(ratio for ratio in _TICK_ODDS_RATIOS if math.log(ratio) < logit_limit)
    return Axis(-logit_limit, logit_limit, list_odds_ticks(odds_ratio))


def _plot_curve(effect: FeatureEffect, odds_axis: Axis) -> Figure:
    """Draw a curve over its histogram, with a column for each separate point to its right."""
    labels, grid = effect.point_labels, effect.grid
    column_width = max((measure_text(text, FONT_SIZE) + 2 * MARGIN for text in labels), default=0)
    if column_width * len(labels) > _MAX_POINT_COLUMNS_WIDTH:
        column_width = LINE_HEIGHT + MARGIN  # the labels become vertical
    points_width = column_width * len(labels)
    extra_width = max(points_width - _MAX_POINT_COLUMNS_WIDTH, 0)
    figure = Figure(effect.name, SMALL_FIGURE_WIDTH + extra_width)
    x_axis = Axis(grid[0], grid[-1], list_curve_ticks(effect, 5), transform=effect.scale.transform)
    panel = add_panel(figure, x_axis, odds_axis, 105, right_margin=points_width + _CURVE_GAP)

    bin_count = len(effect.row_fractions) - len(labels)
    bin_edges = effect.scale.space_evenly(grid[0], grid[-1], bin_count + 1)
    # Areas are comparable between the bins and the columns.
    bin_width = (panel.right - panel.left) / bin_count
    densities = effect.row_fractions / np.repeat(
        [bin_width, column_width], [bin_count, len(labels)]
    )
    heights = BAR_HEIGHT * densities / (densities.max() or 1)
    panel.draw_histogram(bin_edges, heights[:bin_count])
    panel.draw_reference(y=0, is_dashed=False)
    logits, lows, highs = effect.intervals[: len(grid)].T
    panel.draw_area(grid, lows, highs, Color.BLUE)
    panel.draw_line(grid, logits, Color.BLUE)
    if labels:
        x_axis, indices = Axis(-0.5, len(labels) - 0.5, ()), np.arange(len(labels))
        panel = replace(panel, x_axis=x_axis, left=figure.width - points_width, right=figure.width)
        panel.draw_histogram(np.arange(len(labels) + 1) - 0.5, heights[bin_count:])
        panel.draw_reference(y=0, is_dashed=False)
        panel.draw_column_intervals(indices, effect.intervals[len(grid) :], Color.ORANGE)
        draw_column_labels(panel, labels)
    return figure
