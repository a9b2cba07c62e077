"""Sampling variances under design weights, and a model's statistics of the weighted population.

Unless a function says otherwise, `weights` have a mean of 1, or are None if they are equal.
"""

from dataclasses import replace

import numpy as np

from logitflow.data.design_weights import count_effective_rows, draw_rows, trim_weights
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.clustering import compute_design_effect
from logitflow.stats.profile import (
    MIN_SUPPORT_ROW_COUNT,
    Distribution,
    count_special_values,
    mask_ordinary_values,
)
from logitflow.stats.significance import compute_slope_scores

_MIN_RESAMPLE_SIZE = 20_000


def compute_weight_effect(values: FloatArray, weights: FloatArray | None) -> float:
    """Return the design effect of `weights` alone on the mean of `values`.

    It is below 1 if the rows that vary most are oversampled, as the events of a case-control study.
    """
    if weights is None or not len(values):
        return 1.0
    squares = (values - np.average(values, weights=weights)) ** 2 * weights
    return float(np.average(weights, weights=squares if np.ptp(values) else weights))


def compute_total_design_effect(
    values: FloatArray, groups: IntArray, weights: FloatArray | None
) -> float:
    """Return the design effect of both the `weights` and the `groups`."""
    if weights is None or not len(values):
        return compute_design_effect(values, groups)
    weighted = weights * (values - np.average(values, weights=weights))
    return compute_weight_effect(values, weights) * compute_design_effect(weighted, groups)


def compute_weighted_slope_scores(
    y: FloatArray, probabilities: FloatArray, contributions: FloatArray, weights: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return each row's unweighted score and the weighted information of `compute_slope_scores`."""
    if weights is None:
        return compute_slope_scores(y, probabilities, contributions)
    variances = weights * (probabilities * (1 - probabilities) + 1e-12)
    centered = contributions - variances @ contributions / variances.sum()
    return (y - probabilities)[:, None] * centered, variances @ centered**2 + 1e-12


def count_effective_classes(y: FloatArray, weights: FloatArray | None) -> tuple[int, int]:
    """Return the (row_count, event_count) of an unweighted sample whose AUC is as precise."""
    if weights is None:
        return len(y), int(y.sum())
    non_event_count, event_count = (round(count_effective_rows(weights[y == c])) for c in (0, 1))
    return non_event_count + event_count, event_count


def count_equivalent_rows(class_counts: tuple[int, int], event_rate: float) -> float:
    """Return the size of a simple random sample as informative as `count_effective_classes`."""
    row_count, event_count = class_counts
    return event_count * (row_count - event_count) / row_count / (event_rate * (1 - event_rate))


def is_weighted_model(model: ServedModel) -> bool:
    """Return True if the training rows had unequal design weights, and so a smaller Kish size."""
    return bool(model.spec.weight) and model.logit_distribution.present_count != model.row_count


class DistributionWeighter:
    """Reweights the training rows' histograms, so that they sum to about Kish's effective size."""

    def __init__(self, weights: FloatArray) -> None:
        weights = trim_weights(weights)
        self._row_indices = draw_rows(weights, max(len(weights), _MIN_RESAMPLE_SIZE))
        self._scale = count_effective_rows(weights) / len(self._row_indices)

    def reweight(self, distribution: Distribution, values: FloatArray) -> Distribution:
        """Return the weighted `distribution` of `values`, in the same bins."""
        values = values[self._row_indices]
        present = values[mask_ordinary_values(values, distribution.special_values)]
        special_counts = count_special_values(values, distribution.special_values)
        first_bin = 1 + len(special_counts)
        row_counts = np.array(
            [distribution.missing_count, *distribution.special_counts, *distribution.counts]
        )
        counts = np.array(
            [np.isnan(values).sum(), *special_counts, *distribution.count_in_bins(values)]
        )
        # A count reaches the privacy threshold if and only if the number of its rows does.
        min_counts = row_counts.clip(max=MIN_SUPPORT_ROW_COUNT)
        if distribution.edges:  # that threshold applies to levels and to missing and special values
            min_counts[first_bin:] = min_counts[first_bin:].clip(max=1)
        counts = np.rint(counts * self._scale).astype(int).clip(min_counts)
        counts = np.where(row_counts < MIN_SUPPORT_ROW_COUNT, min_counts, counts).tolist()
        distribution = replace(
            distribution,
            missing_count=counts[0],
            special_counts=counts[1:first_bin],
            counts=counts[first_bin:],
        )
        if distribution.edges and len(present):
            return replace(distribution, mean=float(present.mean()), sd=float(present.std()))
        return distribution
