"""Operations on an optional `sample_weight`. None means a weight of 1 for each row, at no cost."""

import numpy as np

from logitflow.stats.arrays import BoolArray, FloatArray, IntArray


def apply_weight(values: FloatArray, sample_weight: FloatArray | None) -> FloatArray:
    return values if sample_weight is None else values * sample_weight


def take_weight(
    sample_weight: FloatArray | None, rows: IntArray | BoolArray | slice
) -> FloatArray | None:
    return None if sample_weight is None else sample_weight[rows]


def count_values(
    values: FloatArray, sample_weight: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the sorted distinct values other than NaN, and the total weight of each."""
    present_mask = ~np.isnan(values)
    if sample_weight is None:
        distinct_values, counts = np.unique(values[present_mask], return_counts=True)
        return distinct_values, counts.astype(float)
    distinct_values, value_indices = np.unique(values[present_mask], return_inverse=True)
    return distinct_values, np.bincount(value_indices, sample_weight[present_mask]).astype(float)
