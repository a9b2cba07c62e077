"""Testing served predictions against validation, at thresholds that hold over nightly repetition.

The AUC of all cases has a sequential boundary. Every other test is one of many, so it needs
`REPEATED_Z_SCORE`, and an effect that is large enough to matter.
"""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
lazy from scipy.special import rel_entr

from logitflow.evaluation.metrics import Interval, compute_wilson_interval
from logitflow.evaluation.segments import HeldOutPredictions, Segment
from logitflow.monitoring.alarms import MIN_RATE_CHANGE, MIN_ROW_COUNT
from logitflow.monitoring.baseline import Baseline
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import Z_95, compute_log_losses, count_minority_class, sigmoid
from logitflow.store.quality_records import ServedMetric, ServedMetrics

REPEATED_Z_SCORE = 4.3  # one-sided, 365 independent tests give a false alarm 0.3% of the time
MIN_AUC_DROP = 0.028
MIN_LOG_LOSS_RATIO = 1.1

_SEQUENTIAL_Z_SCORE = 1.9
_MIN_TESTED_CLASS_COUNT = 10  # for the normal approximation of an AUC
_MAX_PENDING_RATIO = 0.1  # for a test of the log loss


@dataclass(frozen=True)
class ServedCases:
    """Predictions with known outcomes. Each array has shape (case_count,)."""

    predictions: HeldOutPredictions
    times: FloatArray  # in days since 1970: the case's date, or else when it was scored
    version_indices: IntArray
    # False if it was scored well into its outcome window, when early events were already known.
    is_timely: BoolArray
    pending_counts: FloatArray  # the cases without an outcome that were scored along with each

    def take(self, indices: IntArray) -> ServedCases:
        return ServedCases(
            self.predictions.take(indices),
            self.times[indices],
            self.version_indices[indices],
            self.is_timely[indices],
            self.pending_counts[indices],
        )


def evaluate_cases(
    name: str, cases: ServedCases, baselines: Sequence[Baseline | None], is_sequential: bool = False
) -> ServedMetrics:
    """Measure `cases`, and test them against the `baselines` of their versions."""
    sample = cases.predictions
    if not len(sample.y):
        return ServedMetrics(name, 0, None, None, None, math.nan, math.nan, math.nan, [])
    baseline = _pool_baselines(baselines, cases.version_indices)
    auc = Segment.from_predictions(name, sample).auc
    losses = compute_log_losses(sample.y, sample.logits)
    log_loss = sample.compute_mean(losses)
    loss_variance = sample.compute_sum_variance(losses) / len(losses) ** 2
    rates = _EventRates.from_predictions(sample)

    shortfalls: list[ServedMetric] = []
    if baseline and len(sample.y) >= MIN_ROW_COUNT:
        if auc and _has_lower_auc(sample, auc.value, baseline, is_sequential):
            shortfalls.append("auc")
        if _is_miscalibrated(cases, rates, baseline):
            shortfalls.append("observed_over_expected")
        if _has_excess_loss(cases, log_loss, loss_variance, baseline):
            shortfalls.append("log_loss")
    loss_factor = math.exp(Z_95 * math.sqrt(loss_variance) / log_loss)
    observed = compute_wilson_interval(rates.observed, rates.count_effective_cases(0))
    return ServedMetrics(
        name=name,
        case_count=len(sample.y),
        auc=auc,
        log_loss=Interval(log_loss, log_loss / loss_factor, log_loss * loss_factor),
        observed_over_expected=Interval(*(rate / rates.expected for rate in astuple(observed))),
        expected_rate=rates.expected,
        validation_auc=baseline.auc if baseline else math.nan,
        validation_log_loss=baseline.log_loss if baseline else math.nan,
        shortfalls=shortfalls,
    )


def compute_auc_tolerance(
    validation_variance: float, served_variance: float, is_sequential: bool
) -> float:
    """Return the largest drop in AUC that is no shortfall.

    As cases accumulate, the error of the drop is a Brownian motion B(v) in its variance v, which
    decreases to `validation_variance`. The sequential boundary is z √v₀ max(1, v / v₀). By the
    reflection principle and time inversion, B ever crosses it with a probability below 3 Φ(−z).
    """
    variance = validation_variance + served_variance
    tolerance = REPEATED_Z_SCORE * math.sqrt(variance)
    if is_sequential:
        corner_variance = max((MIN_AUC_DROP / _SEQUENTIAL_Z_SCORE) ** 2, 2 * validation_variance)
        boundary = _SEQUENTIAL_Z_SCORE * max(variance, corner_variance) / math.sqrt(corner_variance)
        tolerance = min(tolerance, boundary)
    return max(tolerance, MIN_AUC_DROP)


@dataclass(frozen=True)
class _EventRates:
    observed: float
    expected: float
    variance: float  # of their difference
    sensitivity: float  # the derivative of `expected` with respect to the intercept

    @classmethod
    def from_predictions(cls, sample: HeldOutPredictions) -> _EventRates:
        probabilities = sigmoid(sample.logits)
        residuals = sample.y - probabilities
        sensitivity = sample.compute_mean(probabilities * (1 - probabilities))
        residual_variance = sample.compute_mean((residuals - sample.compute_mean(residuals)) ** 2)
        variance = max(sensitivity, residual_variance) * sample.compute_design_effect(residuals)
        observed, expected = sample.compute_mean(sample.y), sample.compute_mean(probabilities)
        return cls(observed, expected, variance / len(residuals), sensitivity)

    def count_effective_cases(self, intercept_se: float) -> float:
        """Return the size of the binomial sample whose rate varies as much."""
        variance = self.variance + (self.sensitivity * intercept_se) ** 2
        return self.expected * (1 - self.expected) / variance


def _has_lower_auc(
    sample: HeldOutPredictions, auc: float, baseline: Baseline, is_sequential: bool
) -> bool:
    drop = baseline.auc - auc
    if drop < MIN_AUC_DROP or count_minority_class(sample.y) < _MIN_TESTED_CLASS_COUNT:
        return False
    _, variance = sample.estimate_auc()
    return drop > compute_auc_tolerance(baseline.auc_se**2, variance, is_sequential)


def _is_miscalibrated(cases: ServedCases, rates: _EventRates, baseline: Baseline) -> bool:
    """Run the likelihood-ratio test of the event rate, which holds for rare events too."""
    if rates.observed < rates.expected and not cases.is_timely.all():
        cases = cases.take(np.flatnonzero(cases.is_timely))
        if len(cases.times) < MIN_ROW_COUNT:
            return False
        rates = _EventRates.from_predictions(cases.predictions)
    # The pending outcomes may all belong to the underrepresented class.
    pending_ratio = cases.pending_counts.mean()
    bounds = np.array([rates.observed, rates.observed + pending_ratio]) / (1 + pending_ratio)
    expected = rates.expected
    observed = float(np.clip(expected, *bounds))
    divergence = rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected)
    deviance = 2 * rates.count_effective_cases(baseline.intercept_se) * divergence
    is_large = abs(observed - expected) >= MIN_RATE_CHANGE * min(expected, 1 - expected)
    return bool(is_large and deviance > REPEATED_Z_SCORE**2)


def _has_excess_loss(
    cases: ServedCases, log_loss: float, variance: float, baseline: Baseline
) -> bool:
    """Test against validation or, if these cases are harder, the loss that calibration implies."""
    tolerance = REPEATED_Z_SCORE * math.sqrt(variance + baseline.log_loss_se**2)
    if log_loss - tolerance < baseline.log_loss or cases.pending_counts.mean() > _MAX_PENDING_RATIO:
        return False
    logits = cases.predictions.logits
    entropy = cases.predictions.compute_mean(np.logaddexp(0, logits) - sigmoid(logits) * logits)
    return min(log_loss - tolerance, log_loss / MIN_LOG_LOSS_RATIO) > max(
        baseline.log_loss, entropy
    )


def _pool_baselines(
    baselines: Sequence[Baseline | None], version_indices: IntArray
) -> Baseline | None:
    """Average by case. The standard errors do not shrink, since versions share training rows."""
    pairs = [
        (astuple(baseline), count)
        for baseline, count in zip(baselines, np.bincount(version_indices), strict=False)
        if baseline and count
    ]
    if not pairs:
        return None
    values, counts = zip(*pairs, strict=True)
    return Baseline(*np.average(values, axis=0, weights=counts).tolist())
