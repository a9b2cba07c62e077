"""A version's or a check's stored report, and a version's exports."""

import re
import tempfile
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from logitflow.api import LiveModel
from logitflow.app.access import check_admin
from logitflow.app.dataset_view import DatasetView
from logitflow.app.rendering import render_html
from logitflow.report.current_status import insert_status_into_html
from logitflow.store.checksums import ChecksummedDirectory
from logitflow.text import format_list, quote_text

SQL_DIALECTS = "postgres", "sqlite", "duckdb", "snowflake", "bigquery", "tsql"
SCORECARD_FORMATS = "html", "xlsx", "csv"


def get_report(request: Request) -> Response:
    dataset = DatasetView(request)
    kind, report_id = request.path_params["kind"], request.path_params["id"]
    if kind not in ("versions", "monitor") or report_id not in dataset.store.list_ids(kind):
        raise HTTPException(404, "There is no such report. It may have been pruned.")
    directory = ChecksummedDirectory(dataset.store.directory / kind / report_id)
    if "report.html" not in directory.file_names:
        raise HTTPException(404, f"{report_id} was stored without a report.")
    html = directory.read_file("report.html").decode()
    status = dataset.get_status(report_id) if kind == "versions" else None
    navigation = render_html(request, "report-navigation.html", dataset=dataset, status=status)
    return HTMLResponse(insert_status_into_html(html, status, navigation))


def get_export(request: Request) -> Response:
    """An export is the whole model, with its private levels, so it needs the admin token."""
    check_admin(request)
    dataset, query = DatasetView(request), request.query_params
    version = dataset.get_version(request.path_params["id"])
    model, extension = LiveModel(version.model), query.get("format", "")
    if extension == "sql":
        sql = model.export_sql(query.get("table") or "cases", query.get("dialect", "sqlite"))
        content = sql.encode()
    elif extension == "onnx":
        content = model.export_onnx().SerializeToString()
    elif extension in SCORECARD_FORMATS:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"scorecard.{extension}")
            model.export_scorecard().save(path)
            content = path.read_bytes()
    else:
        choices = format_list(["sql", "onnx", *SCORECARD_FORMATS], "or")
        raise HTTPException(422, f"format must be {choices}; got {quote_text(extension)}.")
    file_name = f"{re.sub(r'[^A-Za-z0-9-]', '_', dataset.name)}-{version.id}.{extension}"
    headers = {"Content-Disposition": f"attachment; filename={file_name}"}
    return Response(content, 200, headers, "application/octet-stream")
