"""Estimates with intervals, and a method's metrics on each split."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from logitflow.schemas.real import Real
from logitflow.stats.arrays import FloatArray
from logitflow.stats.binary import Z_95, compute_auc, compute_log_losses, sigmoid

_MAX_LOG_LOSS = -math.log(np.finfo(float).eps)  # scikit-learn clips probabilities likewise


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    value: Real
    low: Real
    high: Real

    def excludes(self, value: float) -> bool:
        return self.low > value or self.high < value


@dataclass(frozen=True)
class MetricSummary:
    mean: Real
    sd: Real
    split_values: list[Real]

    @classmethod
    def from_values(cls, values: Sequence[Any] | NDArray[Any]) -> Self:
        return cls(float(np.mean(values)), float(np.std(values, ddof=1)), list(map(float, values)))


@dataclass(frozen=True)
class FoldMetrics:
    error: MetricSummary
    auc: MetricSummary
    log_loss: MetricSummary
    brier: MetricSummary
    fit_seconds: MetricSummary


@dataclass(frozen=True)
class ChallengerComparison:
    """The boosted trees' mean metrics and the served model's, on the same rows of each split."""

    row_count: int  # of the table, or of its sample
    split_count: int  # the plan's first splits
    log_loss: float
    auc: float
    served_log_loss: float
    served_auc: float
    log_loss_difference: Interval  # the served model's minus the trees'


def sort_methods(metrics: Mapping[str, FoldMetrics], served_method: str) -> dict[str, FoldMetrics]:
    """Return `metrics` with the served method first, and then in ascending order of log loss."""
    methods = sorted(metrics, key=lambda name: (name != served_method, metrics[name].log_loss.mean))
    return {method: metrics[method] for method in methods}


def compute_weighted_auc(
    y: FloatArray, scores: FloatArray, sample_weight: FloatArray | None
) -> float:
    """Return the AUC, in which a pair of rows counts as the product of their weights."""
    if sample_weight is None or y.min() == y.max():
        return compute_auc(y, scores)
    is_event = y == 1
    placements = compute_placements(scores[is_event], scores[~is_event], sample_weight[~is_event])
    return float(np.average(placements, weights=sample_weight[is_event]))


def compute_placements(
    scores: FloatArray, other_scores: FloatArray, other_weights: FloatArray | None
) -> FloatArray:
    """Return the weighted fraction of `other_scores` below each score, with ties counting half."""
    if other_weights is None:
        sorted_scores, totals = np.sort(other_scores), np.arange(len(other_scores) + 1.0)
    else:
        order = np.argsort(other_scores)
        sorted_scores, totals = other_scores[order], np.append(0, other_weights[order].cumsum())
    lower_totals = totals[np.searchsorted(sorted_scores, scores, "left")]
    upper_totals = totals[np.searchsorted(sorted_scores, scores, "right")]
    return (lower_totals + upper_totals) / (2 * totals[-1])


def compute_fold_metrics(
    folds: Sequence[tuple[FloatArray, FloatArray]],
    fit_seconds: Sequence[float],
    ranking_logits: Sequence[FloatArray] = (),
    sample_weights: Sequence[FloatArray | None] = (),
) -> FoldMetrics:
    """Summarize each fold's test (labels, logits). The AUC uses `ranking_logits`, if given."""
    ranking_logits = ranking_logits or [logits for _, logits in folds]
    sample_weights = sample_weights or [None] * len(folds)
    errors, aucs, log_losses, brier_scores = [], [], [], []
    for (y, logits), scores, weights in zip(folds, ranking_logits, sample_weights, strict=True):
        losses = compute_log_losses(y, logits).clip(max=_MAX_LOG_LOSS)
        errors.append(np.average((logits > 0) != y, weights=weights))
        aucs.append(compute_weighted_auc(y, scores, weights))
        log_losses.append(np.average(losses, weights=weights))
        brier_scores.append(np.average((sigmoid(logits) - y) ** 2, weights=weights))
    return FoldMetrics(
        error=MetricSummary.from_values(errors),
        auc=MetricSummary.from_values(aucs),
        log_loss=MetricSummary.from_values(log_losses),
        brier=MetricSummary.from_values(brier_scores),
        fit_seconds=MetricSummary.from_values(fit_seconds),
    )


def compute_wilson_interval(rate: float, row_count: float) -> Interval:
    """Return Wilson's score interval for a proportion."""
    shrinkage = Z_95**2 / row_count
    center = (rate + shrinkage / 2) / (1 + shrinkage)
    margin = np.sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4) / (1 + shrinkage)
    low, high = np.clip([min(center - margin, rate), max(center + margin, rate)], 0, 1).tolist()
    return Interval(float(rate), low, high)
