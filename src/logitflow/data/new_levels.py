"""Keeping only the new levels that enough people share, so that no version names a stray value."""

from dataclasses import replace
from itertools import compress

import numpy as np

from logitflow.data.frequencies import ExpandedRows, count_level_support
from logitflow.data.learned_levels import rank_levels
from logitflow.data.parsed_rows import ParsedRows
from logitflow.schemas.columns import LearnedColumn
from logitflow.schemas.spec import Spec
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT

_LATEST_ROW_FRACTION = 0.25


def drop_rare_levels(parsed: ParsedRows, rows: ExpandedRows, declared_spec: Spec) -> ParsedRows:
    """Set the undeclared levels that are rare in `rows` to missing. It modifies `parsed.values`.

    Those of a high-cardinality category are kept, and their names become private.
    """
    columns = dict(parsed.spec.columns)
    for (name, column), values in zip(parsed.spec.features.items(), parsed.values.T, strict=True):
        declared_count, level_count = len(declared_spec.columns[name].levels), len(column.levels)
        if level_count == declared_count:
            continue
        support = count_level_support(values[rows.row_indices], rows.support_keys, level_count)
        is_present = ~np.isnan(values)
        if isinstance(column, LearnedColumn):
            new_fraction = _estimate_new_fraction(parsed, rows, values, support)
            columns[name], ranks = rank_levels(column, support, new_fraction)
            values[is_present] = ranks[values[is_present].astype(int)]
            continue
        is_kept = (support >= MIN_SUPPORT_ROW_COUNT) | (np.arange(level_count) < declared_count)
        new_indices = np.where(is_kept, is_kept.cumsum() - 1, np.nan)
        values[is_present] = new_indices[values[is_present].astype(int)]
        levels = dict(compress(column.levels.items(), is_kept))
        columns[name] = column.model_copy(update={"levels": levels})
    if columns == parsed.spec.columns:
        return parsed
    return replace(parsed, spec=parsed.spec.replace_columns(columns))


def _estimate_new_fraction(
    parsed: ParsedRows, rows: ExpandedRows, values: FloatArray, support: IntArray
) -> float:
    """Return the fraction of later rows that is expected to have a level that `rows` lack.

    It is the Good–Turing estimate by group or, if higher, the fraction among the latest rows.
    """
    row_indices = rows.row_indices[~np.isnan(values[rows.row_indices])]
    if not len(row_indices):
        return 1.0
    levels = values[row_indices].astype(int)
    fraction = float(np.mean(support[levels] == 1))
    if parsed.timeline:
        levels = levels[np.argsort(parsed.timeline.times[row_indices], kind="stable")]
    elif not parsed.spec.rows_in_time_order:
        return fraction
    earlier, latest = np.split(levels, [int((1 - _LATEST_ROW_FRACTION) * len(levels))])
    return max(fraction, float(np.mean(~np.isin(latest, earlier))))
