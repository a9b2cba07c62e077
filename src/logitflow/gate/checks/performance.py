"""Checks of the candidate's fit and out-of-sample performance."""

from logitflow.errors import DataError
from logitflow.evaluation.cross_validation import (
    FoldResult,
    refit_method,
)
from logitflow.evaluation.differences import estimate_loss_difference
from logitflow.evaluation.metrics import Interval
from logitflow.gate.checks.result import (
    NO_REFERENCE_MESSAGE,
    format_loss_difference,
    report_failure,
    report_pass,
    report_skip,
)
from logitflow.gate.context import GateContext, ReferenceComparison
from logitflow.gate.new_rows import NewRowWindow
from logitflow.gate.prior_version import PriorVersion
from logitflow.gate.provenance import have_same_fit_settings
from logitflow.store.check_results import CheckResult, CheckStatus

SIGNIFICANT_LOG_LIKELIHOOD_RATIO = 3.0  # a likelihood ratio of 20
TOO_FEW_ROWS_MESSAGE = "There are too few new cases of each outcome to test."

_CHANCE_AUC = 0.5
_SEVERE_LOSS_FACTOR = 2.5  # times the tolerance; a loss this large need only be significant


def check_convergence(context: GateContext) -> CheckResult:
    check_id = "convergence"
    evaluation = context.evaluation
    if evaluation.results[evaluation.served_method].final.model.fit_result.converged:
        return report_pass(check_id, "The fit converged.")
    return report_failure(check_id, "The fit did not converge.")


def check_latest_period_auc(context: GateContext) -> CheckResult:
    """Fail if the 95% interval of the AUC in the last forward-validation period is below 0.5."""
    check_id = "latest_period_auc"
    forward = context.evaluation.forward
    period = forward.periods[-1] if forward else None
    if period is None or period.auc is None:
        return report_skip(check_id, "There is no AUC for a latest period.")
    auc = period.auc
    if auc.high < _CHANCE_AUC:
        message = (
            f"It ranks the latest period's cases ({period.name}) backwards, with an AUC of "
            f"{auc.value:.2f}."
        )
        return report_failure(check_id, message, auc.high, _CHANCE_AUC)
    message = f"Its AUC in the latest period ({period.name}) is {auc.value:.2f}."
    return report_pass(check_id, message, auc.high, _CHANCE_AUC)


def check_auc(context: GateContext) -> CheckResult:
    """Fail unless the 95% interval of the out-of-sample AUC is above 0.5."""
    check_id = "auc"
    auc = context.auc
    details = (
        f"the base rate{format_validation_scope(context)} "
        f"(AUC {auc.value:.2f}, 95% interval {auc.low:.2f} to {auc.high:.2f})"
    )
    if auc.low > _CHANCE_AUC:
        return report_pass(check_id, f"It beats {details}.", auc.low, _CHANCE_AUC)
    return report_failure(check_id, f"It does not clearly beat {details}.", auc.low, _CHANCE_AUC)


def check_log_loss_gain(context: GateContext) -> CheckResult:
    """Fail unless the out-of-sample likelihood ratio against the base rate is over 20.

    A ratio over 1 suffices for a candidate that shares rows with the reference.
    """
    check_id = "log_loss_gain"
    has_overlap = context.comparison is not None and context.comparison.has_overlap
    threshold = 0 if has_overlap else SIGNIFICANT_LOG_LIKELIHOOD_RATIO
    gain = context.evaluation.log_likelihood_gain
    excess_loss = -gain * context.evaluation.weight_effect / context.evaluation.model.row_count
    loss_text = format_loss_difference(excess_loss)
    details = f"the base rate{format_validation_scope(context)} (log loss {loss_text})"
    if gain > threshold:
        return report_pass(check_id, f"Its probabilities beat {details}.", gain, threshold)
    message = f"Its probabilities do not clearly beat {details}."
    return report_failure(check_id, message, gain, threshold)


def check_settings_regression(context: GateContext) -> CheckResult:
    """Fail if the reference's spec and settings give a lower loss on the same rows and splits."""
    check_id = "settings_regression"
    comparison = context.comparison
    if comparison is None:
        return report_skip(check_id, NO_REFERENCE_MESSAGE)
    excess_loss = _measure_settings_loss(context, comparison.reference)
    if excess_loss is None:
        return report_skip(check_id, "The reference's settings are the same, or do not apply.")
    is_severe = excess_loss.value > _SEVERE_LOSS_FACTOR * context.loss_tolerance
    threshold = 0 if is_severe else context.loss_tolerance
    details = (
        f"than with those of {comparison.reference_id}, on the same cases and splits "
        f"({format_excess_loss(excess_loss)})"
    )
    if excess_loss.low > threshold:
        message = f"With these settings it is worse {details}."
        return report_failure(check_id, message, excess_loss.low, threshold)
    message = f"With these settings it is not significantly worse {details}."
    return report_pass(check_id, message, excess_loss.low, threshold)


def check_new_row_loss(context: GateContext) -> CheckResult:
    """Fail if the 95% interval of the excess log loss on the new rows is above the tolerance."""
    check_id = "new_row_loss"
    comparison = context.comparison
    if comparison is None or not comparison.has_overlap:
        return report_skip(check_id, "Too few cases are matched with those of a reference version.")
    window = select_testable_rows(context, comparison)
    if window is None:
        return report_skip(check_id, TOO_FEW_ROWS_MESSAGE)
    excess_loss = window.excess_loss
    threshold = context.loss_tolerance
    details = f"than {comparison.reference_id} ({format_excess_loss(excess_loss)})"
    if excess_loss.low > threshold:
        message = f"On {window.row_count:,} new cases it is worse {details}."
        return report_failure(check_id, message, excess_loss.low, threshold)
    message = f"On {window.row_count:,} new cases it is not significantly worse {details}."
    return report_pass(check_id, message, excess_loss.low, threshold)


def beats_base_rate(context: GateContext) -> bool:
    results = check_auc(context), check_log_loss_gain(context)
    return all(result.status == CheckStatus.PASSED for result in results)


def select_testable_rows(
    context: GateContext, comparison: ReferenceComparison
) -> NewRowWindow | None:
    """Return all new rows if there are `min_new_cases` of them, and enough of each class."""
    window = comparison.all_new_rows
    if window is None or window.row_count < context.config.min_new_cases:
        return None
    return window if window.has_enough_of_each_class else None


def format_excess_loss(loss: Interval) -> str:
    value, low, high = map(format_loss_difference, (loss.value, loss.low, loss.high))
    return f"log loss {value}, 95% interval {low} to {high}"


def format_validation_scope(context: GateContext) -> str:
    return " on later cases" if context.evaluation.forward else ""


def _measure_settings_loss(context: GateContext, reference: PriorVersion) -> Interval | None:
    """Return the candidate's held-out log loss minus that of the reference's settings."""
    reference_folds = _fit_reference_settings(context, reference)
    if reference_folds is None:
        return None
    evaluation = context.evaluation
    folds = evaluation.results[evaluation.served_method].folds
    return estimate_loss_difference(
        evaluation.data,
        [fold.test_indices for fold in folds],
        [fold.test_logits for fold in folds],
        [fold.test_logits for fold in reference_folds],
    )


def _fit_reference_settings(
    context: GateContext, reference: PriorVersion
) -> list[FoldResult] | None:
    """Fit the reference's method and spec to the candidate's splits, if its settings differ.

    Under equal settings, the candidate's method has already been tested against the other one.
    """
    version, plan = reference.version, context.evaluation.plan
    if not reference.match or have_same_fit_settings(version.manifest, context.provenance):
        return None
    method, fit_slice = version.metrics.served_method, slice(len(plan.splits))
    try:
        return refit_method(reference.data, plan, method, context.trainers, fit_slice)
    except DataError:  # the old spec cannot fit these rows, which may be why it was changed
        return None
