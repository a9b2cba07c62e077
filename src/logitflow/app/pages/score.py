"""The form and the file drop, and the explanation that the form requests."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from logitflow.api import LiveModel
from logitflow.app.api import parse_cases
from logitflow.app.dataset_view import DatasetView
from logitflow.app.explanation import explain_case
from logitflow.app.messages import build_json_response, read_body
from logitflow.app.rendering import render_html
from logitflow.errors import StoreError
from logitflow.model.design import format_group_name
from logitflow.report.labels import ColumnLabels
from logitflow.schemas.columns import Column, LearnedColumn
from logitflow.schemas.limits import MAX_REQUEST_BYTES
from logitflow.scoring.served_model import ServedModel
from logitflow.text import format_codes, format_number

_VISIBLE_FIELD_COUNT = 8  # the others are collapsed
_MAX_SUGGESTION_COUNT = 200  # of a high-cardinality category's levels
_MAX_CASE_BYTES = 2**20


@dataclass(frozen=True)
class FormField:
    name: str
    column: Column
    hint: str
    is_unsigned: bool  # a phone's decimal keypad, which lacks "-" and "<", can enter its values
    suggestions: tuple[str, ...]


def get_form(request: Request) -> Response:
    """Return a dataset's form, or for HEAD only the state that an open page polls."""
    dataset = DatasetView(request)
    live_model = dataset.models.loaded.get(dataset.name)
    is_stale = dataset.name in dataset.models.load_errors
    version_id, status = live_model.version if live_model else None, None
    with suppress(StoreError, OSError):  # the form works without the store
        status = dataset.get_status(version_id) if version_id and not is_stale else None

    # An open page polls this header, to detect that it is out of date.
    state = quote(f"{version_id} {is_stale} {status and status.code}")
    if request.method == "HEAD":
        return Response(headers={"Logitflow-State": state})
    if live_model is None:
        return dataset.render_page("no-model.html")
    assert live_model.stored
    fields = build_form_fields(live_model.model)
    return dataset.render_page(
        "score.html",
        model=live_model.model,
        manifest=live_model.stored.manifest,
        labels=ColumnLabels(live_model.model.spec),
        status=status,
        state=state,
        visible_fields=fields[:_VISIBLE_FIELD_COUNT],
        collapsed_fields=fields[_VISIBLE_FIELD_COUNT:],
        max_request_bytes=MAX_REQUEST_BYTES,
    )


def remove_trailing_slash(request: Request) -> Response:
    return RedirectResponse(f"../{quote(request.path_params['name'])}", 303)


async def post_case(request: Request) -> Response:
    """Return the parts of the page that show one case's result, as HTML in JSON."""
    live_model = request.app.models[request.path_params["name"]]
    cases = parse_cases(await read_body(request, _MAX_CASE_BYTES))
    if len(cases) != 1:
        raise HTTPException(422, f"cases must have one case; got {len(cases):,}.")
    return await run_in_threadpool(_render_explanation, request, live_model, cases[0])


def _render_explanation(request: Request, live_model: LiveModel, case: Any) -> Response:
    explanation = explain_case(live_model, case)
    content: dict[str, Any] = {
        "version": live_model.version,
        "notes": explanation.notes,
        "fields": explanation.field_notes,
        "html": None,
    }
    if explanation.score:
        spec = live_model.model.spec
        content["html"] = render_html(request, "result.html", spec=spec, explanation=explanation)
    return build_json_response(content)


def build_form_fields(model: ServedModel) -> list[FormField]:
    """Return the fields by decreasing importance. A pair's importance counts for both features."""
    squared_importance = dict.fromkeys(model.spec.features, 0.0)
    for group in model.design.term_groups:
        for name in group:
            squared_importance[name] += model.importance.get(format_group_name(group), 0) ** 2
    fields = []
    for name in sorted(squared_importance, key=lambda name: -squared_importance[name]):
        column = model.spec.columns[name]
        bounds = column.range or model.profiles[name].distribution.edges
        hint, is_unsigned = column.unit, False
        if bounds:
            hint = (
                f"{format_number(bounds[0])} to {format_number(bounds[-1])} {column.unit}".strip()
            )
            is_unsigned = bounds[0] >= 0 and not column.censored
            if not column.range:
                hint = f"about {hint} in training"
        if column.special:
            hint = "; ".join(filter(None, [hint, f"special: {format_codes(column.special)}"]))
            is_unsigned &= min(column.special) >= 0
        suggestions: tuple[str, ...] = ()
        if isinstance(column, LearnedColumn):
            hint = f"{column.learned.new_level_index:,} levels; a new one counts as average"
            suggestions = column.learned.common_names[:_MAX_SUGGESTION_COUNT]
        fields.append(FormField(name, column, hint, is_unsigned, suggestions))
    return fields
