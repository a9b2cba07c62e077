"""The list of versions, one version's details, and the comparison of two."""

import math
from contextlib import suppress
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response

from logitflow.app.charts import Chart, Point, Series, build_time_chart
from logitflow.app.dataset_view import DatasetView
from logitflow.app.effect_panels import build_comparison_panels
from logitflow.app.messages import select_page
from logitflow.app.pages.downloads import SCORECARD_FORMATS, SQL_DIALECTS
from logitflow.app.rendering import parse_time
from logitflow.errors import CorruptFileError, StoreError
from logitflow.report.current_status import StatusCode, VersionStatus
from logitflow.report.labels import ColumnLabels
from logitflow.report.plots.axes import create_time_axis
from logitflow.store.check_results import CheckStatus
from logitflow.store.diff import compare_versions
from logitflow.store.listing import VersionQuality, read_version_quality
from logitflow.store.records import METRIC_LABELS

_PAGE_SIZE = 20
_MAX_SAMPLED_VERSION_COUNT = 20  # which the charts show besides those of the page
_CHECK_ORDER = CheckStatus.FAILED, CheckStatus.PASSED, CheckStatus.SKIPPED


@dataclass(frozen=True)
class VersionRow:
    status: VersionStatus
    reason: str  # the gate's
    quality: VersionQuality | None  # None if the version is corrupt


def get_versions(request: Request) -> Response:
    dataset = DatasetView(request)
    newest_first = dataset.version_ids[::-1]
    page_ids, pagination = select_page(request, newest_first, _PAGE_SIZE)
    stride = math.ceil(len(newest_first) / _MAX_SAMPLED_VERSION_COUNT) or 1
    live_ids = {dataset.state.live_id}.intersection(newest_first)
    ids = {*page_ids, *newest_first[::stride], *newest_first[-1:], *filter(None, live_ids)}
    rows = _read_rows(dataset, sorted(ids))
    return dataset.render_page(
        "versions.html",
        rows=[rows[version_id] for version_id in page_ids],
        choices=[row for row in reversed(rows.values()) if row.quality],
        is_sampled=len(rows) < len(newest_first),
        charts=_build_charts(rows),
        **pagination,
    )


def get_version_details(request: Request) -> Response:
    dataset = DatasetView(request)
    version = dataset.get_version(request.path_params["id"])
    status = dataset.get_status(version.id)
    entries = [entry for entry in dataset.history if entry.version == version.id]
    try:
        version.verify()
        metrics = version.metrics
    except StoreError as error:
        return dataset.render_page(
            "damaged-version.html", status=status, entries=entries, error=str(error)
        )
    return dataset.render_page(
        "version.html",
        status=status,
        manifest=version.manifest,
        metrics=metrics,
        performance=metrics.forward.performance if metrics.forward else metrics.performance,
        checks=sorted(version.manifest.checks, key=lambda check: _CHECK_ORDER.index(check.status)),
        entries=entries,
        previous_id=max((id_ for id_ in dataset.version_ids if id_ < version.id), default=None),
        dialects=SQL_DIALECTS,
        scorecard_formats=SCORECARD_FORMATS,
    )


def get_comparison(request: Request) -> Response:
    dataset = DatasetView(request)
    old, new = (dataset.get_version(request.query_params.get(key, "")) for key in ("old", "new"))
    statuses = dataset.get_statuses([old.id, new.id])
    return dataset.render_page(
        "comparison.html",
        statuses=[statuses[old.id], statuses[new.id]],
        diff=compare_versions(old.record, new.record),
        panels=build_comparison_panels(old.model, new.model),
        labels=ColumnLabels(old.model.spec) | ColumnLabels(new.model.spec),
        metric_labels=METRIC_LABELS,
    )


def _read_rows(dataset: DatasetView, version_ids: list[str]) -> dict[str, VersionRow]:
    reasons = {entry.version: entry.reason for entry in dataset.history if not entry.is_manual}
    rows = {}
    for version_id, status in dataset.get_statuses(version_ids).items():
        quality = None
        with suppress(CorruptFileError):
            quality = read_version_quality(dataset.get_version(version_id))
        rows[version_id] = VersionRow(status, reasons.get(version_id, ""), quality)
    return rows


def _build_charts(rows: dict[str, VersionRow]) -> list[Chart]:
    timestamps = {version_id: parse_time(version_id).timestamp() for version_id in rows}
    if len(timestamps) < 2:
        return []
    time_axis = create_time_axis(list(timestamps.values()))

    def list_series(attribute: str, pattern: str) -> list[Series]:
        served, live, rejected, waiting = list[Point](), list[Point](), list[Point](), list[Point]()
        for version_id, row in rows.items():
            if row.quality:
                value, status = getattr(row.quality, attribute), row.status
                tooltip = f"{version_id}, {status.code}: {value:{pattern}}"
                point = Point(timestamps[version_id], value, tooltip)
                if status.is_live or status.code is StatusCode.REPLACED:
                    served.append(point)
                    live += [point] if status.is_live else []
                else:
                    (rejected if status.is_warning else waiting).append(point)
        return [
            Series("Promoted", served, "line"),
            Series("Live", live, "dots", "success"),
            Series("Held or rolled back", rejected, "diamonds", "danger"),
            Series("Not promoted", waiting, "diamonds", "neutral"),
        ]

    charts = [
        build_time_chart("AUC", "Higher is better", time_axis, list_series("auc", ".3f"), 0.05),
        build_time_chart(
            "Log loss", "Lower is better", time_axis, list_series("log_loss", ".3f"), 0.02
        ),
        build_time_chart(
            "Training cases", "With an outcome", time_axis, list_series("row_count", ","), 5, True
        ),
    ]
    return list(filter(None, charts))
