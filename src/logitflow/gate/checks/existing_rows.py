"""Checks of what has changed in the rows that the reference trained on."""

import math

import numpy as np

from logitflow.gate.checks.new_labels import format_event_rate
from logitflow.gate.checks.predictions import HARMFUL_LOSS_FACTOR
from logitflow.gate.checks.result import (
    NO_REFERENCE_MESSAGE,
    format_loss_difference,
    report_failure,
    report_pass,
    report_skip,
)
from logitflow.gate.context import GateContext, ReferenceComparison
from logitflow.gate.event_rate import compute_rate_divergence
from logitflow.stats.arrays import FloatArray
from logitflow.stats.binary import sigmoid
from logitflow.stats.weighting import apply_weight
from logitflow.store.check_results import CheckResult

_NO_MATCH_MESSAGE = "No case is matched with one of a reference version."


def check_removed_rows(context: GateContext) -> CheckResult:
    """Fail if the removed rows' event rate is implausible, and biases that of the kept rows."""
    check_id = "removed_rows"
    comparison = context.comparison
    if comparison is None:
        return report_skip(check_id, NO_REFERENCE_MESSAGE)
    reference = comparison.reference
    record_diff = reference.record_diff
    rate_test = comparison.removed_rate_test
    if record_diff is None or rate_test is None:
        return report_skip(check_id, "No old case is known to have been removed.")
    kept_rate = (reference.model.event_count - rate_test.event_count) / record_diff.kept_count
    excess_loss = compute_rate_divergence(reference.event_rate, kept_rate)
    threshold = context.loss_tolerance / 2
    rates = format_event_rate(rate_test, context)
    if excess_loss > threshold and rate_test.is_implausible(is_harmful=True):
        is_mostly_unlabeled = record_diff.label_removed_count > record_diff.removed_count / 2
        change = "have lost their outcome" if is_mostly_unlabeled else "have left the export"
        message = f"{rate_test.row_count:,} old cases {change}, and not at random: {rates}."
        return report_failure(check_id, message, excess_loss, threshold)
    message = f"Of {rate_test.row_count:,} removed cases, {rates}."
    return report_pass(check_id, message, excess_loss, threshold)


def check_label_rewrites(context: GateContext) -> CheckResult:
    """Fail if most old labels are flipped, or many are and they do not resemble corrections."""
    check_id = "label_rewrites"
    comparison = context.comparison
    record_diff = comparison.reference.record_diff if comparison else None
    if not (comparison and record_diff and record_diff.kept_count):
        return report_skip(check_id, _NO_MATCH_MESSAGE)
    flip_count = record_diff.to_event_count + record_diff.to_non_event_count
    flipped_rows = f"{flip_count:,} of {record_diff.kept_count:,} old cases"
    if flip_count > record_diff.kept_count / 2:
        message = f"The outcome codes look swapped in {flipped_rows}."
        return report_failure(check_id, message, flip_count, 0)
    suspect_count = _count_suspect_flips(comparison)
    if suspect_count:
        message = (
            f"The outcomes of {flipped_rows} have been rewritten, and they do not look like "
            "corrections."
        )
        return report_failure(check_id, message, suspect_count, 0)
    return report_pass(check_id, f"The outcome has changed in {flipped_rows}.", 0, 0)


def check_feature_rewrites(context: GateContext) -> CheckResult:
    """Fail if edited feature values increase the reference's loss on its training labels."""
    check_id = "feature_rewrites"
    comparison = context.comparison
    record_diff = comparison.reference.record_diff if comparison else None
    if not (comparison and record_diff and record_diff.kept_count):
        return report_skip(check_id, _NO_MATCH_MESSAGE)
    excess_loss = _estimate_rewrite_loss(comparison)
    threshold = HARMFUL_LOSS_FACTOR * context.loss_tolerance
    edits = f"The feature values of {len(comparison.edited_row_indices):,} old cases"
    if excess_loss > threshold:
        message = (
            f"{edits} have been rewritten, and fit their outcomes worse "
            f"(log loss {format_loss_difference(excess_loss)})."
        )
        return report_failure(check_id, message, excess_loss, threshold)
    return report_pass(check_id, f"{edits} have changed.", excess_loss, threshold)


def compute_overconfidence(labels: FloatArray, logits: FloatArray) -> FloatArray:
    """Return each row's log loss minus the entropy of its prediction: (p - y) × logit."""
    return (sigmoid(logits) - labels) * logits


def _count_suspect_flips(comparison: ReferenceComparison) -> int:
    """Count the flipped labels of each class whose flips are frequent and resemble that class.

    The features of a mislabeled row resemble the class that a correction assigns to it.
    """
    logits = comparison.kept_row_logits
    assert logits is not None
    kept_mask = ~comparison.new_row_mask
    old_labels = comparison.prior_labels[kept_mask]
    new_labels = comparison.evaluation.data.outcome[kept_mask]
    logits_by_class = [logits[old_labels == class_label] for class_label in (0, 1)]
    minority_count = min(map(len, logits_by_class))
    if not minority_count:
        return 0
    midpoint = (logits_by_class[0].mean() + logits_by_class[1].mean()) / 2
    suspect_count = 0
    for class_label, class_logits in enumerate(logits_by_class):
        flipped_logits = logits[(old_labels == class_label) & (new_labels != class_label)]
        routine_count = min(1.5 * math.sqrt(len(logits)), max(6, len(class_logits) / 4))
        if len(flipped_logits) <= max(routine_count, minority_count / 10):
            continue
        resembled_class = int(flipped_logits.mean() > midpoint)
        if resembled_class == class_label:
            suspect_count += len(flipped_logits)
    return suspect_count


def _estimate_rewrite_loss(comparison: ReferenceComparison) -> float:
    """Return the increase of the kept rows' mean overconfidence, minus 3 standard errors."""
    logits = comparison.kept_row_logits
    assert logits is not None
    training_row_count = comparison.reference.model.row_count
    baseline = comparison.reference.version.manifest.overconfidence
    if baseline is None or len(comparison.edited_row_indices) <= math.sqrt(training_row_count):
        return 0.0
    old_labels = comparison.prior_labels[~comparison.new_row_mask]
    overconfidence = compute_overconfidence(old_labels.astype(float), logits)
    # The kept rows are a sample, without replacement, of the training rows.
    variance_factor = max(1 / len(overconfidence) - 1 / training_row_count, 0)
    weights = comparison.evaluation.data.get_normalized_weights(~comparison.new_row_mask)
    mean = np.average(overconfidence, weights=weights)
    standard_error = apply_weight(overconfidence - mean, weights).std() * math.sqrt(variance_factor)
    return float(mean - baseline - 3 * standard_error)
