"""Panels: the areas of a figure in which data is drawn, laid out so that no label is cut."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any

import numpy as np

from logitflow.report.plots.axes import Axis
from logitflow.report.plots.figure import (
    FONT_SIZE,
    LINE_HEIGHT,
    MARGIN,
    Circle,
    Color,
    Figure,
    LegendEntry,
    Line,
    Polygon,
    Text,
    build_rectangle,
)
from logitflow.report.plots.fonts import measure_text, split_words, wrap_text
from logitflow.stats.arrays import FloatArray

_PANEL_HEIGHT, _MAX_FILLING_ROW_HEIGHT = 190, 36
_LABEL_GAP = 7  # between two labels, and between a label and its panel
_MIN_LEFT, _RIGHT_MARGIN = 42, 18
_MAX_TICK_LABEL_WIDTH = 96
_MAX_ROW_LABEL_FRACTION = 0.5  # of the figure's width
_MIN_VERTICAL_LABEL_LENGTH = 110


@dataclass(frozen=True)
class Panel:
    """Draws in data coordinates, clipped to its bounds. NaN is skipped.

    A `label` adds the shape to the figure's legend.
    """

    figure: Figure
    x_axis: Axis
    y_axis: Axis
    left: float
    top: float
    right: float
    bottom: float

    def to_pixels(self, x: Any, y: Any) -> FloatArray:
        """Return the unclipped points, with shape (point_count, 2)."""
        x_pixels = self.left + (self.right - self.left) * self.x_axis.normalize(x)
        y_pixels = self.bottom - (self.bottom - self.top) * self.y_axis.normalize(y)
        return np.column_stack(np.broadcast_arrays(x_pixels, y_pixels))

    def draw_line(
        self,
        x: Any,
        y: Any,
        color: Color,
        width: float = 1.8,
        is_dashed: bool = False,
        label: str = "",
    ) -> None:
        runs = _clip_vertically(self.to_pixels(x, y), self.top - 0.01, self.bottom + 0.01)
        self._add_shapes([Line(self._clip(run), color, width, is_dashed) for run in runs], label)

    def draw_reference(
        self, x: Any = None, y: Any = None, label: str = "", is_dashed: bool = True
    ) -> None:
        """Draw a gray line. Without `x` or `y`, it spans that axis."""
        x = (self.x_axis.low, self.x_axis.high) if x is None else x
        y = (self.y_axis.low, self.y_axis.high) if y is None else y
        self.draw_line(x, y, Color.GRAY, 1.1, is_dashed, label)

    def draw_area(
        self, x: Any, low: Any, high: Any, color: Color, opacity: float = 0.2, label: str = ""
    ) -> None:
        points = self._clip(np.vstack([self.to_pixels(x, low), self.to_pixels(x, high)[::-1]]))
        self._add_shapes([Polygon(points[~np.isnan(points).any(axis=1)], color, opacity)], label)

    def draw_histogram(self, edges: Any, heights: FloatArray, label: str = "") -> None:
        """Draw steps on the lower edge, with `heights` as fractions of the y range."""
        low, high = self.y_axis.low, self.y_axis.high
        tops = np.repeat(low + heights * (high - low), 2)
        self.draw_area(np.repeat(edges, 2)[1:-1], low, tops, Color.GRAY, 0.35, label)

    def draw_points(
        self, x: Any, y: Any, color: Color, radius: float = 3, opacity: float = 1, label: str = ""
    ) -> None:
        points = self._clip(self.to_pixels(x, y))
        points = points[~np.isnan(points).any(axis=1)].tolist()
        self._add_shapes([Circle(px, py, radius, color, opacity) for px, py in points], label)

    def draw_segments(
        self, start: tuple[Any, Any], end: tuple[Any, Any], color: Color, width: float = 1.4
    ) -> None:
        """Draw a straight line from each of the (x, y) in `start` to that in `end`."""
        segments = np.stack([self._clip(self.to_pixels(*ends)) for ends in (start, end)], axis=1)
        self._add_shapes([Line(s, color, width) for s in segments if not np.isnan(s).any()])

    def draw_row_bars(self, values: Any, color: Color, label: str = "", opacity: float = 1) -> None:
        """Draw a bar from the left edge in each row whose value is not NaN."""
        ends = self._clip(self.to_pixels(values, np.arange(len(values))))
        ends = ends[~np.isnan(ends[:, 0])]
        rectangles = [build_rectangle(self.left, y - 6, x, y + 6) for x, y in ends]
        self._add_shapes([Polygon(points, color, opacity) for points in rectangles], label)

    def draw_row_intervals(self, intervals: FloatArray, color: Color, label: str = "") -> None:
        """Draw rows of (value, low, high)."""
        values, lows, highs = intervals.T
        rows = np.arange(len(values))
        self.draw_segments((lows, rows), (highs, rows), color)
        self.draw_points(values, rows, color, label=label)

    def draw_column_intervals(
        self, x: Any, intervals: FloatArray, color: Color, label: str = ""
    ) -> None:
        values, lows, highs = intervals.T
        self.draw_segments((x, lows), (x, highs), color)
        self.draw_points(x, values, color, label=label)

    def _clip(self, points: FloatArray) -> FloatArray:
        return points.clip((self.left, self.top), (self.right, self.bottom))

    def _add_shapes(self, shapes: Sequence[Line | Polygon | Circle], label: str = "") -> None:
        self.figure.shapes += shapes
        if label and shapes:
            self.figure.legend_entries.append(LegendEntry(label, shapes[0]))


def add_panel(
    figure: Figure,
    x_axis: Axis,
    y_axis: Axis,
    height: float = _PANEL_HEIGHT,
    min_left: float = _MIN_LEFT,
    right_margin: float = _RIGHT_MARGIN,
) -> Panel:
    """Append a panel with two numeric axes. The y axis's title is above it."""
    figure.add_caption(y_axis.title)
    label_widths = [measure_text(label, FONT_SIZE) for _, label in y_axis.ticks]
    left = max(MARGIN + max(label_widths, default=0) + _LABEL_GAP, min_left)
    top = figure.height + LINE_HEIGHT / 2
    panel = Panel(figure, x_axis, y_axis, left, top, figure.width - right_margin, top + height)
    for value, label in y_axis.ticks:
        panel.draw_line((x_axis.low, x_axis.high), value, Color.GRID, 1)
        y = panel.to_pixels(x_axis.low, value)[0, 1]
        figure.shapes.append(Text(left - _LABEL_GAP, y, label, "end", Color.MUTED))
    _add_x_axis(panel)
    return panel


def add_row_panel(
    figure: Figure, labels: Sequence[str], x_axis: Axis, min_row_height: float = 0
) -> Panel:
    """Append a panel with one row for each label, at y = 0, 1, 2 and so on from the top.

    A row is as tall as its wrapped label. The part of a label after a line feed is muted.
    """
    wrapped_labels = [_wrap_row_label(label, figure.width) for label in labels]
    widths = [
        measure_text(line, FONT_SIZE) for parts in wrapped_labels for p in parts for line in p
    ]
    left = MARGIN + max(widths, default=0) + _LABEL_GAP
    heights = np.maximum(
        [measure_row_height(text, figure.width) for text in labels], min_row_height
    )
    top = figure.height
    bottom, centers = top + heights.sum(), top + heights.cumsum() - heights / 2
    for (main_lines, detail_lines), center in zip(wrapped_labels, centers, strict=True):
        y = center - LINE_HEIGHT * (len(main_lines) + len(detail_lines)) / 2
        figure.draw_lines(main_lines, left - _LABEL_GAP, y, "end", Color.TEXT)
        y += LINE_HEIGHT * len(main_lines)
        figure.draw_lines(detail_lines, left - _LABEL_GAP, y, "end", Color.MUTED)

    last_edge = len(labels) - 0.5
    rows, pixels = [-0.5, *range(len(labels)), last_edge], [top, *centers, bottom]
    y_axis = Axis(last_edge, -0.5, (), transform=lambda y: np.interp(y, rows, pixels))
    panel = Panel(figure, x_axis, y_axis, left, top, figure.width - _RIGHT_MARGIN, bottom)
    _add_x_axis(panel)
    return panel


def compute_filling_row_height(row_count: int) -> float:
    """Return the row height at which a few rows are about as tall as a panel beside them."""
    return min(_PANEL_HEIGHT / max(row_count, 1), _MAX_FILLING_ROW_HEIGHT)


def measure_row_height(label: str, figure_width: float) -> float:
    return LINE_HEIGHT * max(sum(map(len, _wrap_row_label(label, figure_width))), 1) + _LABEL_GAP


def draw_column_labels(panel: Panel, labels: Sequence[str]) -> None:
    """Label equal columns below `panel`: horizontally if every word fits, else vertically."""
    figure, top = panel.figure, panel.bottom + MARGIN
    column_width = (panel.right - panel.left) / len(labels)
    centers = panel.left + column_width * (np.arange(len(labels)) + 0.5)
    words = [word.strip() for label in labels for word in split_words(label)]
    if max(measure_text(word, FONT_SIZE) for word in words) <= column_width - MARGIN:
        wrapped_labels = [wrap_text(label, column_width - MARGIN, FONT_SIZE) for label in labels]
        for lines, x in zip(wrapped_labels, centers, strict=True):
            figure.draw_lines(lines, x, top, "middle", Color.TEXT)
        length: float = LINE_HEIGHT * max(map(len, wrapped_labels))
    else:
        max_line_count = max((column_width - MARGIN) // LINE_HEIGHT, 1)
        wrapped_labels = [_wrap_to_line_count(label, max_line_count) for label in labels]
        for lines, center in zip(wrapped_labels, centers, strict=True):
            for index, line in enumerate(lines):
                x = center + LINE_HEIGHT * (index - (len(lines) - 1) / 2)
                figure.shapes.append(Text(x, top, line, "end", is_vertical=True))
        length = max(measure_text(line, FONT_SIZE) for lines in wrapped_labels for line in lines)
    figure.height = max(figure.height, top + length + MARGIN)


def _wrap_row_label(label: str, figure_width: float) -> tuple[list[str], list[str]]:
    max_width = _MAX_ROW_LABEL_FRACTION * figure_width
    main, _, detail = label.partition("\n")
    detail_lines = wrap_text(detail, max_width, FONT_SIZE) if detail else []
    return wrap_text(main, max_width, FONT_SIZE) if main else [], detail_lines


def _wrap_to_line_count(label: str, max_line_count: float) -> list[str]:
    length = _MIN_VERTICAL_LABEL_LENGTH
    while len(lines := wrap_text(label, length, FONT_SIZE)) > max_line_count:
        length += length // 8
    return lines


def _add_x_axis(panel: Panel) -> None:
    """Draw the grid, labels and title. Only every nth tick is kept, so that none touch."""
    figure, axis = panel.figure, panel.x_axis
    ticks = []  # each with its value, lines, and their left and right ends
    for value, label in axis.ticks:
        lines = wrap_text(label, _MAX_TICK_LABEL_WIDTH, FONT_SIZE)
        half_width = max(measure_text(line, FONT_SIZE) for line in lines) / 2
        x = panel.to_pixels(value, panel.y_axis.low)[0, 0]
        x = min(max(x, half_width + 1), panel.right + _RIGHT_MARGIN - half_width - 1)
        ticks.append((value, lines, x - half_width, x + half_width))
    for stride in count(1):
        start = (len(ticks) - 1) % stride if axis.keeps_last_tick else 0
        kept_ticks = ticks[start::stride]
        if all(first[3] + _LABEL_GAP <= second[2] for first, second in pairwise(kept_ticks)):
            break
    top, line_count = panel.bottom + MARGIN + 1, 0
    for value, lines, left, right in kept_ticks:
        panel.draw_line(value, (panel.y_axis.low, panel.y_axis.high), Color.GRID, 1)
        figure.draw_lines(lines, (left + right) / 2, top, "middle", Color.MUTED)
        line_count = max(line_count, len(lines))
    figure.height = top + LINE_HEIGHT * line_count + MARGIN
    figure.add_caption(axis.title, "end")


def _clip_vertically(points: FloatArray, top: float, bottom: float) -> Iterator[FloatArray]:
    """Yield the parts of a polyline that lie between `top` and `bottom`."""
    points = points[np.isfinite(points).all(axis=1)]
    if ((points[:, 1] >= top) & (points[:, 1] <= bottom)).all():
        if len(points) > 1:
            yield points
        return
    run: list[FloatArray] = []
    for start, end in pairwise(points):
        if max(start[1], end[1]) < top or min(start[1], end[1]) > bottom:
            continue
        rise = end[1] - start[1]
        fractions = (np.clip([start[1], end[1]], top, bottom) - start[1]) / rise if rise else (0, 1)
        first, last = (start + fraction * (end - start) for fraction in fractions)
        run += [last] if run else [first, last]
        if not top <= end[1] <= bottom:
            yield np.array(run)
            run = []
    if run:
        yield np.array(run)
