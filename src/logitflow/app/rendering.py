"""Rendering the HTML templates, and the filters that format their values."""

import base64
import hashlib
import math
import re
from datetime import UTC, datetime
from functools import partial
from importlib.resources import files
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from logitflow.report.number_formats import format_fixed
from logitflow.text import format_count, format_number, format_percent

_SCRIPTS = {
    name: files("logitflow.app.templates").joinpath(f"{name}.js").read_text("utf-8")
    for name in ("page", "form")
}
_SCRIPT_SOURCES = " ".join(
    f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
    for script in _SCRIPTS.values()
)
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; script-src {_SCRIPT_SOURCES}; style-src 'unsafe-inline'; "
    "img-src data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
_SECONDS_BY_UNIT = {"day": 86_400, "hour": 3600, "minute": 60}


def render_page(
    request: Request, template_name: str, status_code: int = 200, /, **context: Any
) -> Response:
    return HTMLResponse(render_html(request, template_name, **context), status_code)


def render_html(request: Request, template_name: str, /, **context: Any) -> str:
    template = _templates.get_template(template_name)
    return template.render(root=get_root_url(request), identity=request.auth, **context)


def compile_templates() -> None:
    for name in _templates.list_templates(["html", "css"]):
        _templates.get_template(name)


def get_root_url(request: Request) -> str:
    """Return the app's root relative to the request, which is right under any proxy's prefix."""
    depth = request.scope["raw_path"].partition(b"?")[0].count(b"/") - 1
    return "../" * depth or "./"


def format_dataset_url(request: Request, name: str) -> str:
    return f"{get_root_url(request)}datasets/{quote(name, safe='')}"


def parse_time(value: str | datetime) -> datetime:
    """Return an ISO 8601 time, such as a version's id, in UTC."""
    return (datetime.fromisoformat(value) if isinstance(value, str) else value).astimezone(UTC)


def format_time(value: str | datetime) -> str:
    time = parse_time(value)
    return f"{time.day} {time:%b %Y, %H:%M} UTC"


def format_relative_time(value: str | datetime) -> str:
    seconds = (parse_time(value) - datetime.now(UTC)).total_seconds()
    for unit, unit_seconds in _SECONDS_BY_UNIT.items():
        if abs(seconds) >= unit_seconds:
            duration = format_count(round(abs(seconds) / unit_seconds), unit)
            return f"in {duration}" if seconds > 0 else f"{duration} ago"
    return "now" if seconds > 0 else "just now"


def format_code(message: str) -> Markup:
    """Escape a message, and set its `commands` as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(message))))


def format_name(name: str) -> Markup:
    """Escape a column's name, and let it wrap after an underscore."""
    return Markup(str(escape(name)).replace("_", "_<wbr>"))


def format_metric(value: float | None, decimals: int = 3) -> str:
    return "–" if value is None or math.isnan(value) else format_fixed(value, decimals)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("logitflow.app"),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals["scripts"] = _SCRIPTS
_templates.filters |= {
    "format_code": format_code,
    "format_count": format_count,
    "format_integer": "{:,}".format,
    "format_metric": format_metric,
    "format_name": format_name,
    "format_number": format_number,
    "format_percent": format_percent,
    "format_relative_time": format_relative_time,
    "format_time": format_time,
    "quote_segment": partial(quote, safe=""),
}
