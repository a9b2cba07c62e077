"""Monotonic constraints on the whole logit, and the projection of parameters onto them.

Between two knots of a constrained feature j, the logit changes by

    Δfⱼ + Σₖ Δfⱼₖ(xₖ)

Each pair's change is linear between the knots of its other feature k, so its minimum is at one of
them or where k is missing. The constraint is that Δfⱼ plus those minima is positive. That is one
linear inequality for each combination of knots. There are too many to list, so the projection adds
the most violated ones until none is left (the cutting-plane method).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import nnls

from logitflow.model.design import Design
from logitflow.model.tables import Axis, build_axes, tabulate_basis
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray, RealArray

_MIN_SLOPE = 1e-7  # in logits over the range of the knots, so that rounding reverses no flat curve
_RELATIVE_TOLERANCE = 1e-11
_INEXACT_ROUND_COUNT, _MAX_ROUND_COUNT = 2, 500


@dataclass(frozen=True)
class _GroupSlopes:
    """The slope of a term group's basis on each segment, signed so that it should be positive."""

    coefficient_indices: IntArray
    slopes: FloatArray  # shape (segment_count, the other feature's entry count, coefficient_count)


class MonotonicConstraint:
    """The parameters, which are a design's coefficients and an intercept, that are monotonic."""

    def __init__(self, design: Design) -> None:
        axes = build_axes(design)
        self._slopes_by_feature = [
            list(_tabulate_slopes(design, axes, index))
            for index, feature in enumerate(design.features)
            if feature.monotonic and len(axes[index].knots) > 1
        ]
        # The inequalities that were active in the last projection, and are likely to be again.
        self._cuts = np.empty((0, design.coefficient_count + 1))

    def project(
        self, parameters: FloatArray, factor: RealArray, is_exact: bool = True
    ) -> FloatArray:
        """Return the nearest monotonic parameters, in the metric of the Hessian (RᵀR)⁻¹.

        `factor` is R. The projection of a Newton iterate minimizes the constrained quadratic model.
        Unless `is_exact`, small violations may remain.
        """
        factor, projected = np.asarray(factor, dtype=float), parameters
        cuts, whitened_cuts = self._cuts[:0], self._cuts[:0]
        new_cuts = np.vstack([self._cuts, *self._find_violated_cuts(parameters)])
        for round_index in range(_MAX_ROUND_COUNT):
            if not len(new_cuts) or (round_index == _INEXACT_ROUND_COUNT and not is_exact):
                return projected
            cuts = np.vstack([cuts, new_cuts])
            whitened_cuts = np.vstack([whitened_cuts, new_cuts @ factor.T])
            step, is_active = _solve_least_distance(whitened_cuts, _MIN_SLOPE - cuts @ parameters)
            projected, self._cuts = parameters + step @ factor, cuts[is_active]
            cuts, whitened_cuts = self._cuts, whitened_cuts[is_active]
            new_cuts = np.vstack([cuts[:0], *self._find_violated_cuts(projected)])
        raise ArithmeticError(f"The monotonic constraints need over {_MAX_ROUND_COUNT} rounds.")

    def _find_violated_cuts(self, parameters: FloatArray) -> Iterator[FloatArray]:
        """Yield for each feature a row for each violated segment: its worst case's inequality."""
        for groups in self._slopes_by_feature:
            segments = np.arange(len(groups[0].slopes))
            cuts = np.zeros((len(segments), len(parameters)))
            for group in groups:
                worst = (group.slopes @ parameters[group.coefficient_indices]).argmin(axis=1)
                cuts[:, group.coefficient_indices] = group.slopes[segments, worst]
            tolerances = _MIN_SLOPE / 2 + _RELATIVE_TOLERANCE * np.abs(cuts) @ np.abs(parameters)
            yield cuts[(cuts @ parameters < _MIN_SLOPE - tolerances) & cuts.any(axis=1)]


def build_constraint(design: Design) -> MonotonicConstraint | None:
    """Return None if no feature is constrained."""
    is_constrained = any(feature.monotonic for feature in design.features)
    return MonotonicConstraint(design) if is_constrained else None


def _tabulate_slopes(design: Design, axes: list[Axis], index: int) -> Iterator[_GroupSlopes]:
    """Yield the slopes along feature `index` of each term group that has it."""
    knots, knot_count = axes[index].knots, len(axes[index].knots)
    scales = design.features[index].monotonic * np.ptp(knots) / np.diff(knots)
    for indices, members in design.terms_by_group.items():
        if index not in indices:
            continue
        group_axes = [axes[i] for i in indices]
        basis = np.vstack([tabulate_basis(t, group_axes, design.features) for t, _ in members])
        grid = np.moveaxis(basis.T.reshape(*map(len, group_axes), -1), indices.index(index), 0)
        changes = np.diff(grid[:knot_count], axis=0).reshape(knot_count - 1, -1, len(basis))
        coefficient_indices = np.r_[*(span for _, span in members)]
        yield _GroupSlopes(coefficient_indices, scales[:, None, None] * changes)


def _solve_least_distance(matrix: FloatArray, bounds: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return the shortest u with `matrix` u ≥ `bounds`, and which inequalities are active.

    This is Lawson and Hanson's reduction to nonnegative least squares.
    """
    norms = np.linalg.norm(matrix, axis=1)
    distances = bounds / norms
    scale = distances.max()  # dividing by it gives u a length near 1, which keeps precision
    if scale <= 0:
        return np.zeros(matrix.shape[1]), distances > 0
    system = np.vstack([matrix.T / norms, distances / scale])
    target = np.append(np.zeros(matrix.shape[1]), 1)
    multipliers = nnls(system, target, maxiter=50 * len(matrix))[0]
    residuals = system @ multipliers - target
    return -scale * residuals[:-1] / residuals[-1], multipliers > 0
