"""Paired tests of two methods' metrics on the same splits."""

import math
from collections.abc import Sequence

import numpy as np
lazy from scipy.special import stdtrit

from logitflow.data.training_data import TrainingData
from logitflow.evaluation.bootstrap import Bootstrap
from logitflow.evaluation.metrics import Interval, MetricSummary
from logitflow.evaluation.splits import SplitPlan
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import compute_log_losses


def estimate_difference(first: MetricSummary, second: MetricSummary, plan: SplitPlan) -> Interval:
    """Return the interval of `first` less `second`, from the corrected resampled t-test."""
    differences = np.subtract(first.split_values, second.split_values)
    variance = differences.var(ddof=1) / len(differences) * _compute_variance_inflation(plan)
    mean = float(differences.mean())
    margin = float(stdtrit(len(differences) - 1, 0.975)) * math.sqrt(variance)
    return Interval(mean, mean - margin, mean + margin)


def estimate_loss_difference(
    data: TrainingData,
    test_indices: Sequence[IntArray],
    first_logits: Sequence[FloatArray],
    second_logits: Sequence[FloatArray],
) -> Interval:
    """Return the log loss of `first_logits` less that of `second_logits`, from any split count.

    Each sequence has one array for each split. A row counts once, however many splits test it, and
    the bootstrap resamples whole groups.
    """
    sums, counts = np.zeros((2, len(data.outcome)))
    for rows, first, second in zip(test_indices, first_logits, second_logits, strict=True):
        y = data.outcome[rows]
        sums[rows] += compute_log_losses(y, first) - compute_log_losses(y, second)
        counts[rows] += 1
    mask = counts > 0
    bootstrap = Bootstrap(data.groups[mask], sample_weight=data.get_normalized_weights(mask))
    return bootstrap.estimate_mean(sums[mask] / counts[mask])


def have_different_variances(first: MetricSummary, second: MetricSummary, plan: SplitPlan) -> bool:
    """Run the Pitman-Morgan test of paired variances at 5%, with the same correction."""
    sums = np.add(first.split_values, second.split_values)
    differences = np.subtract(first.split_values, second.split_values)
    if sums.std() < 1e-12 or differences.std() < 1e-12:
        return False
    r_squared, degrees_of_freedom = np.corrcoef(sums, differences)[0, 1] ** 2, len(sums) - 2
    critical_value = stdtrit(degrees_of_freedom, 0.975) ** 2 * _compute_variance_inflation(plan)
    return bool(r_squared * degrees_of_freedom > critical_value * (1 - r_squared))


def _compute_variance_inflation(plan: SplitPlan) -> float:
    """Return Nadeau and Bengio's 1 + split_count × test rows / training rows, for the overlap."""
    test_row_count = sum(np.count_nonzero(split.test_mask) for split in plan.splits)
    train_row_count = sum(np.count_nonzero(split.train_mask) for split in plan.splits)
    return float(1 + len(plan.splits) * test_row_count / train_row_count)
