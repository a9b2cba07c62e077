"""Forward validation: the served model's metrics on each next period, and their forecast."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from logitflow.evaluation.metrics import Interval
from logitflow.evaluation.performance import Performance, evaluate_performance
from logitflow.evaluation.segments import HeldOutPredictions, Segment
from logitflow.stats.arrays import FloatArray
from logitflow.stats.binary import compute_log_losses, logit, sigmoid
from logitflow.stats.weighting import take_weight
lazy from logitflow.data.training_data import TrainingData
lazy from logitflow.evaluation.cross_validation import FoldResult
lazy from logitflow.evaluation.splits import Period
lazy from logitflow.model.time_effect import fit_time_effect
lazy from logitflow.stats.local_level import fit_local_level_model

_PERIODS_PER_SPAN = 24  # the priors of the local level model are for a span of 1


@dataclass(frozen=True)
class TimeChoice:
    """The fraction of the time effect that is used, from 0 to 1."""

    fraction: float  # the served model's, chosen on all periods
    period_fractions: list[float]  # each period's, chosen on earlier ones alone
    log_loss_with_effect: float  # on all periods, at a fraction of 1
    log_loss_without_effect: float


@dataclass(frozen=True)
class ForwardValidation:
    unit: str  # of a period, such as "month"
    periods: list[Segment]
    performance: Performance  # on the rows of all periods; its AUC is the mean of theirs
    baseline_log_loss: float  # of a model with a time effect and no features
    # Prediction intervals for one more period of the median size.
    auc: Interval
    log_loss: Interval
    observed_over_expected: Interval
    time_choice: TimeChoice | None = None  # None in a version of format 2


def evaluate_forward(
    data: TrainingData,
    periods: Sequence[Period],
    results: Sequence[FoldResult],
    time_choice: TimeChoice | None,
) -> ForwardValidation:
    """Evaluate `results`, which has one fit for each of `periods`."""
    samples = [concatenate_predictions(data, [result]) for result in results]
    row_counts = np.array([sample.case_count for sample in samples])
    period_weights, weights = row_counts, data.get_normalized_weights()
    if weights is not None:
        period_weights = np.array([weights[result.test_indices].sum() for result in results])
    auc = float(np.average([s.estimate_auc()[0] for s in samples], weights=period_weights))
    baseline_losses = [_compute_baseline_log_loss(data, period) for period in periods]

    def forecast(estimate: Callable[[HeldOutPredictions], tuple[float, float]]) -> FloatArray:
        """Return (value, low, high) for the next period, from each one's (value, variance)."""
        values, variances = np.array(list(map(estimate, samples))).T
        times = np.arange(len(samples) + 1) / _PERIODS_PER_SPAN
        next_variance = float(np.mean((variances * row_counts)[-3:]) / np.median(row_counts))
        return fit_local_level_model(times, values, variances).predict_measurement(next_variance)

    names, event_rate = [period.name for period in periods], data.event_rate
    return ForwardValidation(
        unit=periods[-1].unit,
        periods=list(map(Segment.from_predictions, names, samples, strict=True)),
        performance=evaluate_performance(
            data.spec, concatenate_predictions(data, results), auc, event_rate
        ),
        baseline_log_loss=float(np.average(baseline_losses, weights=period_weights)),
        auc=Interval(*sigmoid(forecast(HeldOutPredictions.estimate_logit_auc)).tolist()),
        log_loss=Interval(*np.exp(forecast(_estimate_log_mean_loss)).tolist()),
        observed_over_expected=Interval(*np.exp(forecast(_estimate_log_event_ratio)).tolist()),
        time_choice=time_choice,
    )


def concatenate_predictions(
    data: TrainingData, results: Sequence[FoldResult]
) -> HeldOutPredictions:
    row_indices = np.concatenate([result.test_indices for result in results])
    logits = np.concatenate([result.test_logits for result in results])
    return HeldOutPredictions(
        data.outcome[row_indices],
        logits,
        data.groups[row_indices],
        take_weight(data.frequency_weight, row_indices),
        take_weight(data.design_weight, row_indices),
    )


def _estimate_log_mean_loss(sample: HeldOutPredictions) -> tuple[float, float]:
    """Return the logarithm of the mean log loss, and its variance."""
    losses = compute_log_losses(sample.y, sample.logits) + 1e-9
    variance = sample.compute_sum_variance(losses) / sample.compute_sum(losses) ** 2
    return math.log(sample.compute_mean(losses)), variance + 1e-9


def _estimate_log_event_ratio(sample: HeldOutPredictions) -> tuple[float, float]:
    """Return log(observed events / expected events), and its variance."""
    probabilities, event_count = sigmoid(sample.logits) + 1e-9, sample.compute_sum(sample.y)
    ratio = event_count / sample.compute_sum(probabilities)
    variance = sample.compute_sum_variance(sample.y - probabilities * ratio)
    return math.log(ratio), variance / event_count**2 + 1e-9


def _compute_baseline_log_loss(data: TrainingData, period: Period) -> float:
    assert data.timeline
    train_indices, test_y = period.split.train_indices, data.outcome[period.split.test_indices]
    train_y = data.outcome[train_indices]
    base_logit = logit(np.average(train_y, weights=data.get_weights(train_indices)))
    time_effect = fit_time_effect(
        data.timeline.times[train_indices],
        train_y,
        np.full(len(train_y), base_logit),
        data.groups[train_indices],
        data.get_weights(train_indices),
        config=data.time_config,
    )
    if time_effect:
        base_logit += time_effect.latest_level
    losses = compute_log_losses(test_y, np.full(len(test_y), base_logit))
    return float(np.average(losses, weights=data.get_weights(period.split.test_indices)))
