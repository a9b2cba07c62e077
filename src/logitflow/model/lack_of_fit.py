"""The part of a logit's variance that the covariance of the selected terms omits.

Each feature gets a function of its value, which is the sum of these posterior mean squares:

- the curves and pairs that the search did not select;
- a bend in each tail, where a stationary prior shrinks a curve most;
- beyond the knots, where the curve is constant, a trend that continues.

The first two are weighted by their posterior probabilities (Bayesian model averaging).
A value that has no effect because too few rows had it gets the variance of a typical effect.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from logitflow.model.features import Feature
from logitflow.model.search.candidates import BinnedFeature
from logitflow.model.search.screening import PRIOR_VARIANCE_GRID, compute_gains
from logitflow.model.terms import OneHotTerm, PiecewiseLinearTerm, SpecialValueTerm, Term
from logitflow.stats.arrays import FloatArray
from logitflow.stats.profile import Distribution

_PRIOR_ODDS = 0.1  # of each candidate at each prior variance, against its absence
_TAIL_PRIOR_ODDS = 0.5
_MAX_PAIR_FEATURE_COUNT = 30  # those with the largest effects
_TAIL_NORMAL_SCORE, _MIN_TAIL_PRIOR_VARIANCE = 1.0, 0.1
_EXTRAPOLATION_DISTANCES = np.array([0.1, 0.4, 2, 50])  # in multiples of the knots' range
_TYPICAL_EFFECT_VARIANCE = 1.0


@dataclass(frozen=True)
class FittedCurve:
    """A feature's curve, and the Laplace approximation of its posterior given the other terms."""

    feature: BinnedFeature
    basis: FloatArray  # at the knots, with a last column of ones
    coefficients: FloatArray  # with 0 for that column
    covariance: FloatArray
    gradients: FloatArray  # of the log-likelihood, in the logit at each knot
    hessian_weights: FloatArray

    @classmethod
    def from_residuals(
        cls,
        feature: BinnedFeature,
        term: PiecewiseLinearTerm,
        coefficients: FloatArray,
        residuals: tuple[FloatArray, FloatArray],
    ) -> Self:
        """`residuals` are each row's gradient and Hessian weight. The prior is standard normal."""
        gradients, weights = map(feature.sum_by_knot, residuals)
        weights += 1e-9
        basis = np.column_stack([term.knot_basis, np.ones(len(term.knots))])
        penalties = np.append(np.ones(len(coefficients)), 0)
        coefficients = np.append(coefficients, 0)
        covariance = np.linalg.inv(basis.T * weights @ basis + np.diag(penalties))
        # For a subsample or under a constraint, the coefficients are not at the mode.
        gradients -= weights * (basis @ covariance @ (gradients @ basis - coefficients))
        return cls(feature, basis, coefficients, covariance, gradients, weights)

    @property
    def effect_variance(self) -> float:
        return float(self.feature.knot_fractions @ (self.basis @ self.coefficients) ** 2)

    def score_candidate(
        self, candidate: FloatArray, prior_variances: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return, for each prior variance, the mean square that a basis adds at each knot.

        Also return the basis's scores and information, in uncorrelated components.
        """
        absorbed = self.covariance @ (self.basis.T * self.hessian_weights @ candidate)
        residual_basis = candidate - self.basis @ absorbed
        information, rotation = np.linalg.eigh(candidate.T * self.hessian_weights @ residual_basis)
        information, components = np.maximum(information, 0), (residual_basis @ rotation).T
        scores = self.gradients @ candidate @ rotation
        variances = 1 / (1 / prior_variances[:, None] + information)
        mean_squares = variances @ components**2 + (variances * scores @ components) ** 2
        return mean_squares, np.array([scores, information])


def build_curve_variances(
    curves: Sequence[FittedCurve], residuals: tuple[FloatArray, FloatArray]
) -> Iterator[PiecewiseLinearTerm]:
    """Yield for each curve a term whose basis is the variance that its feature adds."""
    for curve, pair_variance in zip(
        curves, _estimate_pair_variances(curves, residuals), strict=True
    ):
        variances = pair_variance * curve.feature.normal_scores**2
        if curve.feature.allow_nonlinear:
            variances += _estimate_curve_variances(curve) + _estimate_tail_variances(curve)
        yield _extrapolate_variances(curve, variances)


def build_rare_value_variances(
    index: int, feature: Feature, terms: Sequence[Term], distribution: Distribution
) -> Iterator[Term]:
    """Yield terms whose basis is a variance for the values that the feature's `terms` lack."""
    rare_codes = np.array(feature.special_values, dtype=float)
    for term in terms:
        if isinstance(term, SpecialValueTerm):
            rare_codes = np.setdiff1d(rare_codes, term.special_values)
        elif isinstance(term, OneHotTerm) and not term.level_fractions.all():
            variances = (term.level_fractions == 0) * min(term.scale**2, _TYPICAL_EFFECT_VARIANCE)
            yield PiecewiseLinearTerm(index, term.get_knots()[0], variances[:, None])
    has_slope = any(len(term.get_knots()[0]) > 1 for term in terms)
    if distribution.edges and not has_slope:  # nearly all rows had one value
        distance = min(np.ptp(distribution.edges) or 1, 1)
        knots = distribution.compute_quantile(0.5) + np.array([-distance, 0, distance])
        yield PiecewiseLinearTerm(index, knots, _TYPICAL_EFFECT_VARIANCE * np.c_[[1.0, 0, 1]])
    if len(rare_codes):
        yield SpecialValueTerm(index, rare_codes, 0 * rare_codes, _TYPICAL_EFFECT_VARIANCE)


def _estimate_curve_variances(curve: FittedCurve) -> FloatArray:
    mean_squares, gains = [], []
    for term in curve.feature.build_nonlinear_terms().values():
        term_mean_squares, statistics = curve.score_candidate(term.knot_basis, PRIOR_VARIANCE_GRID)
        mean_squares.append(term_mean_squares)
        gains.append(compute_gains(statistics[0], statistics[1]).sum(axis=1))
    return _compute_posterior_probabilities(np.hstack(gains), _PRIOR_ODDS) @ np.vstack(mean_squares)


def _estimate_tail_variances(curve: FittedCurve) -> FloatArray:
    """The prior variance of a change of slope grows with the feature's effect."""
    scores = curve.feature.normal_scores
    hinges = np.maximum(np.column_stack([scores, -scores]) - _TAIL_NORMAL_SCORE, 0)
    prior_variances = np.array([_MIN_TAIL_PRIOR_VARIANCE + curve.effect_variance])
    mean_squares, statistics = curve.score_candidate(hinges, prior_variances)
    gains = compute_gains(statistics[0], statistics[1], prior_variances).sum(axis=1)
    return _compute_posterior_probabilities(gains, _TAIL_PRIOR_ODDS) @ mean_squares


def _estimate_pair_variances(
    curves: Sequence[FittedCurve], residuals: tuple[FloatArray, FloatArray]
) -> FloatArray:
    """Return for each feature the mean square coefficient of its products, summed over them."""
    totals = np.zeros(len(curves))
    indices = np.argsort([-curve.effect_variance for curve in curves])[:_MAX_PAIR_FEATURE_COUNT]
    if len(indices) < 2:
        return totals
    features = [curves[index].feature for index in indices]
    columns = np.array([np.append(f.normal_scores, 0)[f.knot_indices] for f in features])
    scores = columns * residuals[0] @ columns.T
    information = columns**2 * residuals[1] @ columns.T**2
    variances = 1 / (1 / PRIOR_VARIANCE_GRID[:, None, None] + information)
    prior_odds = _PRIOR_ODDS / (len(indices) - 1)
    probabilities = _compute_posterior_probabilities(compute_gains(scores, information), prior_odds)
    mean_squares = (probabilities * (variances + (variances * scores) ** 2)).sum(axis=0)
    totals[indices] = mean_squares.sum(axis=1) - mean_squares.diagonal()
    return totals


def _compute_posterior_probabilities(gains: FloatArray, prior_odds: float) -> FloatArray:
    """Return the probabilities of the alternatives on axis 0, whose complement is no term."""
    log_odds = gains + np.log(prior_odds)
    return np.exp(log_odds - np.logaddexp(0, np.logaddexp.reduce(log_odds)))


def _extrapolate_variances(curve: FittedCurve, variances: FloatArray) -> PiecewiseLinearTerm:
    knots = curve.feature.knots
    distances = _EXTRAPOLATION_DISTANCES * np.ptp(knots)

    def extrapolate(end: int, inner: int) -> FloatArray:
        """Return the variances beyond the knot `end`, from the slope since the knot `inner`."""
        change = curve.basis[end] - curve.basis[inner]
        mean_square = (change @ curve.coefficients) ** 2 + change @ curve.covariance @ change
        return variances[end] + mean_square * (distances / (knots[end] - knots[inner])) ** 2 / 2

    offset = max(1, len(knots) // 3)
    all_variances = np.r_[extrapolate(0, offset)[::-1], variances, extrapolate(-1, -1 - offset)]
    all_knots = np.r_[knots[0] - distances[::-1], knots, knots[-1] + distances]
    return PiecewiseLinearTerm(curve.feature.index, all_knots, all_variances[:, None])
