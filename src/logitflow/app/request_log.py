"""Logging the API's predictions, for the datasets that set `log_requests`.

A request only adds references to a queue. A background thread does all parsing and writing.
"""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from logitflow.api import LiveModel
from logitflow.batch.log_entries import build_log_entries
from logitflow.data.linkage.fingerprints import MISSING_ID
from logitflow.errors import LogitflowError
from logitflow.io.raw_table import RawTable
from logitflow.io.readers.records import read_records
from logitflow.stats.arrays import FloatArray
from logitflow.store.log_settings import delete_expired_entries, read_log_settings
from logitflow.store.prediction_log import LogEntries, PredictionLog
from logitflow.store.versions import list_dataset_names

_FLUSH_INTERVAL_SECONDS = 2
_EXPIRY_INTERVAL_SECONDS = 3600
_MAX_QUEUED_VALUE_COUNT = 5_000_000  # a later request is not logged until the queue is flushed

_logger = logging.getLogger("logitflow")


@dataclass(frozen=True, slots=True)
class _Request:
    live_model: LiveModel
    timestamp: float
    cases: Sequence[Any] | RawTable
    predictions: Any  # the API's objects for `cases`, or a table's probabilities


class RequestLog:
    def __init__(self, store_directory: Path) -> None:
        self._store_directory = store_directory
        self._queue = deque[_Request]()
        self._queued_value_count = self._dropped_count = 0
        self._enabled_names: set[str] = set()
        self._flush_lock = threading.Lock()
        self._last_errors: dict[str, str] = {}

    def start(self) -> None:
        self.reload_settings()
        threading.Thread(target=self._flush_periodically, daemon=True).start()

    def add_cases(
        self, live_model: LiveModel, cases: Sequence[Any], records: Sequence[Any]
    ) -> None:
        """Queue the JSON `cases` of a request, and the `records` of its response."""
        if self._enabled_names:
            self._enqueue(live_model, cases, records, len(live_model.feature_names))

    def add_table(self, live_model: LiveModel, table: RawTable, probabilities: FloatArray) -> None:
        """Queue an uploaded file's rows."""
        if self._enabled_names:
            self._enqueue(live_model, table, probabilities, len(table.columns))

    def flush(self) -> None:
        """Write what is queued. A failure loses those entries, and is reported in the app's log."""
        with self._flush_lock:
            requests_by_model = defaultdict[LiveModel, list[_Request]](list)
            self._queued_value_count = 0
            for _ in range(len(self._queue)):
                request = self._queue.popleft()
                requests_by_model[request.live_model].append(request)
            for live_model, requests in requests_by_model.items():
                self._call_safely(live_model.model.spec.name, _append_requests, requests)
            if self._dropped_count:
                _logger.warning(
                    "The queue was full: %s predictions not logged", self._dropped_count
                )
                self._dropped_count = 0

    def _enqueue(self, live_model: LiveModel, cases: Any, predictions: Any, width: int) -> None:
        if live_model.model.spec.name not in self._enabled_names:
            return
        if self._queued_value_count > _MAX_QUEUED_VALUE_COUNT:
            self._dropped_count += len(predictions)
            return
        self._queued_value_count += len(predictions) * width
        self._queue.append(_Request(live_model, time.time(), cases, predictions))

    def _flush_periodically(self) -> NoReturn:
        next_expiry_time = 0.0
        while True:
            time.sleep(_FLUSH_INTERVAL_SECONDS)
            self.flush()
            self.reload_settings()
            if time.monotonic() > next_expiry_time:
                next_expiry_time = time.monotonic() + _EXPIRY_INTERVAL_SECONDS
                for name in self._enabled_names:
                    self._call_safely(name, delete_expired_entries)

    def reload_settings(self) -> None:
        names = list_dataset_names(self._store_directory)
        settings = {name: self._call_safely(name, read_log_settings) for name in names}
        self._enabled_names = {n for n, each in settings.items() if each and each.log_requests}

    def _call_safely(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` with the dataset's log. Report each new error once, without any data."""
        try:
            return function(PredictionLog(self._store_directory / name), *arguments)
        except PermissionError:  # this account may read only the versions, and not the settings
            return None
        except Exception as error:
            message = str(error) if isinstance(error, LogitflowError) else type(error).__name__
            if self._last_errors.get(name) != message:
                _logger.warning("%s: predictions are not being logged. %s", name, message)
            self._last_errors[name] = message
            return None


def _append_requests(log: PredictionLog, requests: Sequence[_Request]) -> None:
    """Log the requests to one model. The JSON requests of each second are parsed together."""
    live_model = requests[0].live_model
    spec, entries = live_model.model.spec, list[LogEntries]()
    requests_by_second = defaultdict[int, list[_Request]](list)
    for request in requests:
        if isinstance(request.cases, RawTable):
            scored_at = datetime.fromtimestamp(request.timestamp, UTC)
            entries.append(build_log_entries(request.cases, spec, request.predictions, scored_at))
        else:
            requests_by_second[int(request.timestamp)].append(request)
    entries += map(_build_case_entries, requests_by_second.values())
    entries = [item for item in entries if (item.id_hashes != MISSING_ID).any()]
    if entries:
        log.append_requests(live_model.version, sorted(entries, key=lambda item: item.scored_at))


def _build_case_entries(requests: Sequence[_Request]) -> LogEntries:
    live_model = requests[0].live_model
    spec, options = live_model.model.spec, live_model.read_options
    find_column_name = cache(options.find_column_name)
    logged_names = set(map(find_column_name, [*spec.id, spec.time, spec.target.column])) - {None}
    rows, probabilities = [], []
    for request in requests:
        for case, record in zip(request.cases, request.predictions, strict=True):  # type: ignore[arg-type]
            items = case.items() if isinstance(case, Mapping) else ()
            rows.append({key: v for key, v in items if find_column_name(key) in logged_names})
            probabilities.append(record["probability"])
    table = replace(read_records("the cases", rows, options), row_errors={})
    scored_at = datetime.fromtimestamp(requests[0].timestamp, UTC)
    return build_log_entries(table, spec, np.array(probabilities, dtype=float), scored_at)
