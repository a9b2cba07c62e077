"""Micro-batching of small requests, since scoring 100 cases costs little more than scoring one."""

import asyncio
from itertools import batched, islice
from typing import Any, NamedTuple

from logitflow.api import LiveModel
from logitflow.io.raw_table import MAX_SUGGESTION_COUNT

MAX_BATCHED_CASE_COUNT = 5  # in one request

# A batch stays within MAX_SUGGESTION_COUNT cases, beyond which one's errors affect another's notes.
_MAX_REQUESTS_PER_BATCH = min(32, MAX_SUGGESTION_COUNT // MAX_BATCHED_CASE_COUNT)


class _PendingRequest(NamedTuple):
    cases: list[Any]
    future: asyncio.Future[list[Any]]


class RequestBatcher:
    """Adds no delay: a batch is the requests that arrived while the previous one was scored."""

    def __init__(self) -> None:
        self._pending: dict[LiveModel, list[_PendingRequest]] = {}

    def submit_cases(self, live_model: LiveModel, cases: list[Any]) -> asyncio.Future[list[Any]]:
        """Return a future of `predict_records(live_model, cases)`."""
        loop = asyncio.get_running_loop()
        if live_model not in self._pending:
            loop.call_soon(self._score_pending, live_model)
        future = loop.create_future()
        self._pending.setdefault(live_model, []).append(_PendingRequest(cases, future))
        return future

    def _score_pending(self, live_model: LiveModel) -> None:
        pending = self._pending.pop(live_model)
        active = [request for request in pending if not request.future.cancelled()]
        for batch in batched(active, _MAX_REQUESTS_PER_BATCH, strict=False):
            cases = [case for request in batch for case in request.cases]
            try:
                records = iter(predict_records(live_model, cases))
            except Exception as error:
                for request in batch:
                    request.future.set_exception(error)
                continue
            for request in batch:
                request.future.set_result(list(islice(records, len(request.cases))))


def predict_records(live_model: LiveModel, cases: list[Any]) -> list[Any]:
    """Return each case's prediction, as the API's JSON object."""
    return live_model.formatter.format_records(live_model.score(cases))
