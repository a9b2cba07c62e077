"""The sections of a monitor run's report on served quality, estimated quality and past checks."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np

from logitflow.monitoring.check import Check
from logitflow.monitoring.served import ServedResult
from logitflow.monitoring.served_messages import format_window
from logitflow.report.document import Section, render_template
from logitflow.report.labels import ColumnLabels
from logitflow.report.plots.checks import plot_auc_series, plot_psi_series
from logitflow.report.plots.figure import Figure
from logitflow.report.plots.performance import plot_roc
from logitflow.report.plots.segments import plot_auc_by_time, plot_rates_by_time, stack_intervals
from logitflow.report.sections.performance import plot_performance_calibration
from logitflow.schemas.spec import Spec
from logitflow.store.check_series import CheckRecord
from logitflow.store.quality_records import ServedMetrics, ServedQuality

_METRIC_LABELS = {"auc": "AUC", "log_loss": "log loss", "observed_over_expected": "calibration"}
_MAX_LISTED_VERSION_COUNT = 24


def render_served(spec: Spec, check: Check, checks: Sequence[CheckRecord]) -> Section:
    """Render `check`, which is the last of `checks`."""
    charts = _build_series_charts(checks)
    quality = check.served.quality if check.served else None
    if check.served:
        charts |= _build_served_charts(spec, check.served)
    markdown = render_template(
        "logitflow.report",
        "served.md",
        spec=spec,
        labels=ColumnLabels(spec),
        served=quality,
        estimated=check.estimated,
        has_batch=bool(check.drift),
        tables=_build_tables(quality) if quality and quality.case_count else {},
        metric_labels=_METRIC_LABELS,
        charts=charts,
    )
    return Section(markdown, charts)


def _build_tables(quality: ServedQuality) -> dict[str, list[tuple[str, ServedMetrics]]]:
    windows = [(format_window(window.name), window) for window in quality.windows]
    periods = quality.periods if len(quality.periods) > 1 else []
    return {
        "Served": [("all", quality), *windows],
        "Period": [(period.name, period) for period in periods],
        "Version": [(each.name, each) for each in quality.versions[-_MAX_LISTED_VERSION_COUNT:]],
    }


def _build_served_charts(spec: Spec, served: ServedResult) -> dict[str, Figure]:
    charts: dict[str, Figure] = {}
    performance, periods = served.performance, served.quality.periods
    if performance and performance.smooth_calibration:
        charts["served-roc"] = plot_roc(performance.roc)
        charts["served-calibration"] = plot_performance_calibration(spec, performance)
    if len(periods) > 1:
        labels = [period.name for period in periods]
        aucs = stack_intervals(period.auc for period in periods)
        expected = np.array([period.expected_rate for period in periods])
        observed = stack_intervals(p.observed_over_expected for p in periods) * expected[:, None]
        validation_auc, event = served.quality.validation_auc, spec.target.format_class()
        charts["served-periods"] = plot_auc_by_time(labels, aucs, validation_auc, "validation")
        charts["served-periods-rates"] = plot_rates_by_time(labels, observed, expected, event)
    return charts


def _build_series_charts(checks: Sequence[CheckRecord]) -> dict[str, Figure]:
    times = [datetime.fromisoformat(check.time) for check in checks]
    charts: dict[str, Figure] = {}
    is_one_batch = all(check.checksum == checks[-1].checksum != "" for check in checks)
    if len(set(times)) < 2 or (is_one_batch and not checks[-1].served):
        return charts
    is_manual = np.array([check.is_manual for check in checks])
    aucs = {
        "estimated": stack_intervals(c.estimated.auc if c.estimated else None for c in checks),
        "served so far": stack_intervals(c.served.auc if c.served else None for c in checks),
        "batch": stack_intervals(c.outcomes.auc if c.outcomes else None for c in checks),
    }
    if not np.isnan(list(aucs.values())).all():
        charts["checks"] = plot_auc_series(times, aucs, is_manual)
    psi = np.array([check.max_psi for check in checks])
    if not np.isnan(psi).all():
        is_alarm = np.array([any(f.alarm for f in check.features.values()) for check in checks])
        charts["checks-psi"] = plot_psi_series(times, psi, is_alarm, is_manual)
    return charts
