"""Ranking features by backward elimination, in the Laplace approximation and without refits.

With coefficients θ of posterior covariance Σ and a standard normal prior, fixing a subset S at 0
lowers the log marginal likelihood by (θ_Sᵀ Σ_SS⁻¹ θ_S + log det Σ_SS) / 2 (the Savage–Dickey
ratio). The other coefficients are then conditioned on it, so of two redundant features one stays.
"""

from collections.abc import Collection, Sequence

import numpy as np

from logitflow.model.search.posterior import TermBlock
from logitflow.stats.arrays import FloatArray, IntArray

_FEATURES_PER_ELIMINATED_FEATURE = 25  # in one step, so that a wide table needs few steps


def eliminate_features(
    blocks: Sequence[TermBlock], feature_indices: Collection[int], kept_count: int
) -> set[int]:
    """Return the `kept_count` of `feature_indices` that remain. A pair goes with either feature."""
    sizes = [len(block.basis) for block in blocks]
    prior_sds = np.sqrt(np.repeat([block.prior_variance for block in blocks], sizes))
    coefficients = np.concatenate([block.get_coefficients() for block in blocks]) / prior_sds
    factor = np.hstack([block.covariance_factor for block in blocks]) / prior_sds
    covariance = factor.T @ factor
    ends = [(block.term.feature_indices[0], block.term.feature_indices[-1]) for block in blocks]
    owners = np.repeat(ends, sizes, axis=0)  # each coefficient's first and last feature

    remaining = sorted(feature_indices)
    while len(remaining) > kept_count:
        losses = [
            _compute_evidence_loss(coefficients, covariance, np.flatnonzero((owners == i).any(1)))
            for i in remaining
        ]
        step_size = 1 + len(remaining) // _FEATURES_PER_ELIMINATED_FEATURE
        weakest = np.argsort(losses, kind="stable")[: min(step_size, len(remaining) - kept_count)]
        is_removed = np.isin(owners, np.take(remaining, weakest)).any(axis=1)
        remaining = np.delete(remaining, weakest).tolist()

        cross_covariance = covariance[np.ix_(is_removed, ~is_removed)]
        slopes = np.linalg.solve(covariance[np.ix_(is_removed, is_removed)], cross_covariance)
        coefficients = coefficients[~is_removed] - coefficients[is_removed] @ slopes
        covariance = covariance[np.ix_(~is_removed, ~is_removed)] - cross_covariance.T @ slopes
        owners = owners[~is_removed]
    return set(remaining)


def _compute_evidence_loss(
    coefficients: FloatArray, covariance: FloatArray, indices: IntArray
) -> float:
    if not len(indices):  # a constant feature
        return -np.inf
    subset, block = coefficients[indices], covariance[np.ix_(indices, indices)]
    return float(subset @ np.linalg.solve(block, subset) + np.linalg.slogdet(block)[1]) / 2
