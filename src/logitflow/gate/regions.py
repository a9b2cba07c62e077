"""Testing each region of each feature against the reference's residuals on the new rows.

This finds an error that is confined to some rows, such as one site's labels, or a value that is
now missing for one class. Averaged over all rows it is small, and a leak even lowers the loss.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from logitflow.evaluation.calibration import fit_calibration_to_labels
from logitflow.evaluation.weighting import compute_total_design_effect, compute_weight_effect
from logitflow.gate.prior_version import PriorVersion
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import compute_log_losses, sigmoid
from logitflow.stats.binomial_regression import fit_binomial_regressions
from logitflow.stats.parallel import map_in_threads
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT
from logitflow.stats.regions import Region, RegionGrid
from logitflow.stats.significance import compute_two_sided_p_value
from logitflow.stats.weighting import apply_weight, take_weight

_MAX_ROW_COUNT = 40_000
_MIN_LEVEL_ROW_COUNT = 50  # in the reference's training, to test a high-cardinality level
_MIN_EVIDENCE = 2  # a region below it cannot be significant
# The variance of a region's true logit around the reference's: from drift, and at most in total,
# which applies to a region that the reference never saw.
_DRIFT_VARIANCE, _MAX_VARIANCE = 0.15**2, 0.6**2


@dataclass(frozen=True)
class ScannedColumn:
    """A feature or a subgroup column, with one value for each of the candidate's rows."""

    name: str
    values: FloatArray
    levels: Sequence[str]
    is_category: bool
    special_values: Sequence[float] = ()


@dataclass(frozen=True)
class RegionTest:
    """The likelihood-ratio test that a region's event rate differs from the reference's prediction.

    Attributes:
        row_count: Of the tested rows in the region.
        expected_rate: The reference's, once it is recalibrated to the tested rows outside it.
        logit_shift: The estimated difference.
        loss_gain: What the difference adds to the log-likelihood, for each tested row.
        p_value: Allowing for the reference's own error, and for the number of regions scanned.
    """

    column: ScannedColumn
    region: Region
    row_count: int
    observed_rate: float
    expected_rate: float
    logit_shift: float
    loss_gain: float
    p_value: float


def scan_regions(
    reference: PriorVersion,
    columns: Sequence[ScannedColumn],
    tested_indices: IntArray,
    control_indices: IntArray,
) -> list[RegionTest]:
    """Test each column's most deviant regions in the rows `tested_indices`.

    The residuals of `control_indices`, rows that the reference trained on, show its lack of fit.
    """
    tested, control = (_Sample(reference, indices) for indices in (tested_indices, control_indices))
    if not 0 < tested.y.sum() < len(tested.y):
        return []
    groups = reference.data.groups[tested.indices]
    weight_effect = compute_weight_effect(tested.raw_residuals, tested.weights)
    design_effect = compute_total_design_effect(tested.raw_residuals, groups, tested.weights)

    def test_region(column: ScannedColumn, region: Region, multiplicity: float) -> RegionTest:
        mask = region.contains(column.values[tested.indices])
        control_mask = region.contains(column.values[control.indices])
        sample, sample_mask = (control, control_mask) if len(control.y) else (tested, mask)
        information = sample.compute_information(sample.variances @ sample_mask)
        training_information = information * reference.equivalent_row_count / len(sample.y)
        variance = min(_DRIFT_VARIANCE + 1 / (training_information + 1e-9), _MAX_VARIANCE)
        lack_of_fit = control.residuals @ control_mask / (information + 2)
        # It may excuse a deviation, and not add to one.
        is_excuse = lack_of_fit * (tested.residuals @ mask) > 0
        offsets = tested.logits + mask * lack_of_fit * is_excuse
        shift, gain, expected_rate = _fit_shift(tested.y, offsets, mask, tested.weights)
        scores = tested.raw_residuals * (mask - np.average(mask, weights=tested.variances))
        inflation = design_effect * compute_weight_effect(scores, tested.weights) / weight_effect
        inflation += variance * tested.compute_information(tested.variances @ mask)
        p_value = compute_two_sided_p_value(math.sqrt(2 * max(gain, 0) / inflation))
        return RegionTest(
            column=column,
            region=region,
            row_count=int(mask.sum()),
            observed_rate=float(
                np.average(tested.y[mask], weights=take_weight(tested.weights, mask))
            ),
            expected_rate=expected_rate,
            logit_shift=shift,
            loss_gain=gain / len(mask),
            p_value=min(p_value * multiplicity * len(columns), 1.0),
        )

    def scan_column(column: ScannedColumn) -> list[RegionTest]:
        grid = RegionGrid(
            column.values[tested.indices], tested.y, column.is_category, column.special_values
        )
        information = tested.compute_information(grid.sum_by_region(tested.variances))
        z_scores = grid.sum_by_region(tested.residuals) / np.sqrt(
            (information + weight_effect) * weight_effect
        )
        row_counts = grid.sum_by_region(np.ones_like(tested.y))
        # A large region's complement is tested in its place, and says more.
        z_scores *= (row_counts >= MIN_SUPPORT_ROW_COUNT) & (row_counts <= 0.75 * len(tested.y))
        uncertain_mask = _mask_uncertain_levels(reference, column.name, tested.indices)
        if uncertain_mask is not None:
            z_scores *= grid.presence_mask | (grid.sum_by_region(uncertain_mask) == 0)
        multiplicities = grid.multiplicities
        # The logarithm of the Bayes factor, roughly. Each sign's best region is fitted exactly.
        evidence = z_scores**2 / 2 - np.log(multiplicities)
        indices = {int((evidence * (z_scores * sign > 0)).argmax()) for sign in (-1, 1)}
        return [
            test_region(column, grid.get_region(index), multiplicities[index])
            for index in indices
            if evidence[index] > _MIN_EVIDENCE
        ]

    results = map_in_threads(scan_column, columns, len(tested.y) * len(columns))
    return [test for tests in results for test in tests]


def _mask_uncertain_levels(
    reference: PriorVersion, name: str, row_indices: IntArray
) -> BoolArray | None:
    """Mask the rows whose learned level the reference hardly saw, so that any rate is plausible."""
    features = reference.model.spec.features
    if name not in features or not features[name].is_high_cardinality:
        return None
    counts = np.array(reference.model.profiles[name].distribution.counts)
    values = reference.feature_values[row_indices, list(features).index(name)]
    return np.isin(values, np.flatnonzero(counts < _MIN_LEVEL_ROW_COUNT))


class _Sample:
    """Rows with the reference's logits, whose intercept is recalibrated to them.

    `residuals` and `variances` are multiplied by the `weights`.
    """

    def __init__(self, reference: PriorVersion, indices: IntArray) -> None:
        assert reference.logits is not None
        self.indices = indices[:: len(indices) // _MAX_ROW_COUNT + 1]
        self.y, self.logits = reference.data.outcome[self.indices], reference.logits[self.indices]
        self.weights = reference.data.get_normalized_weights(self.indices)
        if len(self.y):
            _, shift = fit_calibration_to_labels(self.logits, self.y, self.weights)
            self.logits = self.logits + shift
        probabilities = sigmoid(self.logits)
        self.raw_residuals = self.y - probabilities
        self.residuals = apply_weight(self.raw_residuals, self.weights)
        self.variances = apply_weight(probabilities * (1 - probabilities) + 1e-12, self.weights)

    def compute_information(self, variance_sums: Any) -> Any:
        """Return the Fisher information of regions' shifts, with a free intercept."""
        return np.maximum(variance_sums * (1 - variance_sums / self.variances.sum()), 0)


def _fit_shift(
    y: FloatArray, offsets: FloatArray, mask: BoolArray, sample_weight: FloatArray | None
) -> tuple[float, float, float]:
    """Return the logit shift of `mask`, its log-likelihood ratio, and its unshifted rate."""
    ones = np.ones_like(y)
    weights = apply_weight(ones, sample_weight)

    def fit_basis(basis: FloatArray) -> tuple[FloatArray, float]:
        [coefficients] = fit_binomial_regressions(
            basis, offsets, (y * weights)[None], weights[None], 0.01
        )
        return coefficients, float(compute_log_losses(y, offsets + coefficients @ basis) @ weights)

    (intercept, shift), loss = fit_basis(np.array([ones, mask]))
    gain = fit_basis(ones[None])[1] - loss
    expected_rate = np.average(sigmoid(offsets[mask] + intercept), weights=weights[mask])
    return float(shift), gain, float(expected_rate)
