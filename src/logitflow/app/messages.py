"""Reading a request's body and query, and building a JSON response."""

import math
from typing import Any
from urllib.parse import parse_qsl

from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from logitflow.text import quote_text

_MAX_FORM_BYTES = 2**15


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Return the body, or raise 413 once its declared or received size exceeds `max_bytes`."""
    _check_size(int(request.headers.get("content-length", 0)), max_bytes)
    chunks, byte_count = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        byte_count += len(chunk)
        _check_size(byte_count, max_bytes)
    return b"".join(chunks)


async def read_form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await read_body(request, _MAX_FORM_BYTES)).decode("latin-1")))


def select_page[Item](
    request: Request, items: list[Item], page_size: int
) -> tuple[list[Item], dict[str, int]]:
    """Return the items on the query's `page`, and its `page` and `page_count` for a template."""
    page_count = max(math.ceil(len(items) / page_size), 1)
    text = request.query_params.get("page", "1")
    if text not in map(str, range(1, page_count + 1)):
        raise HTTPException(404, f"page must be from 1 to {page_count}; got {quote_text(text)}.")
    page = int(text)
    return items[(page - 1) * page_size :][:page_size], {"page": page, "page_count": page_count}


def build_json_response(content: Any, status_code: int = 200) -> Response:
    return Response(to_json(content), status_code, media_type="application/json")


def _check_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise HTTPException(
            413, f"The request exceeds {max_bytes:,} bytes. Use `logitflow predict` for more."
        )
