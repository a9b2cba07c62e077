"""The report of a monitor run."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from logitflow.monitoring.alarms import AlarmKind
from logitflow.monitoring.check import Check
from logitflow.monitoring.drift import Drift
from logitflow.report.calibration_verdict import describe_calibration
from logitflow.report.document import (
    Document,
    Section,
    build_document,
    join_sections,
    render_string,
    render_template,
)
from logitflow.report.labels import ColumnLabels
from logitflow.report.number_formats import format_fixed
from logitflow.report.plots import distributions
from logitflow.report.plots.figure import MAX_PLOT_ROW_COUNT, Figure
from logitflow.report.sections.performance import build_time_charts, render_performance
from logitflow.report.sections.subgroups import render_subgroups
from logitflow.report.served import render_served
from logitflow.report.tiles import Tile, build_estimate_tile, render_tiles
from logitflow.scoring.served_model import ServedModel
from logitflow.store.check_series import CheckRecord
from logitflow.store.records import MonitorRecord
from logitflow.text import format_percent

MAX_BATCH_COUNT = 24

_MAX_INFLUENCE_ROW_COUNT = 11  # fit on the first screen


class DriftAdviceId(Enum):
    INVALID_VALUES = auto()
    DEGRADED_PERFORMANCE = auto()
    SHIFTED_INPUTS = auto()
    SERVED_SHORTFALL = auto()


_ADVICE_MESSAGES = {
    DriftAdviceId.INVALID_VALUES: (
        "Correct the invalid values or, if the values are right, widen the spec."
    ),
    DriftAdviceId.DEGRADED_PERFORMANCE: (
        "Do not rely on it for such cases yet. Check how they were recorded; if the change is "
        "real, train on an export that has them."
    ),
    DriftAdviceId.SHIFTED_INPUTS: (
        "Check whether those features are now recorded in another way, and if so correct the "
        "export or the spec. If the cases have really changed, check again once their outcomes "
        "are known."
    ),
    DriftAdviceId.SERVED_SHORTFALL: (
        "See below when it began. If that was with one version, roll it back. Otherwise compare "
        "the scoring query with the training export; if the change is real, train on recent cases."
    ),
}

_OVERVIEW_TEMPLATE = """\
<!-- class: verdict{% if check.alarm %} warning{% endif %} -->

**{{ verdict }}.** {{ check.reason }}

{% if advice %}
**What to do.** {{ advice }}
{% endif %}

{{ tiles }}

{% if "columns" in charts %}
![Each feature's influence on the predictions](plots/columns.png)
{% endif %}
{% if "predictions" in charts %}
![Predicted probabilities of the training and recent cases](plots/predictions.png)
{% endif %}
"""


def build_monitor_report(
    model: ServedModel,
    check: Check,
    batches: Sequence[MonitorRecord],
    checks: Sequence[CheckRecord],
) -> Document:
    """Build the report of `check`, which is the last of both `batches` and `checks`."""
    advice = _ADVICE_MESSAGES[_choose_advice(check)] if check.alarm else ""
    charts = _build_overview_charts(model, check.drift) if check.drift else {}
    overview = render_string(
        _OVERVIEW_TEMPLATE,
        check=check,
        verdict=format_verdict(check),
        advice=advice,
        tiles=render_tiles(list(_build_tiles(model, check))),
        charts=charts,
    )
    batch_section = _render_batch(model, check.drift, batches) if check.drift else None
    sections = [render_served(model.spec, check, checks), batch_section]
    body = join_sections(
        [Section(overview, charts), *(sections if check.served else sections[::-1])]
    )
    title = f"{model.spec.name}: recent cases against version {model.version}"
    return build_document(title, body)


def format_verdict(check: Check | CheckRecord | MonitorRecord) -> str:
    if check.alarm:
        return "Alarm"
    return "No alarm" if check.is_conclusive else "Inconclusive"


def _render_batch(model: ServedModel, drift: Drift, batches: Sequence[MonitorRecord]) -> Section:
    spec = model.spec
    rows = _list_feature_rows(model, drift, MAX_PLOT_ROW_COUNT)
    charts = {
        "missing": distributions.plot_missing_change(
            rows["label"], rows["missing_before"], rows["missing_now"]
        )
    }
    if len(batches) > 1:
        charts |= _build_batch_charts(model, batches)
    performance_section = None
    if drift.performance:
        performance_section = render_performance(spec, drift.performance, with_calibration=True)
    subgroups_section = render_subgroups(spec, drift.subgroups)
    for section in filter(None, [performance_section, subgroups_section]):
        charts |= section.charts
    markdown = render_template(
        "logitflow.report",
        "drift.md",
        spec=spec,
        model=model,
        labels=ColumnLabels(spec),
        drift=drift,
        charts=charts,
        calibration=drift.performance and describe_calibration(drift.performance),
        performance_section=performance_section,
        subgroups_section=subgroups_section,
        source_names=batches[-1].sources,
    )
    return Section(markdown, charts)


def _choose_advice(check: Check) -> DriftAdviceId:
    if check.has_served_alarm or not check.drift:
        return DriftAdviceId.SERVED_SHORTFALL
    alarm_kinds = check.drift.alarm_kinds
    if alarm_kinds & {AlarmKind.REJECTED_ROWS, AlarmKind.UNKNOWN_LABELS}:
        return DriftAdviceId.INVALID_VALUES
    is_subgroup_alarm = not alarm_kinds
    if is_subgroup_alarm or alarm_kinds & {AlarmKind.EVENT_RATE, AlarmKind.AUC}:
        return DriftAdviceId.DEGRADED_PERFORMANCE
    return DriftAdviceId.SHIFTED_INPUTS


def _build_tiles(model: ServedModel, check: Check) -> Iterator[Tile]:
    """Yield up to six tiles, from the batch, the served predictions and the estimate."""
    drift, served = check.drift, check.served.quality if check.served else None
    if drift:
        rows = _list_feature_rows(model, drift, len(drift.columns))
        alarm_count, feature_count = sum(rows["alarm"]), len(rows["alarm"])
        yield Tile("Cases", f"{drift.cases:,}", note="in the batch")
        yield Tile("Feature alarms", str(alarm_count), note=f"of {feature_count:,} features")
        if psi_values := [psi for psi in rows["psi"] if np.isfinite(psi)]:
            yield Tile("Largest PSI", format_fixed(max(psi_values), 2), note="large: over 0.25")
        if drift.performance:
            note = f"validation: {format_fixed(model.auc, 2)}"
            yield build_estimate_tile("Batch AUC", drift.performance.auc, note)
        if drift.outcomes and not served:
            rate, expected = drift.outcomes.observed_rate, drift.outcomes.expected_rate
            interval = f"{format_percent(rate.low)} to {format_percent(rate.high)}"
            note = f"predicted: {format_percent(expected)}"
            yield Tile("Event rate", format_percent(rate.value), interval, note)
    if served and served.auc:
        note = f"validation: {format_fixed(served.validation_auc, 2)}"
        yield build_estimate_tile(
            "Served AUC", served.auc, note if served.validation_auc > 0 else ""
        )
    if served and served.observed_over_expected and not drift:
        yield build_estimate_tile(
            "Observed / expected", served.observed_over_expected, "perfect: 1"
        )
    if check.estimated:
        yield build_estimate_tile("Estimated AUC", check.estimated.auc, "without outcomes")


def _list_feature_rows(model: ServedModel, drift: Drift, max_count: int) -> dict[str, list[Any]]:
    """Return the columns of `drift.columns` for its first features, and their `label`."""
    is_feature = drift.columns["column"].isin(model.spec.features)
    rows: dict[str, list[Any]] = drift.columns[is_feature].head(max_count).to_dict("list")
    return rows | {"label": ColumnLabels(model.spec).get_all(rows["column"])}


def _build_overview_charts(model: ServedModel, drift: Drift) -> dict[str, Figure]:
    rows = _list_feature_rows(model, drift, _MAX_INFLUENCE_ROW_COUNT)
    charts = {
        "columns": distributions.plot_drift_influence(
            rows["label"], rows["moves_risks"], rows["alarm"]
        )
    }
    if drift.mean_risk is not None:
        charts["predictions"] = distributions.plot_prediction_quantiles(
            drift.training_quantiles, drift.batch_quantiles, model.spec.target.format_class()
        )
    return charts


def _build_batch_charts(model: ServedModel, batches: Sequence[MonitorRecord]) -> dict[str, Figure]:
    """Label a manually monitored batch with its file name, and any other with its time."""
    names = [b.sources[0] if b.is_manual else b.time[:16].replace("T", " ") for b in batches]
    expected_rates = [
        b.outcomes.expected_rate if b.outcomes else b.mean_probability for b in batches
    ]
    segments = [batch.outcomes for batch in batches]
    return build_time_charts("batches", names, segments, np.array(expected_rates), model)
