"""One dataset's API as an OpenAPI 3.1 document.

The pydantic models only describe the JSON, and validate nothing. Requests go through the parser of
`logitflow predict`, so that an invalid case gets a note and does not fail the whole request.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, create_model
from pydantic.json_schema import models_json_schema

from logitflow.schemas.columns import Column, LearnedColumn
from logitflow.schemas.limits import MAX_REQUEST_BYTES, MAX_REQUEST_ROW_COUNT
from logitflow.scoring.predictions import FlagCode
from logitflow.scoring.served_model import BAND_NAMES, ServedModel
from logitflow.text import format_codes

type JsonObject = dict[str, Any]

_Probability = Annotated[float | None, Field(ge=0, le=1)]

_MAX_EXAMPLE_COUNT = 10  # of a high-cardinality category's levels
_SCHEMA_REFERENCE = "#/components/schemas/{model}"
_BINARY_CONTENT = {"schema": {"type": "string", "format": "binary"}}
_ERROR_DESCRIPTIONS = {
    "400": "The request is not JSON.",
    "401": "The token is missing or invalid.",
    "413": f"The request is over {MAX_REQUEST_BYTES:,} bytes or {MAX_REQUEST_ROW_COUNT:,} cases, "
    "or the file is too large after decompression.",
    "422": "The request or the file as a whole is invalid.",
    "503": "No version is live.",
}


class Reason(BaseModel):
    reading: str
    log_odds: float = Field(description="Relative to the average training case.")


class Flag(BaseModel):
    code: FlagCode
    feature: str | None = Field(description="Null if the flag applies to the whole case.")


class Prediction(BaseModel):
    probability: _Probability = Field(description="Null if it is not scored. Its notes say why.")
    low: _Probability = Field(description="The lower bound of the 95% interval.")
    high: _Probability = Field(description="The upper bound of the 95% interval.")
    band: Literal[*BAND_NAMES, None]  # type: ignore[valid-type]
    reasons: list[Reason]
    notes: list[str]
    flags: list[Flag] = Field(description="The notes as codes, for programs.")


class Predictions(BaseModel):
    version: str
    predictions: list[Prediction]


class Error(BaseModel):
    error: str


def build_openapi_document(model: ServedModel) -> JsonObject:
    """Return the API's schema, with the model's features, ranges and levels."""
    spec = model.spec
    cases_model = _create_cases_model(spec.features)
    _, schemas = models_json_schema(
        [(body_model, "validation") for body_model in (cases_model, Predictions, Error)],
        ref_template=_SCHEMA_REFERENCE,
    )
    errors = {
        status_code: _describe_json_body(Error, description=description)
        for status_code, description in _ERROR_DESCRIPTIONS.items()
    }
    predict_operation = {
        "operationId": "predict",
        "summary": f"The probability of “{spec.target.format_class()}” for each case",
        "requestBody": _describe_json_body(cases_model, required=True),
        "responses": {"200": _describe_json_body(Predictions, description="In order."), **errors},
    }
    scored_file = {"description": "The input's columns, then the scores."}
    file_operation = {
        "operationId": "scoreFile",
        "summary": "Score a file, and get it back as CSV or a workbook",
        "requestBody": {"required": True, "content": {"application/octet-stream": _BINARY_CONTENT}},
        "responses": {"200": scored_file | {"content": {"*/*": _BINARY_CONTENT}}, **errors},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": spec.name, "version": model.version, "description": spec.description},
        "servers": [{"url": "."}],
        "security": [{"token": []}],
        "paths": {"/predict": {"post": predict_operation}, "/scores": {"post": file_operation}},
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas["$defs"],
        },
    }


def _create_cases_model(columns: dict[str, Column]) -> type[BaseModel]:
    # A feature's name need not be a valid field name, so it is an alias.
    fields = {
        f"feature_{index}": _define_feature_field(name, column)
        for index, (name, column) in enumerate(columns.items())
    }
    description = "Omit a feature whose value is unknown. Null means not measured."
    case_model = create_model("Case", __doc__=description, **fields)
    case_list = list[case_model]  # type: ignore[valid-type]
    return create_model("Cases", cases=(case_list, Field(max_length=MAX_REQUEST_ROW_COUNT)))


def _define_feature_field(name: str, column: Column) -> Any:
    # Unlike `default=None`, a factory does not document that an omitted feature equals null.
    options: dict[str, Any] = {"alias": name, "title": name, "default_factory": lambda: None}
    if column.kind == "number":
        sentences = [f"In {column.unit}."] if column.unit else []
        if column.special:
            sentences.append(f"Special values: {format_codes(column.special)}.")
        if sentences:
            options["description"] = " ".join(sentences)
        number_type: Any = float
        if column.range and not column.convert:  # a value in another unit is outside the range
            number_type = Annotated[float, Field(ge=column.range[0], le=column.range[1])]
            if column.special:
                number_type |= Literal[*column.special]
        return number_type | None, Field(**options)
    if isinstance(column, LearnedColumn):
        examples = list(column.learned.common_names[:_MAX_EXAMPLE_COUNT])
        description = "Any code. A new one counts as an average level."
        return str | None, Field(examples=examples, description=description, **options)
    if column.open or column.pool:
        return str | None, Field(examples=list(column.levels), **options)
    return Literal[*column.levels, None], Field(**options)


def _describe_json_body(body_model: type[BaseModel], **attributes: Any) -> JsonObject:
    schema = {"$ref": _SCHEMA_REFERENCE.format(model=body_model.__name__)}
    return {"content": {"application/json": {"schema": schema}}, **attributes}
