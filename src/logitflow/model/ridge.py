"""Ridge logistic regression, with its penalty chosen by approximate leave-one-group-out loss."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
lazy from scipy.sparse import csr_array

from logitflow.model.linalg import (
    WIDE_COEFFICIENT_COUNT,
    approximate_hessian,
    compute_inverse_cholesky,
)
from logitflow.model.newton import FitResult, minimize_newton
from logitflow.model.objective import LogisticObjective, Point
from logitflow.stats.arrays import FloatArray, IntArray, RealArray
from logitflow.stats.binary import compute_log_losses, count_minority_class, sigmoid
from logitflow.stats.clustering import compute_mean_group_size, sample_groups
from logitflow.stats.parallel import split_into_chunks
from logitflow.stats.weighting import apply_weight, take_weight

PENALTY_GRID = 10 ** np.arange(-2, 5.1, 0.25)

_START_INDEX = 12  # a penalty of 10
_MIN_LOSS_CHANGE = 0.01  # in log loss summed over all rows
_ROWS_PER_CHUNK = 4096
# Of the sample that gives a long table's Hessians and leverages.
_MIN_SAMPLE_ROW_COUNT, _MIN_SAMPLE_MINORITY_COUNT, _SAMPLE_ROWS_PER_COEFFICIENT = 10_000, 2_000, 15
_MAX_SAMPLE_FRACTION = 0.25


@dataclass(frozen=True)
class SharedRows:
    """The rows whose group holds more than one observation, and those groups renumbered from 0."""

    row_indices: IntArray
    group_indices: IntArray

    @classmethod
    def from_groups(
        cls, groups: IntArray | None, sample_weight: FloatArray | None = None
    ) -> Self | None:
        if groups is None:
            return None
        is_shared = (np.bincount(groups) > 1) | (np.bincount(groups, sample_weight) > 1)
        row_indices = np.flatnonzero(is_shared[groups])
        if not len(row_indices):
            return None
        return cls(row_indices, (np.cumsum(is_shared) - 1)[groups[row_indices]])

    def sum_by_group(self, values: FloatArray) -> FloatArray:
        return np.bincount(self.group_indices, values[self.row_indices]).astype(float)

    def compute_gradients(self, matrix: FloatArray, residuals: FloatArray) -> FloatArray:
        """Return each group's gradient of the loss, with shape (group_count, parameter_count)."""
        entries = residuals[self.row_indices], (self.group_indices, self.row_indices)
        membership = csr_array(entries, shape=(self.group_indices.max() + 1, len(matrix)))
        return np.column_stack([membership @ matrix, self.sum_by_group(residuals)])


@dataclass(frozen=True)
class ScoringSample:
    """The whole groups from which the gap between held-out and training loss is estimated."""

    row_indices: IntArray | slice
    fraction: float
    matrix: FloatArray
    shared_rows: SharedRows | None

    @classmethod
    def from_rows(
        cls,
        matrix: FloatArray,
        y: FloatArray,
        groups: IntArray | None,
        sample_weight: FloatArray | None,
    ) -> Self:
        row_count = max(
            _MIN_SAMPLE_ROW_COUNT,
            _SAMPLE_ROWS_PER_COEFFICIENT * matrix.shape[1],
            _MIN_SAMPLE_MINORITY_COUNT * len(y) / max(count_minority_class(y), 1),
        )
        if groups is not None and row_count < _MAX_SAMPLE_FRACTION * len(y):
            row_count *= compute_mean_group_size(groups)
        if row_count >= _MAX_SAMPLE_FRACTION * len(y):
            return cls(slice(None), 1.0, matrix, SharedRows.from_groups(groups, sample_weight))
        rows = sample_groups(np.arange(len(y)) if groups is None else groups, row_count, seed=0)
        shared_rows = SharedRows.from_groups(
            None if groups is None else groups[rows], take_weight(sample_weight, rows)
        )
        return cls(rows, len(rows) / len(y), matrix[rows], shared_rows)


@dataclass(frozen=True)
class PenaltyScore:
    result: FitResult
    inverse_hessian: FloatArray  # at the optimum
    held_out_loss: float  # summed over the rows, each predicted without its group


def fit_ridge(
    matrix: FloatArray,
    y: FloatArray,
    groups: IntArray | None = None,
    sample_weight: FloatArray | None = None,
    penalty: float | Literal["auto"] = "auto",
) -> FitResult:
    """Fit a logistic regression with an unpenalized intercept to a design `matrix`."""
    if penalty == "auto":
        return search_penalty(matrix, y, groups, sample_weight).result
    return minimize_newton(LogisticObjective(matrix, y, penalty, sample_weight=sample_weight))


def search_penalty(
    matrix: FloatArray,
    y: FloatArray,
    groups: IntArray | None = None,
    sample_weight: FloatArray | None = None,
) -> PenaltyScore:
    """Descend `PENALTY_GRID` from its middle, starting each fit from the previous one."""
    sample = ScoringSample.from_rows(matrix, y, groups, sample_weight)

    def score_index(index: int, previous: PenaltyScore | None) -> PenaltyScore:
        objective = LogisticObjective(matrix, y, float(PENALTY_GRID[index]), True, sample_weight)
        return score_penalty(objective, sample, previous)

    start_index = _START_INDEX
    if matrix.shape[1] > WIDE_COEFFICIENT_COUNT:  # many coefficients share the same signal
        start_index = int(np.searchsorted(PENALTY_GRID, matrix.shape[1] / 4))
    best_index, best = start_index, score_index(start_index, None)
    for direction in (1, -1):
        while 0 <= best_index + direction < len(PENALTY_GRID):
            trial = score_index(best_index + direction, best)
            if abs(trial.held_out_loss - best.held_out_loss) <= _MIN_LOSS_CHANGE:
                return best  # the loss is flat, as on any large table
            if not trial.held_out_loss < best.held_out_loss:
                break
            best_index, best = best_index + direction, trial
        if best_index != start_index:
            break
    return best


def score_penalty(
    objective: LogisticObjective,
    sample: ScoringSample,
    previous: PenaltyScore | None = None,
) -> PenaltyScore:
    """Minimize `objective`, and estimate its held-out loss without refitting."""
    if previous:
        result = minimize_newton(objective, previous.result.path[-1], previous.inverse_hessian)
    else:
        result = minimize_newton(objective)
    point = objective.evaluate(result.path[-1])
    rows, y, weights = sample.row_indices, objective.y, objective.sample_weight
    sampled = LogisticObjective(
        sample.matrix,
        y[rows],
        objective.penalty * sample.fraction,
        True,
        take_weight(weights, rows),
    )
    sampled_point = replace(point, logits=point.logits[rows])
    inverse = _estimate_inverse_hessian(sampled, sampled_point) * sample.fraction
    logits = approximate_held_out_logits(sampled, sample.shared_rows, sampled_point, inverse)
    losses = compute_log_losses(y, point.logits)
    losses[rows] += (compute_log_losses(sampled.y, logits) - losses[rows]) / sample.fraction
    return PenaltyScore(result, inverse.astype(float), float(apply_weight(losses, weights).sum()))


def _estimate_inverse_hessian(objective: LogisticObjective, point: Point) -> RealArray:
    row_count, coefficient_count = objective.matrix.shape
    if coefficient_count <= WIDE_COEFFICIENT_COUNT:
        return objective.compute_inverse_hessian(point)
    basis = np.hstack([objective.matrix, np.ones((row_count, 1))], dtype=np.float32).T
    hessian_weights = apply_weight(point.label_variances, objective.sample_weight) + 1e-12
    penalties = np.append(np.full(coefficient_count, objective.penalty), 0)
    factor = compute_inverse_cholesky(approximate_hessian(basis, hessian_weights), penalties)
    return factor.T @ factor


def approximate_held_out_logits(
    objective: LogisticObjective, shared_rows: SharedRows | None, point: Point, inverse: RealArray
) -> FloatArray:
    """Return each row's logit under a fit without its group, from one Newton step.

    Removing a group with gradient g moves the parameters along u = H⁻¹g. The step length that is
    optimal for the other rows is g·u / (g·u − uᵀH_g u), where H_g is the group's own Hessian. For a
    single row this is the usual approximate leave-one-out formula.
    """
    matrix, sample_weight = objective.matrix, objective.sample_weight
    residuals = sigmoid(point.logits) - objective.y
    weighted_residuals = apply_weight(residuals, sample_weight)
    # A row outside any group is removed once, however often its weight repeats it.
    removed_residuals = (
        residuals if sample_weight is None else residuals * sample_weight.clip(max=1)
    )
    logit_shifts = np.empty(len(residuals))  # x·u
    for rows in split_into_chunks(len(residuals), _ROWS_PER_CHUNK):
        chunk = matrix[rows].astype(inverse.dtype, copy=False)
        leverages = np.einsum("ij,ij->i", chunk @ inverse[:-1, :-1], chunk)
        leverages = leverages + chunk @ (2 * inverse[-1, :-1]) + inverse[-1, -1]
        logit_shifts[rows] = removed_residuals[rows] * leverages
    if shared_rows:
        directions = shared_rows.compute_gradients(matrix, weighted_residuals) @ inverse
        for span in split_into_chunks(len(shared_rows.row_indices), _ROWS_PER_CHUNK):
            members = shared_rows.row_indices[span]
            member_directions = directions[shared_rows.group_indices[span]]
            products = np.einsum("ij,ij->i", matrix[members], member_directions[:, :-1])
            logit_shifts[members] = products + member_directions[:, -1]

    slopes = weighted_residuals * logit_shifts  # g·u
    curvatures = apply_weight(point.label_variances, sample_weight) * logit_shifts**2  # uᵀH_g u
    if shared_rows:
        for values in (slopes, curvatures):
            group_sums = shared_rows.sum_by_group(values)
            values[shared_rows.row_indices] = group_sums[shared_rows.group_indices]
    step_lengths = slopes / np.maximum(slopes - curvatures, 1e-9 * slopes + 1e-300)
    return point.logits + logit_shifts * step_lengths
