"""The check for a class that is recorded late, in an export whose delay is not yet learned.

No single row shows this. The class's rate falls to zero at the end of the export, which a real
change seldom causes, and such rows would bias every prediction.
"""

import math
from dataclasses import dataclass

import numpy as np

from logitflow.data.training_data import TrainingData
from logitflow.evaluation.weighting import compute_total_design_effect, compute_weight_effect
from logitflow.gate.checks.result import report_failure, report_pass, report_skip
from logitflow.gate.context import GateContext
from logitflow.stats.arrays import FloatArray
from logitflow.stats.binary import sigmoid
from logitflow.stats.weighting import apply_weight
from logitflow.store.check_results import CheckResult
from logitflow.text import format_number

_DELAY_GRID = np.geomspace(1 / 256, 2, 37)  # as fractions of the export's time span
# Of a step, a linear and an exponential decline. A slower one is a trend.
_MAX_DELAYS = np.array([0.6, 0.6, 1.3])
_AGE_BIN_COUNT = 1024
_MIN_TIME_STEP_COUNT = 8
_MIN_OTHER_CLASS_RATE = 0.005  # a rescaled expected rate can exceed 1
_LATEST_QUANTILE = 0.8
# The rate at the end of the export, as a fraction of the earlier rate.
_FINAL_RATE_UNDER_DELAY = 0.02
_FINAL_RATES_UNDER_DRIFT = (0.35, 0.5, 0.7)
# The log-likelihood ratios that a delay needs. It need only fit about as well as drift.
_MIN_RATIO_TO_CONSTANT_RATE = 5
_MIN_RATIO_TO_DRIFT = -1.5


@dataclass(frozen=True)
class Decline:
    """Two log-likelihood ratios against a constant rate."""

    delay_ratio: float  # of a decline to zero
    drift_ratio: float  # of a slower or partial decline
    duration: float  # of the longest decline to zero that is within 1 of the best

    @property
    def is_delay(self) -> bool:
        return self.delay_ratio >= max(
            _MIN_RATIO_TO_CONSTANT_RATE, self.drift_ratio + _MIN_RATIO_TO_DRIFT
        )


def check_label_delay(context: GateContext) -> CheckResult:
    """Fail if the rate of a class that may be recorded late falls to zero."""
    check_id = "label_delay"
    data = context.evaluation.data
    if not (data.spec.time and data.timeline and data.delayed_classes):
        return report_skip(check_id, "The spec has no time, or the delay of the labels is known.")
    model = context.evaluation.model
    logits = model.compute_logits(data.values) + model.training_period_offset
    for class_label in data.delayed_classes:
        decline = compare_decline_curves(data, class_label, logits)
        if decline and decline.is_delay:
            is_dated = data.timeline.scale == "date"
            duration = (
                f"{math.ceil(decline.duration)} days"
                if is_dated
                else format_number(decline.duration, 2)
            )
            message = (
                f"The rate of “{data.spec.target.format_class(bool(class_label))}” falls among "
                "the latest cases, as it does when it is recorded late. Later exports will "
                f'show the delay, or you can state it, as in outcome_after = "{duration}". If the '
                "fall is real, set outcome_after = 0."
            )
            return report_failure(check_id, message, decline.duration)
    return report_pass(check_id, "The rate of neither outcome falls to zero in the latest cases.")


def compare_decline_curves(
    data: TrainingData, class_label: int, logits: FloatArray | None = None
) -> Decline | None:
    """With each row's `logits`, a decline that the mix of cases explains does not count."""
    assert data.timeline
    dated_mask = ~np.isnan(data.timeline.times)
    expected_rates = None if logits is None else sigmoid((2 * class_label - 1) * logits[dated_mask])
    indicators = 1.0 * (data.outcome[dated_mask] == class_label)
    times, weights = data.timeline.times[dated_mask], data.get_normalized_weights(dated_mask)
    design_effect = compute_total_design_effect(indicators, data.groups[dated_mask], weights)
    if weights is not None:  # the latest rows decide, and may have been sampled more sparsely
        latest_mask = times >= np.quantile(times, _LATEST_QUANTILE)
        latest_effect = compute_weight_effect(indicators[latest_mask], weights[latest_mask])
        design_effect *= max(latest_effect / compute_weight_effect(indicators, weights), 1)
    return fit_decline(times, indicators, design_effect, weights, expected_rates)


def fit_decline(
    times: FloatArray,
    indicators: FloatArray,
    design_effect: float = 1.0,
    weights: FloatArray | None = None,
    expected_rates: FloatArray | None = None,
) -> Decline | None:
    """Fit step, linear and exponential declines to the rate of the 0/1 `indicators` over `times`.

    The likelihood is binomial, and a decline multiplies any `expected_rates`. None is returned if
    there are too few distinct times.
    """
    time_steps = np.diff(np.unique(times))
    if len(time_steps) < _MIN_TIME_STEP_COUNT or not 0 < indicators.mean() < 1:
        return None
    time_span = np.ptp(times)
    ages = (times.max() - times + time_steps.min() / 2) / time_span
    row_counts, bin_edges = np.histogram(ages, _AGE_BIN_COUNT, (0, 1), weights=weights)
    positive_counts, _ = np.histogram(ages, bin_edges, weights=apply_weight(indicators, weights))
    used_mask = row_counts > 0
    row_counts, positive_counts = row_counts[used_mask], positive_counts[used_mask]
    relative_rates = np.ones(len(row_counts))
    if expected_rates is not None:
        expected_counts, _ = np.histogram(
            ages, bin_edges, weights=apply_weight(expected_rates, weights)
        )
        relative_rates = expected_counts[used_mask] / row_counts
    scaled_ages = (bin_edges[:-1] + bin_edges[1:])[used_mask] / 2 / _DELAY_GRID[:, None]
    # Shape (curve_count, delay_count, bin_count). The exponential is 95% complete at its delay.
    curves = np.array([scaled_ages >= 1, scaled_ages.clip(max=1), -np.expm1(-3 * scaled_ages)])

    def compute_log_likelihoods(final_rate: float) -> FloatArray:
        """Return shape (curve_count, delay_count)."""
        rates = relative_rates * (final_rate + (1 - final_rate) * curves)
        rates = rates * positive_counts.sum() / (rates @ row_counts)[..., None]
        rates = rates.clip(1e-9, 1 - _MIN_OTHER_CLASS_RATE)
        sums = np.log(rates) @ positive_counts + np.log1p(-rates) @ (row_counts - positive_counts)
        return sums / design_effect

    constant = compute_log_likelihoods(1)[0, 0]
    ratios = compute_log_likelihoods(_FINAL_RATE_UNDER_DELAY) - constant
    short_delay_mask = _MAX_DELAYS[:, None] > _DELAY_GRID
    delay_ratio = ratios[short_delay_mask].max()
    drift_ratio = max(
        ratios[~short_delay_mask].max(),
        *(compute_log_likelihoods(rate).max() - constant for rate in _FINAL_RATES_UNDER_DRIFT),
    )
    longest_delay = _DELAY_GRID[(short_delay_mask & (ratios >= delay_ratio - 1)).any(axis=0)].max()
    duration = time_span * min(longest_delay, _MAX_DELAYS.min())  # so that some rows remain
    return Decline(float(delay_ratio), float(drift_ratio), float(duration))
