"""The flows' parameters: their types, their secrets, and the paths that they name."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator
from pydantic.json_schema import SkipJsonSchema

from logitflow.errors import LogitflowError, StoreError
from logitflow.io.sources.locations import (
    URL_PATTERN,
    SourceLocation,
    build_locations,
    redact_location,
)
from logitflow.io.sources.redaction import build_url_redactor
from logitflow.schemas.loading import BUILT_IN_SPEC_PATHS, resolve_dataset_name
from logitflow.store.versions import VersionStore, resolve_store_path
from logitflow.text import quote_text

DEFAULT_DATASET = "horse-colic"

_REDACTED = "…"

# A string in the UI's form. A Python caller may also pass a Path.
PathString = Annotated[
    str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)
]
Unset = SkipJsonSchema[None]  # the form would offer a plain None as a type to choose


def redact_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return `parameters` without the URL parts and the query, which may hold secrets."""
    redacted = {name: _redact_value(value) for name, value in parameters.items()}
    if store := parameters.get("store"):  # runs are found by it, so a path must stay whole
        redacted["store"] = redacted["store"] if URL_PATTERN.fullmatch(str(store)) else str(store)
    if parameters.get("query"):
        redacted["query"] = _REDACTED
    return redacted


def redact_message(message: str, parameters: dict[str, Any]) -> str:
    """Mask the secrets of a URL that was typed into a field other than `sources`."""
    for value in parameters.values():
        if isinstance(value, str) and URL_PATTERN.fullmatch(value):
            message = message.replace(quote_text(value), quote_text(redact_location(value)))
            message = build_url_redactor(value)(message)
    return message


def has_redacted_sources(parameters: dict[str, Any]) -> bool:
    """Return True if `redact_parameters` may have removed a part of the run's source locations."""
    sources = map(str, parameters.get("sources") or [])
    return bool(parameters.get("query")) or any(
        URL_PATTERN.fullmatch(source) or source == _REDACTED for source in sources
    )


def resolve_locations(
    dataset: str, store: str, sources: list[str] | None, query: str
) -> list[SourceLocation]:
    """Return the locations of `sources`. On a worker, a path is relative to the spec's."""
    sources = sources or []
    if _is_in_worker_directory(Path.cwd()):
        is_built_in = dataset in BUILT_IN_SPEC_PATHS
        base_directory = (resolve_store_path(store) if is_built_in else Path(dataset)).parent
        sources = [_resolve_source(source, base_directory) for source in sources]
    return build_locations(sources, query)


def find_store(parameters: dict[str, Any]) -> VersionStore | None:
    """Return the dataset's store. If its spec is invalid, look for one under the file's stem."""
    dataset = str(parameters.get("dataset") or DEFAULT_DATASET)
    with suppress(LogitflowError):  # the run reports the error in its spec
        return VersionStore(parameters.get("store"), resolve_dataset_name(dataset))
    store = VersionStore(parameters.get("store"), Path(dataset).stem)
    return store if store.list_versions() else None


def uses_store(parameters: dict[str, Any], store: VersionStore) -> bool:
    """Return False only if the `store` parameter is an absolute path to another store."""
    path = Path(parameters.get("store") or "")
    return not path.is_absolute() or path.resolve() == store.directory.parent.resolve()


def require_persistent_store(parameters: dict[str, Any]) -> None:
    path = resolve_store_path(parameters.get("store"))
    if _is_in_worker_directory(path):
        raise StoreError(
            f"The store {path} is in the worker's temporary directory, which is deleted after the "
            "run. Set the deployment's `store` parameter to an absolute path."
        )


def _redact_value(value: Any) -> Any:
    """Redact every URL in `value`. The form does not enforce a field's type."""
    if isinstance(value, list | tuple):
        return list(map(_redact_value, value))
    if isinstance(value, dict):
        return _REDACTED
    if value is None or isinstance(value, int | float):
        return value
    return redact_location(str(value))


def _resolve_source(source: str, base_directory: Path) -> str:
    if URL_PATTERN.fullmatch(source) or source.startswith(("$", "~")):
        return source
    return str(base_directory / source)


def _is_in_worker_directory(path: Path) -> bool:
    """Return True if `path` is in the temporary directory that a worker creates for a run."""
    temporary_root, path = Path(tempfile.gettempdir()).resolve(), path.resolve()
    return any(
        directory.parent == temporary_root and directory.match("tmp*prefect")
        for directory in (path, *path.parents)
    )
