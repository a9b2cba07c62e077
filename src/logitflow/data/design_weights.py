"""Arithmetic on design weights: the spec's `weight`, of which only the ratios have a meaning.

A frequency weight repeats a case. A design weight is the reciprocal of its sampling probability:
it changes the estimates, and adds no information. None means equal weights.
"""

import numpy as np

from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT
from logitflow.stats.weighting import apply_weight

_MIN_RELATIVE_WEIGHT = 1e-30
_MAX_RESAMPLE_DESIGN_EFFECT = 1.1


def compute_relative_weights(weights: FloatArray) -> FloatArray | None:
    """Divide by the maximum, and round so that every multiple of `weights` gives the same bits."""
    relative = (weights / weights.max(initial=0)).clip(_MIN_RELATIVE_WEIGHT).astype(np.float32)
    return None if (relative == 1).all() else relative.astype(float)


def compute_kish_weight(weights: FloatArray, frequency_weight: FloatArray | None = None) -> float:
    """Return Σw² / Σw: the weight of one of Kish's effective cases."""
    totals = apply_weight(weights, frequency_weight)
    return float(totals @ weights / totals.sum())


def count_effective_rows(weights: FloatArray) -> float:
    """Return Kish's effective sample size, (Σw)² / Σw²."""
    return float(weights.sum()) / compute_kish_weight(weights) if len(weights) else 0.0


def normalize_weights(weights: FloatArray | None) -> FloatArray | None:
    """Scale to a mean of 1."""
    return weights if weights is None or not len(weights) else weights / weights.mean()


def trim_weights(weights: FloatArray) -> FloatArray:
    """Cap the weights, so that a statistic that is stored cannot reveal the heaviest rows."""
    return weights.clip(max=np.sort(weights)[-MIN_SUPPORT_ROW_COUNT:][0])


def draw_rows(weights: FloatArray, row_count: int) -> IntArray:
    """Return sorted row indices, by systematic sampling with probability proportional to weight."""
    order = np.random.default_rng(0).permutation(len(weights))
    bounds = weights[order].cumsum() * (row_count / weights.sum())
    return np.sort(order[np.searchsorted(bounds, np.arange(row_count) + 0.5)])


def draw_equal_weight_sample(weights: FloatArray) -> IntArray:
    """Return the indices of the largest resample that an unweighted test can take as independent.

    It represents the weighted population, and seldom repeats a row.
    """
    row_count = round(count_effective_rows(weights))
    while row_count > 1:
        expected_counts = weights * (row_count / weights.sum())
        remainders = expected_counts % 1
        squared_count = expected_counts @ expected_counts + remainders @ (1 - remainders)
        if squared_count <= _MAX_RESAMPLE_DESIGN_EFFECT * row_count:
            break
        row_count = int(0.9 * row_count)
    return draw_rows(weights, row_count)
