"""Inferring a spec that trains without edits."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from logitflow.data.cardinality import MAX_LISTED_LEVEL_COUNT
from logitflow.data.frequencies import build_cell_support_keys
from logitflow.data.linkage.fingerprints import encode_groups, hash_identifiers
from logitflow.data.parsing.numbers import infer_decimal_mark
from logitflow.data.training_data import check_class_counts
from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable
from logitflow.io.sources.locations import SourceLocation
from logitflow.model.features import MAX_INDICATOR_COUNT
from logitflow.schemas import limits
from logitflow.schemas.columns import Target
from logitflow.schemas.loading import BUILT_IN_SPEC_PATHS, validate_spec
from logitflow.schemas.spec import Spec
from logitflow.scoring.served_model import suggest_bands
from logitflow.spec_inference.columns import ColumnEvidence, InferenceContext, infer_column
from logitflow.spec_inference.dependencies import find_dependencies
from logitflow.spec_inference.inferred_column import (
    TIME_COLUMN_REASON,
    InferredColumn,
    exclude_column,
)
from logitflow.spec_inference.roles import find_count_column, infer_id_and_group
from logitflow.spec_inference.source import (
    build_source_entry,
    may_contain_secret,
    read_source_table,
)
from logitflow.spec_inference.special_values import find_shared_codes
from logitflow.spec_inference.target import TargetOptions, infer_target
from logitflow.spec_inference.time_column import infer_time
from logitflow.spec_inference.toml import format_spec_toml
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.parallel import map_in_threads
from logitflow.text import format_count, format_list

_MAX_EXPANDED_ROW_COUNT = 1e5  # a frequency table is expanded to about this many rows at most
# The levels of all columns share these budgets, which are below those of schemas/limits.py.
_COEFFICIENT_BUDGET = 1500
_CELL_BUDGET = 3e8


@dataclass(frozen=True)
class InferredSpec:
    toml: str
    spec: Spec
    columns: dict[str, InferredColumn]
    notes: list[str]
    may_contain_secret: bool


def infer_spec(
    location: SourceLocation, output_path: Path, target_options: TargetOptions, encoding: str = ""
) -> InferredSpec:
    """Infer the spec of the table at `location`. Its paths are relative to `output_path`."""
    table, target_options, generated_names = read_source_table(location, target_options, encoding)
    target, labels = infer_target(table, target_options)
    labeled_indices = np.flatnonzero(~np.isnan(labels))
    unlabeled_count = len(labels) - len(labeled_indices)
    if unlabeled_count:
        table, labels = table.take_rows(labeled_indices), labels[labeled_indices]
    count_column, frequencies = find_count_column(table, target["column"])
    row_count, event_count = int(frequencies.sum()), int(frequencies @ labels)
    row_indices = np.arange(len(frequencies))
    if count_column:
        repeats = np.ceil(frequencies / max(row_count / _MAX_EXPANDED_ROW_COUNT, 1)).astype(int)
        row_indices = np.repeat(row_indices, repeats)
        table, labels = table.take_rows(row_indices), labels[row_indices]
    check_class_counts(labels, np.arange(len(labels)), Target(**target))

    names = [name for name in table.columns if name not in (target["column"], count_column)]
    columns, evidence = _infer_columns(table, names, labels, names, None, {})
    shared_codes = find_shared_codes(
        {name: evidence[name].codes for name in names},
        {name: evidence[name].sample for name in names},
        len(labels),
    )
    roles = infer_id_and_group(table, columns, labels)
    support_keys = _build_support_keys(table, roles["group"], row_indices)
    # Which texts may be named, and what is a leak, depend on the group that is known only now.
    group_keys = set() if support_keys is None else {"levels", "missing", "ignore"}
    repeated_names = [
        name
        for name, column in columns.items()
        if ((name in shared_codes or column.spec_keys.keys() & group_keys) and not column.is_id)
        or (group_keys and column.is_high_cardinality)
    ]
    new_columns, new_evidence = _infer_columns(
        table, repeated_names, labels, names, support_keys, shared_codes
    )
    columns, evidence = columns | new_columns, evidence | new_evidence
    pooled_names = _list_columns_over_budget(columns, len(labels))
    new_columns, new_evidence = _infer_columns(
        table, pooled_names, labels, names, support_keys, shared_codes, allow_high_cardinality=False
    )
    columns, evidence = columns | new_columns, evidence | new_evidence
    time = infer_time(table, columns, labels)
    if "time" in time.spec_keys:
        columns[time.spec_keys["time"]] = exclude_column(TIME_COLUMN_REASON)
    features = {
        name: evidence[name].sample for name in names if "ignore" not in columns[name].spec_keys
    }
    if not features:
        reasons = "".join(f"\n  {name}: {column.role}" for name, column in columns.items())
        raise DataError(f"{table.name} has no usable feature beside the outcome.{reasons}")
    numeric_names = {name for name in features if columns[name].spec_keys["kind"] == "number"}
    # What a random effect determines is not redundant, since it informs the rare and new levels.
    features = {name: features[name] for name in features if not columns[name].is_high_cardinality}
    _mark_dependent_columns(columns, features, numeric_names)

    top_level_keys: dict[str, Any] = {
        "name": _build_dataset_name(output_path),
        "sources": [build_source_entry(location, output_path.parent)],
        "names": generated_names,
        "decimal": _find_unusual_decimal_mark(table, numeric_names),
        "encoding": encoding,
        **roles,
        "count": count_column,
        **time.spec_keys,
        "bands": list(suggest_bands(event_count / row_count)),
    }
    toml = format_spec_toml(top_level_keys, target, columns, "" if time.spec_keys else time.note)
    spec = validate_spec(tomllib.loads(toml), output_path.name)
    notes = _summarize_spec(spec, row_count, event_count, unlabeled_count)
    notes += filter(None, [time.note, *table.warnings])
    if generated_names:
        notes.append("It has no header, so its columns are numbered. Rename them in the spec.")
    has_secret = may_contain_secret(location)
    if has_secret:
        notes.append("The source's URL may hold a secret. In the spec, write that as ${NAME}.")
    return InferredSpec(toml, spec, columns, notes, has_secret)


def _build_support_keys(table: RawTable, group: str, source_indices: IntArray) -> IntArray | None:
    """Return a key that the rows of one person share, or None if each row is one person.

    `source_indices` gives each row's index before a frequency table was expanded.
    """
    group_hashes = np.zeros(len(source_indices), dtype=np.uint64)
    if group:
        group_hashes = hash_identifiers(table.columns[group])
    keys = encode_groups(group_hashes)
    if not group and (np.diff(source_indices) == 0).any():
        return build_cell_support_keys(source_indices, group_hashes)
    return keys if keys.max() + 1 < len(keys) else None


def _compute_max_level_count(row_count: int, column_count: int) -> int:
    level_budget = min(_COEFFICIENT_BUDGET, _CELL_BUDGET / row_count) / max(column_count, 1)
    return int(np.clip(level_budget, 8, MAX_LISTED_LEVEL_COUNT))


def _list_columns_over_budget(columns: dict[str, InferredColumn], row_count: int) -> list[str]:
    """Return the last high-cardinality columns, which must be pooled to stay in the limits."""
    names = [name for name, column in columns.items() if column.is_high_cardinality]
    pooled_count = _compute_max_level_count(row_count, len(columns)) + 1
    coefficient_count = sum(
        pooled_count if name in names else len(column.spec_keys.get("levels", [name]))
        for name, column in columns.items()
    )
    limit = min(limits.MAX_COEFFICIENT_COUNT, limits.MAX_VALUE_COUNT // row_count)
    extra_count = MAX_INDICATOR_COUNT - pooled_count
    return names[max(limit - coefficient_count, 0) // extra_count :] if extra_count > 0 else []


def _infer_columns(
    table: RawTable,
    names: list[str],
    labels: FloatArray,
    all_names: list[str],
    support_keys: IntArray | None,
    shared_codes: dict[str, list[float]],
    allow_high_cardinality: bool = True,
) -> tuple[dict[str, InferredColumn], dict[str, ColumnEvidence]]:
    get_decimal_mark = cache(partial(infer_decimal_mark, table, all_names))
    context = InferenceContext(
        table,
        labels,
        get_decimal_mark,
        _compute_max_level_count(len(labels), len(all_names)),
        support_keys,
        shared_codes,
        allow_high_cardinality,
    )
    results = map_in_threads(
        partial(infer_column, context=context), names, len(names) * len(labels)
    )
    columns, evidence = {}, {}
    for name, result in zip(names, results, strict=True):
        columns[name], evidence[name] = result
    return columns, evidence


def _mark_dependent_columns(
    columns: dict[str, InferredColumn], features: dict[str, FloatArray], numeric_names: set[str]
) -> None:
    """In `columns`, exclude each redundant feature, and add a note to other dependent ones."""
    for name, dependency in find_dependencies(features, numeric_names).items():
        determinants = format_list(dependency.determinants)
        if dependency.is_redundant:
            columns[name] = exclude_column(f"determined by {determinants}")
        else:
            columns[name].notes.append(
                f"It is determined by {determinants}. It may still help to predict, but their "
                "effects are hard to tell apart."
            )


def _build_dataset_name(output_path: Path) -> str:
    name = re.sub(r"[\W_]+", "-", output_path.stem).strip("-")[:55] or "cases"
    return f"{name}-own" if name in BUILT_IN_SPEC_PATHS else name


def _find_unusual_decimal_mark(table: RawTable, numeric_names: set[str]) -> str:
    """Return the file's decimal mark if its separator suggests the other one, or else "".

    The spec then states it, so that a single row is parsed as the whole file was.
    """
    if not table.separator:
        return ""
    mark = "." if table.separator == ";" else ","
    columns = (table.columns[name] for name in numeric_names)
    contains_mark = any(pc.any(pc.match_substring(values, mark)).as_py() for values in columns)
    return mark if contains_mark and infer_decimal_mark(table, numeric_names) == mark else ""


def _summarize_spec(
    spec: Spec, row_count: int, event_count: int, unlabeled_count: int
) -> list[str]:
    target = spec.target
    notes = [f"{row_count:,} cases, of which {event_count:,} are “{target.format_class()}”."]
    if unlabeled_count:
        notes.append(f"Left out for having no outcome: {format_count(unlabeled_count, 'row')}.")
    if spec.count:
        notes.append(f"Each row stands for as many cases as {spec.count} says.")
    if spec.id:
        notes.append(f"{format_list(spec.id)} is unique, so it names each case across exports.")
    if spec.group and [spec.group] != spec.id:
        notes.append(f"{spec.group} repeats, so it is the group: its rows stay in one split.")
    adverse = target.format_class(target.adverse == "event")
    return [*notes, f"“{adverse}” is the adverse class. To change that, pass --adverse."]
