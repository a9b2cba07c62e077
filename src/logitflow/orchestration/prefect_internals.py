"""Apart from `prefect_event_delivery`, every use of Prefect's non-public Python API.

Each has the reason that it is needed, and Prefect is pinned to one minor version for them. The
imports are lazy because a process needs few, and must set its environment before importing Prefect.
"""

import logging
from contextlib import AbstractContextManager
from typing import Any

lazy from prefect.context import SyncClientContext, TagsContext, refresh_global_settings_context
lazy from prefect.events.worker import EventsWorker
lazy from prefect.logging.configuration import setup_logging
lazy from prefect.logging.handlers import APILogWorker
lazy from prefect.server.api.server import create_app
lazy from prefect.utilities.engine import collect_task_run_inputs_sync

_FINAL_STATE_LOGGERS = ("_report_run_finished", "log_finished_message")
_PROGRESS_LOGGERS = ("initialize_run", "setup_run_context", "call_hooks")


def reload_settings() -> None:
    """Apply the current environment. Prefect otherwise reads it only once, on import."""
    refresh_global_settings_context()
    setup_logging()


def flush_events(timeout_seconds: float) -> None:
    """Send the queued events, which include task runs. No public function waits for them."""
    EventsWorker.drain_all(timeout=timeout_seconds)


def flush_logs(timeout_seconds: float) -> None:
    """Send the queued log records. The public `APILogHandler.flush` waits only 5 s."""
    APILogWorker.drain_all(timeout=timeout_seconds)


def exclude_tag(tag: str) -> AbstractContextManager[Any]:
    """Return a context in which new task runs do not inherit `tag`. `prefect.tags` only adds."""
    return TagsContext(current_tags=TagsContext.get().current_tags - {tag})


def share_client() -> AbstractContextManager[Any]:
    """Return a context in which `get_client` reuses one client. Each new one retains 1 MB."""
    return SyncClientContext.get_or_create()


def find_upstream_task_runs(argument: Any) -> Any:
    """Return the task runs that produced `argument`, which a scattered copy does not reveal."""
    return collect_task_run_inputs_sync(argument)


def is_routine_log_record(record: logging.LogRecord) -> bool:
    """Return True if an engine logged `record` only to announce a run, a hook or a final state.

    The engines share the run's logger, so a log level cannot separate their records from ours.
    """
    if record.module not in ("flow_engine", "task_engine"):
        return False
    is_progress = record.funcName in _PROGRESS_LOGGERS and record.levelno <= logging.INFO
    return is_progress or record.funcName in _FINAL_STATE_LOGGERS


def create_server_app(with_ui: bool) -> Any:
    """Return the server's ASGI app. `prefect server start` cannot use an inherited socket."""
    return create_app(ephemeral=not with_ui)
