"""Connecting to a Dask cluster, and checking that its workers can train or score."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib import metadata
from typing import Any, Literal

from prefect.settings import get_current_settings
lazy from distributed import KilledWorker
lazy from prefect_dask.task_runners import DaskTaskRunner

from logitflow.errors import LogitflowError, build_missing_extra_error

_TIMEOUT_SECONDS = 30
_MEMORY_NEEDS = {"train": "all of the training data", "score": "a chunk of rows, about 1 GB"}


@contextmanager
def connect_cluster(
    address: str, max_worker_count: int, action: Literal["train", "score"] = "train"
) -> Iterator[Any]:
    """Yield a task runner for the scheduler at `address`, or for a new cluster if it is "local"."""
    try:
        if address == "local":
            runner = DaskTaskRunner(cluster_kwargs=_build_local_cluster_options(max_worker_count))
        else:
            runner = DaskTaskRunner(address=address, client_kwargs={"timeout": _TIMEOUT_SECONDS})
    except ImportError:
        raise build_missing_extra_error("--dask", "dask") from None
    with runner:
        try:
            runner.client.wait_for_workers(1, timeout=_TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise LogitflowError(
                f"No Dask worker responds at {address} ({error}). Check the address and the "
                "cluster."
            ) from None
        check_worker = _build_worker_check(needs_api=action == "train")
        for problem in runner.client.run(check_worker, on_error="return").values():
            if problem:
                raise LogitflowError(f"A Dask worker cannot {action}: {problem}")
        try:
            yield runner
        except (KilledWorker, CancelledError, OSError) as error:
            raise LogitflowError(
                f"The Dask cluster lost its data or its workers ({type(error).__name__}). "
                f"Check that each worker has enough memory for {_MEMORY_NEEDS[action]}."
            ) from error


def _build_local_cluster_options(max_worker_count: int) -> dict[str, Any]:
    return {
        "n_workers": min(os.process_cpu_count() or 1, max_worker_count),
        "threads_per_worker": 1,
        "memory_limit": 0,
        "host": "127.0.0.1",
        "security": True,  # a scheduler executes whatever it receives, so admit only this process
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }


def _build_worker_check(needs_api: bool) -> Callable[[], str]:
    """Return a function that describes a worker's problem, or returns "" if it has none.

    It is a closure so that a worker without logitflow can unpickle it.
    """
    expected_version = metadata.version("logitflow")
    api_url = str(get_current_settings().api.url)

    def check_worker() -> str:
        import httpx  # here, so that a failed import on the worker is reported as its problem

        worker_version = metadata.version("logitflow")
        if worker_version != expected_version:
            return f"it has logitflow {worker_version}, not {expected_version}."
        try:
            if needs_api:
                httpx.get(f"{api_url}/health", timeout=_TIMEOUT_SECONDS)
        except httpx.TransportError:
            return "it cannot reach the Prefect API. Set PREFECT_API_URL to a server that it can."
        return ""

    return check_worker
