"""Statistics of both models on rows whose labels the reference version did not train on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitflow.evaluation.bootstrap import BinnedResamples, Bootstrap
from logitflow.evaluation.calibration import fit_calibration_to_labels
from logitflow.evaluation.metrics import Interval, compute_weighted_auc
from logitflow.evaluation.sample_size import compute_entropy
from logitflow.evaluation.summary import BASELINE, Evaluation
from logitflow.evaluation.weighting import (
    compute_total_design_effect,
    compute_weight_effect,
    compute_weighted_slope_scores,
    count_effective_classes,
)
from logitflow.gate.event_rate import EventRateTest, shift_rate
from logitflow.gate.prior_version import PriorVersion
from logitflow.gate.random_terms import mask_random_coefficients
from logitflow.model.design import format_group_name
from logitflow.model.ridge import search_penalty
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import compute_log_losses, count_minority_class, sigmoid
from logitflow.stats.profile import select_screening_rows
from logitflow.stats.weighting import apply_weight

WHOLE_MODEL = ""  # the `term_name` of the sum of all terms

_MAX_SLOPE_TEST_ROW_COUNT = 40_000
_MAX_CASE_MIX_ROW_COUNT = 2_000
_MIN_TERM_IMPORTANCE = 0.02  # as a fraction of the base rate's log loss
_MIN_BOOTSTRAP_GROUP_COUNT = 10  # fewer groups resample to a falsely narrow interval
_MIN_FIT_CLASS_COUNT = 3
_MIN_NORMAL_APPROXIMATION_CLASS_COUNT = 8


@dataclass(frozen=True)
class SlopeTest:
    """The calibration slope of one term of the reference model on new rows."""

    term_name: str
    slope: float  # 1 if the effect is unchanged, and 0 if it has vanished
    z_score: float  # against a slope of 1

    def is_attenuated(self, max_slope: float, max_z_score: float) -> bool:
        return self.slope < max_slope and self.z_score < max_z_score


@dataclass(frozen=True)
class NewRowWindow:
    """A set of new rows. Each statistic is computed on first use."""

    reference: PriorVersion
    evaluation: Evaluation
    row_indices: IntArray
    # These have the shape (row_count,), in the order of `row_indices`.
    reference_logits: FloatArray
    newly_labeled_mask: BoolArray  # the reference's export listed the row without a label

    @property
    def row_count(self) -> int:
        return len(self.row_indices)

    @cached_property
    def labels(self) -> FloatArray:
        return self.evaluation.data.outcome[self.row_indices]

    @cached_property
    def weights(self) -> FloatArray | None:
        """The design weights, with a mean of 1."""
        return self.evaluation.data.get_normalized_weights(self.row_indices)

    @property
    def event_count(self) -> int:
        """The unweighted count."""
        return int(self.labels.sum())

    @property
    def effective_class_counts(self) -> tuple[int, int]:
        return count_effective_classes(self.labels, self.weights)

    @property
    def has_enough_of_each_class(self) -> bool:
        minority_count = min(self.event_count, self.row_count - self.event_count)
        return minority_count >= _MIN_NORMAL_APPROXIMATION_CLASS_COUNT

    @cached_property
    def rate_test(self) -> EventRateTest:
        """The test against the reference's mean prediction and its training event rate."""
        return self._build_rate_test(slice(None), include_training_rates=True)

    @cached_property
    def added_rows_rate_test(self) -> EventRateTest:
        """`rate_test` without the newly labeled rows, since late labels may be of one class."""
        return self._build_rate_test(~self.newly_labeled_mask, include_training_rates=True)

    @cached_property
    def predicted_rate_test(self) -> EventRateTest:
        """The test against the reference's mean prediction only."""
        return self._build_rate_test(slice(None), include_training_rates=False)

    @cached_property
    def excess_loss(self) -> Interval:
        """The candidate's out-of-sample log loss minus the reference's, by paired bootstrap."""
        candidate_losses = compute_log_losses(self.labels, self._candidate_logits)
        reference_losses = compute_log_losses(self.labels, self.reference_logits)
        return self._bootstrap.estimate_mean(candidate_losses - reference_losses)

    @cached_property
    def candidate_auc(self) -> Interval:
        return BinnedResamples(
            self._bootstrap, self.labels, self._candidate_logits, []
        ).estimate_auc()

    @cached_property
    def reference_auc(self) -> float:
        return compute_weighted_auc(self.labels, self.reference_logits, self.weights)

    @cached_property
    def standalone_gain(self) -> float:
        """The log-likelihood ratio of a model of only these rows against their base rate."""
        if count_minority_class(self.labels) < _MIN_FIT_CLASS_COUNT:
            return 0.0
        data = self.evaluation.data
        row_indices = self._screening_row_indices
        model = self.evaluation.results[self.evaluation.served_method].final.model
        x = model.design.build_matrix(data.values, row_indices)
        is_random = mask_random_coefficients(model.design)
        if is_random.any() and model.optimism is not None:
            held_out_effects = x[:, is_random].sum(axis=1) - model.optimism[row_indices]
            x = np.ascontiguousarray(np.column_stack([x[:, ~is_random], held_out_effects]))
        y, weights = data.outcome[row_indices], data.get_normalized_weights(row_indices)
        if weights is not None:
            weights = weights / self._screening_weight_effect
        base_loss = compute_entropy(np.average(y, weights=weights)) * self._screening_row_count
        return base_loss - search_penalty(x, y, data.groups[row_indices], weights).held_out_loss

    @cached_property
    def relative_skill(self) -> float:
        """`standalone_gain` per row, as a fraction of the reference's gain on its training rows."""
        metrics = self.reference.version.metrics
        base_loss = metrics.models[BASELINE].log_loss.mean
        reference_gain = base_loss - metrics.served_metrics.log_loss.mean
        return self.standalone_gain / self._screening_row_count / max(reference_gain, 1e-9)

    @cached_property
    def slope_tests(self) -> list[SlopeTest]:
        if count_minority_class(self.labels) < _MIN_FIT_CLASS_COUNT:
            return []
        stride = self.row_count // _MAX_SLOPE_TEST_ROW_COUNT + 1
        return _run_slope_tests(self.reference, self.row_indices[::stride])

    @property
    def _candidate_logits(self) -> FloatArray:
        return self.evaluation.held_out_logits[self.row_indices]

    @property
    def _groups(self) -> IntArray:
        return self.evaluation.data.groups[self.row_indices]

    @cached_property
    def _screening_row_indices(self) -> IntArray:
        return self.row_indices[select_screening_rows(self.labels)]

    @cached_property
    def _screening_weight_effect(self) -> float:
        data, rows = self.evaluation.data, self._screening_row_indices
        return compute_weight_effect(data.outcome[rows], data.get_normalized_weights(rows))

    @property
    def _screening_row_count(self) -> float:
        return len(self._screening_row_indices) / self._screening_weight_effect

    @cached_property
    def _bootstrap(self) -> Bootstrap:
        has_enough_groups = len(np.unique(self._groups)) >= _MIN_BOOTSTRAP_GROUP_COUNT
        groups = self._groups if has_enough_groups else self.row_indices
        return Bootstrap(groups, sample_weight=self.weights)

    @cached_property
    def _case_mix_variance(self) -> float:
        """The variance of the reference's mean logit that is due to these rows' mix of cases.

        Every basis is centered, so it is near 0 for rows that resemble the training rows.
        """
        model = self.reference.model
        row_indices = self.row_indices[:: self.row_count // _MAX_CASE_MIX_ROW_COUNT + 1]
        basis = model.design.build_matrix(self.reference.feature_values, row_indices)
        mean_basis = np.average(basis, 0, self.evaluation.data.get_normalized_weights(row_indices))
        return float(mean_basis @ model.covariance[:-1, :-1] @ mean_basis)

    def _build_rate_test(
        self, selection: BoolArray | slice, include_training_rates: bool
    ) -> EventRateTest:
        reference = self.reference
        labels = self.labels[selection]
        probabilities = sigmoid(self.reference_logits[selection])
        weights = self.evaluation.data.get_normalized_weights(self.row_indices[selection])
        predicted_rate = float(apply_weight(probabilities, weights).sum()) / max(len(labels), 1)
        baseline_rates = [predicted_rate]
        if include_training_rates:
            # Wrong weights change the mix of cases too, so there it must not excuse a rate.
            baseline_rates = [] if reference.is_resampled else baseline_rates
            baseline_rates += [reference.event_rate, reference.corrected_event_rate]
        # A shift that the reference's newest rows already had is not a change.
        recent_shift = reference.version.manifest.recent_shift
        baseline_rates += [shift_rate(rate, recent_shift) for rate in baseline_rates]
        residuals = labels - probabilities
        return EventRateTest(
            row_count=len(labels),
            event_count=float(apply_weight(labels, weights).sum()),
            baseline_range=(min(baseline_rates), max(baseline_rates)),
            baseline_row_count=1
            / (
                1 / reference.equivalent_row_count
                + self._case_mix_variance * predicted_rate * (1 - predicted_rate)
            ),
            design_effect=compute_total_design_effect(residuals, self._groups[selection], weights),
            weight_effect=compute_weight_effect(residuals, weights),
        )


def _run_slope_tests(reference: PriorVersion, row_indices: IntArray) -> list[SlopeTest]:
    """Run Rao's score test of slope = 1 for each important term, and for the whole logit.

    The intercept is first recalibrated to the rows. The variance is inflated by the design effect
    and by the reference's own sampling error.
    """
    model = reference.model
    row_count = len(row_indices)
    labels = reference.data.outcome[row_indices]
    weights = reference.data.get_normalized_weights(row_indices)
    contributions = model.lookup.compute_contributions(reference.feature_values[row_indices])
    term_names = [*map(format_group_name, model.design.term_groups), WHOLE_MODEL]

    logits = contributions.sum(axis=1) + model.intercept
    _, intercept_shift = fit_calibration_to_labels(logits, labels, weights)
    probabilities = sigmoid(logits + intercept_shift)
    residuals = labels - probabilities
    row_scores, information = compute_weighted_slope_scores(
        labels, probabilities, np.column_stack([contributions, logits]), weights
    )
    gradient = apply_weight(row_scores.T, weights).sum(axis=1)

    groups = reference.data.groups[row_indices]
    weight_effect = compute_weight_effect(residuals, weights)
    cluster_effect = compute_total_design_effect(residuals, groups, weights) / weight_effect
    weight_effects = np.array([compute_weight_effect(scores, weights) for scores in row_scores.T])
    reference_effects = row_count / reference.equivalent_row_count * weight_effects / weight_effect
    variance_inflation = cluster_effect * (weight_effects + reference_effects)
    slopes = 1 + gradient / information
    z_scores = gradient / np.sqrt(information * variance_inflation)

    # The log loss per row of dropping the term, or of its wrong slope if that is larger.
    importance = np.maximum(information, gradient**2 / information) / (2 * row_count)
    important_mask = importance > _MIN_TERM_IMPORTANCE * compute_entropy(reference.event_rate)
    important_mask &= information / (2 * row_count) > _MIN_TERM_IMPORTANCE / 10
    return [
        SlopeTest(term_names[index], slopes[index], z_scores[index])
        for index in np.flatnonzero(important_mask)
    ]
