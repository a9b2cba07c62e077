"""The step that fetches the sources, with retries."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect import State

from logitflow.errors import DownloadError
from logitflow.io.sources.fetching import RETRY_DELAYS_SECONDS, fetch_sources
from logitflow.io.sources.locations import SourceLocation
from logitflow.io.sources.snapshot import SourceSnapshot
from logitflow.orchestration.steps import is_in_run, log_info, step
from logitflow.text import format_list

QUIET_SECONDS = 1  # for which a local file must stay unmodified


def _is_transient_failure(task: Any, task_run: Any, state: State[Any]) -> bool:
    error = state.result(raise_on_failure=False)
    return isinstance(error, DownloadError) and error.transient


RETRY_OPTIONS: dict[str, Any] = {
    "retries": len(RETRY_DELAYS_SECONDS),
    "retry_delay_seconds": RETRY_DELAYS_SECONDS,
    "retry_condition_fn": _is_transient_failure,
}


@contextmanager
def report_transient_errors() -> Iterator[None]:
    """Log an error that will be retried, and wait for as long as its server asked."""
    try:
        yield
    except DownloadError as error:
        if error.transient:
            log_info(f"An attempt failed: {error}")
            time.sleep(error.retry_after_seconds)
        raise


@step("download", **RETRY_OPTIONS)
def download_sources(
    locations: Sequence[SourceLocation], base_directory: Path, checksums: Mapping[str, str]
) -> list[SourceSnapshot]:
    min_age_seconds = QUIET_SECONDS if is_in_run() else 0
    with report_transient_errors():
        sources = fetch_sources(locations, base_directory, checksums, min_age_seconds)
    log_info(f"Fetched {format_list(source.name for source in sources)}")
    return sources
