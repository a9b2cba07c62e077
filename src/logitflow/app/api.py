"""The API's endpoints, which score JSON cases or an uploaded file."""

import asyncio
import io
import json
from codecs import BOM_UTF8
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote

from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from logitflow.api import LiveModel
from logitflow.app.batching import MAX_BATCHED_CASE_COUNT, RequestBatcher, predict_records
from logitflow.app.messages import build_json_response, read_body
from logitflow.app.models import LiveModels
from logitflow.app.request_log import RequestLog
from logitflow.io.readers.dispatch import read_content
from logitflow.io.writers.files import write_csv
from logitflow.io.writers.xlsx import write_xlsx
from logitflow.schemas.limits import MAX_REQUEST_BYTES, MAX_REQUEST_ROW_COUNT, is_reading_upload
from logitflow.scoring.output import append_predictions
from logitflow.scoring.predictions import FlagCode
lazy from logitflow.app.openapi import build_openapi_document

_MAX_EVENT_LOOP_BYTES = 2**15  # a smaller body is scored faster than a thread could take it over
_THREAD_COUNT = 2  # each may hold a large table in memory
_MAX_WARNINGS_LENGTH = 400
_XLSX_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


class ApiEndpoints:
    def __init__(self, models: LiveModels) -> None:
        self._models = models
        self._batcher = RequestBatcher()
        self._executor = ThreadPoolExecutor(_THREAD_COUNT)

    async def get_health(self, _: Request) -> Response:
        """Return the status without dataset names, since this endpoint needs no token."""
        if not self._models.loaded:
            return build_json_response({"status": "unavailable"}, 503)
        return build_json_response({"status": "degraded" if self._models.load_errors else "ok"})

    async def get_schema(self, request: Request) -> Response:
        model = self._models[request.path_params["name"]].model
        return await self._run_in_thread(lambda: build_json_response(build_openapi_document(model)))

    async def predict_cases(self, request: Request) -> Response:
        live_model = self._models[request.path_params["name"]]
        body = await read_body(request, MAX_REQUEST_BYTES)

        def build_response(cases: list[Any], records: list[Any] | None = None) -> Response:
            records = predict_records(live_model, cases) if records is None else records
            self._models.request_log.add_cases(live_model, cases, records)
            return build_json_response({"version": live_model.version, "predictions": records})

        if len(body) > _MAX_EVENT_LOOP_BYTES:
            return await self._run_in_thread(lambda: build_response(parse_cases(body)))
        cases = parse_cases(body)
        if len(cases) <= MAX_BATCHED_CASE_COUNT:
            return build_response(cases, await self._batcher.submit_cases(live_model, cases))
        return build_response(cases)

    async def score_file(self, request: Request) -> Response:
        live_model = self._models[request.path_params["name"]]
        body = await read_body(request, MAX_REQUEST_BYTES)
        request_log = self._models.request_log
        return await self._run_in_thread(lambda: _build_scored_file(live_model, body, request_log))

    async def _run_in_thread(self, function: Callable[[], Response]) -> Response:
        return await asyncio.wrap_future(self._executor.submit(function))


def parse_cases(body: bytes) -> list[Any]:
    try:
        content = _parse_json(body.removeprefix(BOM_UTF8))
    except ValueError as error:
        raise HTTPException(400, f"The request is not JSON: {error}.") from None
    cases = content.get("cases") if isinstance(content, dict) and len(content) == 1 else None
    if not isinstance(cases, list):
        raise HTTPException(
            422, 'Send {"cases": [{"column": value, …}, …]}, with that key once, and no other.'
        )
    if len(cases) > MAX_REQUEST_ROW_COUNT:
        raise HTTPException(
            413, f"Send at most {MAX_REQUEST_ROW_COUNT:,} cases in one request; got {len(cases):,}."
        )
    return cases


def _parse_json(body: bytes) -> Any:
    """Parse `body`. A duplicate key gets an object as its value, which later fails validation."""
    content = from_json(body)
    cases = content.get("cases") if isinstance(content, dict) else None
    if not isinstance(cases, list):
        return content
    # Each key has a colon, so if there are no more colons than keys, none was overwritten.
    key_count = len(content) + sum(len(case) for case in cases if isinstance(case, dict))
    if body.count(b":") == key_count:
        return content
    return json.loads(body, object_pairs_hook=_build_object)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values_by_key: dict[str, Any] = {}
    for key, value in pairs:
        values_by_key[key] = {} if key in values_by_key else value
    return values_by_key


def _build_scored_file(live_model: LiveModel, content: bytes, request_log: RequestLog) -> Response:
    """Return the table of `logitflow predict --output`, in a format that the uploader can open."""
    with is_reading_upload.set(True):
        raw_table = read_content("The file", content, live_model.read_options)
    raw_table.require_columns(live_model.model.spec.features)
    predictions = live_model.scorer.score(raw_table)
    table = append_predictions(raw_table, live_model.formatter.format_flat(predictions))
    output = io.BytesIO()
    # A spreadsheet program that writes semicolon-separated files cannot read comma-separated ones.
    if raw_table.is_workbook or raw_table.separator == ";":
        extension, media_type = "xlsx", _XLSX_MEDIA_TYPE
        write_xlsx(table, output)
    else:
        extension, media_type = "csv", "text/csv"
        if content.startswith(BOM_UTF8):
            output.write(BOM_UTF8)
        write_csv(table, output)
    headers = {
        "Content-Disposition": f"attachment; filename=scores.{extension}",
        "Logitflow-Version": live_model.version,
        "Logitflow-Rows": str(len(predictions)),
        "Logitflow-Unscored": str(predictions.unscored_count),
        "Logitflow-Outside": str(predictions.count_flagged_rows(FlagCode.OUT_OF_RANGE)),
        "Logitflow-Remarks": quote(" ".join(raw_table.warnings)[:_MAX_WARNINGS_LENGTH]),
    }
    request_log.add_table(live_model, raw_table, predictions.probabilities)
    return Response(output.getvalue(), 200, headers, media_type)
