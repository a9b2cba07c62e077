"""Leave-one-group-out counts of the levels of a high-cardinality category."""

import numpy as np

from logitflow.stats.arrays import FloatArray, IntArray


def count_other_groups(values: FloatArray, y: FloatArray, groups: IntArray | None) -> FloatArray:
    """Count each class among the other groups that have a row's level.

    A group counts once, divided between the classes as its rows are.

    Returns:
        Shape (2, row_count), by class label. It is 0 for a missing value.
    """
    present_mask = ~np.isnan(values)
    levels, events = values[present_mask].astype(np.intp), y[present_mask]
    parts = np.arange(len(levels))  # a part is the rows of one group in one level
    if groups is not None:
        group_count = int(groups.max()) + 1
        keys, parts = np.unique(levels * group_count + groups[present_mask], return_inverse=True)
        levels, events = keys // group_count, np.bincount(parts, events) / np.bincount(parts)
    counts = np.zeros((2, len(values)))
    for label, fractions in enumerate([1 - events, events]):
        counts[label, present_mask] = (np.bincount(levels, fractions)[levels] - fractions)[parts]
    return counts
