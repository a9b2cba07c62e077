"""Partitioning rows into subgroups, by a column's levels or by bins of a number."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from logitflow.data.encoder import encode_columns
from logitflow.data.frequencies import ExpandedRows, count_level_support
from logitflow.data.parsed_rows import ParsedRows
from logitflow.data.parsing.spellings import SpellingCounts
from logitflow.errors import DataError
from logitflow.schemas import limits
from logitflow.schemas.columns import Column
from logitflow.schemas.missing_tokens import DEFAULT_MISSING_TOKENS
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT
from logitflow.text import format_number, normalize_label, quote_text

_MISSING_LEVEL, _RARE_LEVEL = "not recorded", "a rare level"
_MAX_DISCRETE_VALUE_COUNT = 12  # a numeric column with more distinct values is binned


@dataclass(frozen=True)
class Partition:
    column: str
    levels: list[str]  # the last is for missing values
    codes: IntArray  # each row's index in `levels`


def partition_rows(parsed: ParsedRows, rows: ExpandedRows) -> list[Partition]:
    """Return a partition for each of the spec's `subgroups` that every file has."""
    features = parsed.spec.features
    learned_keys = {normalize_label(n) for n in features if features[n].is_high_cardinality}
    partitions = []
    for name in filter(parsed.has_column, parsed.spec.subgroups):
        column, values = _encode_subgroup_column(parsed, name)
        levels, level_indices = list(column.levels), values[rows.row_indices]
        if not levels:
            levels, level_indices = _bin_values(level_indices, column.unit)
        # Otherwise a rare level is declared, or has too few rows to be reported.
        if (parsed.spec.count or normalize_label(name) in learned_keys) and levels:
            support = count_level_support(level_indices, rows.support_keys, len(levels))
            levels = np.where(support >= MIN_SUPPORT_ROW_COUNT, levels, _RARE_LEVEL).tolist()
        codes = np.nan_to_num(level_indices, nan=len(levels)).astype(np.int16)
        partitions.append(Partition(name, [*levels, _MISSING_LEVEL], codes))
    return partitions


def _encode_subgroup_column(parsed: ParsedRows, name: str) -> tuple[Column, FloatArray]:
    """Encode a column as the spec declares it; else as numbers, or as levels if that fails."""
    spec, key = parsed.spec, normalize_label(name)
    for index, (feature_name, column) in enumerate(spec.features.items()):
        if normalize_label(feature_name) == key and not column.is_high_cardinality:
            return column, parsed.values[:, index]

    def encode_as(column: Column) -> tuple[FloatArray, int]:
        results = [
            encode_columns(raw_table, {name: column}, spec) for raw_table in parsed.raw_tables
        ]
        error_count = sum(len(result.validation_errors) for result in results)
        return np.concatenate([result.values[:, 0] for result in results]), error_count

    declared = (column for other, column in spec.columns.items() if normalize_label(other) == key)
    column = next(declared, Column())
    if column.is_high_cardinality:
        column = Column(kind="category", missing=column.missing)
    if column.levels or column.kind == "number":
        values, error_count = encode_as(column)
        if column.levels or error_count <= 0.1 * np.isfinite(values).sum():
            return column, values
    levels = _infer_levels(parsed, name, column)
    column = column.model_copy(update={"kind": "category", "levels": levels})
    return column, encode_as(column)[0]


def _infer_levels(parsed: ParsedRows, name: str, column: Column) -> dict[str, list[str]]:
    spellings = SpellingCounts.from_columns(
        *(raw_table.find_column(name) for raw_table in parsed.raw_tables)
    )
    _, spellings_by_key = spellings.group_by_keys(list(map(normalize_label, spellings.texts)))
    missing_tokens = (*DEFAULT_MISSING_TOKENS, *parsed.spec.missing, *column.missing)
    keys = spellings_by_key.keys() - set(map(normalize_label, missing_tokens))
    if len(keys) > limits.MAX_LEVEL_COUNT:
        raise DataError(
            f"subgroups: {quote_text(name)} has over {limits.MAX_LEVEL_COUNT} levels. "
            "Name a coarser column."
        )
    return {spellings_by_key[key]: [] for key in sorted(keys)}


def _bin_values(values: FloatArray, unit: str) -> tuple[list[str], FloatArray]:
    """Return bin names and indices: a bin for each of a few values, or else rounded quartiles."""
    observed = values[~np.isnan(values)]
    unique_values = np.unique(observed)
    suffix = f" {unit}".rstrip()
    if len(unique_values) <= _MAX_DISCRETE_VALUE_COUNT:
        names = [format_number(value) + suffix for value in unique_values]
        edges = unique_values[1:]
    else:
        minimum = unique_values[0]
        quartiles = np.quantile(observed, [0.25, 0.5, 0.75], method="higher")
        if not (quartiles > minimum).any():  # most values are the minimum; the rest form one bin
            quartiles = unique_values[1:2]
        scale = np.ptp(quartiles) or abs(quartiles[0] - minimum)
        rounded = np.unique(quartiles.round(int(-np.floor(np.log10(scale / 2)))))
        edges = rounded[rounded > minimum] if rounded[-1] > minimum else quartiles[-1:]
        bounds = list(map(format_number, edges))
        inner_names = [f"{low} to under {high}{suffix}" for low, high in pairwise(bounds)]
        names = [f"under {bounds[0]}{suffix}", *inner_names, f"{bounds[-1]}{suffix} or more"]
    return names, np.where(np.isnan(values), np.nan, np.searchsorted(edges, values, "right"))
