"""The plots of feature importance, which include a boosted model's trees."""

import math
from typing import NamedTuple

import numpy as np

from logitflow.report.labels import ColumnLabels
from logitflow.report.plots.effects import plot_importance
from logitflow.report.plots.figure import FIGURE_WIDTH, MAX_PLOT_ROW_COUNT, Figure
from logitflow.report.plots.panels import measure_row_height
from logitflow.scoring.served_model import ServedModel
from logitflow.text import format_percent

_MAX_OVERVIEW_HEIGHT = 235  # of the rows, so that the plot is no taller than the calibration plot


class _Row(NamedTuple):
    label: str
    importance: float
    is_trees: bool = False


def plot_top_importance(model: ServedModel, labels: ColumnLabels) -> Figure:
    """Plot as many of the strongest terms as the first screen has room for."""
    rows = _list_rows(model, labels)
    return _plot_rows(rows, _count_overview_rows(rows))


def plot_extended_importance(model: ServedModel, labels: ColumnLabels) -> Figure | None:
    """Return None if `plot_top_importance` already shows every term."""
    rows = _list_rows(model, labels)
    return _plot_rows(rows, MAX_PLOT_ROW_COUNT) if len(rows) > _count_overview_rows(rows) else None


def _list_rows(model: ServedModel, labels: ColumnLabels) -> list[_Row]:
    """Return the trees' row, if any, and then the terms in descending order."""
    rows = []
    if model.trees:
        fraction = model.trees.variance_fraction
        label = f"boosted trees\n{format_percent(fraction)} of the variance"
        rows.append(_Row(label, math.sqrt(fraction) * model.logit_distribution.sd, is_trees=True))
    names = [name for name in model.importance if name not in model.unselected_names]
    return rows + [_Row(labels[name], model.importance[name]) for name in names or model.importance]


def _count_overview_rows(rows: list[_Row]) -> int:
    heights = [measure_row_height(row.label, FIGURE_WIDTH) for row in rows[:MAX_PLOT_ROW_COUNT]]
    return max(int(np.count_nonzero(np.cumsum(heights) <= _MAX_OVERVIEW_HEIGHT)), 1)


def _plot_rows(rows: list[_Row], max_count: int) -> Figure:
    suffix = f": {max_count} of {len(rows):,} terms" if len(rows) > max_count else ""
    plotted_rows = sorted(rows[:max_count], key=lambda row: -row.importance)
    labels, importances, is_trees = zip(*plotted_rows, strict=True)
    return plot_importance("Feature importance" + suffix, labels, importances, is_trees)
