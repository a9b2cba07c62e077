"""A figure as a list of shapes, which grows downwards to fit its text.

Coordinates are CSS pixels from the top left corner.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Literal, NamedTuple

import numpy as np

from logitflow.report.plots.fonts import measure_text, wrap_text
from logitflow.stats.arrays import FloatArray

type Anchor = Literal["start", "middle", "end"]

FIGURE_WIDTH = 420  # legible on a phone, and a wider page fits two
SMALL_FIGURE_WIDTH = 310  # a wider page fits three
FONT_SIZE, LINE_HEIGHT = 11.5, 14
MARGIN = 4
MAX_PLOT_ROW_COUNT = 25  # of a plot with one row for each feature

_TITLE_SIZE, _TITLE_LINE_HEIGHT = 13, 17
_SWATCH_WIDTH, _LEGEND_GAP = 16, 12


class Color(Enum):
    """Light and dark values. The hues are Okabe and Ito's, for any color vision deficiency."""

    TEXT = "#1c2430", "#e4e8ee"
    MUTED = "#5b6675", "#9ba6b5"
    GRAY = "#8a94a1", "#7b8696"
    GRID = "#e4e8ed", "#2c3542"
    BLUE = "#0072b2", "#56b4e9"
    ORANGE = "#d55e00", "#f08a3c"
    GREEN = "#009e73", "#2fc79b"
    PINK = "#cc79a7", "#e09cc2"
    YELLOW = "#e69f00", "#f0d050"

    @property
    def css_variable(self) -> str:
        return f"--{self.name.lower()}"


@dataclass(frozen=True)
class Line:
    points: FloatArray  # shape (point_count, 2)
    color: Color
    width: float = 1.0
    is_dashed: bool = False


@dataclass(frozen=True)
class Polygon:
    points: FloatArray
    color: Color
    opacity: float = 1.0


@dataclass(frozen=True)
class Circle:
    x: float
    y: float
    radius: float
    color: Color
    opacity: float = 1.0  # of the interior; the outline is opaque


@dataclass(frozen=True)
class Text:
    """One line, anchored at the middle of its height. Vertical text reads upwards."""

    x: float
    y: float
    text: str
    anchor: Anchor = "start"
    color: Color = Color.TEXT
    size: float = FONT_SIZE
    is_bold: bool = False
    is_vertical: bool = False

    @property
    def baseline_offset(self) -> float:
        return 0.35 * self.size

    @property
    def anchor_fraction(self) -> float:
        """The fraction of the text's length that precedes its anchor."""
        return {"start": 0, "middle": 0.5, "end": 1}[self.anchor]


type Shape = Line | Polygon | Circle | Text


class LegendEntry(NamedTuple):
    label: str
    example: Line | Polygon | Circle  # only its style is used


class Figure:
    def __init__(self, title: str, width: float = FIGURE_WIDTH) -> None:
        self.title, self.width, self.height = title, width, 0.0
        self.shapes: list[Shape] = []
        self.legend_entries: list[LegendEntry] = []
        for line in wrap_text(title, width - 2 * MARGIN, _TITLE_SIZE, is_bold=True):
            y = self.height + _TITLE_LINE_HEIGHT / 2 + 1
            self.shapes.append(Text(MARGIN, y, line, size=_TITLE_SIZE, is_bold=True))
            self.height += _TITLE_LINE_HEIGHT
        self.height += MARGIN

    def add_caption(self, text: str, anchor: Anchor = "start") -> None:
        """Append wrapped text, such as an axis title."""
        if text:
            x = {"start": MARGIN, "middle": self.width / 2, "end": self.width - MARGIN}[anchor]
            lines = wrap_text(text, self.width - 2 * MARGIN, FONT_SIZE)
            self.draw_lines(lines, x, self.height, anchor, Color.MUTED)
            self.height += LINE_HEIGHT * len(lines) + MARGIN

    def draw_lines(
        self, lines: Sequence[str], x: float, top: float, anchor: Anchor, color: Color
    ) -> None:
        for index, line in enumerate(lines):
            self.shapes.append(Text(x, top + LINE_HEIGHT * (index + 0.5), line, anchor, color))

    def add_legend(self) -> Figure:
        """Append the entries of the labeled shapes, below the panels so that they hide no data."""
        x, row_height = float(MARGIN), 0
        text_offset = _SWATCH_WIDTH + MARGIN
        for label, example in self.legend_entries:
            lines = wrap_text(label, self.width - text_offset - 2 * MARGIN, FONT_SIZE)
            width = text_offset + max(measure_text(line, FONT_SIZE) for line in lines)
            if x + width > self.width - MARGIN:
                self.height += row_height
                x, row_height = MARGIN, 0
            self.shapes.append(_build_swatch(example, x, self.height + LINE_HEIGHT / 2))
            self.draw_lines(lines, x + text_offset, self.height, "start", Color.TEXT)
            x, row_height = x + width + _LEGEND_GAP, max(row_height, LINE_HEIGHT * len(lines) + 2)
        self.height += row_height
        return self


def build_rectangle(left: float, top: float, right: float, bottom: float) -> FloatArray:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def paginate[Item](
    name: str, items: Sequence[Item], page_size: int
) -> Iterator[tuple[str, Sequence[Item]]]:
    """Split `items` into pages with names such as `curves` and `curves-2`."""
    for number, start in enumerate(range(0, len(items), page_size), 1):
        yield name if number == 1 else f"{name}-{number}", items[start : start + page_size]


def _build_swatch(example: Line | Polygon | Circle, left: float, y: float) -> Shape:
    right = left + _SWATCH_WIDTH
    match example:
        case Line():
            points = np.array([(left, y), (right, y)])
            return Line(points, example.color, max(example.width, 1.5), example.is_dashed)
        case Polygon():
            points = build_rectangle(left + 2, y - 5, right - 2, y + 5)
            return Polygon(points, example.color, example.opacity)
        case Circle():
            return Circle((left + right) / 2, y, 4, example.color, example.opacity)
