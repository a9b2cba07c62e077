"""Reading the source that a spec is inferred from, and referring to it in that spec."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable, cast_to_text, concatenate_tables, factorize_texts
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.header import has_positional_header
from logitflow.io.sources.fetching import fetch_with_retries, read_snapshot
from logitflow.io.sources.locations import URL_PATTERN, SourceLocation, redact_location
from logitflow.schemas.missing_tokens import NORMALIZED_MISSING_TOKENS
from logitflow.schemas.spec import Query
from logitflow.spec_inference.target import TargetOptions
from logitflow.text import normalize_label, quote_text

_SQLITE_URL = re.compile(r"(sqlite(?:\+\w+)?:///(?:file:)?)(?!//)([^?]*)(.*)")
_COLUMN_NUMBER = re.compile(r"(?:column|col|v)? ?(\d{1,4})")
_NUMERIC_TEXT = re.compile(r"[^a-z]*\d[^a-z]*|[a-z]?\d{3,}", re.IGNORECASE)
_HEADER_SAMPLE_ROW_COUNT = 2000
_MAX_TARGET_VALUE_COUNT = 10


def suggest_spec_name(location: SourceLocation) -> str:
    """Return the stem of the last path component that has no wildcard."""
    if isinstance(location, Query):
        return "cases"
    components = redact_location(location).split("/")
    literals = [part for part in components if part and not re.search(r"[*?…$]", part)]
    stem = re.sub(r"(\.\w{1,8})?(\.(gz|zip|bz2|xz))?$", "", literals[-1] if literals else "")
    return stem.strip(".").replace(":", "-") or "cases"


def build_source_entry(location: SourceLocation, spec_directory: Path) -> str | dict[str, str]:
    """Return `location` as an item of `sources`, with its path relative to `spec_directory`."""
    if not isinstance(location, Query):
        return _rebase_path(location, spec_directory)
    url = location.url
    if match := _SQLITE_URL.fullmatch(url):
        prefix, path_text, options = match.groups()
        url = prefix + _rebase_path(path_text, spec_directory) + options
    return {"url": url, "query": location.query}


def _rebase_path(address: str, spec_directory: Path) -> str:
    if URL_PATTERN.fullmatch(address) or address.startswith("${"):
        return address
    path = Path(address).expanduser().resolve()
    relative_path = os.path.relpath(path, spec_directory.resolve())
    return str(path) if relative_path.startswith("../../") else relative_path


def may_contain_secret(location: SourceLocation) -> bool:
    url = location.url if isinstance(location, Query) else location
    has_login_or_options = re.search(r"://[^/]*:[^$].*@|://.*\?.*=[^$]", url)
    return bool(has_login_or_options) and not _SQLITE_URL.fullmatch(url)


def read_source_table(
    location: SourceLocation, target: TargetOptions, encoding: str
) -> tuple[RawTable, TargetOptions, list[str]]:
    """Return the table, `target` with its column resolved, and the generated column names.

    Names are generated only if the table has no header.
    """
    snapshots = fetch_with_retries([location], Path.cwd(), {})
    levels = [*target.event, *target.non_event]
    options = ReadOptions({target.column: [target.column]}, levels, encoding=encoding)

    def read_table(has_header: bool) -> RawTable:
        tables = [read_snapshot(s, replace(options, has_header=has_header)) for s in snapshots]
        return concatenate_tables(tables, redact_location(location))

    try:
        table = read_table(has_header=True)
        table.require_columns([target.column])
        table.check_column_type(target.column)
    except DataError:
        headerless_table = read_table(has_header=False)
        if not _starts_with_data(headerless_table):
            raise
    else:
        # A target such as "1" or "died" can match the first row of a file without a header.
        is_target_value = table.is_header_among_values(target.column)
        if not (is_target_value or normalize_label(target.column).isdigit()):
            return table, target, []
        headerless_table = read_table(has_header=False)
        if not _starts_with_data(headerless_table, is_target_value):
            return table, target, []
    names = [f"column {index + 1}" for index in range(len(headerless_table.columns))]
    target_column = _find_numbered_target(headerless_table, target)
    return headerless_table, replace(target, column=target_column), names


def _starts_with_data(table: RawTable, has_target_value: bool = False) -> bool:
    """Return True if most of the first row is numeric, missing, or repeated further down.

    If the row `has_target_value`, one number in it is enough.
    """
    if "column 1" not in table.columns or len(table.line_numbers) < 2:
        return False
    columns = [
        cast_to_text(values[:_HEADER_SAMPLE_ROW_COUNT]).to_pylist()
        for values in table.columns.values()
    ]
    top_rows = list(zip(*columns, strict=True))
    if has_positional_header(top_rows):
        return False
    if has_target_value and any(map(_NUMERIC_TEXT.fullmatch, top_rows[0])):
        return True
    data_flags = []
    for first, *rest in columns:
        is_missing = normalize_label(first) in NORMALIZED_MISSING_TOKENS
        data_flags.append(bool(_NUMERIC_TEXT.fullmatch(first)) or is_missing or first in rest)
    return bool(np.mean(data_flags) >= 0.75)


def _find_numbered_target(table: RawTable, target: TargetOptions) -> str:
    """Return the column with the target's number, or else the only one with the event values."""
    number_match = _COLUMN_NUMBER.fullmatch(normalize_label(target.column))
    if number_match and f"column {number_match[1]}" in table.columns:
        return f"column {number_match[1]}"
    event_keys = set(map(normalize_label, target.event))
    candidates = []
    for name, values in table.columns.items():
        keys = set(map(normalize_label, factorize_texts(values)[0]))
        if event_keys <= keys and len(keys) <= _MAX_TARGET_VALUE_COUNT:
            candidates.append(name)
    if number_match or len(candidates) != 1:
        raise DataError(
            f"{table.name} has no header, so no column is named {quote_text(target.column)}. "
            f"Give the outcome's position, from --target 1 to --target {len(table.columns)}."
        )
    return candidates[0]
