"""The rule by which `init` and the estimator fit a category as random effects."""

import numpy as np

from logitflow.schemas.limits import MAX_LEARNED_LEVEL_COUNT
from logitflow.stats.arrays import FloatArray, IntArray

MAX_LISTED_LEVEL_COUNT = 100  # a category with more is pooled, or has random effects
MIN_ROW_COUNT, MIN_RECURRING_LEVEL_COUNT = 1000, 50  # to estimate the variance of the levels


def is_high_cardinality(level_support: FloatArray | IntArray, row_count: float) -> bool:
    """Return True for many levels that recur. `level_support` has each level's group count."""
    return bool(
        MAX_LISTED_LEVEL_COUNT + 1 < len(level_support) <= MAX_LEARNED_LEVEL_COUNT
        and row_count >= MIN_ROW_COUNT
        and np.count_nonzero(level_support >= 2) >= MIN_RECURRING_LEVEL_COUNT
    )
