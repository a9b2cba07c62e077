"""Checks of the regions of each feature: a level, a value, a range, or being missing."""

import math

import numpy as np

from logitflow.data.leakage import describe_region, find_leaks
from logitflow.data.training_data import TrainingData
from logitflow.gate.checks.result import report_failure, report_pass, report_skip
from logitflow.gate.context import GateContext, ReferenceComparison
from logitflow.gate.regions import RegionTest
from logitflow.stats.arrays import IntArray
from logitflow.stats.leakage import Leak
from logitflow.stats.regions import RegionKind
from logitflow.store.check_results import CheckResult
from logitflow.text import format_list, format_percent

_SIGNIFICANCE_LEVEL = 0.003
_MIN_LOGIT_SHIFT = math.log(2)
_MIN_LOSS_FACTOR = 0.5  # times the loss tolerance


def check_target_leakage(context: GateContext) -> CheckResult:
    """Fail if a feature leaks the label, in the whole export or in a window of new rows."""
    check_id = "target_leakage"
    data, comparison = context.evaluation.data, context.comparison
    all_indices: IntArray = np.arange(len(data.outcome))
    findings = {name: (leak, all_indices) for name, leak in context.evaluation.leaks.items()}
    if comparison and comparison.has_overlap:
        for window in comparison.windows:
            for name, leak in find_leaks(data, window.row_indices).items():
                findings.setdefault(name, (leak, window.row_indices))
    accepted_names = _find_accepted_leaks(comparison) if findings and comparison else set()
    descriptions = [
        _describe_leak(data, name, *finding)
        for name, finding in findings.items()
        if name not in accepted_names
    ]
    if not descriptions:
        return report_pass(check_id, "No feature has begun to leak the outcome.", 0, 0)
    # A region that was not pure before is as likely to be one source whose labels went wrong.
    alternative = ", or some outcomes may be wrong" if comparison else ""
    message = (
        f"A feature may leak the outcome{alternative}: {format_list(descriptions, max_count=3)}. "
        f'{"If those outcomes are right, set" if comparison else "Set"} ignore = "a leak" on the '
        "feature, or allow_leak = true if it is known at prediction time."
    )
    return report_failure(check_id, message, len(descriptions), 0)


def check_regional_residuals(context: GateContext) -> CheckResult:
    """Fail if the event rate in one region of the changed rows is far from the reference's."""
    check_id = "regional_residuals"
    comparison = context.comparison
    if comparison is None or comparison.reference.logits is None:
        return report_skip(check_id, "There is no reference version that can score the cases.")
    test = find_deviant_region(context, comparison)
    threshold = _SIGNIFICANCE_LEVEL
    if test is None or test.p_value >= threshold:
        message = "In no region of a feature is the event rate significantly far from the expected."
        return report_pass(check_id, message, test.p_value if test else 1, threshold)
    message = (
        f"Of {test.row_count:,} cases where {test.column.name} "
        f"{describe_region(test.region, test.column.levels)}, {format_percent(test.observed_rate)} "
        f"are “{context.evaluation.model.spec.target.format_class()}”, against "
        f"{format_percent(test.expected_rate)} by {comparison.reference_id} and the other cases."
    )
    return report_failure(check_id, message, test.p_value, threshold)


def find_deviant_region(context: GateContext, comparison: ReferenceComparison) -> RegionTest | None:
    """Return the most significant region among those whose deviation is large and costly."""
    harmful_tests = [
        test
        for test in comparison.region_tests
        if abs(test.logit_shift) >= _MIN_LOGIT_SHIFT
        and test.loss_gain >= _MIN_LOSS_FACTOR * context.loss_tolerance
        # Once most rows follow another curve, that is the relationship to learn.
        and not (
            test.region.low < test.region.high
            and test.region.kind is RegionKind.RANGE
            and comparison.has_concept_drift
        )
    ]
    return min(harmful_tests, key=lambda test: test.p_value, default=None)


def _find_accepted_leaks(comparison: ReferenceComparison) -> set[str]:
    """Return the features that already leak in the reference's rows, so a user promoted them."""
    reference = comparison.reference
    if not reference.version.manifest.checks:  # an earlier release did not test for leaks
        return set()
    if len(comparison.edited_row_indices) > reference.row_count / 4:
        return set()  # the rows that such a rewrite spares are selected by it
    labels = comparison.evaluation.data.outcome
    unchanged_mask = comparison.prior_labels == labels
    unchanged_mask[comparison.edited_row_indices] = False
    leaks = find_leaks(comparison.evaluation.data, np.flatnonzero(unchanged_mask))
    return leaks.keys() & reference.model.spec.features.keys()


def _describe_leak(data: TrainingData, name: str, leak: Leak, row_indices: IntArray) -> str:
    noun = "cases" if len(row_indices) == len(data.outcome) else "new cases"
    if leak.region is None:
        return f"{name} alone has an AUC of {leak.auc:.2f} on {len(row_indices):,} {noun}"
    labels = data.outcome[row_indices]
    labels = labels[leak.region.contains(data.feature_columns[name][row_indices])]
    predicate = describe_region(leak.region, list(data.spec.columns[name].levels))
    return (
        f"{int((labels == leak.class_label).sum()):,} of the {len(labels):,} {noun} where {name} "
        f"{predicate} are “{data.spec.target.format_class(bool(leak.class_label))}”"
    )
