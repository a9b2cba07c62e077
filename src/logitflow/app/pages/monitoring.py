"""The monitoring page: served and estimated quality, volume and drift over time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import batched, chain, islice, takewhile

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from logitflow.app.charts import Chart, Point, Series, build_time_chart
from logitflow.app.dataset_view import DatasetView
from logitflow.app.messages import select_page
from logitflow.app.rendering import format_metric, format_time, parse_time
from logitflow.evaluation.metrics import Interval
from logitflow.report.plots.axes import create_time_axis, format_percent_tick
from logitflow.store.check_series import CheckRecord, FeatureDrift
from logitflow.text import format_list

_DAY_COUNTS = {"30": "30 days", "90": "90 days", "365": "1 year"}  # up to the latest check
_MAX_CHECK_COUNT = 400
_PAGE_SIZE = 10
_MAX_HEATMAP_ROW_COUNT, _MAX_HEATMAP_COLUMN_COUNT = 12, 45
_LARGE_PSI = 0.25  # by convention

type _Reader = Callable[[CheckRecord], Interval | float | None]


@dataclass(frozen=True)
class HeatmapCell:
    intensity: float  # from 0 to 1
    has_alarm: bool
    tooltip: str


@dataclass(frozen=True)
class HeatmapRow:
    name: str
    cells: list[HeatmapCell]
    latest: FeatureDrift | None


@dataclass(frozen=True)
class Heatmap:
    rows: list[HeatmapRow]
    checks: Sequence[CheckRecord]
    feature_count: int


def get_monitoring(request: Request) -> Response:
    dataset, days = DatasetView(request), request.query_params.get("days", "90")
    if days not in _DAY_COUNTS:
        raise HTTPException(404, f"days must be {format_list(_DAY_COUNTS, 'or')}.")
    checks = _read_checks(dataset, timedelta(days=int(days)))
    scheduled = [check for check in checks if not check.is_manual]
    listed_checks, pagination = select_page(request, checks[::-1], _PAGE_SIZE)
    return dataset.render_page(
        "monitoring.html",
        days=days,
        day_counts=_DAY_COUNTS,
        check_count=len(checks),
        is_truncated=len(checks) == _MAX_CHECK_COUNT,
        latest=next(reversed(scheduled or checks), None),
        listed_checks=listed_checks,
        report_ids=set(dataset.store.list_ids("monitor")),
        sections=_build_charts(checks) if checks else {},
        heatmap=_build_heatmap(scheduled) or _build_heatmap(checks),
        **pagination,
    )


def _read_checks(dataset: DatasetView, period: timedelta) -> list[CheckRecord]:
    """Return the checks within `period` of the latest, oldest first."""
    checks = dataset.store.iterate_checks()
    latest = next(checks, None)
    if latest is None:
        return []
    min_time = parse_time(latest.time) - period
    recent = takewhile(lambda check: parse_time(check.time) >= min_time, chain([latest], checks))
    return list(islice(recent, _MAX_CHECK_COUNT))[::-1]


def _build_charts(checks: Sequence[CheckRecord]) -> dict[str, list[Chart]]:
    timestamps = [parse_time(check.time).timestamp() for check in checks]
    times = [format_time(check.time) for check in checks]
    time_axis = create_time_axis(timestamps)

    def list_points(read_value: _Reader, is_manual: bool = False, decimals: int = 3) -> list[Point]:
        points = []
        for check, timestamp, time in zip(checks, timestamps, times, strict=True):
            value = read_value(check) if check.is_manual == is_manual else None
            if value is not None:
                if not isinstance(value, Interval):
                    value = Interval(value, math.nan, math.nan)
                tooltip = f"{time}: {format_metric(value.value, decimals)}"
                points.append(Point(timestamp, value.value, tooltip, value.low, value.high))
        return points

    def list_manual(read_value: _Reader, decimals: int = 3) -> Series:
        points = [replace(p, low=p.y, high=p.y) for p in list_points(read_value, True, decimals)]
        return Series("Manual", points, "diamonds", "neutral")

    def list_alarms(read_value: _Reader) -> Series:
        points = list_points(lambda check: read_value(check) if check.alarm else None)
        return Series("Alarm", points, "dots", "danger")

    def build_quality_chart(
        title: str, caption: str, metric: str, read_batch: _Reader, min_span: float
    ) -> Chart | None:
        def read_served(check: CheckRecord) -> Interval | None:
            return getattr(check.recently_served or check.served, metric, None)

        def read_estimate(check: CheckRecord) -> Interval | None:
            return getattr(check.estimated, metric, None)

        def read_any(check: CheckRecord) -> Interval | float | None:
            return read_batch(check) or read_served(check) or read_estimate(check)

        validation = list_points(lambda check: getattr(check.served, f"validation_{metric}", None))
        series = [
            Series("Validation", validation, "dashed", "neutral"),
            Series("Estimated", list_points(read_estimate), "line", "secondary"),
            Series("Batch", list_points(read_batch), "line", "tertiary"),
            Series("Served", list_points(read_served), "line"),
            list_manual(read_any),
        ]
        return build_time_chart(title, caption, time_axis, series, min_span)

    def read_volume(check: CheckRecord) -> float | None:
        return check.row_count or getattr(check.estimated, "case_count", None)

    def read_probability(check: CheckRecord) -> float:
        return check.mean_probability

    def read_psi(check: CheckRecord) -> float:
        return check.max_psi

    quality_charts = [
        build_quality_chart(
            "AUC", "Higher is better", "auc", lambda c: getattr(c.outcomes, "auc", None), 0.05
        ),
        build_quality_chart(
            "Log loss",
            "Lower is better",
            "log_loss",
            lambda check: getattr(check.outcomes, "log_loss", None),
            0.02,
        ),
        build_quality_chart(
            "Observed over expected events",
            "1 is calibrated",
            "observed_over_expected",
            _compute_batch_ratio,
            0.4,
        ),
    ]
    volume = [Series("Batch", list_points(read_volume, decimals=0), "bars")]
    probabilities = [Series("Batch", list_points(read_probability), "line")]
    psi = [Series("Batch", list_points(read_psi), "line"), list_alarms(read_psi)]
    input_charts = [
        build_time_chart(
            "Volume",
            "Cases in each check",
            time_axis,
            [*volume, list_manual(read_volume, 0)],
            5,
            True,
        ),
        build_time_chart(
            "Largest PSI",
            "Of any feature; over 0.25 is a large shift",
            time_axis,
            [*psi, list_manual(read_psi)],
            _LARGE_PSI,
            starts_at_zero=True,
        ),
        build_time_chart(
            "Mean probability",
            "Predicted for each batch",
            time_axis,
            [*probabilities, list_manual(read_probability)],
            0.02,
            starts_at_zero=True,
            format_label=format_percent_tick,
        ),
    ]
    return {"quality": [*filter(None, quality_charts)], "input": [*filter(None, input_charts)]}


def _compute_batch_ratio(check: CheckRecord) -> Interval | None:
    if not (check.outcomes and check.outcomes.expected_rate > 0):
        return None
    rate, expected = check.outcomes.observed_rate, check.outcomes.expected_rate
    return Interval(rate.value / expected, rate.low / expected, rate.high / expected)


def _build_heatmap(all_checks: Sequence[CheckRecord]) -> Heatmap | None:
    """Return the features that drifted most. A column may be the worst of several checks."""
    checks = [check for check in all_checks if check.features]
    if not checks:
        return None
    groups = list(batched(checks, math.ceil(len(checks) / _MAX_HEATMAP_COLUMN_COUNT), strict=False))
    times = [format_time(group[0].time) for group in groups]

    def build_row(name: str) -> HeatmapRow:
        cells = []
        for group, time in zip(groups, times, strict=True):
            drifts = [check.features[name] for check in group if name in check.features]
            psi = max((drift.psi for drift in drifts if not math.isnan(drift.psi)), default=None)
            has_alarm = any(drift.alarm for drift in drifts)
            tooltip = f"{time}: PSI {format_metric(psi)}" + (", alarm" if has_alarm else "")
            cells.append(HeatmapCell(min((psi or 0) / _LARGE_PSI, 1), has_alarm, tooltip))
        return HeatmapRow(name, cells, checks[-1].features.get(name))

    severities: dict[str, tuple[bool, float]] = {}
    for check in checks:
        for name, drift in check.features.items():
            severity = drift.alarm, 0 if math.isnan(drift.psi) else drift.psi
            severities[name] = max(severities.get(name, severity), severity)
    names = sorted(severities, key=severities.__getitem__, reverse=True)
    return Heatmap(list(map(build_row, names[:_MAX_HEATMAP_ROW_COUNT])), checks, len(names))
