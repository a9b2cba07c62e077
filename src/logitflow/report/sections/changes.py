"""What changed since the live version."""

import numpy as np

from logitflow.gate.review import TrendPoint
from logitflow.report.context import ReportContext
from logitflow.report.document import Section
from logitflow.report.plots.figure import Figure
from logitflow.report.plots.performance import plot_version_trend
from logitflow.store.records import METRIC_LABELS


def build_section(context: ReportContext) -> Section | None:
    review = context.review
    if not review.changes:
        return None
    charts = {"versions": _build_trend_chart(review.trend)} if len(review.trend) > 1 else {}
    return context.render_section("changes.md", charts, review=review, metric_labels=METRIC_LABELS)


def _build_trend_chart(trend: list[TrendPoint]) -> Figure:
    version_ids = [point.version for point in trend]  # such as 20270108T053515Z
    labels = [f"{v[4:6]}-{v[6:8]} {v[9:11]}:{v[11:13]}" for v in version_ids]
    metrics = {
        "AUC": np.array([point.auc for point in trend]),
        "Log loss": np.array([point.log_loss for point in trend]),
        "Cases": np.array([point.row_count for point in trend]),
    }
    return plot_version_trend(labels, metrics, [point.status for point in trend])
