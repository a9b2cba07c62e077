"""Terminating a run that hangs, so that it cannot block later runs."""

import contextvars
import faulthandler
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from prefect import State
from prefect.client.schemas.objects import FlowRun

from logitflow.errors import LogitflowError
from logitflow.orchestration.identifiers import COMMAND_TAG, TIMEOUT_VARIABLE
from logitflow.orchestration.prefect_internals import flush_logs
from logitflow.orchestration.runs import force_final_state
from logitflow.schemas.limits import DEFAULT_RUN_TIMEOUT_SECONDS
from logitflow.text import quote_text

_WATCHDOG_DELAY_SECONDS = 60


@contextmanager
def enforce_timeout(run: FlowRun, fail_run: Callable[[str], State[Any]]) -> Iterator[None]:
    """On timeout, end `run` in the state that `fail_run(reason)` returns, and exit the process.

    This applies only to a run that has its own process. Prefect's timeout cannot interrupt a
    database driver that blocks in C. The store stays consistent after any termination.
    """
    if not (run.deployment_id or COMMAND_TAG in run.tags):
        yield
        return
    timeout_seconds = _read_timeout_seconds()

    def terminate_run() -> None:
        reason = (
            f"The run exceeded its timeout of {timeout_seconds:,} s, and was stopped. Check that "
            f"its sources respond, or increase `serve --time-limit` or {TIMEOUT_VARIABLE}."
        )
        try:
            logging.getLogger("logitflow").error(reason)
            force_final_state(run, fail_run(reason))
            flush_logs(timeout_seconds=10)
        finally:
            os._exit(2)  # `sys.exit` would end only the timer's thread

    timer = threading.Timer(timeout_seconds, contextvars.copy_context().run, [terminate_run])
    timer.daemon = True
    timer.start()
    # Unlike the timer, this watchdog does not need the GIL.
    faulthandler.dump_traceback_later(
        timeout_seconds + _WATCHDOG_DELAY_SECONDS, file=sys.__stderr__ or 2, exit=True
    )
    try:
        yield
    finally:
        timer.cancel()
        faulthandler.cancel_dump_traceback_later()


def _read_timeout_seconds() -> int:
    text = os.environ.get(TIMEOUT_VARIABLE) or str(DEFAULT_RUN_TIMEOUT_SECONDS)
    if not text.isdecimal() or int(text) == 0:
        raise LogitflowError(
            f"{TIMEOUT_VARIABLE} must be a positive number of seconds; got {quote_text(text)}."
        )
    return int(text)
