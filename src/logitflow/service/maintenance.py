"""The maintenance that `serve` performs in the background."""

import logging
import math
import time
from typing import NoReturn

from prefect import get_client
from prefect.client.schemas.objects import FlowRun

from logitflow.errors import LogitflowError
from logitflow.orchestration.prefect_internals import share_client
from logitflow.orchestration.runs import find_runs, is_schedule_disabled, redact_run
from logitflow.orchestration.sync import list_synced_directories, sync_dataset
from logitflow.service.database import check_database_integrity, trim_home
from logitflow.service.deployments import DeploymentPlan
from logitflow.service.follow_ups import ScoringFollowUps
from logitflow.service.recovery import (
    crash_killed_command_runs,
    release_queued_runs,
    schedule_upcoming_runs,
)
from logitflow.service.store_watcher import StoreWatcher
from logitflow.store.versions import VersionStore

_POLL_INTERVAL_SECONDS = 5
_WATCH_INTERVAL_SECONDS = 0.5
_TRIM_INTERVAL_SECONDS = 60
_REFRESH_INTERVAL_SECONDS = 3600

_logger = logging.getLogger("logitflow")


def run_maintenance_loop(plan: DeploymentPlan) -> NoReturn:
    previous_state, follow_ups = None, ScoringFollowUps(plan)
    last_trim_time, last_refresh_time = time.monotonic(), -math.inf
    watcher = StoreWatcher()
    with share_client():
        while True:
            try:
                crash_killed_command_runs()
                release_queued_runs()
                follow_ups.start_due_runs()
                # These may have ended before redacting their parameters or updating the status.
                aborted_runs = find_runs(["CRASHED", "CANCELLED", "FAILED"], limit=10)
                state = [run.id for run in aborted_runs], _list_stopped_deployments()
                now = time.monotonic()
                is_stale = now - last_refresh_time > _REFRESH_INTERVAL_SECONDS
                if is_stale or state != previous_state:
                    _refresh_records(plan, aborted_runs)
                    previous_state, last_refresh_time = state, now
                if now - last_trim_time > _TRIM_INTERVAL_SECONDS:
                    trim_home()
                    last_trim_time = now
                _watch_stores(watcher, plan)
            except Exception as error:  # the server is restarting, or the store is corrupt
                _logger.debug("Maintenance failed: %s", error)
                _log_database_failure()
                time.sleep(_POLL_INTERVAL_SECONDS)


def _watch_stores(watcher: StoreWatcher, plan: DeploymentPlan) -> None:
    """Watch the planned datasets and those that commands have run, until the next poll is due."""
    planned_directories = [plan.store.resolve() / name for name in plan.dataset_names]
    directories = dict.fromkeys(planned_directories + list_synced_directories())
    for _ in range(int(_POLL_INTERVAL_SECONDS / _WATCH_INTERVAL_SECONDS)):
        watcher.sync_changed(directories)
        time.sleep(_WATCH_INTERVAL_SECONDS)


def _list_stopped_deployments() -> list[str]:
    deployments = get_client(sync_client=True).read_deployments()
    return [each.name for each in deployments if each.paused or is_schedule_disabled(each)]


def _refresh_records(plan: DeploymentPlan, aborted_runs: list[FlowRun]) -> None:
    client = get_client(sync_client=True)
    for run in aborted_runs:
        redact_run(run)
    # Runs that were scheduled under a wrong clock would keep the scheduler from adding others.
    for deployment in client.read_deployments():
        schedule_upcoming_runs(client, deployment)
    for dataset_name in plan.dataset_names:
        sync_dataset(VersionStore(plan.store, dataset_name))


def _log_database_failure() -> None:
    try:
        check_database_integrity()
    except LogitflowError as error:
        _logger.error("Nothing can be retrained. %s", error)
        time.sleep(_TRIM_INTERVAL_SECONDS)
