"""The covariance of the fitted parameters."""

from dataclasses import dataclass

import numpy as np

from logitflow.model.objective import LogisticObjective, Point
from logitflow.model.ridge import SharedRows
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import sigmoid
from logitflow.stats.weighting import apply_weight


@dataclass(frozen=True)
class CovarianceEstimate:
    matrix: FloatArray  # of the coefficients and then the intercept
    effective_parameter_count: float  # the trace of the hat matrix, less 1 for the intercept


def estimate_covariance(
    objective: LogisticObjective,
    parameters: FloatArray,
    groups: IntArray | None = None,
    prior_variance_inflation: float = 1.0,
) -> CovarianceEstimate:
    """Return the inverse Hessian at `parameters`, widened for correlation within `groups`.

    Without a penalty or groups this is the covariance that R's `glm` gives. With a penalty it is
    the Laplace approximation of the posterior under the equivalent normal prior, whose variance is
    multiplied by `prior_variance_inflation`.
    """
    point = objective.evaluate(parameters)
    hessian = objective.compute_hessian(point)
    covariance = objective.invert_hessian(hessian)
    penalized_diagonal = slice(None, -1, len(hessian) + 1)
    hessian.flat[penalized_diagonal] -= objective.penalty
    effective_parameter_count = max(float((covariance * hessian).sum()) - 1, 0.0)
    if prior_variance_inflation != 1:
        hessian.flat[penalized_diagonal] += objective.penalty / prior_variance_inflation
        covariance = objective.invert_hessian(hessian)
    if shared_rows := SharedRows.from_groups(groups, objective.sample_weight):
        covariance = covariance + _compute_cluster_term(objective, point, shared_rows, covariance)
    return CovarianceEstimate(covariance, effective_parameter_count)


def _compute_cluster_term(
    objective: LogisticObjective, point: Point, shared_rows: SharedRows, covariance: FloatArray
) -> FloatArray:
    """Return what a cluster-robust sandwich adds: the products of different rows in one group.

    Only the positive semidefinite part is kept, so that few groups never narrow an interval.
    """
    matrix, rows = objective.matrix, shared_rows.row_indices
    residuals = sigmoid(point.logits) - objective.y
    weighted_residuals = apply_weight(residuals, objective.sample_weight)
    group_gradients = shared_rows.compute_gradients(matrix, weighted_residuals)
    row_gradients = np.column_stack([matrix[rows], np.ones(len(rows))])
    row_gradients *= np.sqrt(weighted_residuals * residuals)[rows, None]
    cross_products = group_gradients.T @ group_gradients - row_gradients.T @ row_gradients

    variances, axes = np.linalg.eigh(covariance)
    factor = axes * np.sqrt(np.maximum(variances, 0))
    eigenvalues, eigenvectors = np.linalg.eigh(factor.T @ cross_products @ factor)
    positive_factor = factor @ eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    return positive_factor @ positive_factor.T
