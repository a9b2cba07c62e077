"""Checks of the export as a whole."""

import shlex

from logitflow.gate.checks.result import (
    NO_REFERENCE_MESSAGE,
    report_failure,
    report_pass,
    report_skip,
)
from logitflow.gate.context import GateContext
from logitflow.gate.prior_version import PriorVersion
from logitflow.gate.provenance import have_same_files
from logitflow.store.check_results import CheckResult


def check_reference_fingerprints(context: GateContext) -> CheckResult:
    """Fail if the files have changed, and the fingerprints of the reference's rows are lost."""
    check_id = "reference_fingerprints"
    comparison = context.comparison
    if comparison is None:
        return report_skip(check_id, NO_REFERENCE_MESSAGE)
    reference = comparison.reference
    provenance = context.provenance
    if not reference.has_lost_fingerprints:
        return report_pass(check_id, f"No digests of {comparison.reference_id} are missing.")
    if have_same_files(reference.version.manifest, provenance):
        return report_pass(check_id, f"The source files are those of {comparison.reference_id}.")
    message = (
        f"The digests of {comparison.reference_id}'s cases are lost, so what is new cannot be "
        "checked. Restore private/ in the store and train again with --force; or, if this "
        f"export is valid, run `logitflow promote {shlex.quote(provenance.dataset)} --version "
        f"{provenance.version}`."
    )
    return report_failure(check_id, message)


def check_time_variation(context: GateContext) -> CheckResult:
    """Fail if the reference has a time effect, and the candidate's times cannot support one."""
    check_id = "time_variation"
    if context.comparison is None:
        return report_skip(check_id, NO_REFERENCE_MESSAGE)
    model = context.evaluation.model
    if context.comparison.reference.model.time_offset is None or not model.spec.time:
        return report_skip(check_id, "The reference has no time effect, or the spec has no time.")
    if model.time_offset is None:
        message = "Nearly all the cases now have one time, so their dates seem to be overwritten."
        return report_failure(check_id, message)
    return report_pass(check_id, "The times vary enough to fit a time effect.")


def check_dataset_size(context: GateContext) -> CheckResult:
    """Fail if the row count is under `min_size` times that of the reference or a later version."""
    check_id = "dataset_size"
    comparison = context.comparison
    if comparison is None:
        return report_skip(check_id, NO_REFERENCE_MESSAGE)
    if context.config.rolling_window:
        return report_skip(check_id, "The spec sets rolling_window = true.")
    row_count = context.evaluation.model.row_count
    prior_versions = comparison.reference, *comparison.later_versions
    prior_row_count = max(version.row_count for version in prior_versions)
    min_row_count = context.config.min_size * prior_row_count
    if comparison.reference.is_weighted:
        size_ratio = min(_compute_size_ratio(context, version) for version in prior_versions)
        min_row_count = min(min_row_count, context.config.min_size * row_count / size_ratio)
    if row_count < min_row_count:
        message = (
            f"The export shrank from {prior_row_count:,} cases to {row_count:,}; "
            "if that is meant, set rolling_window = true under [gate]."
        )
        return report_failure(check_id, message, row_count, min_row_count)
    message = f"The export has {row_count:,} cases, against {prior_row_count:,} before."
    return report_pass(check_id, message, row_count, min_row_count)


def _compute_size_ratio(context: GateContext, prior: PriorVersion) -> float:
    """Return the growth of the rarer class's case count or of Kish's size, whichever is larger.

    A truncated export lowers both. A new sampling fraction for one class or stratum need not.
    """
    model, accounting = context.evaluation.model, context.evaluation.data.row_accounting
    old_count, new_count = (
        counts.event_count if prior.event_rate <= 0.5 else counts.row_count - counts.event_count
        for counts in (prior.version.metrics.row_accounting, accounting)
    )
    old_effective_count = prior.model.logit_distribution.present_count
    return max(new_count / old_count, model.logit_distribution.present_count / old_effective_count)
