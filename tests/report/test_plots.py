"""The plots' layout and their two renderers, driven with arrays."""

import io
from datetime import UTC, datetime, timedelta
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import font_manager
from numpy.testing import assert_allclose
from PIL import Image

from logitflow.report.plots import checks, distributions, effects, segments
from logitflow.report.plots.axes import create_linear_axis
from logitflow.report.plots.effect_figure import plot_effects
from logitflow.report.plots.figure import Color, Figure, Line, Text
from logitflow.report.plots.fonts import measure_text, wrap_text
from logitflow.report.plots.panels import add_panel
from logitflow.report.plots.png import render_png
from logitflow.report.plots.svg import render_svg

LABELS = [
    "distended small intestine",
    "ROLE_FAMILY_DESC" * 4,
    "W" * 70,
    "脉搏" * 20,
    "<b>&$x$",
    "-9",
]
COUNT = len(LABELS)
INTERVALS = np.tile([0.7, 0.6, 0.8], (COUNT, 1))
PAIR = effects.PairEffect(LABELS[1], LABELS[2], LABELS, LABELS, np.eye(COUNT) - 0.5)


def make_effect(grid, levels, point_labels):
    size = len(grid) + len(point_labels)
    arrays = np.linspace(-1, 1, size), np.full(size, 0.2), np.full(size, 1 / size)
    return effects.FeatureEffect(
        LABELS[1], grid, levels, point_labels, *arrays, effects.AxisScale()
    )


LEVEL_EFFECT = make_effect(np.arange(COUNT), LABELS, ["missing"])
CODES = [str(9_999_990 + index) for index in range(9)]


def get_box(text):
    length, half_size = measure_text(text.text, text.size, text.is_bold), text.size / 2
    before, after = text.anchor_fraction * length, (1 - text.anchor_fraction) * length
    if text.is_vertical:
        return text.x - half_size, text.y - after, text.x + half_size, text.y + before
    return text.x - before, text.y - half_size, text.x + after, text.y + half_size


def assert_labels_fit(figure):
    texts = [shape for shape in figure.shapes if isinstance(shape, Text)]
    boxes = list(map(get_box, texts))
    assert (np.min(boxes) >= 0) and (np.max(boxes, 0)[2:] <= (figure.width, figure.height)).all()
    for first, second in combinations(boxes, 2):
        assert (np.maximum(first[:2], second[:2]) >= np.minimum(first[2:], second[2:])).any()
    assert "nan" not in render_svg(figure, "")
    assert render_png(figure).startswith(b"\x89PNG")
    return "".join(text.text for text in texts).replace(" ", "")


@pytest.mark.parametrize(
    ("plot", "labels"),
    [
        (lambda: distributions.plot_missing_fractions(LABELS, [0] * COUNT), LABELS),
        (lambda: effects.plot_odds_ratios(LABELS, INTERVALS, (1e-6, 1e6), LABELS[2]), LABELS),
        (lambda: effects.plot_feature_effect(LEVEL_EFFECT, 1), LABELS),
        (lambda: effects.plot_feature_effect(make_effect(np.arange(9) * 1e9, [], CODES), 1), CODES),
        (lambda: distributions.plot_drift_influence([], [], []), []),
        (lambda: effects.plot_pair_effect(PAIR, 1), LABELS),
        (lambda: segments.plot_auc_by_subgroup(LABELS, INTERVALS * np.nan), LABELS),
        (lambda: segments.plot_auc_by_time(LABELS, INTERVALS, 0.7, LABELS[2]), LABELS[-1:]),
    ],
)
def test_labels_are_whole_inside_the_figure_and_apart(plot, labels):
    text = assert_labels_fit(plot())
    assert all(label.replace(" ", "") in text for label in labels)


@pytest.mark.parametrize("seconds", [1, 500, 86_400, 3e7])
def test_time_axis_has_dates_at_any_range(seconds):
    times = [datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds * n) for n in range(2)]
    is_first = np.array([True, False])
    assert "2027-" in assert_labels_fit(
        checks.plot_psi_series(times, np.ones(2), is_first, is_first)
    )


def test_text_wraps_between_words():
    assert wrap_text("distended small intestine", 70, 12) == ["distended", "small", "intestine"]
    assert wrap_text("ROLE_FAMILY_DESC", 95, 12) == ["ROLE_FAMILY_", "DESC"]


def test_svg_holds_a_label_as_text():
    svg = ElementTree.fromstring(render_svg(Figure('<b>&"'), "A plot"))
    assert [element.text for element in svg] == ['<b>&"']
    assert svg.get("aria-label") == 'A plot: <b>&"'


def test_line_is_cut_where_it_leaves_the_panel_and_png_has_it_at_the_same_place():
    figure, axis = Figure(""), create_linear_axis(0, 1)
    panel = add_panel(figure, axis, axis)
    panel.draw_line([0, 0.5, 1], [0, 2, 0], Color.ORANGE, 4)
    lines = [s for s in figure.shapes if isinstance(s, Line) and s.color is Color.ORANGE]
    expected = panel.to_pixels([0, 0.25, 0.75, 1], [0, 1, 1, 0])
    assert_allclose(np.vstack([line.points for line in lines]), expected, atol=0.1)
    image = Image.open(io.BytesIO(render_png(figure))).convert("RGB")
    position = (panel.to_pixels(0.125, 0.5)[0] - (figure.width / 2, figure.height / 2)) * 1.5
    position += (image.width / 2, image.height / 2)
    assert_allclose(image.getpixel(tuple(position.astype(int))), (0xD5, 0x5E, 0), atol=16)


def test_chinese_names_are_drawn_with_an_installed_font():
    if not any("CJK" in path or "wqy" in path for path in font_manager.findSystemFonts()):
        pytest.skip("no Chinese font is installed")
    assert render_png(Figure("脉搏")) != render_png(Figure("血压"))  # missing glyphs would be equal


def test_matplotlib_figure_shows_whole_labels_within_its_bounds():
    figure = plot_effects([LEVEL_EFFECT], [PAIR], "ill")
    labels = [label.get_text() for label in figure.axes[0].get_xticklabels()]
    assert ["".join(label.split()) for label in labels[:COUNT]] == [
        label.replace(" ", "") for label in LABELS
    ]
    content_box, figure_box = figure.get_tightbbox(), figure.bbox_inches.padded(0.02)
    assert figure_box.contains(*content_box.min) and figure_box.contains(*content_box.max)
