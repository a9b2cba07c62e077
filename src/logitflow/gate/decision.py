"""The decision whether a candidate goes live, and whether it becomes the reference."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal

from logitflow.gate.checks import CHECKS
from logitflow.gate.checks.performance import format_excess_loss, format_validation_scope
from logitflow.gate.checks.predictions import diagnose_divergence
from logitflow.gate.checks.regions import find_deviant_region
from logitflow.gate.context import GateContext, ReferenceComparison
from logitflow.gate.new_rows import NewRowWindow
from logitflow.store.check_results import CheckResult, CheckStatus
from logitflow.text import format_list

_NON_INFERIORITY_MARGIN = 3  # as a multiple of the loss tolerance
_SUSPECT_REGION_P_VALUE = 0.2
_MAX_SUSPECT_SLOPE = 0.6
_MAX_SUSPECT_SLOPE_Z = -2


class DecisionCode(StrEnum):
    CHECK_FAILED = auto()
    FIRST_VERSION = auto()
    NOT_COMPARABLE = auto()
    NO_NEW_ROWS = auto()
    SUPERIOR = auto()
    NON_INFERIOR = auto()
    INCONCLUSIVE = auto()


@dataclass(frozen=True)
class Decision:
    code: DecisionCode
    reason: str
    becomes_reference: bool  # later candidates are compared with this version
    checks: tuple[CheckResult, ...]

    @property
    def is_promoted(self) -> bool:
        return self.code != DecisionCode.CHECK_FAILED

    @property
    def status(self) -> Literal["promoted", "held"]:
        return "promoted" if self.is_promoted else "held"


def decide_promotion(context: GateContext) -> Decision:
    """Run every check. Hold the candidate if any fails, with the first failure as the reason."""
    results = tuple(check(context) for check in CHECKS)
    for result in results:
        if result.status == CheckStatus.FAILED:
            return Decision(DecisionCode.CHECK_FAILED, result.message, False, results)
    code, reason, becomes_reference = _classify_promotion(context)
    return Decision(code, reason + _describe_new_inputs(context), becomes_reference, results)


def _describe_new_inputs(context: GateContext) -> str:
    """Name the columns that `max_features` chose anew, which a caller must now supply."""
    if context.comparison is None:
        return ""
    unselected_names = context.comparison.reference.model.unselected_names
    names = [
        name for name in context.evaluation.model.used_feature_names if name in unselected_names
    ]
    sentence = f"Scoring now needs {format_list(names)}, which {context.comparison.reference_id}"
    return f" {sentence} did not use." if names else ""


def _classify_promotion(context: GateContext) -> tuple[DecisionCode, str, bool]:
    """Return the code and reason of a promotion, and whether it replaces the reference."""
    skill = f"beats the base rate{format_validation_scope(context)} (AUC {context.auc.value:.2f})"
    not_comparable = f"It {skill}, and cannot be compared with"
    if context.lost_reference_id:
        reason = f"{not_comparable} {context.lost_reference_id}, whose files are lost."
        return DecisionCode.NOT_COMPARABLE, reason, True
    comparison = context.comparison
    if comparison is None:
        return DecisionCode.FIRST_VERSION, f"No version was live, and this one {skill}.", True

    reference = comparison.reference
    reference_id = comparison.reference_id
    if reference.match_failure:
        reason = f"{not_comparable} {reference_id}: {reference.match_failure}."
        is_permanent = reference.match is None
        is_confirmed = reference.is_resampled and _is_whole_export_confirmed(comparison)
        return DecisionCode.NOT_COMPARABLE, reason, is_permanent or is_confirmed
    window = comparison.all_new_rows
    if window is None:
        scope = " mature" if context.evaluation.data.row_accounting.immature else ""
        reason = f"There are no new{scope} cases since {reference_id}, and it {skill}."
        return DecisionCode.NO_NEW_ROWS, reason, False
    if not comparison.has_overlap:
        reason = f"{not_comparable} {reference_id}: hardly a case is the same."
        return DecisionCode.NOT_COMPARABLE, reason, _is_whole_export_confirmed(comparison)
    if not _is_conclusive(context, comparison, window):
        reason = (
            f"Too few new cases to tell it from {reference_id} ({window.row_count:,} so far), "
            "and every other check passes."
        )
        return DecisionCode.INCONCLUSIVE, reason, False

    is_superior = window.excess_loss.high < 0
    relation = "better than" if is_superior else "close to"
    loss = format_excess_loss(window.excess_loss)
    reason = f"On {window.row_count:,} new cases it is {relation} {reference_id} ({loss})."
    return DecisionCode.SUPERIOR if is_superior else DecisionCode.NON_INFERIOR, reason, True


def _is_conclusive(
    context: GateContext, comparison: ReferenceComparison, window: NewRowWindow
) -> bool:
    """Return True if the changed rows are confirmed. Until then, they accumulate across runs."""
    removed_rate_test = comparison.removed_rate_test
    region_test = find_deviant_region(context, comparison)
    return (
        window.row_count >= context.config.min_new_cases
        and window.excess_loss.high <= _NON_INFERIORITY_MARGIN * context.loss_tolerance
        and window.candidate_auc.low > 0.5
        and window.rate_test.is_confirmed
        and not (region_test and region_test.p_value < _SUSPECT_REGION_P_VALUE)
        and not (removed_rate_test and removed_rate_test.is_implausible())
        and not diagnose_divergence(comparison, comparison.adjusted_divergence)
        and (comparison.has_concept_drift or not _has_suspect_window(comparison))
    )


def _is_whole_export_confirmed(comparison: ReferenceComparison) -> bool:
    window = comparison.all_new_rows
    return bool(window and window.rate_test.is_confirmed and not _has_suspect_window(comparison))


def _has_suspect_window(comparison: ReferenceComparison) -> bool:
    return any(
        window.predicted_rate_test.is_suspect
        or any(
            test.is_attenuated(_MAX_SUSPECT_SLOPE, _MAX_SUSPECT_SLOPE_Z)
            for test in window.slope_tests
        )
        for window in comparison.windows
    )
