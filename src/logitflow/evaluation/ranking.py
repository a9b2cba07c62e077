"""How well scores rank the events: the KS statistic, average precision and gains by decile."""

from dataclasses import dataclass

import numpy as np

from logitflow.evaluation.bootstrap import BinnedResamples
from logitflow.evaluation.metrics import Interval
from logitflow.schemas.real import Real
from logitflow.stats.arrays import FloatArray
from logitflow.stats.weighting import apply_weight

DECILE_COUNT = 10

# The true and the false positives as the threshold falls along the last axis, starting at 0.
type PositiveCounts = tuple[FloatArray, FloatArray]


@dataclass(frozen=True)
class RankingMetrics:
    ks: Interval  # the largest difference between the two classes' distribution functions
    average_precision: Interval
    gains: list[Real]  # the fraction of all events in the top 1, 2, … 10 deciles of the score

    @property
    def lifts(self) -> FloatArray:
        """Each decile's event rate over the overall one, from the highest scores down."""
        return DECILE_COUNT * np.diff(self.gains, prepend=0)


def compute_gini(auc: Interval) -> Interval:
    """Return the Gini coefficient (Somers' D), 2 · AUC − 1."""
    return Interval(2 * auc.value - 1, 2 * auc.low - 1, 2 * auc.high - 1)


def count_positives(
    y: FloatArray, scores: FloatArray, sample_weight: FloatArray | None
) -> PositiveCounts:
    """Return the counts at each distinct score. Rows with equal scores pass it together."""
    order = np.argsort(-scores)
    is_last_of_tie = np.append(np.diff(scores[order]) != 0, True)
    true_positives, false_positives = (
        np.append(0, apply_weight(is_in_class, sample_weight)[order].cumsum()[is_last_of_tie])
        for is_in_class in (y, 1 - y)
    )
    return true_positives, false_positives


def evaluate_ranking(counts: PositiveCounts, resampled_counts: PositiveCounts) -> RankingMetrics:
    """Compute each metric from `counts`, and its interval from `resampled_counts`.

    A decile takes a proportional share of the tied rows that span its boundary.
    """
    true_positives, false_positives = counts
    row_counts = true_positives + false_positives
    decile_ends = np.linspace(0, row_counts[-1], DECILE_COUNT + 1)[1:]
    ks, average_precision = (
        _compute_symmetric_interval(compute_metric(*resampled_counts), compute_metric(*counts))
        for compute_metric in (_compute_ks, _compute_average_precision)
    )
    gains = np.interp(decile_ends, row_counts, true_positives) / true_positives[-1]
    return RankingMetrics(ks, average_precision, gains.tolist())


def count_resampled_positives(bins: BinnedResamples) -> PositiveCounts:
    """Return the counts at each bin's edge, with one row for each resample."""
    true_positives, false_positives = (
        np.pad(counts[:, ::-1].cumsum(axis=1), [(0, 0), (1, 0)])
        for counts in (bins.event_counts, bins.non_event_counts)
    )
    return true_positives, false_positives


def _compute_ks(true_positives: FloatArray, false_positives: FloatArray) -> FloatArray:
    recalls = true_positives / true_positives[..., -1:]
    return np.abs(recalls - false_positives / false_positives[..., -1:]).max(axis=-1)


def _compute_average_precision(
    true_positives: FloatArray, false_positives: FloatArray
) -> FloatArray:
    """Return Σ (Rₙ − Rₙ₋₁) · Pₙ over the thresholds, without interpolation."""
    positives = true_positives + false_positives
    precisions = true_positives / np.where(positives > 0, positives, 1)
    return (np.diff(true_positives) * precisions[..., 1:]).sum(axis=-1) / true_positives[..., -1]


def _compute_symmetric_interval(statistics: FloatArray, value: FloatArray) -> Interval:
    """Return the symmetric bootstrap interval.

    The KS statistic is a maximum, so it is biased upwards, and a percentile interval doubles that.
    """
    margin = np.percentile(np.abs(statistics - statistics[0]), 95)
    return Interval(*np.clip([value, value - margin, value + margin], 0, 1).tolist())
