"""The input of every check: the candidate's evaluation, and its comparison with the reference.

A statistic belongs here only if several checks, or a check and the decision, use it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitflow.data.design_weights import draw_equal_weight_sample
from logitflow.data.linkage.fingerprints import UNLABELED
from logitflow.data.linkage.record_diff import NEW_RECORD
from logitflow.evaluation.cross_validation import ADDITIVE, Trainers
from logitflow.evaluation.metrics import Interval
from logitflow.evaluation.sample_size import compute_entropy
from logitflow.evaluation.shifts import compute_feature_shifts
from logitflow.evaluation.summary import Evaluation
from logitflow.gate.divergence import (
    PredictionDivergence,
    compute_divergence,
    measure_adjusted_divergence,
)
from logitflow.gate.event_rate import EventRateTest, compute_logit_standard_error
from logitflow.gate.new_rows import NewRowWindow
from logitflow.gate.prior_version import PriorVersion
from logitflow.gate.regions import RegionTest, ScannedColumn, scan_regions
from logitflow.schemas.spec import Gate
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import logit, sigmoid
from logitflow.stats.clustering import compute_mean_group_size
from logitflow.stats.parallel import map_in_threads
from logitflow.store.records import Provenance

_FAMILYWISE_ERROR_RATE = 0.02  # of a test that is repeated for every feature
_MIN_OVERLAP_FRACTION = 0.1
_MIN_CONCEPT_DRIFT_SKILL = 0.7  # as a fraction of the reference's gain over the base rate
_MAX_ATTENUATED_SLOPE = 0.5


@dataclass(frozen=True)
class GateContext:
    evaluation: Evaluation
    provenance: Provenance
    trainers: Trainers
    comparison: ReferenceComparison | None = None  # None if no version is live, or it is lost
    lost_reference_id: str | None = None  # an unreadable reference that --force skips

    @property
    def config(self) -> Gate:
        return self.evaluation.data.spec.gate

    @property
    def auc(self) -> Interval:
        """The out-of-sample AUC, by forward validation if the evaluation has one."""
        return self.evaluation.headline.auc

    @property
    def loss_tolerance(self) -> float:
        """`config.tolerance` in log loss per row."""
        return self.config.tolerance * compute_entropy(self.evaluation.event_rate)


@dataclass(frozen=True)
class RowSubset:
    row_indices: IntArray
    mean_group_size: float


@dataclass(frozen=True)
class ReferenceComparison:
    """The candidate beside the reference: the last version promoted on evidence or manually.

    If the match is unreliable, every row counts as new, so only errors of the whole export show.
    Masks and indices refer to the candidate's labeled rows.
    """

    reference: PriorVersion
    later_versions: Sequence[PriorVersion]  # a sample of those that were live after `reference`
    evaluation: Evaluation

    @property
    def reference_id(self) -> str:
        return self.reference.model.version

    @property
    def has_overlap(self) -> bool:
        """Whether enough old rows match. If not, the new rows may be old rows, all rewritten."""
        record_diff = self.reference.record_diff
        min_kept_count = _MIN_OVERLAP_FRACTION * self.reference.model.row_count
        return bool(record_diff and record_diff.kept_count >= min_kept_count)

    @cached_property
    def new_row_mask(self) -> BoolArray:
        """True for a row whose label the reference did not train on."""
        match = self.reference.reliable_match
        return match.is_unseen if match else np.ones(len(self.evaluation.data.outcome), dtype=bool)

    @cached_property
    def prior_labels(self) -> IntArray:
        """Each row's label in the reference's export: 0, 1, UNLABELED or NEW_RECORD."""
        match = self.reference.reliable_match
        if not match:
            return np.full(len(self.new_row_mask), NEW_RECORD)
        return match.previous_outcome[match.current_outcome != UNLABELED]

    @cached_property
    def edited_row_indices(self) -> IntArray:
        """The rows whose feature values differ from those in the reference's export."""
        match = self.reference.reliable_match
        if not match:
            return np.arange(0)
        return np.flatnonzero(match.is_edited[match.current_outcome != UNLABELED])

    @cached_property
    def kept_row_logits(self) -> FloatArray | None:
        """The reference's logits, at its mean event rate, on the remaining training rows if any."""
        if self.reference.logits is None or self.new_row_mask.all():
            return None
        return (
            self.reference.logits[~self.new_row_mask] + self.reference.model.training_period_offset
        )

    @cached_property
    def removed_rate_test(self) -> EventRateTest | None:
        """The test of the event rate among the reference's rows that were removed, if any."""
        record_diff = self.reference.record_diff
        if self.kept_row_logits is None or not record_diff or not record_diff.removed_count:
            return None
        if self.reference.is_weighted:  # their weights are gone; `is_resampled` tests the others
            return None
        model = self.reference.model
        removed_count = record_diff.removed_count
        training_rate = self.reference.event_rate
        # A fitted model's probabilities sum to its event count, which gives the removed rows' sum.
        predicted_rate = (
            model.event_count - float(sigmoid(self.kept_row_logits).sum())
        ) / removed_count
        predicted_rate = min(max(predicted_rate, 0.01 * training_rate), 0.99)
        low, high = sorted([training_rate, predicted_rate])
        event_count = min(record_diff.removed_event_count, removed_count)
        return EventRateTest(removed_count, event_count, (low, high), model.row_count)

    def split_into_windows(self, row_indices: IntArray) -> list[IntArray]:
        """Return `row_indices`, then each proper subset that is new since a later version.

        A recent data error is diluted in all new rows, and significant in the newest ones.
        """
        subsets_by_size = {}
        for version in self.later_versions:
            if not version.reliable_match:
                continue
            subset = row_indices[version.reliable_match.is_unseen[row_indices]]
            if 0 < len(subset) < len(row_indices):
                subsets_by_size[len(subset)] = subset
        return [row_indices, *subsets_by_size.values()]

    @cached_property
    def windows(self) -> list[NewRowWindow]:
        """The windows of new rows that have out-of-sample predictions. The first has them all."""
        logits = self.reference.logits
        row_indices = np.flatnonzero(self.new_row_mask & ~np.isnan(self.evaluation.held_out_logits))
        if logits is None or not len(row_indices):
            return []
        newly_labeled_mask = self.prior_labels == UNLABELED
        return [
            NewRowWindow(
                self.reference,
                self.evaluation,
                indices,
                logits[indices],
                newly_labeled_mask[indices],
            )
            for indices in self.split_into_windows(row_indices)
        ]

    @property
    def all_new_rows(self) -> NewRowWindow | None:
        return self.windows[0] if self.windows else None

    @property
    def has_concept_drift(self) -> bool:
        """Whether the new rows outnumber the reference's, and are about as predictable."""
        window = self.all_new_rows
        if window is None or not self.has_overlap:
            return False
        is_majority = window.row_count > self.reference.model.row_count
        return is_majority and window.relative_skill > _MIN_CONCEPT_DRIFT_SKILL

    def find_attenuated_terms(self, max_z_score: float) -> list[str]:
        """Return the names of the terms that have lost over half of their effect in any window."""
        names = [
            test.term_name
            for window in self.windows
            if window.has_enough_of_each_class
            for test in window.slope_tests
            if test.is_attenuated(_MAX_ATTENUATED_SLOPE, max_z_score)
        ]
        return list(dict.fromkeys(names))

    @cached_property
    def scanned_columns(self) -> list[ScannedColumn]:
        """The features that the reference has too, and the other subgroup columns."""
        data, old_features = self.evaluation.data, self.reference.model.spec.features
        columns = [
            ScannedColumn(
                name, values, list(column.levels), column.kind == "category", column.special
            )
            for (name, column), values in zip(
                data.spec.features.items(), data.values.T, strict=True
            )
            if name in old_features and not column.allow_leak
        ]
        return columns + [
            ScannedColumn(partition.column, partition.codes.astype(float), partition.levels, True)
            for partition in data.partitions
            if partition.column not in data.spec.features
        ]

    @cached_property
    def region_tests(self) -> list[RegionTest]:
        """The most deviant regions in each window of new rows, and in the old rows if edited."""
        old_indices = np.flatnonzero(~self.new_row_mask & self.has_overlap)
        samples = [(window.row_indices, old_indices) for window in self.windows]
        record_diff, spec = self.reference.record_diff, self.reference.model.spec
        # The residuals of a linear model differ by region even on its training rows.
        is_additive = self.reference.version.metrics.served_method == ADDITIVE
        fits_curves = is_additive and spec.shape == "auto"
        if record_diff and record_diff.corrected_count and fits_curves:
            samples.append((old_indices, old_indices[:0]))
        columns = self.scanned_columns
        return [
            test for sample in samples for test in scan_regions(self.reference, columns, *sample)
        ]

    @cached_property
    def recent_logit_shift(self) -> float:
        """The new rows' observed minus predicted log-odds, shrunk by one standard error."""
        window = self.all_new_rows
        if window is None or not self.reference.record_diff:
            return 0.0
        probabilities = sigmoid(self.evaluation.held_out_logits[window.row_indices])
        mean_probability = np.average(probabilities, weights=window.weights)
        predicted_rate = np.clip(mean_probability, 1e-9, 1 - 1e-9)
        event_count, weight_effect = window.rate_test.event_count, window.rate_test.weight_effect
        observed_rate = (event_count + weight_effect / 2) / (window.row_count + weight_effect)
        shift = float(logit(observed_rate) - logit(predicted_rate))
        standard_error = compute_logit_standard_error(window.row_count, event_count, weight_effect)
        return float(np.sign(shift)) * max(abs(shift) - standard_error, 0.0)

    @cached_property
    def changed_subsets(self) -> list[RowSubset]:
        """The non-empty sets of rows whose feature distributions are tested: new, and edited."""
        subsets: list[IntArray] = [np.flatnonzero(self.new_row_mask)]
        # A minority of edited rows is selected by the edit, and does not represent the feature.
        # Nor do the few rows of a new weighted sample that match an old row by chance.
        is_new_sample = self.reference.is_weighted and not self.has_overlap
        if len(self.edited_row_indices) > (~self.new_row_mask).sum() / 2 and not is_new_sample:
            subsets.append(self.edited_row_indices)
        data = self.evaluation.data
        subsets = [indices for indices in subsets if len(indices)]
        if data.design_weight is not None:
            subsets = [rows[draw_equal_weight_sample(data.design_weight[rows])] for rows in subsets]
        return [RowSubset(rows, compute_mean_group_size(data.groups[rows])) for rows in subsets]

    @property
    def feature_significance_level(self) -> float:
        """The Bonferroni-corrected significance level of a test of one feature."""
        return _FAMILYWISE_ERROR_RATE / len(self.evaluation.data.spec.features)

    @cached_property
    def feature_shifts(self) -> dict[str, list[tuple[RowSubset, bool]]]:
        """For each feature, the testable subsets and whether their distribution has shifted."""
        data = self.evaluation.data
        model = self.reference.model
        feature_indices = {name: index for index, name in enumerate(model.spec.features)}
        subsets = self.changed_subsets
        significance_level = self.feature_significance_level

        def detect_shifts(name: str) -> list[tuple[RowSubset, bool]]:
            column = data.spec.columns[name]
            old_column = model.spec.columns[name]
            if (column.kind, column.unit) != (old_column.kind, old_column.unit):
                return []
            baseline = model.profiles[name].distribution
            results = []
            for subset in subsets:
                values = self.reference.feature_values[subset.row_indices, feature_indices[name]]
                # The first test is of the missing fraction, which has its own check.
                _, *tests = compute_feature_shifts(
                    old_column, baseline, values, subset.mean_group_size
                )
                if tests:
                    has_shifted = any(
                        test.p_value * len(tests) < significance_level for test in tests
                    )
                    results.append((subset, has_shifted))
            return results

        names = [name for name in data.spec.features if name in model.profiles]
        shifts = map_in_threads(detect_shifts, names, data.values.size)
        return dict(zip(names, shifts, strict=True))

    @cached_property
    def shifted_features(self) -> list[str]:
        """The features with a significant shift, which may be a change of the population."""
        return [
            name
            for name, results in self.feature_shifts.items()
            if any(has_shifted for _, has_shifted in results)
        ]

    @cached_property
    def adjusted_divergence(self) -> PredictionDivergence | None:
        return measure_adjusted_divergence(self.reference, self.evaluation, self._shared_row_mask)

    @cached_property
    def served_divergence(self) -> PredictionDivergence | None:
        """The divergence with the whole time effect, if the candidate has one. It has no limit."""
        model = self.evaluation.model
        if self.reference.logits is None or model.time_offset is None:
            return None
        mask = self._shared_row_mask
        logits = model.compute_logits(self.evaluation.data.values)
        weights = self.evaluation.data.get_normalized_weights(mask)
        return compute_divergence(self.reference.logits[mask], logits[mask], weights=weights)

    @property
    def _shared_row_mask(self) -> BoolArray:
        return ~self.new_row_mask if self.has_overlap else np.ones_like(self.new_row_mask)
