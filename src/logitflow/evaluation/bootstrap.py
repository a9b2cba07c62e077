"""95% intervals from a cluster bootstrap, in one pass over the rows for all resamples.

In an array whose first axis is the resamples, index 0 is the original sample.
"""

from typing import Any

import numpy as np

from logitflow.evaluation.metrics import Interval, compute_weighted_auc, compute_wilson_interval
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import logit, sigmoid
from logitflow.stats.weighting import apply_weight

RESAMPLE_COUNT = 1000
EVENT_MASK = np.array([[False], [True]])  # over the cells of shape (class_count, bin_count)

_MAX_BLOCK_COUNT = 1000
# The percentiles, and finer steps in the tails, where a few logits can be extreme.
_TAIL_QUANTILES = np.geomspace(1e-5, 0.005, 8)
_EDGE_QUANTILES = np.concatenate([np.linspace(0, 1, 101), _TAIL_QUANTILES, 1 - _TAIL_QUANTILES])


class Bootstrap:
    """Resamples blocks of whole groups.

    Groups are assigned to blocks at random, so the blocks are as independent as the groups. A sum
    over a resample is then a weighted sum of the blocks' sums.
    """

    def __init__(
        self, groups: IntArray, seed: int = 0, sample_weight: FloatArray | None = None
    ) -> None:
        self.sample_weight = sample_weight
        rng = np.random.default_rng(seed)
        used_mask = np.bincount(groups) > 0
        dense_groups, group_count = (np.cumsum(used_mask) - 1)[groups], int(used_mask.sum())
        self._block_count = block_count = min(group_count, _MAX_BLOCK_COUNT)
        self._block_indices = (rng.permutation(group_count) % block_count)[dense_groups]
        draws = rng.integers(block_count, size=(RESAMPLE_COUNT, block_count))
        draws += np.arange(RESAMPLE_COUNT)[:, None] * block_count
        draw_counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
        self._block_weights: Any = np.vstack([np.ones(block_count), draw_counts])

    def estimate_mean(self, values: FloatArray) -> Interval:
        sums = self._block_weights @ np.bincount(
            self._block_indices, apply_weight(values, self.sample_weight)
        )
        row_counts = self._block_weights @ np.bincount(self._block_indices, self.sample_weight)
        return compute_percentile_interval(sums / row_counts)

    def count_classes(
        self, bin_indices: IntArray, bin_count: int, y: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the event and the non-event counts, each of shape (resample_count, bin_count).

        Resamples that lack a class are dropped.
        """
        keys = (self._block_indices * 2 + y.astype(int)) * bin_count + bin_indices
        block_counts = np.bincount(
            keys, self.sample_weight, minlength=self._block_count * 2 * bin_count
        )
        counts = self._block_weights @ block_counts.reshape(self._block_count, -1)
        event_counts, non_event_counts = counts[:, bin_count:], counts[:, :bin_count]
        kept_mask = event_counts.any(axis=1) & non_event_counts.any(axis=1)
        kept_mask[0] = True
        return event_counts[kept_mask], non_event_counts[kept_mask]


class BinnedResamples:
    """Each resample's class counts in narrow bins of the logit. A bin ends at each threshold.

    `design_weight` is the factor of the bootstrap's `sample_weight` that does not count cases.
    """

    def __init__(
        self,
        bootstrap: Bootstrap,
        y: FloatArray,
        logits: FloatArray,
        thresholds: list[float],
        design_weight: FloatArray | None = None,
    ) -> None:
        weights = bootstrap.sample_weight
        self._auc = compute_weighted_auc(y, logits, weights)
        self._edges = np.unique([*np.quantile(logits, _EDGE_QUANTILES), *map(_to_edge, thresholds)])
        bin_indices, bin_count = np.searchsorted(self._edges, logits), len(self._edges)
        self.event_counts, self.non_event_counts = bootstrap.count_classes(
            bin_indices, bin_count, y
        )
        self.row_counts = self.event_counts + self.non_event_counts
        divisors = np.where(self.row_counts[0] > 0, self.row_counts[0], 1)
        self.logits = np.bincount(bin_indices, apply_weight(logits, weights), bin_count) / divisors
        self.probabilities = (
            np.bincount(bin_indices, apply_weight(sigmoid(logits), weights), bin_count) / divisors
        )
        self._class_counts = np.stack([self.non_event_counts, self.event_counts], axis=1)
        self._squared_weights = None  # their sum in each class and bin
        if design_weight is not None:
            cell_indices = y.astype(int) * bin_count + bin_indices
            squares = np.bincount(cell_indices, apply_weight(design_weight, weights), 2 * bin_count)
            self._squared_weights = squares.reshape(2, bin_count)
        self._cumulative_events = self.event_counts.cumsum(axis=1)
        self._cumulative_non_events = self.non_event_counts.cumsum(axis=1)

    def count_up_to(self, threshold: float) -> tuple[FloatArray, FloatArray]:
        """Return each resample's events and non-events with a probability ≤ `threshold`."""
        index = self._find_bin_index(threshold)
        return self._cumulative_events[:, index], self._cumulative_non_events[:, index]

    def mask_above(self, threshold: float) -> BoolArray:
        """Return a mask of the bins with a probability > `threshold`."""
        return np.arange(len(self._edges)) > self._find_bin_index(threshold)

    def estimate_proportion(self, mask: BoolArray, total_mask: BoolArray) -> Interval | None:
        """Return the proportion of `total_mask` in `mask`, or None if `total_mask` is empty.

        Each mask is one over the bins, or `EVENT_MASK`, or the complement of either.
        """
        total_mask = np.broadcast_to(total_mask, self._class_counts.shape[1:])
        mask = mask & total_mask
        counts, totals = (self._class_counts[:, cells].sum(axis=1) for cells in (mask, total_mask))
        if not totals[0]:
            return None
        resampled = compute_percentile_interval(counts[totals > 0] / totals[totals > 0])
        rate, row_count = resampled.value, totals[0]
        if self._squared_weights is not None:
            row_count /= (1 - rate) * self._estimate_row_weight(
                mask, total_mask
            ) + rate * self._estimate_row_weight(total_mask & ~mask, total_mask)
        # Resampling 8 of 8 always gives 100%, so the interval is at least as wide as Wilson's.
        wilson = compute_wilson_interval(rate, row_count)
        low, high = min(resampled.low, wilson.low), max(resampled.high, wilson.high)
        return Interval(wilson.value, max(low, 0.0), min(high, 1.0))

    def _estimate_row_weight(self, mask: BoolArray, total_mask: BoolArray) -> float:
        """Return Kish's Σw² / Σw over the cells of `mask` or, if it has no rows, `total_mask`."""
        assert self._squared_weights is not None
        weights = self._class_counts[0]
        mask = mask if weights[mask].any() else total_mask
        return float(self._squared_weights[mask].sum() / weights[mask].sum())

    def _find_bin_index(self, threshold: float) -> int:
        return min(int(np.searchsorted(self._edges, _to_edge(threshold))), len(self._edges) - 1)

    def count_above(self, threshold: float) -> tuple[FloatArray, FloatArray]:
        event_counts, non_event_counts = self.count_up_to(threshold)
        event_totals, non_event_totals = self.count_up_to(1)
        return event_totals - event_counts, non_event_totals - non_event_counts

    def estimate_auc(self, value: float | None = None) -> Interval:
        """Return an interval around `value`, by default the AUC of the unbinned logits."""
        pair_counts = np.maximum(np.multiply(*self.count_up_to(1)), 1)
        lower_counts = self._cumulative_non_events - self.non_event_counts / 2
        aucs = (self.event_counts * lower_counts).sum(axis=1) / pair_counts
        interval = compute_percentile_interval(aucs, self._auc if value is None else value)
        return Interval(interval.value, max(interval.low, 0.0), min(interval.high, 1.0))


def compute_percentile_interval(statistics: FloatArray, value: float | None = None) -> Interval:
    """Return the percentile interval, shifted to `value` if `statistics[0]` approximates it."""
    value = float(statistics[0] if value is None else value)
    low, high = np.percentile(statistics - statistics[0], [2.5, 97.5]).tolist()
    return Interval(value, value + min(low, 0), value + max(high, 0))


def _to_edge(probability: float) -> float:
    if 0 < probability < 1:
        return float(logit(probability))
    return np.inf if probability else -np.inf
