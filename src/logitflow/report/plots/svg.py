"""Rendering a figure as inline SVG, whose colors are the page's CSS variables."""

from html import escape

from logitflow.report.plots.figure import (
    FONT_SIZE,
    Circle,
    Color,
    Figure,
    Line,
    Polygon,
    Shape,
    Text,
)
from logitflow.stats.arrays import FloatArray


def format_color_variables() -> str:
    """Return the CSS declarations that a page with these plots needs."""
    return " ".join(f"{c.css_variable}: light-dark({', '.join(c.value)});" for c in Color)


def render_svg(figure: Figure, description: str) -> str:
    return (
        f'<svg viewBox="0 0 {figure.width:.0f} {figure.height:.0f}" role="img" '
        f'aria-label="{escape(f"{description}: {figure.title}")}" font-size="{FONT_SIZE}" '
        f'stroke-linejoin="round">{"".join(map(_render_shape, figure.shapes))}</svg>'
    )


def _render_shape(shape: Shape) -> str:
    color = f"var({shape.color.css_variable})"
    match shape:
        case Line():
            dashes = ' stroke-dasharray="5 4"' if shape.is_dashed else ""
            return (
                f'<path d="{_format_path(shape.points)}" fill="none" stroke="{color}" '
                f'stroke-width="{shape.width}"{dashes}/>'
            )
        case Polygon():
            path = _format_path(shape.points)
            return f'<path d="{path}" fill="{color}" opacity="{shape.opacity:.2g}"/>'
        case Circle():
            return (
                f'<circle cx="{shape.x:.1f}" cy="{shape.y:.1f}" r="{shape.radius:.1f}" '
                f'stroke="{color}" fill="{color}" fill-opacity="{shape.opacity:.2g}"/>'
            )
        case Text():
            attributes = f'x="{shape.x:.1f}" y="{shape.y + shape.baseline_offset:.1f}"'
            if shape.anchor != "start":
                attributes += f' text-anchor="{shape.anchor}"'
            if shape.size != FONT_SIZE:
                attributes += f' font-size="{shape.size}"'
            if shape.is_bold:
                attributes += ' font-weight="600"'
            if shape.is_vertical:
                attributes += f' transform="rotate(-90 {shape.x:.1f} {shape.y:.1f})"'
            return f'<text {attributes} fill="{color}">{escape(shape.text)}</text>'


def _format_path(points: FloatArray) -> str:
    return "M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in points.tolist())
