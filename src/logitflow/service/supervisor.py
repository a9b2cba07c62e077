"""`logitflow serve`: supervising a Prefect server, its worker and the app."""

import gc
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import NoReturn

import httpx

from logitflow.errors import LogitflowError
from logitflow.orchestration.home import find_service_url, get_home_directory, hold_lock
from logitflow.orchestration.identifiers import build_dataset_key
from logitflow.orchestration.links import build_artifact_url, save_dashboard_url
from logitflow.orchestration.runs import find_next_scheduled_time
from logitflow.orchestration.sync import sync_dataset
from logitflow.service.app import supervise_app
from logitflow.service.connection import wait_for_server
from logitflow.service.database import check_free_space
from logitflow.service.deployments import DeploymentPlan, validate_schedule
from logitflow.service.home import read_password
from logitflow.service.maintenance import run_maintenance_loop
from logitflow.service.processes import (
    POLL_SECONDS,
    ChildProcess,
    bind_listener_with_retries,
    format_listener_url,
    run_with_restarts,
)
from logitflow.service.recovery import crash_orphaned_runs, resume_deployments
from logitflow.service.settings import apply_settings, configure_managed_server
from logitflow.store.versions import VersionStore

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_MAX_RESTART_COUNT = 5
_DEFAULT_GC_THRESHOLDS = (2000, 10, 10)


@dataclass(frozen=True)
class DatasetLinks:
    """A dataset's next run and artifact URLs. `serve --json` prints them under these names."""

    next_run: datetime | None
    status: str
    report: str


# It receives the UI's URL, the app's URL, and each dataset's links by name.
type ReadyCallback = Callable[[str, str | None, dict[str, DatasetLinks]], None]


def run_service(plan: DeploymentPlan, port: int, app_port: int, on_ready: ReadyCallback) -> None:
    """Run until interrupted. If the server or the worker exits, both are restarted."""
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, _interrupt_once)
    gc.set_threshold(*_DEFAULT_GC_THRESHOLDS)  # the CLI's higher ones suit only a short process
    check_free_space()
    with (
        _register_service(port) as listener,
        supervise_app(plan.store, plan.dataset_names, app_port) as app_url,
    ):
        save_dashboard_url(app_url)
        validate_schedule(plan)
        url = format_listener_url(listener)
        is_first_start = True

        def run_until_exit() -> ChildProcess:
            nonlocal is_first_start
            with _start_server(listener) as server:
                resume_deployments(plan, redeploy=is_first_start)
                if is_first_start:
                    stores = [VersionStore(plan.store, name) for name in plan.dataset_names]
                    on_ready(
                        url, app_url, {each.name: _publish_links(url, each) for each in stores}
                    )
                    threading.Thread(target=run_maintenance_loop, args=[plan], daemon=True).start()
                    is_first_start = False
                try:
                    return _run_worker(server, plan.work_pool_name)
                except KeyboardInterrupt:
                    if server.is_alive:
                        crash_orphaned_runs("the service was stopped")
                    raise

        run_with_restarts(run_until_exit, threading.Event(), _MAX_RESTART_COUNT)


def _publish_links(url: str, store: VersionStore) -> DatasetLinks:
    """Bring the dataset's artifacts up to date, and return their URLs."""
    status_url = build_artifact_url(sync_dataset(store).id)
    report_url = f"{url}/v2/artifacts/key/{build_dataset_key(store.name)}-report"
    return DatasetLinks(find_next_scheduled_time(store.name), status_url, report_url)


def _interrupt_once(*_: object) -> NoReturn:
    """Raise KeyboardInterrupt, and ignore later signals, which would interrupt the shutdown."""
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: None)
    raise KeyboardInterrupt


def _run_worker(server: ChildProcess, work_pool_name: str) -> ChildProcess:
    """Run a worker until it or `server` exits, and return the one that exited."""
    worker = ChildProcess("worker", work_pool_name)
    try:
        while server.is_alive and worker.is_alive:
            time.sleep(POLL_SECONDS)
        return worker if server.is_alive else server
    finally:
        worker.stop()


@contextmanager
def _register_service(port: int) -> Iterator[socket.socket]:
    """Become the home's only service, bind `port`, and publish its URL for other commands."""
    with hold_lock("service", blocking=False) as is_acquired:
        if not is_acquired:
            raise LogitflowError(
                f"`logitflow serve` is already running at {find_service_url() or 'this home'}. "
                "Stop it, and name all the datasets in one command."
            )
        with bind_listener_with_retries(port, "--port") as listener:
            configure_managed_server(format_listener_url(listener), read_password())
            apply_settings()
            (get_home_directory() / "address").write_text(format_listener_url(listener))
            with hold_lock("address"):
                yield listener


@contextmanager
def _start_server(listener: socket.socket) -> Iterator[ChildProcess]:
    server = ChildProcess("server", "--ui", listener=listener)
    try:
        wait_for_server(server, format_listener_url(listener))
        yield server
    except httpx.HTTPError:
        raise server.build_exit_error() from None
    finally:
        server.stop()
