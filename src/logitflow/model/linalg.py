"""Approximate Hessians, for choosing a penalty, a prior variance or a search direction.

Single precision halves their cost. The optimum itself depends only on exact gradients.
"""

import numpy as np
lazy from scipy.linalg import get_lapack_funcs

from logitflow.stats.arrays import FloatArray, RealArray

WIDE_COEFFICIENT_COUNT = 400  # from here, factoring a Hessian costs as much as summing it
MAX_EXACT_ROW_COUNT = 10_000  # beyond it, a Hessian may be sampled or reused

_SAMPLED_ROWS_PER_PARAMETER = 20
_MIN_SAMPLED_FRACTION = 0.7  # of a diagonal entry
_DIAGONAL_JITTER = 1e-5  # covers the rounding, which could make the matrix indefinite


def approximate_hessian(basis: RealArray, hessian_weights: FloatArray) -> RealArray:
    """Return B diag(hessian_weights) Bᵀ, for a basis B of shape (parameter_count, row_count)."""
    weighted_basis = np.multiply(basis, np.sqrt(hessian_weights), dtype=np.float32)
    return weighted_basis @ weighted_basis.T


def sample_hessian(basis: RealArray, hessian_weights: FloatArray) -> RealArray:
    """Estimate `approximate_hessian` from rows that are sampled in proportion to their weights."""
    sample_size = max(MAX_EXACT_ROW_COUNT, _SAMPLED_ROWS_PER_PARAMETER * len(basis))
    if len(hessian_weights) <= sample_size:
        return approximate_hessian(basis, hessian_weights)
    min_weight = hessian_weights.sum() / sample_size
    expected_counts = np.minimum(hessian_weights / min_weight, 1).cumsum()
    rows = np.flatnonzero(np.diff(np.floor(expected_counts + 0.5), prepend=0))
    hessian = approximate_hessian(basis.take(rows, axis=1), hessian_weights[rows].clip(min_weight))
    # The sample can miss a rare level, whose Newton step would then overshoot.
    diagonal = np.einsum("ij,ij,j->i", basis, basis, hessian_weights.astype(basis.dtype))
    missed = np.flatnonzero(hessian.diagonal() < _MIN_SAMPLED_FRACTION * diagonal)
    hessian[missed, missed] = diagonal[missed]
    return hessian


def compute_inverse_cholesky(hessian: RealArray, penalties: FloatArray) -> RealArray:
    """Return the triangular R for which RᵀR = (hessian + diag(penalties))⁻¹."""
    diagonal = hessian.diagonal().astype(float) * (1 + _DIAGONAL_JITTER) + penalties
    is_wide = len(hessian) >= WIDE_COEFFICIENT_COUNT
    for dtype in (np.float32, np.float64) if is_wide else (np.float64,):
        matrix = np.array(hessian.T, dtype, order="F")
        np.fill_diagonal(matrix, diagonal)
        factorize, invert_triangular = get_lapack_funcs(("potrf", "trtri"), [matrix])
        factor, error_code = factorize(matrix, lower=True, overwrite_a=True)
        if not error_code:
            break
    return invert_triangular(factor, lower=True, overwrite_c=True)[0]
