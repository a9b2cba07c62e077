"""Estimating metrics without labels, by confidence-based performance estimation (CBPE).

If the probabilities are calibrated, a case with probability p adds p events and 1 − p non-events to
each confusion matrix in expectation. The intervals are of the value that the labels will give: they
come from simulated labels, under calibration errors as large as validation could not rule out.
"""

import numpy as np

from logitflow.evaluation.metrics import Interval
from logitflow.monitoring.baseline import Baseline
from logitflow.stats.arrays import BoolArray, FloatArray
from logitflow.stats.binary import compute_log_losses, logit, sigmoid
from logitflow.stats.weighting import apply_weight
from logitflow.store.quality_records import EstimatedQuality

_BIN_COUNT = 400
_SIMULATION_COUNT = 1000
_MAX_LOGIT = 15
# Of the calibration intercept and slope in another population. More validation rows do not reduce
# it, since it comes from the model's lack of fit.
_POPULATION_ERROR_SD = 0.06


def estimate_quality(
    logits: FloatArray,
    baseline: Baseline,
    threshold: float,
    frequency_weight: FloatArray | None = None,
) -> EstimatedQuality:
    """Estimate the metrics of `logits`. A probability above `threshold` predicts an event."""
    logits = logits.clip(-_MAX_LOGIT, _MAX_LOGIT)
    bin_width = max(float(np.ptp(logits)), 1e-6) / _BIN_COUNT
    signed_indices = np.ceil((logits - logit(threshold)) / bin_width).astype(np.int64)
    bin_indices = signed_indices - signed_indices.min()
    counts = np.bincount(bin_indices, frequency_weight)
    used_bins = np.flatnonzero(counts)
    logit_sums = np.bincount(bin_indices, apply_weight(logits, frequency_weight))
    bin_logits = logit_sums[used_bins] / counts[used_bins]
    case_counts = np.rint(counts[used_bins]).astype(np.int64).clip(1)
    is_positive = used_bins + signed_indices.min() > 0

    rng = np.random.default_rng(0)
    intercepts, slopes = (
        rng.normal(0, np.hypot(standard_error, _POPULATION_ERROR_SD), (_SIMULATION_COUNT, 1))
        for standard_error in (baseline.intercept_se, baseline.slope_se)
    )
    errors = intercepts + slopes * (bin_logits - logit(baseline.event_rate))
    simulated_counts = rng.binomial(case_counts, sigmoid(bin_logits + errors))
    event_counts = np.vstack([case_counts * sigmoid(bin_logits), simulated_counts])
    auc, log_loss, ratio, precision, recall = map(
        _summarize_simulations,
        _compute_metrics(bin_logits, event_counts, case_counts - event_counts, is_positive),
    )
    return EstimatedQuality(
        case_count=round(float(counts.sum())),
        auc=auc,
        log_loss=log_loss,
        observed_over_expected=ratio,
        precision=precision if is_positive.any() else None,
        recall=recall,
        threshold=threshold,
    )


def _compute_metrics(
    logits: FloatArray, events: FloatArray, non_events: FloatArray, is_positive: BoolArray
) -> list[FloatArray]:
    """Return each sample's metrics, or NaN. The counts have shape (sample_count, bin_count)."""
    event_totals, non_event_totals = events.sum(axis=1), non_events.sum(axis=1)
    concordant_counts = (events * (non_events.cumsum(axis=1) - non_events / 2)).sum(axis=1)
    losses = events @ compute_log_losses(np.ones(1), logits)
    losses += non_events @ compute_log_losses(np.zeros(1), logits)
    true_positives = events @ is_positive
    with np.errstate(invalid="ignore"):
        return [
            concordant_counts / (event_totals * non_event_totals),
            losses / (event_totals + non_event_totals),
            event_totals / event_totals[0],
            true_positives / (true_positives + non_events @ is_positive),
            true_positives / event_totals,
        ]


def _summarize_simulations(values: FloatArray) -> Interval:
    """Return the expected value, which is at index 0, with the simulations' middle 95%."""
    value, simulated = float(values[0]), values[1:][~np.isnan(values[1:])]
    low, high = np.quantile(simulated, [0.025, 0.975]).tolist() if len(simulated) else (0.0, 1.0)
    return Interval(value, min(low, value), max(high, value))
