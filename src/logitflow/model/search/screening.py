"""Estimating a candidate term's gain in log marginal likelihood from residuals, without a refit.

`gradients` and `hessian_weights` are the working residuals, each of shape (row_count,).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from logitflow.model.search.candidates import BinnedFeature, TermKind
from logitflow.model.terms import PiecewiseLinearTerm
from logitflow.stats.arrays import FloatArray, RealArray
from logitflow.stats.binary import sigmoid

PRIOR_VARIANCE_GRID: FloatArray = 4.0 ** np.arange(-4.0, 3)
# What a rough term must gain beyond a smooth one.
_COMPLEXITY_PENALTIES = {TermKind.ROUGH_CURVE: 1.0, TermKind.ROUGH_PAIR: 2.0}


@dataclass(frozen=True)
class CandidateScore:
    kind: TermKind
    gain: float
    prior_variance: float  # at which the gain is largest

    @property
    def penalized_gain(self) -> float:
        return self.gain - _COMPLEXITY_PENALTIES.get(self.kind, 0.0)


def score_best_curve(
    feature: BinnedFeature,
    curves: Mapping[TermKind, PiecewiseLinearTerm],
    gradients: FloatArray,
    hessian_weights: FloatArray,
) -> CandidateScore:
    """Score the best of `curves`, each orthogonalized against a constant and a line."""
    knot_gradients, knot_weights = map(feature.sum_by_knot, (gradients, hessian_weights))
    line = (feature.knots - knot_weights @ feature.knots / knot_weights.sum()) / np.ptp(
        feature.knots
    )
    line /= np.sqrt(knot_weights @ line**2)
    scores = []
    for kind, curve in curves.items():
        basis = curve.knot_basis - knot_weights @ curve.knot_basis / knot_weights.sum()
        basis -= line[:, None] * ((knot_weights * line) @ basis)
        eigenvalues, eigenvectors = np.linalg.eigh(basis.T * knot_weights @ basis)
        rotated_gradients = knot_gradients @ basis @ eigenvectors
        gains = compute_gains(rotated_gradients, np.maximum(eigenvalues, 0)).sum(axis=1)
        best_variance = float(PRIOR_VARIANCE_GRID[gains.argmax()])
        scores.append(CandidateScore(kind, float(gains.max()), best_variance))
    return max(scores, key=lambda score: score.penalized_gain)


def compute_lack_of_fit(
    feature: BinnedFeature, gradients: FloatArray, hessian_weights: FloatArray
) -> float:
    """Return the χ² statistic of the residuals in five ranges of the knots."""
    starts = np.unique(np.linspace(0, len(feature.knots), 5, endpoint=False).astype(int))
    range_gradients = np.add.reduceat(feature.sum_by_knot(gradients), starts)
    range_weights = np.add.reduceat(feature.sum_by_knot(hessian_weights), starts)
    return float(range_gradients**2 @ (1 / (range_weights + 1e-9)))


def score_pairs(
    bases: Sequence[RealArray], gradients: FloatArray, hessian_weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the gain and best prior variance of the tensor product of every two `bases`.

    Both have shape (len(bases), len(bases)). The Hessian is approximated by its diagonal.
    """
    stacked, starts = np.concatenate(bases), np.cumsum([0, *map(len, bases[:-1])])
    product_gradients = (stacked * gradients.astype("f")) @ stacked.T
    weighted_squares = stacked * stacked * np.sqrt(hessian_weights).astype("f")
    gains = compute_gains(product_gradients, weighted_squares @ weighted_squares.T)
    gains = np.add.reduceat(np.add.reduceat(gains, starts, axis=1), starts, axis=2)
    return gains.max(axis=0), np.asarray(PRIOR_VARIANCE_GRID[gains.argmax(axis=0)], float)


def estimate_gain_threshold(gains: FloatArray, accepted_count: float) -> float:
    """Return the gain above which a candidate's posterior probability exceeds 1/2.

    The prior odds are estimated by EM from all `gains` and the terms that are already accepted. So
    one candidate among a thousand null ones must gain more than one among many real ones.
    """
    real_count = accepted_count
    for _ in range(10):
        prior_log_odds = np.log(real_count / max(len(gains) + 1 - real_count, 1))
        real_count = accepted_count + sigmoid(gains + prior_log_odds).sum()
    return float(-prior_log_odds)


def compute_gains(
    gradients: FloatArray,
    information: FloatArray,
    prior_variances: FloatArray = PRIOR_VARIANCE_GRID,
) -> FloatArray:
    """Return (g²v / (1 + vh) − log(1 + vh)) / 2 for each prior variance v, on a new axis 0."""
    variances = prior_variances.astype(gradients.dtype).reshape(-1, *[1] * gradients.ndim)
    variance_ratios = variances * information
    return (gradients**2 * variances / (1 + variance_ratios) - np.log1p(variance_ratios)) / 2
