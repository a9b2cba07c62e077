"""Minimizing the penalized logistic loss by Newton's method with a backtracking line search.

On a large table a Hessian costs far more than a gradient. So an approximate one is used, with
L-BFGS corrections, until convergence is so slow that a new one is cheaper. The gradient is always
exact and uses every row, so the optimum does not depend on the approximation.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from logitflow.model.monotonic import MonotonicConstraint
from logitflow.model.objective import LogisticObjective, Objective, Point
from logitflow.stats.arrays import FloatArray
from logitflow.stats.binary import sigmoid
from logitflow.stats.weighting import apply_weight, take_weight

_MAX_ITERATION_COUNT = 200
_MAX_CHEAP_HESSIAN_SIZE = 1_500_000  # rows × parameters², up to which it costs about one gradient
_SAMPLE_ROWS_PER_PARAMETER = 30
_ARMIJO_FRACTION = 1e-4


class NonFiniteError(ValueError):
    """The loss or the coefficients are NaN or infinite."""


@dataclass(frozen=True)
class FitResult:
    """The result of any optimizer.

    Attributes:
        path: Shape (iteration_count + 1, coefficient_count + 1). Each row holds the coefficients
            and then the intercept.
        converged: Whether the optimum was reached or, for an optimizer with a fixed number of
            epochs, whether the result is finite.
        penalty: The ridge penalty.
        separating_indices: The coefficients that grow without bound, if the classes are separable.
    """

    path: FloatArray
    converged: bool
    penalty: float = 0.0
    separating_indices: tuple[int, ...] = ()

    @property
    def coefficients(self) -> FloatArray:
        return self.path[-1, :-1]

    @property
    def intercept(self) -> float:
        return float(self.path[-1, -1])

    def compute_logits(self, matrix: FloatArray) -> FloatArray:
        return matrix @ self.coefficients + self.intercept


@dataclass(frozen=True)
class Tolerance:
    """The iteration ends with a step that is below both limits, and that step is still taken."""

    decrement: float = 2e-7  # the squared Newton decrement, which is twice the remaining gain
    relative_step: float = 2e-7
    stalled_decrement: float = 1e-9  # that counts as converged if rounding stops the line search


DEFAULT_TOLERANCE = Tolerance()


@dataclass
class _InverseHessian:
    """An estimate, and the L-BFGS pairs (step, change in gradient) that correct it."""

    estimate: FloatArray  # a matrix, or only its diagonal
    is_fresh: bool  # it was computed at the current point
    corrections: list[tuple[FloatArray, FloatArray]] = field(default_factory=list)

    def multiply(self, gradient: FloatArray) -> FloatArray:
        """Apply the two-loop recursion of L-BFGS."""
        direction, multipliers = gradient, []
        for step, change in reversed(self.corrections):
            multipliers.append(step @ direction / (step @ change))
            direction = direction - multipliers[-1] * change
        if self.estimate.ndim == 2:
            direction = self.estimate @ direction
        else:
            direction = self.estimate * direction
            if self.corrections:  # a diagonal gives only relative scales
                step, change = self.corrections[-1]
                direction *= step @ change / (change @ (self.estimate * change))
        for (step, change), multiplier in zip(self.corrections, multipliers[::-1], strict=True):
            direction = direction + step * (multiplier - change @ direction / (step @ change))
        return direction

    def to_matrix(self) -> FloatArray:
        """Return the corrected matrix, by the BFGS update."""
        matrix = self.estimate
        for step, change in self.corrections:
            scaled_step = step / (step @ change)
            matrix = matrix - np.outer(scaled_step, change @ matrix)
            matrix = matrix - np.outer(matrix @ change - step, scaled_step)
        return matrix

    def add_correction(self, old_point: Point, new_point: Point) -> None:
        step = new_point.parameters - old_point.parameters
        change = new_point.gradient - old_point.gradient
        self.is_fresh = False
        if step @ change > 0:
            self.corrections.append((step, change))


def minimize_newton(
    objective: Objective,
    start: FloatArray | None = None,
    inverse_hessian: FloatArray | None = None,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    constraint: MonotonicConstraint | None = None,
) -> FitResult:
    """Minimize `objective`.

    Args:
        objective: The loss.
        start: The initial parameters. They are optional for a `LogisticObjective`.
        inverse_hessian: An estimate from a nearby problem.
        tolerance: When to stop.
        constraint: Each step then goes to the constrained minimum of the quadratic model.

    Raises:
        NonFiniteError: The loss or its gradient is not finite at `start`.
    """
    if start is None:
        assert isinstance(objective, LogisticObjective)
        start, inverse_hessian = _guess_start(objective)
    point = objective.evaluate(start)
    if not np.isfinite(point.loss + point.gradient.sum()):
        raise NonFiniteError("The loss is not finite at the initial parameters.")
    if constraint:
        inverse_hessian = objective.compute_inverse_hessian(point)
        start = constraint.project(start, np.linalg.cholesky(inverse_hessian, upper=True))
        point = objective.evaluate(start)
    is_hessian_reused = objective.penalty > 0 and not _has_cheap_hessian(objective)
    inverse = None if inverse_hessian is None else _InverseHessian(inverse_hessian, is_fresh=False)
    path, step_sizes = [start], [math.inf]

    def finish(converged: bool, separating_indices: tuple[int, ...] = ()) -> FitResult:
        return FitResult(np.array(path), converged, objective.penalty, separating_indices)

    for _ in range(_MAX_ITERATION_COUNT):
        if inverse is None or not is_hessian_reused:
            inverse = _InverseHessian(objective.compute_inverse_hessian(point), is_fresh=True)
        step = -inverse.multiply(point.gradient)
        if constraint:
            factor = np.linalg.cholesky(inverse.to_matrix(), upper=True)
            step = constraint.project(point.parameters + step, factor) - point.parameters
        decrement = -float(step @ point.gradient)
        step_sizes.append(float((np.abs(step) / np.maximum(1, np.abs(point.parameters))).max()))
        if decrement < 1e-8 and (indices := _find_separating_indices(objective, step)):
            return finish(converged=False, separating_indices=indices)
        is_small = decrement < tolerance.decrement and step_sizes[-1] < tolerance.relative_step
        if is_small and _is_step_reliable(inverse, objective, point):
            path.append(point.parameters + step)
            return finish(converged=True)

        next_point = _search_line(objective, point, step, decrement)
        if next_point is None and inverse.is_fresh:
            return finish(converged=decrement < tolerance.stalled_decrement)
        recent_sizes = step_sizes[-1 - len(inverse.corrections) :]
        if next_point is None or _is_slow(recent_sizes, len(start), tolerance.relative_step):
            inverse = None
        else:
            inverse.add_correction(point, next_point)
        point = next_point or point
        path.append(point.parameters)
    return finish(converged=False)


def _has_cheap_hessian(objective: Objective) -> bool:
    if not isinstance(objective, LogisticObjective):
        return False
    row_count, coefficient_count = objective.matrix.shape
    return bool(row_count * (coefficient_count + 1) ** 2 < _MAX_CHEAP_HESSIAN_SIZE)


def _guess_start(objective: LogisticObjective) -> tuple[FloatArray, FloatArray | None]:
    """Return initial parameters, and an approximate inverse Hessian if an exact one is costly."""
    matrix = objective.matrix
    row_count, parameter_count = len(matrix), matrix.shape[1] + 1
    event_rate = (objective.y.sum() + 0.5) / (row_count + 1)
    start = np.zeros(parameter_count)
    start[-1] = objective.fit_intercept * math.log(event_rate / (1 - event_rate))
    if _has_cheap_hessian(objective):
        return start, None
    stride = min(row_count // (_SAMPLE_ROWS_PER_PARAMETER * parameter_count), 23)
    if stride >= 4:
        return _fit_subsample(objective, stride)
    label_variance = event_rate * (1 - event_rate)
    squared_norms = 8 * np.einsum("ij,ij->j", matrix[::8], matrix[::8])
    diagonal = np.maximum(squared_norms * label_variance + objective.penalty, 1e-12)
    return start, 1 / np.append(diagonal, row_count * label_variance)


def _fit_subsample(objective: LogisticObjective, stride: int) -> tuple[FloatArray, FloatArray]:
    """Fit about every `stride`-th row, oversampling a rare class, which holds the information."""
    y = objective.y
    positives, negatives = np.flatnonzero(y == 1), np.flatnonzero(y == 0)
    positive_stride = negative_stride = stride
    if objective.fit_intercept:  # only an intercept can absorb a changed class balance
        positive_stride = max(1, min(stride, 2 * stride * len(positives) // len(y)))
        negative_stride = max(1, min(stride, 2 * stride * len(negatives) // len(y)))
    rows = np.concatenate([positives[::positive_stride], negatives[::negative_stride]])
    subsample = replace(
        objective,
        matrix=objective.matrix[rows],
        y=y[rows],
        penalty=max(objective.penalty / stride, 1),
        sample_weight=take_weight(objective.sample_weight, rows),
    )
    zeros = np.zeros(objective.matrix.shape[1] + 1)
    start = minimize_newton(subsample, zeros, tolerance=Tolerance(1e-2, 1e-2)).path[-1]
    start[-1] += math.log(positive_stride / negative_stride)

    point = subsample.evaluate(start)
    probabilities = sigmoid(point.logits)
    sampling_probabilities = probabilities / positive_stride + (1 - probabilities) / negative_stride
    weights = apply_weight(1 / sampling_probabilities, subsample.sample_weight)
    reweighted = replace(subsample, penalty=max(objective.penalty, 1), sample_weight=weights)
    return start, reweighted.compute_inverse_hessian(point)


def _search_line(
    objective: Objective, point: Point, step: FloatArray, decrement: float
) -> Point | None:
    """Return the first point that satisfies the Armijo condition, or None."""
    # The rounding errors of equal rows do not cancel, so the bound grows with their number.
    relative_error = max(1e-13, 1e-16 * len(point.logits))
    step_length, rounding_error = 1.0, relative_error * abs(point.loss)
    while step_length > 1e-12:
        trial = objective.evaluate(point.parameters + step_length * step)
        if trial.loss <= point.loss - _ARMIJO_FRACTION * step_length * decrement + rounding_error:
            return trial
        step_length /= 4
    return None


def _is_slow(step_sizes: list[float], parameter_count: int, target_size: float) -> bool:
    """Return True if, at the recent rate, convergence would cost more passes than a new Hessian."""
    if len(step_sizes) < 4 or target_size == math.inf:
        return False
    convergence_rate = (step_sizes[-1] / step_sizes[-4]) ** (1 / 3)
    passes_per_hessian = 8 + parameter_count / 25
    return step_sizes[-1] * convergence_rate**passes_per_hessian > target_size


def _is_step_reliable(inverse: _InverseHessian, objective: Objective, point: Point) -> bool:
    """Return True if a small step implies convergence.

    A diagonal estimate ignores collinearity, so then the penalty must bound the error.
    """
    if inverse.estimate.ndim == 2:
        return True
    max_gradient = 10 * DEFAULT_TOLERANCE.relative_step * objective.penalty
    return bool(np.abs(point.gradient).max() < max_gradient)


def _find_separating_indices(objective: Objective, step: FloatArray) -> tuple[int, ...]:
    """Return the unpenalized coefficients that still move the logits once the loss is flat."""
    if objective.penalty or not isinstance(objective, LogisticObjective):
        return ()
    if np.abs(objective.matrix @ step[:-1] + step[-1]).max() < 0.1:
        return ()
    movements = np.abs(step[:-1]) * np.ptp(objective.matrix, axis=0)
    largest_first = np.argsort(-movements).tolist()
    return tuple(index for index in largest_first if movements[index] >= movements.max() / 2)
