"""A matplotlib figure of a model's effects, with axes for each, which its user can restyle."""

import io
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from logitflow.report.plots.effects import (
    BAR_HEIGHT,
    POINTS_MARGIN,
    FeatureEffect,
    PairEffect,
    compute_logit_limit,
    list_curve_ticks,
    list_odds_ticks,
)
from logitflow.report.plots.figure import Color
from logitflow.report.plots.fonts import find_fallback_font_path, measure_text, wrap_text

_BLUE, _GRAY, _ORANGE = (color.value[0] for color in (Color.BLUE, Color.GRAY, Color.ORANGE))
_PANELS_PER_ROW = 3
# Lengths are in points.
_POINTS_PER_INCH = 72
_PANEL_WIDTH, _PANEL_HEIGHT = 290, 190  # without the titles and the rotated labels
_AXES_WIDTH, _AXES_HEIGHT = 210, 130  # at least
_TITLE_SIZE, _LABEL_SIZE, _TICK_SIZE = 10, 9, 8
_MIN_PAIR_LOGIT_LIMIT, _MAX_PAIR_LOGIT_LIMIT = 0.2, 3
_MAX_TICK_COUNT = 5
_BAR_INSETS = np.array([0.003, -0.003])
_STYLE: dict[Any, Any] = {
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": _TITLE_SIZE,
    "axes.formatter.useoffset": False,
    "font.size": _LABEL_SIZE,
    "grid.color": Color.GRID.value[0],
    "text.parse_math": False,  # a column named $x$ is text
    "text.usetex": False,
}


class EffectFigure(Figure):
    """A figure that a notebook displays even if pyplot has not been imported."""

    def __init__(self) -> None:
        super().__init__(dpi=100, layout="constrained")
        FigureCanvasAgg(self)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def plot_effects(
    effects: Sequence[FeatureEffect], pairs: Sequence[PairEffect], event: str
) -> EffectFigure:
    """Draw a panel for each of `effects` and then each of `pairs`."""
    texts = [event, *(text for effect in effects for text in (effect.name, *effect.levels))]
    texts += [text for p in pairs for text in (p.x_name, p.y_name, *p.x_labels, *p.y_labels)]
    style: Any = _STYLE | {"font.family": ["DejaVu Sans", *_register_fallback_fonts(texts)]}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # no installed font has it
        figure = EffectFigure()
        _draw_panels(figure, effects, pairs, event)
        figure.draw_without_rendering()  # which creates the ticks, while the style applies
    return figure


def _register_fallback_fonts(texts: Iterable[str]) -> list[str]:
    """Return the families of the fonts that have the characters which DejaVu Sans lacks."""
    paths = sorted(set(filter(None, map(find_fallback_font_path, set("".join(texts))))))
    for path in paths:
        font_manager.fontManager.addfont(path)
    return [font_manager.get_font(path).family_name for path in paths]


def _draw_panels(
    figure: Figure, effects: Sequence[FeatureEffect], pairs: Sequence[PairEffect], event: str
) -> None:
    panel_count = max(len(effects) + len(pairs), 1)
    column_count = min(panel_count, _PANELS_PER_ROW)
    row_count = math.ceil(panel_count / column_count)
    if not effects and not pairs:
        figure.text(0.5, 0.5, "No feature has an effect.", ha="center")
    # A subfigure has its own layout, so one panel's colorbar or long labels shrink no other.
    panels = iter(figure.subfigures(row_count, column_count, squeeze=False).flat)
    all_axes = []
    for index, effect in enumerate(effects):
        row_start = index - index % column_count
        logit_limit = 1.05 * compute_logit_limit(effects[row_start : row_start + column_count])
        all_axes.append(next(panels).subplots())
        _draw_feature_effect(all_axes[-1], effect, logit_limit, event)
    pair_limits = [np.abs(pair.logits).max(initial=_MIN_PAIR_LOGIT_LIMIT) for pair in pairs]
    pair_limit = min(max(pair_limits, default=0), _MAX_PAIR_LOGIT_LIMIT)
    for pair in pairs:
        all_axes.append(next(panels).subplots())
        _draw_pair_effect(all_axes[-1], pair, pair_limit, event)
    width, height = np.max([(0, 0), *map(_measure_labels, all_axes)], axis=0)
    figure.set_size_inches(
        (_PANEL_WIDTH + width) * column_count / _POINTS_PER_INCH,
        (_PANEL_HEIGHT + height) * row_count / _POINTS_PER_INCH,
    )


def _measure_labels(axes: Any) -> tuple[float, float]:
    """Return the width and the height that the title and the level labels add to a panel."""

    def measure_longest_line(labels: Iterable[Any]) -> float:
        lines = (line for label in labels for line in label.get_text().splitlines())
        return max((measure_text(line, _TICK_SIZE) for line in lines), default=0)

    line_count = (axes.get_title() + axes.get_xlabel()).count("\n")
    height = measure_longest_line(label for label in axes.get_xticklabels() if label.get_rotation())
    width = measure_longest_line(axes.get_yticklabels()) if axes.images else 0
    return width, height + 1.2 * _TITLE_SIZE * line_count


def _draw_feature_effect(axes: Any, effect: FeatureEffect, logit_limit: float, event: str) -> None:
    """Draw a curve or levels, and the separate points, over a histogram at -`logit_limit`."""
    if effect.scale.linear_width:
        axes.set_xscale("asinh", linear_width=effect.scale.linear_width)
        axes.minorticks_off()
    bar_edges = effect.scale.transform(effect.bar_edges)
    densities = effect.row_fractions / np.ptp(bar_edges, axis=1)
    tops = logit_limit * (2 * BAR_HEIGHT * densities / (densities.max() or 1) - 1)
    bar_edges = effect.scale.invert(bar_edges + np.ptp(bar_edges) * _BAR_INSETS)
    bars = [
        [(start, -logit_limit), (start, top), (end, top), (end, -logit_limit)]
        for (start, end), top in zip(bar_edges, tops, strict=True)
    ]
    axes.add_collection(PolyCollection(bars, facecolors=_GRAY, alpha=0.4, linewidths=0), False)

    def draw_points(positions: Any, intervals: Any, color: str) -> None:
        if len(positions):
            axes.vlines(positions, intervals[:, 1], intervals[:, 2], color=color, linewidth=1.5)
            axes.plot(positions, intervals[:, 0], "o", color=color, markersize=4)

    grid_intervals, point_intervals = np.vsplit(effect.intervals, [len(effect.grid)])
    if effect.is_curve:
        logits, lows, highs = grid_intervals.T
        axes.fill_between(effect.grid, lows, highs, color=_BLUE, alpha=0.2, linewidth=0)
        axes.plot(effect.grid, logits, color=_BLUE, linewidth=1.5)
        _set_curve_ticks(axes, effect)
    else:
        draw_points(np.arange(len(effect.grid)), grid_intervals, _BLUE)
        _set_level_ticks(axes.xaxis, [*effect.levels, *effect.point_labels], _AXES_WIDTH)
    draw_points(effect.point_positions, point_intervals, _ORANGE)
    axes.axhline(0, color=_GRAY, linewidth=0.7, zorder=1)
    axes.set(xlim=effect.x_limits, ylim=(-logit_limit, logit_limit))
    axes.set_ylabel(_wrap(f"Log-odds of {event}", _AXES_HEIGHT, _LABEL_SIZE))
    axes.set_title(_wrap(effect.name, _AXES_WIDTH, _TITLE_SIZE), loc="center")


def _draw_pair_effect(axes: Any, effect: PairEffect, logit_limit: float, event: str) -> None:
    image = axes.imshow(
        effect.logits, "PuOr_r", vmin=-logit_limit, vmax=logit_limit, origin="lower", aspect="auto"
    )
    _set_level_ticks(axes.xaxis, effect.x_labels, 0.75 * _AXES_WIDTH)
    _set_level_ticks(axes.yaxis, effect.y_labels, _AXES_HEIGHT)
    axes.set_xlabel(_wrap(effect.x_name, 0.75 * _AXES_WIDTH, _LABEL_SIZE))
    axes.set_ylabel(_wrap(effect.y_name, _AXES_HEIGHT, _LABEL_SIZE))
    axes.grid(visible=False)
    colorbar = axes.figure.colorbar(
        image, label=_wrap(f"Odds of {event}", _AXES_HEIGHT, _LABEL_SIZE)
    )
    odds_ratio = float(f"{math.exp(0.8 * logit_limit):.2g}")
    positions, labels = zip(*list_odds_ticks(odds_ratio), strict=True)
    colorbar.set_ticks(positions, labels=labels)


def _set_curve_ticks(axes: Any, effect: FeatureEffect) -> None:
    low, high = effect.grid[[0, -1]]
    is_crowded = max(-low, high) >= 1e4 or len(effect.point_labels) > 2
    ticks = list_curve_ticks(effect, _MAX_TICK_COUNT - is_crowded)
    if ticks and effect.point_labels:  # omit a last label that would touch the first point's
        start, last, end = effect.scale.transform([low, ticks[-1][0], high])
        half_width = measure_text(ticks[-1][1], _TICK_SIZE) / (2 * _AXES_WIDTH)
        if half_width > (end - last) / (end - start) + POINTS_MARGIN:
            ticks.pop()
    points = zip(effect.point_positions, effect.point_labels, strict=True)
    positions, labels = zip(*ticks, *points, strict=True)
    axes.set_xticks(positions, labels, fontsize=_TICK_SIZE)
    for label in axes.get_xticklabels()[len(ticks) :]:
        label.set_rotation(90 if len(label.get_text()) > 2 else 0)


def _set_level_ticks(axis: Any, labels: Sequence[str], axis_length: float) -> None:
    """Label 0, 1, 2 and so on. Crowded labels run across the axis, in as many lines as fit."""
    spacing, rotation = axis_length / len(labels), 0
    max_width = max(measure_text(label, _TICK_SIZE) for label in labels)
    if axis.axis_name == "y" or max_width > spacing - _TICK_SIZE / 2:
        line_count = max(spacing // (1.6 * _TICK_SIZE), 1)
        line_length = max(1.25 * max_width / line_count, 80)
        labels = [_wrap(label, line_length, _TICK_SIZE) for label in labels]
        rotation = 90 if axis.axis_name == "x" else 0
    axis.set_ticks(range(len(labels)), labels, fontsize=_TICK_SIZE, rotation=rotation)


def _wrap(text: str, max_width: float, size: float) -> str:
    lines = (line for part in text.split("\n") for line in wrap_text(part, max_width, size))
    return "\n".join(lines)
