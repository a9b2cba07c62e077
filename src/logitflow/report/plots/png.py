"""Rendering a figure as a PNG file in the light colors, for markdown viewers."""

import io
import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

import numpy as np
lazy from PIL import Image, ImageDraw, ImageOps

from logitflow.report.plots.figure import Circle, Color, Figure, Line, Polygon, Text
from logitflow.report.plots.fonts import find_fallback_font_path, get_default_font_path, load_font
from logitflow.stats.arrays import FloatArray

_SCALE = 1.5  # image pixels for each unit of the figure
_PADDING = 12  # image pixels, since markdown puts no gap between images
_SUPERSAMPLING = 2  # Pillow antialiases only text
_DASH_LENGTH, _DASH_PERIOD = 5, 9


def render_png(figure: Figure) -> bytes:
    width, height = (math.ceil(_SCALE * length) for length in (figure.width, figure.height))
    image = Image.new("RGB", (_SUPERSAMPLING * width, _SUPERSAMPLING * height), "white")
    canvas = ImageDraw.Draw(image, "RGBA")
    for shape in figure.shapes:
        if not isinstance(shape, Text):
            _draw_shape(canvas, shape, _SCALE * _SUPERSAMPLING)
    image = image.reduce(_SUPERSAMPLING)
    for shape in figure.shapes:
        if isinstance(shape, Text) and shape.text:
            _draw_text(image, shape)
    image = ImageOps.expand(image, _PADDING, "white")
    # A palette image is a third of the size, and faster to compress.
    buffer = io.BytesIO()
    image.quantize(256, Image.Quantize.FASTOCTREE).save(buffer, "png", compress_level=3)
    return buffer.getvalue()


def _draw_shape(canvas: ImageDraw.ImageDraw, shape: Line | Polygon | Circle, scale: float) -> None:
    color = _format_color(shape.color)
    match shape:
        case Line():
            for points in _split_dashes(shape.points) if shape.is_dashed else [shape.points]:
                canvas.line((scale * points).ravel().tolist(), color, round(scale * shape.width))
        case Polygon() if len(shape.points) > 2:
            fill = _format_color(shape.color, shape.opacity)
            canvas.polygon((scale * shape.points).ravel().tolist(), fill)
        case Circle():
            center, radius = (scale * shape.x, scale * shape.y), scale * (shape.radius + 0.5)
            fill = _format_color(shape.color, shape.opacity)
            canvas.circle(center, radius, fill, color, round(scale))


def _split_dashes(points: FloatArray) -> Iterator[FloatArray]:
    distances = np.append(0, np.hypot(*np.diff(points, axis=0).T).cumsum())
    ends = np.arange(0, distances[-1], _DASH_PERIOD)[:, None] + [0, _DASH_LENGTH]
    yield from np.stack([np.interp(ends, distances, values) for values in points.T], axis=-1)


def _draw_text(image: Image.Image, text: Text) -> None:
    mask, baseline = _render_text_mask(text.text, _SCALE * text.size, text.is_bold)
    along, across = text.anchor_fraction * mask.width, _SCALE * text.baseline_offset - baseline
    x, y = _SCALE * text.x, _SCALE * text.y
    if text.is_vertical:
        x, y = x + across, y + along - mask.width
        mask = mask.transpose(Image.Transpose.ROTATE_90)
    else:
        x, y = x - along, y + across
    image.paste(_format_color(text.color), (round(x), round(y)), mask)


@lru_cache(maxsize=1024)  # tick labels and feature names repeat across plots
def _render_text_mask(text: str, size: float, is_bold: bool) -> tuple[Image.Image, int]:
    """Return the coverage of `text`, each part in a font that has it, and its baseline's y."""
    runs = [
        ("".join(characters), load_font(path or get_default_font_path(is_bold), size))
        for path, characters in groupby(text, find_fallback_font_path)
    ]
    starts = np.cumsum([0, *(font.getlength(run) for run, font in runs)]).tolist()
    mask, baseline = Image.new("L", (math.ceil(starts[-1]) + 1, round(1.5 * size))), round(size)
    canvas = ImageDraw.Draw(mask)
    for (run, font), start in zip(runs, starts, strict=False):
        canvas.text((start, baseline), run, 255, font, anchor="ls")
    return mask, baseline


def _format_color(color: Color, opacity: float = 1) -> str:
    return f"{color.value[0]}{round(255 * opacity):02x}"
