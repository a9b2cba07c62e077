"""Prefect's run records, read in the background so that a slow server cannot delay a page."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass

from logitflow.errors import LogitflowError
from logitflow.orchestration.run_records import RunRecords, read_run_records

_TIMEOUT_SECONDS = 0.1
_MAX_AGE_SECONDS = 30  # of a reading that stands in for a late one


@dataclass(frozen=True)
class RunReading:
    records: RunRecords | None  # None if they could not be read, or not in time
    error: str = ""


class RunCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._futures: dict[str, Future[None]] = {}
        self._readings: dict[str, tuple[float, RunReading]] = {}

    def read_records(self, dataset_names: Sequence[str]) -> dict[str, RunReading]:
        """Start a read for each dataset that has none in progress, and wait briefly for all."""
        with self._lock:
            for name in dataset_names:
                if name not in self._futures or self._futures[name].done():
                    future = self._futures[name] = Future()
                    # An executor would wait at exit for a read that hangs.
                    threading.Thread(target=self._read, args=[name, future], daemon=True).start()
        wait([self._futures[name] for name in dataset_names], _TIMEOUT_SECONDS)
        min_time = time.monotonic() - _MAX_AGE_SECONDS
        recent = {name: each for name, (at, each) in self._readings.copy().items() if at > min_time}
        return {name: recent.get(name, RunReading(None)) for name in dataset_names}

    def _read(self, name: str, future: Future[None]) -> None:
        try:
            reading = RunReading(read_run_records(name))
        except Exception as error:
            message = str(error) if isinstance(error, LogitflowError) else type(error).__name__
            reading = RunReading(None, message)
        self._readings[name] = time.monotonic(), reading
        future.set_result(None)
