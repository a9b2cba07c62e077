"""Checks of each feature against its distribution and effect in the reference version."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from logitflow.evaluation.shifts import compute_feature_shifts, compute_missing_shift
from logitflow.gate.checks.new_labels import SIGNIFICANT_DECREASE_Z
from logitflow.gate.checks.performance import SIGNIFICANT_LOG_LIKELIHOOD_RATIO
from logitflow.gate.checks.result import (
    NO_REFERENCE_MESSAGE,
    report_failure,
    report_pass,
    report_skip,
)
from logitflow.gate.context import GateContext, ReferenceComparison
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import compute_log_losses
from logitflow.stats.binomial_regression import fit_binomial_regressions
from logitflow.stats.parallel import map_in_threads
from logitflow.stats.profile import (
    MIN_SUPPORT_ROW_COUNT,
    Distribution,
    mask_ordinary_values,
    mask_special_values,
)
from logitflow.store.check_results import CheckResult
from logitflow.text import format_list, format_number, format_percent

_MIN_PRESENT_RATIO = 0.2  # of the non-missing fraction, to that in the reference
_MIN_UNIT_FACTOR = 1.8  # kilograms to pounds is 2.2
_MIN_SPARSE_UNIT_FACTOR = 30
_RANGE_ERROR_FACTOR = 1.35  # the sampling error of a small sample's interdecile range
_MAX_MEDIAN_SHIFT = 1.5  # in interdecile ranges: nearly 4 SD of a normal distribution
_MIN_INSIDE_FRACTION = 0.9  # of the new values, inside the training range
_MIN_SUBSET_FRACTION = 0.08  # of the training rows, within the new values' range
_MIN_UNIT_CHANGE_GAIN = 5  # in log-likelihood
_LEVEL_VARIANCE = 0.3**2
_MAX_RESCALED_ROW_COUNT = 40_000
_MIN_OUTLIER_FRACTION = 0.6  # of a window


def check_missing_values(context: GateContext) -> CheckResult:
    """Fail if a feature's fraction of ordinary values is under a fifth of the reference's."""
    check_id = "missing_values"
    if context.comparison is None:
        return report_skip(check_id, NO_REFERENCE_MESSAGE)
    names = _find_mostly_missing_features(context.comparison)
    if names:
        has_codes = any(context.evaluation.data.spec.columns[name].special for name in names)
        state = "missing or special" if has_codes else "missing"
        message = f"Values are now mostly {state} in {format_list(names)}."
        return report_failure(check_id, message, len(names), 0)
    return report_pass(check_id, "No feature has become mostly missing.", 0, 0)


def check_feature_units(context: GateContext) -> CheckResult:
    """Fail if a number's scale has changed, and a new mix of cases does not explain that."""
    check_id = "feature_units"
    if context.comparison is None:
        return report_skip(check_id, NO_REFERENCE_MESSAGE)
    unit_changes = _find_unit_changes(context.comparison)
    if unit_changes:
        features = [f"{name} ({description})" for name, description in unit_changes.items()]
        message = f"The scale of the values has changed in {format_list(features)}."
        return report_failure(check_id, message, len(features), 0)
    return report_pass(check_id, "No feature has an unexplained change of scale.", 0, 0)


def check_level_turnover(context: GateContext) -> CheckResult:
    """Fail if under a fifth as many rows as expected have a level that the reference learned."""
    check_id = "level_turnover"
    if context.comparison is None:
        return report_skip(check_id, NO_REFERENCE_MESSAGE)
    descriptions = list(_describe_replaced_levels(context.comparison))
    if descriptions:
        message = f"The codes seem to have been replaced in {format_list(descriptions)}."
        return report_failure(check_id, message, len(descriptions), 0)
    return report_pass(check_id, "No category's codes have been replaced.", 0, 0)


def check_feature_coding(context: GateContext) -> CheckResult:
    """Fail if a feature's distribution has shifted, and under half of its effect remains."""
    check_id = "feature_coding"
    comparison = context.comparison
    if comparison is None or not comparison.windows:
        return report_skip(check_id, "There are no new cases that a reference version can score.")
    attenuated_terms = comparison.find_attenuated_terms(SIGNIFICANT_DECREASE_Z)
    names = [name for name in attenuated_terms if name in comparison.shifted_features]
    if names:
        message = (
            f"In the new cases, the distribution of {format_list(names)} has shifted, and under "
            "half of its effect remains."
        )
        return report_failure(check_id, message, len(names), 0)
    return report_pass(check_id, "No feature has both shifted and lost its effect.", 0, 0)


def _find_mostly_missing_features(comparison: ReferenceComparison) -> list[str]:
    profiles = comparison.reference.model.profiles
    significance_level = comparison.feature_significance_level
    names = []
    for name, values in comparison.evaluation.data.feature_columns.items():
        if name not in profiles:
            continue
        # A source that fails may write a code instead of nothing, so codes count as missing.
        baseline = profiles[name].distribution
        missing_count = baseline.missing_count + sum(baseline.special_counts)
        baseline = replace(
            baseline, missing_count=missing_count, special_values=[], special_counts=[]
        )
        codes = _select_codes(comparison, name)
        for subset in comparison.changed_subsets:
            new_values = mask_special_values(values[subset.row_indices], codes)
            shift = compute_missing_shift(baseline, new_values, subset.mean_group_size)
            is_mostly_missing = 1 - shift.after < _MIN_PRESENT_RATIO * (1 - shift.before)
            if is_mostly_missing and shift.p_value < significance_level:
                names.append(name)
                break
    return names


def _describe_replaced_levels(comparison: ReferenceComparison) -> Iterator[str]:
    model, features = comparison.reference.model, comparison.evaluation.data.spec.features
    for index, (name, column) in enumerate(model.spec.features.items()):
        if not (column.is_high_cardinality and name in features):
            continue
        for subset in comparison.changed_subsets:
            values = comparison.reference.feature_values[subset.row_indices, index]
            baseline = model.profiles[name].distribution
            shifts = compute_feature_shifts(column, baseline, values, subset.mean_group_size)
            shift = next((shift for shift in shifts if shift.aspect == "new"), None)
            if (
                shift
                and 1 - shift.after < _MIN_PRESENT_RATIO * (1 - shift.before)
                and shift.p_value < comparison.feature_significance_level
            ):
                after, before = format_percent(shift.after), format_percent(shift.before)
                yield f"{name} ({after} of the values are new levels, against {before} expected)"
                break


def _select_codes(comparison: ReferenceComparison, name: str) -> list[float]:
    """Return either version's special values, but for those that the reference read as numbers."""
    baseline = comparison.reference.model.profiles[name].distribution
    low, high = min(baseline.edges, default=np.inf), max(baseline.edges, default=-np.inf)
    new_codes = comparison.evaluation.data.spec.columns[name].special
    return [*baseline.special_values, *(code for code in new_codes if not low <= code <= high)]


def _find_unit_changes(comparison: ReferenceComparison) -> dict[str, str]:
    """Return a description of the change for each feature that seems to have another unit."""
    data = comparison.evaluation.data
    feature_values = data.feature_columns
    feature_shifts = comparison.feature_shifts
    outlier_batches = _find_outlier_batches(comparison)

    def describe_change(name: str) -> str:
        if name in outlier_batches:
            return outlier_batches[name]
        if name not in feature_shifts or data.spec.columns[name].kind != "number":
            return ""
        baseline = comparison.reference.model.profiles[name].distribution
        if not baseline.edges:
            return ""
        for subset, has_shifted in feature_shifts[name]:
            values = feature_values[name][subset.row_indices]
            values = values[mask_ordinary_values(values, _select_codes(comparison, name))]
            is_sparse_change = _is_sparse_and_rescaled(baseline, values)
            if not (is_sparse_change or (has_shifted and _is_rescaled(baseline, values))):
                continue
            gain = _compute_rescaling_gain(comparison, name, subset.row_indices)
            is_unit_change = gain > _MIN_UNIT_CHANGE_GAIN
            if is_unit_change or is_sparse_change or not _is_case_mix(baseline, values, gain):
                old_moments = _format_moments(baseline.mean, baseline.sd)
                new_moments = _format_moments(float(values.mean()), float(values.std()))
                cause = "; their outcomes fit the old scale, as after a change of unit"
                description = f"{old_moments} before, {new_moments} in the new cases"
                return description + cause if is_unit_change else description
        return ""

    descriptions = map_in_threads(describe_change, list(feature_values), data.values.size)
    return {name: text for name, text in zip(feature_values, descriptions, strict=True) if text}


def _compute_rescaling_gain(
    comparison: ReferenceComparison, name: str, row_indices: IntArray
) -> float:
    """Return the log-likelihood that the reference gains if the feature gets its old quantiles.

    That undoes a change of unit. After a real change in the mix of cases it loses instead.
    """
    reference = comparison.reference
    if reference.logits is None:
        return 0.0
    row_indices = row_indices[:: len(row_indices) // _MAX_RESCALED_ROW_COUNT + 1]
    X, y = reference.feature_values[row_indices], reference.data.outcome[row_indices]
    values = X[:, list(reference.model.spec.features).index(name)]
    present_mask = mask_ordinary_values(values, _select_codes(comparison, name))
    ranks = pd.Series(values[present_mask]).rank().to_numpy()
    distribution = reference.model.profiles[name].distribution
    values[present_mask] = distribution.compute_quantiles((ranks - 0.5) / len(ranks))
    recorded_logits, rescaled_logits = (
        reference.logits[row_indices],
        reference.model.compute_logits(X),
    )

    def compute_loss(logits: FloatArray) -> float:
        """Allow for an error in the reference's intercept."""
        ones = np.ones((1, len(y)))
        [[shift]] = fit_binomial_regressions(ones, logits, y[None], ones, 1 / _LEVEL_VARIANCE)
        return float(compute_log_losses(y, logits + shift).sum() + shift**2 / (2 * _LEVEL_VARIANCE))

    return compute_loss(recorded_logits) - compute_loss(rescaled_logits)


def _is_case_mix(baseline: Distribution, values: FloatArray, rescaling_gain: float) -> bool:
    """Return True if the outcomes confirm `values`, or these could be a subset of earlier ones."""
    if rescaling_gain < -SIGNIFICANT_LOG_LIKELIHOOD_RATIO:
        return True
    inside_mask = (values >= baseline.edges[0]) & (values <= baseline.edges[-1])
    old_values = baseline.compute_quantiles(np.linspace(0.0025, 0.9975, 200))
    low, high = np.quantile(values, [0.05, 0.95])
    old_fraction = ((old_values >= low) & (old_values <= high)).mean()
    return bool(inside_mask.mean() >= _MIN_INSIDE_FRACTION and old_fraction >= _MIN_SUBSET_FRACTION)


def _find_outlier_batches(comparison: ReferenceComparison) -> dict[str, str]:
    """Describe each feature whose values in a window of new rows are mostly outliers.

    A small batch in another unit is masked as outliers, so the distribution tests do not see it.
    """
    outlier_rows: dict[str, list[int]] = {}
    for row_index, name in comparison.evaluation.data.outliers:
        outlier_rows.setdefault(name, []).append(row_index)
    if not outlier_rows:
        return {}
    descriptions = {}
    windows = comparison.split_into_windows(np.flatnonzero(comparison.new_row_mask))
    for name, row_indices in outlier_rows.items():
        if len(row_indices) < MIN_SUPPORT_ROW_COUNT:
            continue
        for window in windows:
            outlier_count = int(np.isin(row_indices, window).sum())
            if outlier_count >= max(MIN_SUPPORT_ROW_COUNT, _MIN_OUTLIER_FRACTION * len(window)):
                descriptions[name] = (
                    f"{outlier_count} of the {len(window)} newest values are outliers"
                )
                break
    return descriptions


def _is_sparse_and_rescaled(baseline: Distribution, values: FloatArray) -> bool:
    """Return True if a feature is mostly 0, which no unit changes, and the rest is rescaled."""
    is_sparse = baseline.edges[0] == baseline.compute_quantile(0.5) == 0 and baseline.edges[-1] > 0
    if not is_sparse:
        return False
    old_nonzero_count = max(baseline.ordinary_count - baseline.counts[1], 1)
    old_nonzero_mean = baseline.mean * baseline.ordinary_count / old_nonzero_count
    nonzero_values = values[values != 0]
    if len(nonzero_values) < 3:
        return False
    mean_ratio = nonzero_values.mean() / old_nonzero_mean
    return not 1 / _MIN_SPARSE_UNIT_FACTOR < mean_ratio < _MIN_SPARSE_UNIT_FACTOR


def _is_rescaled(baseline: Distribution, values: FloatArray) -> bool:
    """Return True if `values` are multiplied or displaced by more than a population drifts."""
    if len(values) < 5:
        return False
    old_min, old_max = baseline.edges[0], baseline.edges[-1]
    old_span = old_max - old_min
    distant_mask = (values < old_min - old_span) | (values > old_max + old_span)
    if old_span > 0 and distant_mask.sum() >= max(3, 0.1 * len(values)):
        return True

    old_median = baseline.compute_quantile(0.5)
    old_interdecile_range = baseline.compute_quantile(0.9) - baseline.compute_quantile(0.1)
    if old_interdecile_range == 0 or len(baseline.edges) <= 2:
        return False
    first_decile, median, last_decile = np.quantile(values, [0.1, 0.5, 0.9]).tolist()
    if abs(median - old_median) > _MAX_MEDIAN_SHIFT * old_interdecile_range:
        return True

    range_ratio = (last_decile - first_decile) / old_interdecile_range
    if abs(old_median) < old_interdecile_range / 4:  # a ratio of medians near 0 is unstable
        return not 1 / _MIN_UNIT_FACTOR < range_ratio < _MIN_UNIT_FACTOR
    median_ratio = median / old_median
    is_scaled_up = min(median_ratio, range_ratio * _RANGE_ERROR_FACTOR) > _MIN_UNIT_FACTOR
    is_scaled_down = max(median_ratio, range_ratio / _RANGE_ERROR_FACTOR) < 1 / _MIN_UNIT_FACTOR
    return is_scaled_up or is_scaled_down


def _format_moments(mean: float, standard_deviation: float) -> str:
    return f"{format_number(mean, 3)} ± {format_number(standard_deviation, 2)}"
