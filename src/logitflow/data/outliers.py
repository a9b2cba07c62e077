"""Masking outliers, such as a pulse of 9999, that are extreme enough to distort the fit."""

from collections.abc import Sequence

import numpy as np

from logitflow.schemas.spec import Spec
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.profile import mask_special_values

_MIN_VALUE_COUNT = 30
_MIN_TAIL_SIZE, _MAX_TAIL_SIZE = 10, 20  # order statistics that estimate the tail index
_MIN_SURPRISAL = 7  # the fitted tail gives such a spacing with probability e⁻⁷


def mask_outliers(values: FloatArray, spec: Spec) -> list[tuple[int, str]]:
    """Set the outliers in `values` to NaN, and return each one's row index and feature name.

    A feature with a `range` is skipped, because the range defines its plausible values.
    """
    outliers = []
    for (name, column), feature_values in zip(spec.features.items(), values.T, strict=True):
        if column.kind == "number" and not column.range:
            row_indices = find_outliers(feature_values, column.special)
            feature_values[row_indices] = np.nan
            outliers += [(index, name) for index in row_indices.tolist()]
    return sorted(outliers)


def find_outliers(values: FloatArray, special_values: Sequence[float]) -> IntArray:
    """Return the indices of one feature's outliers. A special value is never one."""
    values = mask_special_values(values, special_values)
    if not _may_have_outliers(values):
        return np.arange(0)
    return np.concatenate([_find_upper_outliers(values), _find_upper_outliers(-values)])


def _may_have_outliers(values: FloatArray) -> bool:
    """Return False if the range is small against a subsample's deciles. It avoids most sorts."""
    sample = values[:: len(values) // 1000 + 1]
    sample = sample[~np.isnan(sample)]
    if len(sample) < _MIN_VALUE_COUNT:
        return len(values) >= _MIN_VALUE_COUNT
    low, high = np.quantile(sample, [0.1, 0.9])
    return bool(np.nanmax(values) - np.nanmin(values) > 4 * (high - low))


def _find_upper_outliers(values: FloatArray) -> IntArray:
    """Return the indices of up to 10 values, or 1%, above a spacing several times the rest's range.

    The spacing must also be improbable in a Pareto tail, where log spacings are exponential with
    the mean that Hill's estimator gives.
    """
    sorted_values = np.sort(values[~np.isnan(values)])
    if len(sorted_values) < _MIN_VALUE_COUNT:
        return np.arange(0)
    max_count = max(min(10, len(sorted_values) // 10), len(sorted_values) // 100)
    offsets = sorted_values[max_count:] - sorted_values[max_count]  # the lowest may be outliers too
    min_ratio = 4 if len(np.unique(offsets)) > 20 else 11  # discrete values have wider spacings
    candidates = np.arange(len(offsets) - max_count, len(offsets))
    for index in candidates[offsets[candidates] > min_ratio * offsets[candidates - 1]]:
        tail = offsets[:index][-_MAX_TAIL_SIZE:]
        log_tail = np.log(tail[tail > 0])
        if len(log_tail) < _MIN_TAIL_SIZE:
            continue
        hill_estimate = (log_tail - log_tail[0]).mean()
        if np.log(offsets[index]) - log_tail[-1] > _MIN_SURPRISAL * hill_estimate:
            return np.flatnonzero(values >= sorted_values[max_count + index])
    return np.arange(0)
