"""A dataset's status, for `logitflow status`, the app and the status artifact."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from logitflow.errors import LogitflowError, StoreError
from logitflow.model.compilation import is_interpreted
from logitflow.monitoring.active_alarm import is_alarm_active
from logitflow.orchestration.outcomes import RunOutcome
from logitflow.orchestration.run_overview import RunOverview, RunSummary, build_run_overview
from logitflow.orchestration.run_records import RunRecords, read_run_records
from logitflow.scoring.served_model import check_model_is_finite
from logitflow.store.history import HistoryEntry, find_last_decision, find_pin, list_waiting_ids
from logitflow.store.records import MonitorRecord
from logitflow.store.version import Version
from logitflow.store.versions import VersionStore
from logitflow.text import format_count

_SUCCESSFUL_OUTCOMES = (RunOutcome.PROMOTED, RunOutcome.UNCHANGED, RunOutcome.WAITING)


@dataclass(frozen=True)
class DatasetStatus:
    live: Version | None
    manual_entry: HistoryEntry | None  # the latest decision, if it is manual and is not `pin`
    hold_entry: HistoryEntry | None  # the latest decision, if it is a hold that is still open
    pin: HistoryEntry | None
    waiting_id: str | None  # of the newest waiting version
    runs: RunOverview
    last_monitor_run: tuple[MonitorRecord, Path] | None
    has_active_alarm: bool  # that run's alarm affects the live version's predictions
    schedule_problems: list[str]  # also in `problems`
    problems: list[str]  # any of them makes `logitflow status` exit with 1
    has_worker: bool  # `logitflow serve` is running, or the server is external


def read_status(
    store: VersionStore, records: RunRecords | None = None, must_score: bool = False
) -> DatasetStatus:
    """Read the status from the store and from Prefect's records of the dataset's runs.

    `read_status(store)` needs no setup, no running server and no import of Prefect. It is the same
    call under `serve` and standalone, from any thread. It reads the database in LOGITFLOW_HOME, or
    else the user's own API, which may block for some seconds if that is down.

    Args:
        store: The dataset's store. If no version is live or intact, `problems[0]` says why.
        records: By default they are read here, and a failure to read them is one of `problems`.
        must_score: Also load the live model, and test that it gives a finite score.
    """
    problems = []
    live = None
    history: list[HistoryEntry] = []
    try:
        history = store.read_history()
        version = store.get_version()
        version.verify()
        if must_score:
            with is_interpreted.set(True):  # loading numba would take longer than all the rest
                check_model_is_finite(version.model)
        live = version
    except StoreError as error:
        problems.append(str(error))

    try:
        records = records or read_run_records(store.name)
    except LogitflowError as error:
        records = RunRecords()
        problems.append(str(error))
    runs = build_run_overview(records, store)

    latest_entry, pin = find_last_decision(history), find_pin(history)
    manual_entry = latest_entry if latest_entry and latest_entry.is_manual else None
    hold_entry = latest_entry if _is_open_hold(latest_entry, runs.last_run, store) else None
    waiting_ids = [id_ for id_ in list_waiting_ids(history) if _has_version(store, id_)]
    if runs.last_run and _needs_attention(runs.last_run, manual_entry):
        problems.append(f"The last run: {runs.last_run.result}. {runs.last_run.message}")
    if hold_entry and not runs.last_run:
        problems.append(f"Version {hold_entry.version} is held. {hold_entry.reason}")
    schedule_problems = list(_find_schedule_problems(records, store.name))
    problems += schedule_problems
    if runs.last_check and runs.last_check.result.is_error:
        problems.append(f"The last monitor run {runs.last_check.result}. {runs.last_check.message}")
    if runs.last_score and runs.last_score.result.is_error:
        problems.append(f"The last scoring run {runs.last_score.result}. {runs.last_score.message}")
    if runs.overdue:
        problems.append("A scheduled run is overdue.")
    last_monitor_run = store.get_last_monitor_run()
    has_active_alarm = False
    if live and last_monitor_run and is_alarm_active(last_monitor_run[0], live, history):
        record, has_active_alarm = last_monitor_run[0], True
        problems.append(
            f"A drift alarm against {record.version} affects predictions. {record.reason}"
        )
    return DatasetStatus(
        live=live,
        manual_entry=None if manual_entry is pin else manual_entry,
        hold_entry=hold_entry,
        pin=pin,
        waiting_id=max(waiting_ids, default=None),
        runs=runs,
        last_monitor_run=last_monitor_run,
        has_active_alarm=has_active_alarm,
        schedule_problems=schedule_problems,
        problems=problems,
        has_worker=records.has_worker,
    )


def compute_entry_age(entry: HistoryEntry) -> timedelta:
    return max(datetime.now(UTC) - datetime.fromisoformat(entry.time), timedelta())


def format_entry_age(entry: HistoryEntry) -> str:
    age = compute_entry_age(entry)
    if age.days:
        return format_count(age.days, "day")
    hour_count = age // timedelta(hours=1)
    return format_count(hour_count, "hour") if hour_count else "less than an hour"


def _is_open_hold(
    entry: HistoryEntry | None, last_run: RunSummary | None, store: VersionStore
) -> bool:
    """Return True for a hold, unless a later run succeeded on other data or it was pruned."""
    if not entry or entry.action != "held" or not _has_version(store, entry.version):
        return False
    if last_run and last_run.time and last_run.result in _SUCCESSFUL_OUTCOMES:
        return last_run.time < datetime.fromisoformat(entry.time)
    return True


def _has_version(store: VersionStore, version_id: str) -> bool:
    return (store.directory / "versions" / version_id).is_dir()


def _needs_attention(run: RunSummary, manual_entry: HistoryEntry | None) -> bool:
    """Return True if `run` did not succeed. A later promotion or rollback resolves a hold."""
    if run.result == RunOutcome.HELD and manual_entry and run.time:
        return datetime.fromisoformat(manual_entry.time) < run.time
    return run.result not in _SUCCESSFUL_OUTCOMES


def _find_schedule_problems(records: RunRecords, dataset_name: str) -> Iterator[str]:
    for name, consequence in (
        (dataset_name, "nothing is retrained"),
        (f"{dataset_name}-monitor", "drift is not checked"),
        (f"{dataset_name}-score", "nothing is scored"),
    ):
        for deployment in (each for each in records.deployments if each.name == name):
            if deployment.is_paused:
                yield f"The deployment {name} is paused, so {consequence}."
            elif deployment.is_schedule_disabled:
                yield f"The schedule of {name} is switched off, so {consequence}."
