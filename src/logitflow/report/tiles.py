"""The main metrics: a table in markdown, and a row of tiles on the page."""

from collections.abc import Sequence
from typing import NamedTuple

from logitflow.evaluation.metrics import Interval
from logitflow.evaluation.performance import Performance
from logitflow.evaluation.ranking import compute_gini
from logitflow.report.document import render_string
from logitflow.report.number_formats import format_estimate_parts, format_fixed

_TEMPLATE = """\
<!-- class: tiles -->

| Metric | Value | 95% interval | For comparison |
|---|--:|---|---|
{% for tile in tiles %}
| {{ tile.label }} | {{ tile.value }} | {{ tile.interval }} | {{ tile.note }} |
{% endfor %}
"""


class Tile(NamedTuple):
    label: str
    value: str
    interval: str = ""
    note: str = ""


def build_estimate_tile(label: str, estimate: Interval, note: str) -> Tile:
    return Tile(label, *format_estimate_parts(estimate), note)


def build_performance_tiles(
    performance: Performance, event_rate: float, baseline_log_loss: float
) -> list[Tile]:
    assert performance.ranking
    loss_tile = build_estimate_tile("Log loss", performance.log_loss, "")
    baseline = format_fixed(baseline_log_loss, len(loss_tile.value.partition(".")[2]))
    return [
        build_estimate_tile("AUC", performance.auc, "chance: 0.5"),
        build_estimate_tile("Gini", compute_gini(performance.auc), "chance: 0"),
        build_estimate_tile("KS", performance.ranking.ks, "chance: 0"),
        build_estimate_tile(
            "Average precision",
            performance.ranking.average_precision,
            f"chance: {event_rate:#.2g}",
        ),
        loss_tile._replace(note=f"baseline: {baseline}"),
        build_estimate_tile("Calibration slope", performance.slope, "perfect: 1"),
    ]


def render_tiles(tiles: Sequence[Tile]) -> str:
    return render_string(_TEMPLATE, tiles=tiles) if tiles else ""
