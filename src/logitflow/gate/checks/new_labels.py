"""Checks of the labels that the reference did not train on."""

from dataclasses import replace

from logitflow.evaluation.weighting import compute_weight_effect, is_weighted_model
from logitflow.gate.checks.performance import (
    SIGNIFICANT_LOG_LIKELIHOOD_RATIO,
    TOO_FEW_ROWS_MESSAGE,
    select_testable_rows,
)
from logitflow.gate.checks.result import (
    NO_REFERENCE_MESSAGE,
    report_failure,
    report_pass,
    report_skip,
)
from logitflow.gate.context import GateContext, ReferenceComparison
from logitflow.gate.event_rate import (
    SIGNIFICANT_RATE_Z,
    EventRateTest,
    compute_rate_divergence,
    shift_rate,
)
from logitflow.gate.new_rows import NewRowWindow
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.binary import compute_log_losses
from logitflow.stats.significance import compute_auc_z_score
from logitflow.stats.weighting import apply_weight
from logitflow.store.check_results import CheckResult
from logitflow.text import format_count, format_percent

SIGNIFICANT_DECREASE_Z = -2.6  # 0.5%, one-sided

_MIN_SWAP_TEST_ROW_COUNT = 10  # fewer rows can contradict any model by chance
_SWAP_AUC_MARGIN = 0.1
_MIN_SWAP_AUC_Z = -3
_MIN_GROWTH_FRACTION = 0.05  # of the reference's row count


def check_pending_labels(context: GateContext) -> CheckResult:
    """Fail if the event rate is implausible, and the rows without a label could explain it."""
    check_id = "pending_labels"
    comparison = context.comparison
    record_diff = comparison.reference.record_diff if comparison else None
    if not (comparison and record_diff and comparison.windows):
        return report_skip(check_id, "No case is known to be new since a reference version.")
    pending_count = record_diff.added_unlabeled_count
    rate_test = _find_implausible_rate(context, comparison)
    if rate_test and _could_be_label_delay(rate_test, pending_count):
        message = (
            f"Outcomes are still coming in: of {format_count(rate_test.row_count, 'new case')} "
            f"that have one, {format_event_rate(rate_test, context)}, and {pending_count:,} more "
            "are unlabeled."
        )
        return report_failure(check_id, message, pending_count)
    message = f"No change of the event rate is due to the {pending_count:,} pending outcomes."
    return report_pass(check_id, message, pending_count)


def check_swapped_labels(context: GateContext) -> CheckResult:
    """Fail if the reference fits the flipped labels far better, and ranks them as well as usual."""
    check_id = "swapped_labels"
    comparison = context.comparison
    if comparison is None:
        return report_skip(check_id, NO_REFERENCE_MESSAGE)
    model = comparison.reference.model
    threshold = SIGNIFICANT_LOG_LIKELIHOOD_RATIO
    gains = []
    for window in comparison.windows:
        has_both_classes = 0 < window.event_count < window.row_count
        if window.row_count < _MIN_SWAP_TEST_ROW_COUNT or not has_both_classes:
            continue
        gain = _compute_flip_gain(window)
        if gain > threshold and _ranks_flipped_labels(model, window):
            message = (
                f"The outcome codes look swapped: {comparison.reference_id} predicts the opposite "
                f"of what {window.row_count:,} cases record."
            )
            return report_failure(check_id, message, gain, threshold)
        gains.append(gain)
    if not gains:
        return report_skip(check_id, TOO_FEW_ROWS_MESSAGE)
    return report_pass(check_id, "The outcome codes do not look swapped.", max(gains), threshold)


def check_event_rate(context: GateContext) -> CheckResult:
    """Fail if the event rate is implausible in a window of new rows, or in the export's growth."""
    check_id = "event_rate"
    comparison = context.comparison
    if comparison is None:
        return report_skip(check_id, NO_REFERENCE_MESSAGE)
    noun = "new case" if comparison.reference.record_diff else "case"

    def describe_rate(test: EventRateTest) -> str:
        return f"{format_count(test.row_count, noun)}, {format_event_rate(test, context)}"

    rate_test = _find_implausible_rate(context, comparison)
    if rate_test:
        message = (
            f"The event rate has jumped: of {describe_rate(rate_test)}. If some outcomes are "
            "only late, it will pass once they arrive."
        )
        if comparison.reference.is_weighted:
            message += " Both rates are weighted, so check the `weight` column too."
        return report_failure(check_id, message, rate_test.z_score, SIGNIFICANT_RATE_Z)
    rate_test = _build_growth_rate_test(comparison)
    if rate_test and rate_test.is_implausible():
        message = (
            f"No old case is recognised, and of the {rate_test.row_count:,} cases that the export "
            f"has gained, {format_event_rate(rate_test, context)}."
        )
        return report_failure(check_id, message, rate_test.z_score, SIGNIFICANT_RATE_Z)
    if comparison.all_new_rows is None:
        return report_skip(check_id, TOO_FEW_ROWS_MESSAGE)
    rate_test = comparison.all_new_rows.rate_test
    message = f"Of {describe_rate(rate_test)}."
    return report_pass(check_id, message, rate_test.z_score, SIGNIFICANT_RATE_Z)


def check_shuffled_labels(context: GateContext) -> CheckResult:
    """Fail if the reference's AUC falls over halfway to 0.5, and a new fit has no skill either."""
    check_id = "shuffled_labels"
    comparison = context.comparison
    if comparison is None:
        return report_skip(check_id, NO_REFERENCE_MESSAGE)
    window = select_testable_rows(context, comparison)
    if window is None:
        return report_skip(check_id, TOO_FEW_ROWS_MESSAGE)
    model = comparison.reference.model
    auc = window.reference_auc
    threshold = (model.auc + 0.5) / 2
    if (
        auc < threshold
        and _compute_auc_z_score(model, window, auc) < SIGNIFICANT_DECREASE_Z
        and window.standalone_gain < SIGNIFICANT_LOG_LIKELIHOOD_RATIO
    ):
        message = (
            f"The outcomes of {window.row_count:,} cases look unrelated to their features: "
            f"the AUC of {comparison.reference_id} fell from {model.auc:.2f} to {auc:.2f} on them."
        )
        return report_failure(check_id, message, auc, threshold)
    message = f"The AUC of {comparison.reference_id} is {auc:.2f} on {window.row_count:,} cases."
    return report_pass(check_id, message, auc, threshold)


def format_event_rate(rate_test: EventRateTest, context: GateContext) -> str:
    event_label = context.evaluation.model.spec.target.format_class()
    observed = format_percent(rate_test.observed_rate)
    expected = format_percent(rate_test.expected_rate)
    return f"{observed} are “{event_label}”, against an expected {expected}"


def _find_implausible_rate(
    context: GateContext, comparison: ReferenceComparison
) -> EventRateTest | None:
    """Return the first window's test that fails both with and without the newly labeled rows."""
    old_rate = _compute_served_rate(comparison.reference.model)
    new_rate = _compute_served_rate(context.evaluation.model)
    is_harmful = compute_rate_divergence(old_rate, new_rate) > context.loss_tolerance
    for window in comparison.windows:
        if (
            window.rate_test.is_implausible(is_harmful)
            and window.added_rows_rate_test.is_implausible(is_harmful)
            and window.rate_test.is_above_expected == window.added_rows_rate_test.is_above_expected
        ):
            return window.rate_test
    return None


def _compute_served_rate(model: ServedModel) -> float:
    """Return the training event rate, shifted to the latest level of the time effect."""
    return shift_rate(model.event_count / model.row_count, -model.training_period_offset)


def _could_be_label_delay(rate_test: EventRateTest, pending_count: int) -> bool:
    """Return True if the rate could be plausible once the pending rows have their labels."""
    pending_event_count = 0 if rate_test.is_above_expected else pending_count
    completed = replace(
        rate_test,
        row_count=rate_test.row_count + pending_count,
        event_count=rate_test.event_count + pending_event_count,
    )
    has_crossed_baseline = completed.is_above_expected != rate_test.is_above_expected
    return completed.is_in_plausible_range or has_crossed_baseline


def _build_growth_rate_test(comparison: ReferenceComparison) -> EventRateTest | None:
    """Test the difference of the exports' counts, for old rows that are present but unmatched."""
    reference = comparison.reference
    if reference.record_diff is None or comparison.has_overlap:
        return None
    if reference.is_weighted:  # the number of rows says nothing about the population's growth
        return None
    old_model = reference.model
    new_model = comparison.evaluation.model
    row_count = new_model.row_count - old_model.row_count
    if row_count < _MIN_GROWTH_FRACTION * old_model.row_count:
        return None
    event_count = min(max(new_model.event_count - old_model.event_count, 0), row_count)
    recent_rate = shift_rate(reference.event_rate, reference.version.manifest.recent_shift)
    low, high = sorted([reference.event_rate, recent_rate])
    # This size gives the variance of the difference between two independent exports.
    baseline_row_count = row_count**2 // (2 * old_model.row_count) + 1
    return EventRateTest(row_count, event_count, (low, high), baseline_row_count)


def _compute_flip_gain(window: NewRowWindow) -> float:
    """Return the reference's log-likelihood ratio of the flipped labels to the recorded ones."""
    recorded_losses = compute_log_losses(window.labels, window.reference_logits)
    gains = recorded_losses - compute_log_losses(1 - window.labels, window.reference_logits)
    weight_effect = compute_weight_effect(gains, window.weights)
    return float(apply_weight(gains, window.weights).sum()) / weight_effect


def _ranks_flipped_labels(model: ServedModel, window: NewRowWindow) -> bool:
    """Return True if the AUC of `model` on the flipped labels is about its validation AUC."""
    flipped_auc = 1 - window.reference_auc
    if flipped_auc <= 0.5:
        return False
    is_within_margin = flipped_auc > model.auc - _SWAP_AUC_MARGIN
    return is_within_margin or _compute_auc_z_score(model, window, flipped_auc) > _MIN_SWAP_AUC_Z


def _compute_auc_z_score(model: ServedModel, window: NewRowWindow, auc: float) -> float:
    counts = model.auc_counts if is_weighted_model(model) else (model.row_count, model.event_count)
    return compute_auc_z_score(model.auc, counts, auc, window.effective_class_counts)
