"""Choosing the knots of a numeric feature. No knot reveals the value of a single row or group."""

import numpy as np
lazy from scipy.special import ndtr

from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT, round_upper_edge
from logitflow.stats.weighting import count_values

_MIN_POINT_MASS_FRACTION = 0.1  # of the rows at one value, such as 0
_ROWS_PER_TRIMMED_ROW = 500  # in each tail
_COARSE_KNOT_COUNT, _GROUPS_PER_FINE_KNOT = 24, 10  # more knots would trace the groups' values
_MIN_GROUP_COUNT = 4 * MIN_SUPPORT_ROW_COUNT  # fewer groups are sites, not people


def choose_knots(
    values: FloatArray, sample_weight: FloatArray | None, groups: IntArray | None, max_count: int
) -> FloatArray:
    """Return rounded quantiles that are closer together in the tails, and enclose point masses.

    The quantiles are of the trimmed values. One more knot on each side carries the curve to the
    end of the data.
    """
    distinct_values, counts = count_values(values, sample_weight)
    if counts.sum() < 2 * MIN_SUPPORT_ROW_COUNT:
        return np.zeros(1)
    tail_count = max(MIN_SUPPORT_ROW_COUNT, counts.sum() // _ROWS_PER_TRIMMED_ROW)
    low, high = _trim_range(distinct_values, counts, tail_count)
    if low == high:  # a rare flag is all tail
        low, high = _trim_range(distinct_values, counts, MIN_SUPPORT_ROW_COUNT)
    support_counts = counts
    if groups is not None:  # one patient's many rows must not make a knot
        pair_groups, pair_values = _find_distinct_pairs(groups, values)
        starts = np.flatnonzero(np.diff(pair_groups, prepend=-1))
        if len(starts) >= _MIN_GROUP_COUNT:
            low = max(low, np.sort(pair_values[starts])[MIN_SUPPORT_ROW_COUNT - 1])
            high = min(high, np.sort(pair_values[starts - 1])[-MIN_SUPPORT_ROW_COUNT])
            support_counts = count_values(pair_values)[1]
            max_count = min(
                max_count, max(len(starts) // _GROUPS_PER_FINE_KNOT, _COARSE_KNOT_COUNT)
            )

    trimmed_values = distinct_values.clip(low, high)
    starts = np.flatnonzero(np.diff(trimmed_values, prepend=-np.inf))
    knots, knot_counts = trimmed_values[starts], np.add.reduceat(counts, starts)
    if len(knots) > max_count or knot_counts.min() < MIN_SUPPORT_ROW_COUNT:
        knots = knots[_select_quantiles(knot_counts, max_count)]
    is_common = support_counts[np.searchsorted(distinct_values, knots)] >= MIN_SUPPORT_ROW_COUNT
    knots = _round_knots(knots, is_common)
    if len(knots) < 2:
        return knots
    median = distinct_values[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
    lower_end = -_find_upper_end(-distinct_values[::-1], -knots[::-1], -median) + 0.0
    return np.unique([lower_end, *knots, _find_upper_end(distinct_values, knots, median)])


def find_common_values(
    values: FloatArray, sample_weight: FloatArray | None, groups: IntArray | None, max_count: int
) -> FloatArray:
    """Return the commonest values, of those that enough rows or groups have to be named."""
    if groups is not None:
        values, sample_weight = _find_distinct_pairs(groups, values)[1], None
    distinct_values, counts = count_values(values, sample_weight)
    ranked = np.argsort(-counts, kind="stable")[:max_count]
    return distinct_values[ranked[counts[ranked] >= MIN_SUPPORT_ROW_COUNT]]


def _trim_range(values: FloatArray, counts: FloatArray, tail_count: float) -> tuple[float, float]:
    """Return the sorted `values` at which `tail_count` rows are reached from each end."""
    low_index, high_index = (
        np.searchsorted(c.cumsum(), tail_count) for c in (counts, counts[::-1])
    )
    return values[low_index], values[-1 - high_index]


def _find_upper_end(values: FloatArray, knots: FloatArray, median: float) -> float:
    """Return a round number that encloses the sorted `values`, apart from outliers.

    An outlier is more than twice as far from the median as the last of the trimmed `knots`.
    """
    last_knot = float(knots[-1])
    inliers = values[values <= last_knot + (last_knot - median)]
    if not len(inliers) or inliers[-1] <= last_knot:
        return last_knot
    return round_upper_edge(float(inliers[-1]), last_knot, median, last_knot - knots[0])


def _find_distinct_pairs(groups: IntArray, values: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the distinct (group, present value) pairs, sorted by group and then by value."""
    present_mask = ~np.isnan(values)
    groups, values = groups[present_mask], values[present_mask]
    order = np.lexsort((values, groups))
    groups, values = groups[order], values[order]
    is_new = np.append(True, (np.diff(groups) != 0) | (np.diff(values) != 0))
    return groups[is_new], values[is_new]


def _select_quantiles(counts: FloatArray, max_count: int) -> BoolArray:
    """Mark the distinct values at normal quantiles, and each point mass with its neighbors."""
    is_point_mass = counts >= _MIN_POINT_MASS_FRACTION * counts.sum()
    other_count = counts[~is_point_mass].sum()
    knot_count = int(np.clip(other_count // (2 * MIN_SUPPORT_ROW_COUNT), 2, max_count))
    # Capped, so that a point mass does not attract the quantiles.
    cumulative_counts = np.cumsum(np.minimum(counts, max(other_count / knot_count, 1)))
    probabilities = ndtr(np.linspace(-2, 2, knot_count))
    probabilities = (probabilities - probabilities[0]) / (probabilities[-1] - probabilities[0])
    is_knot = is_point_mass | np.roll(is_point_mass, 1) | np.roll(is_point_mass, -1)
    is_knot[np.searchsorted(cumulative_counts, cumulative_counts[-1] * probabilities[:-1])] = True
    is_knot[-1] = True
    return is_knot


def _round_knots(knots: FloatArray, is_common: BoolArray) -> FloatArray:
    """Round each knot to less than its distance from the next, unless several rows have it."""
    if len(knots) < 2:
        return np.zeros(1)
    distances = np.diff(knots)
    nearest_distances = np.minimum(np.append(distances, np.inf), np.append(np.inf, distances))
    decimal_counts = (-np.floor(np.log10(nearest_distances * 0.9))).astype(int).tolist()
    rounded_knots = list(map(round, knots.tolist(), decimal_counts, strict=True))
    return np.unique(np.where(is_common, knots, rounded_knots))
