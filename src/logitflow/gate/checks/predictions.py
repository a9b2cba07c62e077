"""The check that the changed rows explain the change of the predictions."""

from enum import Enum, auto

from logitflow.data.linkage.record_diff import RecordDiff
from logitflow.gate.checks.result import (
    NO_REFERENCE_MESSAGE,
    report_failure,
    report_pass,
    report_skip,
)
from logitflow.gate.context import GateContext, ReferenceComparison
from logitflow.gate.divergence import PredictionDivergence
from logitflow.gate.new_rows import WHOLE_MODEL
from logitflow.store.check_results import CheckResult
from logitflow.text import format_list

HARMFUL_LOSS_FACTOR = 1.5  # times the loss tolerance

_SIGNIFICANT_ATTENUATION_Z = -3.1  # 0.1%, one-sided


class DivergenceAnomaly(Enum):
    EXCEEDS_LIMIT = auto()
    ATTENUATED_EFFECT = auto()
    SHIFT_WITHOUT_LABELS = auto()  # features have shifted, and the event rate has not


def check_prediction_divergence(context: GateContext) -> CheckResult:
    """Fail if the predictions on the same rows have changed harmfully, and anomalously."""
    check_id = "prediction_divergence"
    comparison = context.comparison
    if comparison is None:
        return report_skip(check_id, NO_REFERENCE_MESSAGE)
    # The served divergence is included because a time effect also absorbs a misparsed feature.
    divergences = list(filter(None, [comparison.adjusted_divergence, comparison.served_divergence]))
    if not divergences:
        return report_skip(check_id, "The reference's predictions are not comparable.")
    threshold = HARMFUL_LOSS_FACTOR * context.loss_tolerance

    def describe_change(divergence: PredictionDivergence) -> str:
        points = f"{divergence.rms_points:.1f} points"
        return f"The same cases' risks have moved by {points} since {comparison.reference_id}"

    for divergence in divergences:
        if divergence.value <= threshold:
            continue
        anomaly = diagnose_divergence(comparison, divergence)
        if anomaly:
            explanation = _format_anomaly(anomaly, comparison, divergence)
            message = f"{describe_change(divergence)}, {explanation}."
            return report_failure(check_id, message, divergence.value, threshold)
    largest = max(divergences, key=lambda divergence: divergence.value)
    return report_pass(check_id, f"{describe_change(largest)}.", largest.value, threshold)


def diagnose_divergence(
    comparison: ReferenceComparison, divergence: PredictionDivergence | None
) -> DivergenceAnomaly | None:
    """Return why the changed rows do not explain `divergence`, or None if they do."""
    if divergence is None or comparison.has_concept_drift:
        return None
    if divergence.value > divergence.limit:
        return DivergenceAnomaly.EXCEEDS_LIMIT
    if comparison.find_attenuated_terms(_SIGNIFICANT_ATTENUATION_Z):
        return DivergenceAnomaly.ATTENUATED_EFFECT
    if comparison.shifted_features and any(
        window.rate_test.is_in_plausible_range
        and window.predicted_rate_test.is_implausible(is_harmful=True)
        for window in comparison.windows
    ):
        return DivergenceAnomaly.SHIFT_WITHOUT_LABELS
    return None


def _format_anomaly(
    anomaly: DivergenceAnomaly, comparison: ReferenceComparison, divergence: PredictionDivergence
) -> str:
    match anomaly:
        case DivergenceAnomaly.EXCEEDS_LIMIT:
            changes = _format_record_diff(comparison.reference.record_diff)
            return f"where {changes} can account for {divergence.limit_points:.1f}"
        case DivergenceAnomaly.ATTENUATED_EFFECT:
            terms = comparison.find_attenuated_terms(_SIGNIFICANT_ATTENUATION_Z)
            names = [name for name in terms if name != WHOLE_MODEL]
            return f"and in the new cases {format_list(names) or 'it'} no longer predicts"
        case DivergenceAnomaly.SHIFT_WITHOUT_LABELS:
            return "and the new cases' outcomes have not followed their feature values"


def _format_record_diff(record_diff: RecordDiff | None) -> str:
    if record_diff is None:
        return "a wholly new sample"
    counts = {
        "new": record_diff.added_count,
        "corrected": record_diff.corrected_count,
        "newly labeled": record_diff.newly_labeled_count,
        "removed": record_diff.removed_count,
    }
    changes = [f"{count:,} {change}" for change, count in counts.items() if count]
    return f"{format_list(changes)} cases" if changes else "chance"
