"""Choosing, by forward validation, the fraction of the time effect that a model uses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from logitflow.data.training_data import TrainingData
from logitflow.evaluation.cross_validation import FoldResult
from logitflow.evaluation.forward import TimeChoice
from logitflow.evaluation.weighting import compute_total_design_effect
from logitflow.model.dated_fit import has_time_proxy
from logitflow.stats.arrays import BoolArray
from logitflow.stats.binary import compute_log_losses
from logitflow.stats.weighting import apply_weight

TIME_FRACTIONS = (1.0, 0.75, 0.5, 0.25, 0.0)

# Dropping the whole effect must gain both of these, or a steady past would leave the model unable
# to follow the next change. A smaller reduction must gain proportionally less.
_MIN_LOG_LIKELIHOOD_GAIN, _MIN_RELATIVE_GAIN = 3.0, 0.003
_MIN_LEVEL_RANGE = 0.25  # in logits; a flatter random walk hardly changes the features' effects


def are_features_adjusted(data: TrainingData, fits: Sequence[FoldResult]) -> bool:
    """Return True if the additive `fits` would have materially other terms without the times."""
    effects = [fit.model.time_effect for fit in fits if fit.model.time_effect]
    if not data.timeline or all(np.ptp(e.levels[:-1]) < _MIN_LEVEL_RANGE for e in effects):
        return False
    times, bins = data.timeline.times, effects[-1].bins
    return not has_time_proxy(data.values, np.arange(len(times)), times, bins)


def choose_time_fractions(
    data: TrainingData, fits: Sequence[FoldResult], unadjusted_fits: Sequence[FoldResult]
) -> tuple[TimeChoice, list[FoldResult]]:
    """Return the choice, and `fits` with the predictions of each period's own fraction.

    Args:
        data: The training data.
        fits: One for each forward period, with the whole time effect.
        unadjusted_fits: Those for a fraction of 0, or none if that changes only the intercept.
    """
    assert data.timeline
    candidates = [
        [_scale_time_effect(fit, fraction) for fraction in TIME_FRACTIONS] for fit in fits
    ]
    for period_candidates, unadjusted_fit in zip(candidates, unadjusted_fits, strict=False):
        period_candidates[-1] = _scale_time_effect(unadjusted_fit, 0.0)
    row_indices = np.concatenate([fit.test_indices for fit in fits])
    logits = np.hstack([[fit.test_logits for fit in period] for period in candidates])
    losses = compute_log_losses(data.outcome[row_indices], logits)  # (fraction_count, row_count)
    times = data.timeline.times[row_indices]

    def choose_index(row_mask: BoolArray) -> int:
        rows, row_losses = row_indices[row_mask], losses[:, row_mask]
        if not len(rows):
            return 0
        totals = apply_weight(row_losses, data.get_weights(rows)).sum(axis=1)
        design_effect = compute_total_design_effect(
            row_losses[0] - row_losses[-1], data.groups[rows], data.get_normalized_weights(rows)
        )
        min_gain = max(_MIN_LOG_LIKELIHOOD_GAIN * design_effect, _MIN_RELATIVE_GAIN * totals[0])
        return int(np.argmin(totals + min_gain * (1 - np.array(TIME_FRACTIONS))))

    # A period's choice sees only the labels that its fit was trained on.
    indices = [choose_index(times <= _get_last_training_time(fit)) for fit in fits]
    mean_losses = np.average(losses, axis=1, weights=data.get_weights(row_indices))
    choice = TimeChoice(
        fraction=TIME_FRACTIONS[choose_index(np.ones(len(times), dtype=bool))],
        period_fractions=[TIME_FRACTIONS[index] for index in indices],
        log_loss_with_effect=float(mean_losses[0]),
        log_loss_without_effect=float(mean_losses[-1]),
    )
    return choice, [period[index] for period, index in zip(candidates, indices, strict=True)]


def _scale_time_effect(fit: FoldResult, fraction: float) -> FoldResult:
    shift = (1 - fraction) * fit.model.training_period_offset
    return replace(fit, test_logits=fit.test_logits + shift)


def _get_last_training_time(fit: FoldResult) -> float:
    return fit.model.time_effect.bins.ends[-1] if fit.model.time_effect else -np.inf
