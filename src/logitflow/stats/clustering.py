"""The effect of correlation among the rows of a group. `groups` holds indices from 0."""

import numpy as np

from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.weighting import apply_weight


def compute_mean_group_size(groups: IntArray) -> float:
    """Return the size of a row's group, averaged over the rows."""
    return max(float((np.bincount(groups) ** 2).sum() / max(len(groups), 1)), 1.0)


def compute_design_effect(
    values: FloatArray, groups: IntArray | None, sample_weight: FloatArray | None = None
) -> float:
    """Return Kish's design effect, at least 1.

    It is the cluster-robust variance of the sum of `values` over its variance under independence.
    """
    if groups is None or not len(values):
        return 1.0
    centered = values - np.average(values, weights=sample_weight)
    if not centered.any():
        return 1.0
    weighted = apply_weight(centered, sample_weight)
    return max(float((np.bincount(groups, weighted) ** 2).sum() / (weighted @ centered)), 1.0)


def compute_intraclass_correlation(values: FloatArray, groups: IntArray) -> float:
    """Return ρ in [0, 1], from design effect = 1 + ρ · (mean group size − 1)."""
    extra_row_count = max(compute_mean_group_size(groups) - 1, 1e-9)
    return min((compute_design_effect(values, groups) - 1) / extra_row_count, 1.0)


def sample_groups(groups: IntArray, row_count: float, seed: int) -> IntArray:
    """Return the row indices of randomly drawn whole groups: about `row_count`, or all."""
    draws = np.random.default_rng(seed).random(int(groups.max()) + 1)
    return np.flatnonzero((draws < row_count / len(groups))[groups])
