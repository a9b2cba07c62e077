"""The overview: each dataset's live version, quality and runs, and what needs action."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from starlette.requests import Request
from starlette.responses import Response

from logitflow.app.dataset_view import DatasetView
from logitflow.app.rendering import render_page
from logitflow.app.run_cache import RunReading
from logitflow.errors import StoreError
from logitflow.orchestration.outcomes import RunOutcome
from logitflow.orchestration.run_records import RunRecords
from logitflow.orchestration.status import DatasetStatus, read_status
from logitflow.store.check_series import CheckRecord
from logitflow.store.listing import VersionQuality, read_version_quality

_MAX_SEARCHED_CHECK_COUNT = 100
_TONES = "danger", "warning", "info"  # the most urgent first


@dataclass(frozen=True)
class Alert:
    title: str
    message: str = ""
    tone: str = "danger"
    link_text: str = ""
    url: str = ""


@dataclass(frozen=True)
class DatasetCard:
    dataset: DatasetView
    alerts: list[Alert]
    reading: RunReading
    status: DatasetStatus | None = None  # None if the store cannot be read
    quality: VersionQuality | None = None
    check: CheckRecord | None = None  # the latest that is not manual
    manual_check: CheckRecord | None = None  # if it is the latest of all


def get_overview(request: Request) -> Response:
    readings = request.app.run_cache.read_records(request.app.models.dataset_names)
    cards = [_build_card(request, name, reading) for name, reading in readings.items()]
    cards.sort(key=lambda card: [all(a.tone != tone for a in card.alerts) for tone in _TONES])
    return render_page(request, "overview.html", cards=cards)


def _build_card(request: Request, name: str, reading: RunReading) -> DatasetCard:
    dataset, is_admin = DatasetView(request, name), request.auth.is_admin
    try:
        status = read_status(dataset.store, reading.records or RunRecords())
        alerts = [*_list_version_alerts(dataset, status, is_admin)]
        alerts += _list_run_alerts(status, reading, is_admin)
        if status.live and status.problems and all(alert.tone == "info" for alert in alerts):
            message = " ".join(status.problems) if is_admin else "`logitflow status` says why."
            alerts.insert(0, Alert("It needs a review", message, "warning"))
        checks = dataset.store.iterate_checks()
        manual_check, check = None, next(checks, None)
        if check and check.is_manual:
            earlier_checks = islice(checks, _MAX_SEARCHED_CHECK_COUNT)
            manual_check, check = check, next((c for c in earlier_checks if not c.is_manual), None)
    except (StoreError, OSError) as error:
        alert = Alert("The store cannot be read", str(error) if is_admin else "")
        return DatasetCard(dataset, [alert], reading)
    quality = None
    with suppress(StoreError):
        quality = read_version_quality(status.live) if status.live else None
    return DatasetCard(dataset, alerts, reading, status, quality, check, manual_check)


def _list_version_alerts(
    dataset: DatasetView, status: DatasetStatus, is_admin: bool
) -> Iterator[Alert]:
    """A store's error names its files, so only an admin sees it."""
    hold, waiting_id = status.hold_entry, status.waiting_id
    if not status.live and (dataset.state.live_id or not (hold or waiting_id)):
        title = "The live version cannot be read" if dataset.history else "Nothing is trained yet"
        message = status.problems[0] if is_admin else ""
        yield Alert(title, message, "danger", "See the versions", f"{dataset.url}/versions")
    if status.has_active_alarm and status.last_monitor_run:
        reason, url = status.last_monitor_run[0].reason, f"{dataset.url}/monitoring"
        yield Alert("A drift alarm affects predictions", reason, "danger", "Investigate", url)
    if hold:
        url = f"{dataset.url}/versions/{hold.version}/details"
        yield Alert(f"The gate held {hold.version}", hold.reason, "warning", "Review", url)
    if waiting_id:
        url = f"{dataset.url}/versions/{waiting_id}/details"
        message = "It passed the gate, and is not served until someone approves it."
        yield Alert(f"{waiting_id} is waiting for approval", message, "info", "Review", url)


def _list_run_alerts(status: DatasetStatus, reading: RunReading, is_admin: bool) -> Iterator[Alert]:
    """A run's message may name a source or a server, so only an admin sees it."""
    runs = status.runs
    for kind, run in (
        ("training", runs.last_run),
        ("monitor", runs.last_check),
        ("scoring", runs.last_score),
    ):
        if run and (run.result.is_error or run.result is RunOutcome.CANCELLED):
            verb = run.result if run.result.is_error else f"was {run.result}"
            yield Alert(f"The last {kind} run {verb}", run.message if is_admin else "")
    if runs.overdue:
        message = "" if status.has_worker else "`logitflow serve` is not running."
        yield Alert("A scheduled run is overdue", message, "warning")
    for problem in status.schedule_problems:
        yield Alert("A schedule is off", problem, "warning")
    if reading.error:
        yield Alert(
            "Prefect's records cannot be read", reading.error if is_admin else "", "warning"
        )
