"""The `step` decorator, which makes a function a Prefect task, and the log of a run."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from prefect.utilities.annotations import opaque

from logitflow.errors import DownloadError, LogitflowError
from logitflow.orchestration.identifiers import FLOW_PREFIX
from logitflow.orchestration.parameters import redact_message
from logitflow.orchestration.prefect_internals import is_routine_log_record
from logitflow.orchestration.privacy import call_with_redaction, redact_data


class Step[**Parameters, Result]:
    """A callable that runs `task` inside a flow run, and only its function outside one."""

    def __init__(self, function: Callable[Parameters, Result], **task_options: Any) -> None:
        @wraps(function)
        def run_task(*args: Any, **kwargs: Any) -> Result:
            try:
                return call_with_redaction(function, *args, **kwargs)
            except (LogitflowError, OSError, MemoryError) as error:
                _log_failure(error)
                raise

        self._function = function
        self.task: Any = Task(run_task, **task_options)

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if not is_in_run():
            return self._function(*args, **kwargs)
        return self.task(*map(_make_opaque, args), **kwargs)


def step[**Parameters, Result](
    name: str, **task_options: Any
) -> Callable[[Callable[Parameters, Result]], Step[Parameters, Result]]:
    """Return a decorator that defines a step, which the Prefect UI shows as `name`."""
    # Caching would hash the training data, and persisting would write its rows to disk.
    task_options |= {"name": name, "cache_policy": NO_CACHE, "persist_result": False}
    task_options.setdefault("task_run_name", name)
    return lambda function: Step(function, **task_options)


def is_in_run() -> bool:
    return bool(FlowRunContext.get() or TaskRunContext.get())


def log_info(message: str) -> None:
    """Log to the `logitflow` logger, and with its data masked to the current Prefect run."""
    if is_in_run():
        get_run_logger().info(redact_data(message))
    logging.getLogger("logitflow").info(message)


def _log_failure(error: Exception) -> None:
    """Log `error` to the task run, whose page would otherwise not say why it failed."""
    is_logged = isinstance(error, DownloadError) and error.transient  # as a failed attempt
    if is_logged or not is_in_run():
        return
    context = FlowRunContext.get()
    parameters = context.parameters if context else None
    get_run_logger().error(redact_message(str(error), parameters or {}))


def _make_opaque(argument: Any) -> Any:
    """Stop Prefect from traversing `argument`. It still records which task produced it."""
    return list(map(opaque, argument)) if isinstance(argument, list) else opaque(argument)


def _should_emit(record: logging.LogRecord) -> bool:
    """Drop the tracebacks of invalid input, and Prefect's routine records in logitflow's flows."""
    if isinstance(record.exc_info, tuple) and isinstance(record.exc_info[1], LogitflowError):
        return False  # the run's final message reports the error
    context = FlowRunContext.get()
    current_flow_name = context.flow.name if context and context.flow else ""
    flow_name = getattr(record, "flow_name", current_flow_name)
    return not (flow_name.startswith(FLOW_PREFIX) and is_routine_log_record(record))


for _logger_name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger_name).addFilter(_should_emit)
