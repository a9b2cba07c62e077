"""Metrics on a segment of the rows, such as one period or one level of a subgroup.

There can be hundreds of segments, so the intervals are analytic, widened by the design effect.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from logitflow.data.design_weights import count_effective_rows
from logitflow.evaluation.metrics import Interval, compute_placements, compute_wilson_interval
from logitflow.evaluation.weighting import compute_total_design_effect, count_effective_classes
from logitflow.schemas.real import Real
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import Z_95, compute_log_losses, count_minority_class, logit, sigmoid
from logitflow.stats.clustering import compute_design_effect
from logitflow.stats.weighting import apply_weight, take_weight

MIN_CLASS_COUNT = 5  # for an AUC


@dataclass(frozen=True)
class HeldOutPredictions:
    """Labels, out-of-sample logits, group indices and weights, each of shape (row_count,)."""

    y: FloatArray
    logits: FloatArray
    groups: IntArray
    frequency_weight: FloatArray | None = None
    design_weight: FloatArray | None = None  # on any scale

    @cached_property
    def case_weight(self) -> FloatArray | None:
        """The `design_weight`, with a mean of 1 over the cases."""
        if self.design_weight is None or not len(self.y):
            return self.design_weight
        return self.design_weight / np.average(self.design_weight, weights=self.frequency_weight)

    @cached_property
    def sample_weight(self) -> FloatArray | None:
        """The product of both weights. It sums to `case_count`."""
        if self.case_weight is None:
            return self.frequency_weight
        return apply_weight(self.case_weight, self.frequency_weight)

    @property
    def case_count(self) -> int:
        return round(self.compute_sum(np.ones(len(self.y))))

    @property
    def effective_class_counts(self) -> tuple[int, int]:
        return count_effective_classes(self.y, self.design_weight)

    @property
    def has_both_classes(self) -> bool:
        return count_minority_class(self.y) >= MIN_CLASS_COUNT

    def take(self, row_indices: IntArray) -> Self:
        _, groups = np.unique(self.groups[row_indices], return_inverse=True)
        return type(self)(
            self.y[row_indices],
            self.logits[row_indices],
            groups,
            take_weight(self.frequency_weight, row_indices),
            take_weight(self.design_weight, row_indices),
        )

    def compute_sum(self, values: FloatArray) -> float:
        return float(apply_weight(values, self.sample_weight).sum())

    def compute_mean(self, values: FloatArray | BoolArray) -> float:
        return float(np.average(values, weights=self.sample_weight))

    def compute_design_effect(self, values: FloatArray) -> float:
        if self.design_weight is None:
            return compute_design_effect(values, self.groups, self.sample_weight)
        return compute_total_design_effect(values, self.groups, self.sample_weight)

    def count_effective_rows(self, values: FloatArray, row_mask: BoolArray | slice) -> float:
        """Return how many independent rows have as precise a mean as the `values` of `row_mask`."""
        groups, weights = self.groups[row_mask], take_weight(self.sample_weight, row_mask)
        total_weight = len(values) if weights is None else float(weights.sum())
        if self.design_weight is None:
            return min(total_weight / compute_design_effect(values, groups, weights), len(values))
        return total_weight / compute_total_design_effect(values, groups, weights)

    def compute_sum_variance(self, values: FloatArray) -> float:
        """Return the cluster-robust variance of the sum of `values`, which has one for each row."""
        sum_of_squares = self.compute_sum((values - self.compute_mean(values)) ** 2)
        return sum_of_squares * self.compute_design_effect(values)

    def estimate_proportion(self, mask: BoolArray, row_mask: BoolArray) -> Interval | None:
        """Return the proportion of `row_mask` in `mask`, or None if `row_mask` is empty."""
        if not row_mask.any():
            return None
        return self.estimate_rate(mask[row_mask].astype(float), row_mask)

    def estimate_rate(
        self, indicators: FloatArray, row_mask: BoolArray | slice = slice(None)
    ) -> Interval:
        """Return the mean of `indicators`, which has one 0 or 1 for each row in `row_mask`."""
        rate = float(np.average(indicators, weights=take_weight(self.sample_weight, row_mask)))
        return compute_wilson_interval(rate, self.count_effective_rows(indicators, row_mask))

    def estimate_auc(self) -> tuple[float, float]:
        """Return the AUC and DeLong's variance, which allows for skewed logits."""
        auc, variance = 0.0, 0.0
        for class_label in (0, 1):  # the last gives the AUC, and the first its complement
            class_mask = self.y == class_label
            weights = take_weight(self.sample_weight, class_mask)
            other_weights = take_weight(self.sample_weight, ~class_mask)
            placements = compute_placements(
                self.logits[class_mask], self.logits[~class_mask], other_weights
            )
            auc, row_count = float(np.average(placements, weights=weights)), len(placements)
            mean_square = np.average((placements - auc) ** 2, weights=weights)
            sample_variance = mean_square * row_count / max(row_count - 1, 1)
            # A few rows can agree by chance, so the variance is at least that of normal logits.
            placement_variance = max(sample_variance, auc * (1 - auc) / 3)
            effective_count = self.count_effective_rows(placements, class_mask)
            if self.design_weight is not None:  # a heavy row is close to the mean that it moves
                kish_count = count_effective_rows(self.design_weight[class_mask])
                variance_floor = auc * (1 - auc) / 3 / kish_count
                placement_variance = max(sample_variance, variance_floor * effective_count)
            variance += placement_variance / effective_count
        return auc, variance

    def estimate_logit_auc(self) -> tuple[float, float]:
        """Return logit(AUC), whose error is about normal, and its variance by the delta method."""
        auc, variance = self.estimate_auc()
        minority_count = count_minority_class(self.y)
        auc = float(np.clip(auc, 0.1 / minority_count, 1 - 0.1 / minority_count))
        variance = max(variance, auc * (1 - auc) / (3 * minority_count))
        return float(logit(auc)), variance / (auc * (1 - auc)) ** 2


@dataclass(frozen=True)
class Segment:
    name: str
    row_count: int
    auc: Interval | None
    observed_rate: Interval
    expected_rate: Real  # the mean predicted probability
    log_loss: Real

    @classmethod
    def from_predictions(cls, name: str, predictions: HeldOutPredictions) -> Segment:
        return cls(
            name=name,
            row_count=predictions.case_count,
            auc=_estimate_auc_interval(predictions) if predictions.has_both_classes else None,
            observed_rate=predictions.estimate_rate(predictions.y),
            expected_rate=predictions.compute_mean(sigmoid(predictions.logits)),
            log_loss=predictions.compute_mean(
                compute_log_losses(predictions.y, predictions.logits)
            ),
        )


def _estimate_auc_interval(predictions: HeldOutPredictions) -> Interval:
    auc, _ = predictions.estimate_auc()
    logit_auc, variance = predictions.estimate_logit_auc()
    low, high = sigmoid(logit_auc + Z_95 * math.sqrt(variance) * np.array([-1, 1])).tolist()
    return Interval(auc, min(low, auc), max(high, auc))
