"""How far two versions' predictions differ on the same rows, and how far the data explains it.

This detects data errors that have no check of their own. Both quantities are log loss per row: the
cost of using one model if the other were correct.
"""

import math
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import chndtrix

from logitflow.data.linkage.fingerprints import UNLABELED
from logitflow.data.training_data import TrainingData
from logitflow.evaluation.forward import ForwardValidation
from logitflow.evaluation.sample_size import compute_entropy
from logitflow.evaluation.summary import Evaluation
from logitflow.evaluation.weighting import compute_total_design_effect, compute_weight_effect
from logitflow.gate.event_rate import compute_rate_divergence
from logitflow.gate.prior_version import PriorVersion
from logitflow.gate.random_terms import mask_random_coefficients, refit_dense_terms
from logitflow.model import newton
from logitflow.model.lookup import LookupModel
from logitflow.model.objective import LogisticObjective
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import sigmoid
from logitflow.stats.weighting import apply_weight

_PLAUSIBLE_DRIFT = 0.04  # between new and old rows, as a fraction of the base rate's log loss
_LIMIT_QUANTILE = 0.995
_LEVEL_TOLERANCE = 0.15  # in log-odds, for the effect of different time bins
_NEW_ROWS_PER_CORRECTION = 5  # a flipped label moves the coefficients as far as about 5 new rows
_MAX_REFIT_ELEMENT_COUNT = 50_000_000


@dataclass(frozen=True)
class PredictionDivergence:
    value: float
    limit: float  # the most that the new, corrected, newly labeled and removed rows explain
    rms_points: float  # the root mean square change of the probabilities, in percentage points

    @property
    def limit_points(self) -> float:
        return self.rms_points * math.sqrt(self.limit / self.value)


def compute_divergence(
    old_logits: FloatArray,
    new_logits: FloatArray,
    limit: float = math.inf,
    weights: FloatArray | None = None,
) -> PredictionDivergence:
    """Return the mean symmetrized Kullback-Leibler divergence, (p - q)(logit p - logit q) / 2."""
    differences = sigmoid(new_logits) - sigmoid(old_logits)
    value = float(np.average(differences * (new_logits - old_logits), weights=weights)) / 2
    mean_square = np.average(differences**2, weights=weights)
    return PredictionDivergence(value, limit, 100 * float(np.sqrt(mean_square)))


def measure_adjusted_divergence(
    reference: PriorVersion, evaluation: Evaluation, shared_row_mask: BoolArray
) -> PredictionDivergence | None:
    """Return the divergence on the shared rows, without the time effect that new rows support."""
    old_model = reference.model
    old_logits = reference.logits
    # An optimizer that stops before the optimum changes the predictions by itself.
    if old_logits is None or not reference.match or old_model.spec.training.optimizer != "newton":
        return None
    new_model = evaluation.model
    data = evaluation.data
    limit = _compute_divergence_limit(reference, evaluation, data.outcome - sigmoid(old_logits))
    weights = data.get_normalized_weights(shared_row_mask)

    def compare_logits(old: FloatArray, new: FloatArray) -> PredictionDivergence:
        old_at_mean_rate = old[shared_row_mask] + old_model.training_period_offset
        return compute_divergence(old_at_mean_rate, new[shared_row_mask], limit, weights)

    # Each model is evaluated at its training rows' mean event rate, plus any unsupported change.
    new_row_indices = np.flatnonzero(~shared_row_mask)
    offset = _compute_unsupported_level_change(reference, old_logits, evaluation, new_row_indices)
    new_logits = new_model.compute_logits(data.values) + new_model.training_period_offset + offset
    divergence = compare_logits(old_logits, new_logits)
    if divergence.value <= limit:
        return divergence

    # Other settings or terms also change predictions, and the loss checks cover those. Refitting
    # the reference's terms isolates the effect of the data.
    baseline_logits, refit_logits = _refit_reference(reference, shared_row_mask)
    refit_divergence = compare_logits(baseline_logits, refit_logits + offset)
    return refit_divergence if refit_divergence.value < divergence.value else divergence


def _refit_reference(
    reference: PriorVersion, shared_row_mask: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the logits of the reference's terms as fitted to its own rows, and to all rows."""
    model, data, match = reference.model, reference.data, reference.match
    baseline_logits = model.lookup.compute_logits(data.values)  # a refit has no trees
    if not mask_random_coefficients(model.design).any():
        return baseline_logits, _refit_coefficients(model, data)
    # The random effects are in-sample on the old rows, which biases a refit. So both sides get one.
    if match and not match.is_unseen[shared_row_mask].any():
        row_indices = np.flatnonzero(shared_row_mask)
        old_labels = match.previous_outcome[match.current_outcome != UNLABELED][row_indices]
        baseline_logits = refit_dense_terms(model, data, old_labels.astype(float), row_indices)
    all_indices = np.arange(len(data.outcome))
    return baseline_logits, refit_dense_terms(model, data, data.outcome, all_indices)


def _refit_coefficients(model: ServedModel, data: TrainingData) -> FloatArray:
    """Refit the coefficients of `model` to `data`, and return the logit of every row."""
    stride = len(data.outcome) * model.design.coefficient_count // _MAX_REFIT_ELEMENT_COUNT + 1
    x = model.design.build_matrix(data.values[::stride])
    y = data.outcome[::stride].copy()
    initial_coefficients = np.append(model.coefficients, model.intercept)
    weights = None if data.design_weight is None else data.design_weight[::stride].copy()
    objective = LogisticObjective(x, y, model.penalty / stride, sample_weight=weights)
    fit = newton.minimize_newton(objective, initial_coefficients)
    return LookupModel.from_design(model.design, fit.coefficients, fit.intercept).compute_logits(
        data.values
    )


def _compute_unsupported_level_change(
    reference: PriorVersion, old_logits: FloatArray, evaluation: Evaluation, new_rows: IntArray
) -> float:
    """Return the part of the change in the time effect's level that `new_rows` do not support.

    Overwritten dates change the level without any new row.
    """
    old_model = reference.model
    new_model = evaluation.model
    timeline = evaluation.data.timeline
    if old_model.time_offset is None or new_model.time_offset is None or not timeline:
        return 0.0
    if old_model.spec.time != new_model.spec.time:
        return 0.0
    if not reference.match or not reference.match.compute_diff().kept_count:
        return 0.0

    sorted_rows = new_rows[np.argsort(timeline.times[new_rows], kind="stable")]
    labels = evaluation.data.outcome[sorted_rows]
    probabilities = sigmoid(old_logits[sorted_rows])
    weights = evaluation.data.get_normalized_weights(sorted_rows)
    residuals = apply_weight(labels - probabilities, weights)
    variances = apply_weight(probabilities * (1 - probabilities), weights)
    # One Newton step of the intercept on all new rows, on the last quarter and on the last twelfth.
    observed_shifts = [0.0]
    for start in (0, len(labels) * 3 // 4, len(labels) * 11 // 12):
        observed_shifts.append(float(residuals[start:].sum() / (variances[start:].sum() + 1)))
    # A linear trend ends at twice its mean over the rows.
    low = 2 * min(observed_shifts) - _LEVEL_TOLERANCE
    high = 2 * max(observed_shifts) + _LEVEL_TOLERANCE
    # Another fraction of the time effect moves the level too, and forward validation supports that.
    old_fraction = _get_time_fraction(reference.version.metrics.forward)
    new_fraction = _get_time_fraction(evaluation.forward)
    if not (old_fraction and new_fraction):
        return 0.0
    level_change = new_model.time_offset / new_fraction - old_model.time_offset / old_fraction
    return new_fraction * (level_change - min(max(level_change, low), high))


def _get_time_fraction(forward: ForwardValidation | None) -> float:
    return forward.time_choice.fraction if forward and forward.time_choice else 1.0


def _compute_divergence_limit(
    reference: PriorVersion, evaluation: Evaluation, residuals: FloatArray
) -> float:
    """Return the 99.5th percentile of the divergence, as a scaled noncentral χ² variable.

    The scale is the sampling variance that the changed rows add to the coefficients. The
    noncentrality is their change of the event rate, which has its own checks, plus their fraction
    of a plausible drift. Without a `record_diff`, every row counts as changed.
    """
    old, new, record_diff = reference.model, evaluation.model, reference.record_diff
    weights = evaluation.data.get_normalized_weights()
    design_effect = compute_total_design_effect(residuals, evaluation.data.groups, weights)
    # The less efficient of the two sampling designs bounds the variance.
    old_weight_effect = old.row_count / reference.equivalent_row_count
    design_effect *= max(old_weight_effect / compute_weight_effect(residuals, weights), 1)
    changed_count: float = old.row_count + new.row_count
    new_row_count: float = new.row_count
    event_count = evaluation.event_rate * new.row_count
    if record_diff and reference.match:
        # Only a routine number of corrections counts, since many look the same as a data error.
        routine_count = math.isqrt(old.row_count)
        routine_gain = min(
            record_diff.to_event_count, routine_count, (old.row_count - old.event_count) // 4
        )
        routine_loss = min(record_diff.to_non_event_count, routine_count, old.event_count // 4)
        gain, loss = reference.flip_weights
        event_count -= gain * (1 - routine_gain / max(record_diff.to_event_count, 1))
        event_count += loss * (1 - routine_loss / max(record_diff.to_non_event_count, 1))
        new_row_count = record_diff.unseen_count
        if weights is not None:  # new rows that were sampled more sparsely move the fit further
            squared_fraction = float(weights**2 @ reference.match.is_unseen / (weights @ weights))
            new_row_count = max(new_row_count, squared_fraction * new.row_count)
        correction_weight = _NEW_ROWS_PER_CORRECTION * min(
            record_diff.corrected_count, routine_count
        )
        changed_count = new_row_count + record_diff.removed_count + correction_weight
    old_rate = reference.event_rate
    drift = _PLAUSIBLE_DRIFT * compute_entropy(old_rate) * (new_row_count / new.row_count) ** 2
    bias = compute_rate_divergence(old_rate, event_count / new.row_count) + drift
    variance = design_effect * max(changed_count, 1) / (2 * old.row_count * new.row_count)
    return float(
        variance * chndtrix(_LIMIT_QUANTILE, 1 + old.effective_parameter_count, bias / variance)
    )
