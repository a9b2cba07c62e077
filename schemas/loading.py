"""Loading the spec that a DATASET argument names, with the specs that it extends."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from logitflow.errors import DataError
from logitflow.schemas.columns import Column
from logitflow.schemas.spec import Query, Spec, Training, is_dataset_name
from logitflow.text import format_list, format_suggestion, quote_text, sanitize_line

type RawSpec = dict[str, Any]  # a spec's keys and values, before validation

BUILT_IN_SPEC_PATHS = {
    path.stem: path.resolve() for path in Path(__file__).with_name("datasets").glob("*.toml")
}

# These describe particular files, so they are dropped when `sources` is overridden.
_SOURCE_SPECIFIC_KEYS = ("description", "checksums")
_LOCATION_KEYS = {"sources", "recent", "destination"}
_TOP_LEVEL_ONLY_KEYS = Spec.model_fields.keys() - Column.model_fields.keys()
_COLUMN_KEY_DEPTH = 2  # as of `range` in columns.pulse.range


@dataclass(frozen=True)
class Dataset:
    """A spec, and the directories that its relative paths start from."""

    spec: Spec
    sources_directory: Path
    recent_directory: Path
    built_in_spec: Spec | None  # the built-in spec that `spec` is or extends
    scoring_directory: Path = Path()


def load_dataset(
    dataset: str | Path,
    sources: Sequence[str | Query] = (),
    training: Mapping[str, Any] | None = None,
) -> Dataset:
    """Load a built-in dataset or a spec file. `sources` and `training` override its keys."""
    path = _resolve_spec_path(str(dataset), Path())
    raw_spec, directories_by_key, spec_paths = _read_spec_chain(path)
    if sources:
        raw_spec = _merge_specs(raw_spec, {"sources": list(sources)})
        directories_by_key["sources"] = Path.cwd()
    overrides = {key: value for key, value in (training or {}).items() if value is not None}
    if overrides:
        _validate_training_overrides(overrides)
        raw_spec = _merge_specs(raw_spec, {"training": overrides})
    return Dataset(
        validate_spec(raw_spec, path.name),
        directories_by_key.get("sources", path.parent),
        directories_by_key.get("recent", path.parent),
        _load_built_in_ancestor(spec_paths),
        directories_by_key.get("scoring", path.parent),
    )


def resolve_dataset_name(dataset: str | Path) -> str:
    """Return the name of a dataset's directory in the store, from its spec or from that name."""
    text = str(dataset)
    is_spec_file = text.lower().endswith(".toml") or Path(text).is_file()
    if text in BUILT_IN_SPEC_PATHS or (is_dataset_name(text) and not is_spec_file):
        return text
    return load_dataset(text).spec.name


def validate_spec(raw_spec: RawSpec, file_name: str) -> Spec:
    try:
        return Spec.model_validate(raw_spec)
    except ValidationError as error:
        lines = [f"{file_name}: the spec cannot be used"]
        for detail in error.errors():
            key_path = ".".join(map(str, detail["loc"]))
            message = detail["msg"].removeprefix("Value error, ")
            is_nested_scalar = detail["type"] == "model_type" and "." in key_path
            if is_nested_scalar and detail["loc"][-1] in _TOP_LEVEL_ONLY_KEYS:
                message = "this key belongs at the top of the file, above every [section]"
            # Pydantic's own messages omit the value. A source's may be a secret.
            is_public = detail["loc"] and _LOCATION_KEYS.isdisjoint(detail["loc"][:2])
            if (
                is_public
                and message == detail["msg"]
                and isinstance(detail["input"], str | int | float)
            ):
                message += f"; got {detail['input']!r}"
            line = f"{key_path}: {message}" if key_path else message
            lines.append("  " + sanitize_line(line, 400))
        raise DataError("\n".join(lines)) from None


def drop_inherited_keys(raw_spec: RawSpec, base: RawSpec, depth: int = 0) -> RawSpec:
    """Return the keys of `raw_spec` whose values differ from those in `base`."""
    overrides = {}
    for key, value in raw_spec.items():
        are_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        if are_tables and depth < _COLUMN_KEY_DEPTH:
            if nested_overrides := drop_inherited_keys(value, base[key], depth + 1):
                overrides[key] = nested_overrides
        elif key not in base or json.dumps(value) != json.dumps(base[key]):  # order matters
            overrides[key] = value
    return overrides


def _validate_training_overrides(overrides: Mapping[str, Any]) -> None:
    try:
        Training.model_validate(overrides)
    except ValidationError as error:
        detail = error.errors()[0]
        raise DataError(f"This run's {detail['loc'][0]} cannot be used: {detail['msg']}.") from None


def _load_built_in_ancestor(spec_paths: Sequence[Path]) -> Spec | None:
    for path in spec_paths:
        if path in BUILT_IN_SPEC_PATHS.values():
            return validate_spec(_read_spec_chain(path)[0], path.name)
    return None


def _resolve_spec_path(dataset: str, base_directory: Path) -> Path:
    if re.search(r"://|\bpassword ?=", dataset):  # the messages below would show a secret
        raise DataError("DATASET is a spec file or a name. Give a URL as the source or input.")
    path = BUILT_IN_SPEC_PATHS.get(dataset) or base_directory / Path(dataset).expanduser()
    if not path.is_file():
        built_in_names = sorted(BUILT_IN_SPEC_PATHS)
        choices = [*built_in_names, *(spec.name for spec in base_directory.glob("*.toml"))]
        raise DataError(
            f"{quote_text(dataset)} is neither a spec file nor a built-in dataset "
            f"({format_list(built_in_names, 'or')}){format_suggestion(dataset, choices) or '.'}"
        )
    if path.suffix.lower() != ".toml":
        raise DataError(
            f"{path.name} is not a spec (.toml). To write one for a table, run: "
            "logitflow init FILE --target COLUMN --event VALUE"
        )
    return path.resolve()


def _read_spec_chain(
    path: Path, visited_paths: tuple[Path, ...] = ()
) -> tuple[RawSpec, dict[str, Path], tuple[Path, ...]]:
    """Read the spec at `path`, and merge it over those that it `extends`.

    Return the merged keys, the directory of the file that set each key, and all paths read.
    """
    if path in visited_paths:
        raise DataError(f"{path.name} extends itself. Remove the cycle of `extends` keys.")
    visited_paths = (*visited_paths, path)
    try:
        raw_spec = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DataError(f"{path.name} is not valid TOML in UTF-8: {error}") from None
    # The name is never inherited, or the child's versions would be stored among its parent's.
    raw_spec.setdefault("name", path.stem)
    directories_by_key = dict.fromkeys(raw_spec, path.parent)
    if "extends" not in raw_spec:
        return raw_spec, directories_by_key, visited_paths
    parent_path = _resolve_spec_path(str(raw_spec.pop("extends")), path.parent)
    parent, parent_directories, spec_paths = _read_spec_chain(parent_path, visited_paths)
    return _merge_specs(parent, raw_spec), parent_directories | directories_by_key, spec_paths


def _merge_specs(base: RawSpec, overrides: RawSpec, depth: int = 0) -> RawSpec:
    """Merge key by key, down to the keys of a column. Lists and levels are replaced whole."""
    dropped_keys = _SOURCE_SPECIFIC_KEYS if depth == 0 and "sources" in overrides else ()
    merged = {key: value for key, value in base.items() if key not in dropped_keys}
    for key, value in overrides.items():
        is_levels = depth == _COLUMN_KEY_DEPTH or (depth == 1 and key in ("event", "non_event"))
        if isinstance(value, dict) and isinstance(merged.get(key), dict) and not is_levels:
            value = _merge_specs(merged[key], value, depth + 1)
        merged[key] = value
    return merged
