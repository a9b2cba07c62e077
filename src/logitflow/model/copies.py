"""Finding copies of a row, as resampling makes them. Held out one by one, each would leak."""

from dataclasses import replace

import numpy as np

from logitflow.model.training import TrainingRows
from logitflow.stats.arrays import IntArray

# Of the pairs of equal rows with different labels, relative to random pairs. Copies give 0.
_MAX_DISCORDANCE_RATIO = 0.1


def number_distinct_rows(rows: TrainingRows) -> IntArray:
    """Return a group index for each row, which rows with equal values share."""
    hashes = np.zeros(len(rows.y), np.uint64)
    for index in range(rows.X.shape[1]):
        hashes += np.nan_to_num(rows.get_values(index) + 0.0, nan=np.inf).view(np.uint64)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return np.unique(hashes, return_inverse=True)[1]


def group_copies(rows: TrainingRows) -> TrainingRows:
    """Unless `rows` have groups, make equal rows one group if their labels are those of copies.

    Separate cases can be equal too, where the features are few, but then their labels vary.
    """
    if rows.groups is not None and np.bincount(rows.groups).max() > 1:
        return rows
    groups = number_distinct_rows(rows)
    sizes, event_counts = np.bincount(groups), np.bincount(groups, rows.y)
    pair_count, event_rate = sizes @ (sizes - 1), rows.y.mean()
    expected_count = pair_count * event_rate * (1 - event_rate)
    is_copied = event_counts @ (sizes - event_counts) < _MAX_DISCORDANCE_RATIO * expected_count
    # With one feature, equal rows are a whole level, which may well have one label.
    return replace(rows, groups=groups if is_copied and rows.X.shape[1] > 1 else None)
