"""Proposing the curves and pairs that the current residuals support."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from logitflow.model.search.candidates import CURVE_KINDS, PAIR_KINDS, BinnedFeature, TermKind
from logitflow.model.search.posterior import Posterior, TermBlock
from logitflow.model.search.screening import (
    CandidateScore,
    compute_lack_of_fit,
    estimate_gain_threshold,
    score_best_curve,
    score_pairs,
)
from logitflow.model.terms import PiecewiseLinearTerm, TensorProductTerm
from logitflow.stats.arrays import FloatArray, RealArray

_MAX_CURVE_FEATURE_COUNT = 150  # those with the largest lack of fit
_MAX_PAIR_FEATURE_COUNT = 50  # those with the largest contributions
_MAX_PAIRS_PER_ROUND = 16
_MAX_PRODUCTS_PER_PAIR = 40
_REQUIRED_PAIR_PRIOR_VARIANCE = 0.25
# A gain at its best prior variance overstates the evidence by about this much.
_CURVE_SELECTION_BIAS, _PAIR_SELECTION_BIAS = 0.5, 2.5


class CurveProposer:
    """Proposes each candidate curve at most once."""

    def __init__(self, features: Sequence[BinnedFeature], posterior: Posterior) -> None:
        eligible = [feature for feature in features if feature.allow_nonlinear]
        if len(eligible) > _MAX_CURVE_FEATURE_COUNT:
            residuals = posterior.compute_working_residuals()
            eligible.sort(key=lambda feature: -compute_lack_of_fit(feature, *residuals))
        screened = eligible[:_MAX_CURVE_FEATURE_COUNT]
        self._unscreened_count = len(eligible) - len(screened)
        self._untried_curves = {feature: feature.build_nonlinear_terms() for feature in screened}

    def propose_blocks(self, posterior: Posterior) -> list[TermBlock]:
        residuals = posterior.compute_working_residuals()
        scores = {
            feature: score_best_curve(feature, curves, *residuals)
            for feature, curves in self._untried_curves.items()
            if curves
        }
        curved = {b.term.feature_indices for b in posterior.blocks if b.kind in CURVE_KINDS}
        gains = np.append([s.gain for s in scores.values()], np.zeros(self._unscreened_count))
        threshold = estimate_gain_threshold(gains - _CURVE_SELECTION_BIAS, 2 + len(curved))
        blocks = []
        for feature, score in scores.items():
            if score.gain > _CURVE_SELECTION_BIAS + max(threshold, 0):
                curve = self._untried_curves[feature].pop(score.kind)
                basis = feature.evaluate_basis(curve)
                blocks.append(TermBlock(score.kind, curve, basis, score.prior_variance))
        return blocks


@dataclass(frozen=True, eq=False)
class _Factor:
    """One feature's part of a tensor product."""

    curve: PiecewiseLinearTerm
    basis: RealArray


class PairProposer:
    """Proposes a pair of features at most once as a smooth term, and once as a rough one."""

    def __init__(self, features: Sequence[BinnedFeature], sample_weight: FloatArray | None) -> None:
        self._features, self._sample_weight = features, sample_weight
        self._proposed_kinds: dict[frozenset[int], TermKind] = {}
        self._factors: dict[tuple[int, TermKind], _Factor] = {}

    def build_required_blocks(
        self, posterior: Posterior, pairs: Sequence[tuple[int, int]]
    ) -> list[TermBlock]:
        """Return a smooth term for each of `pairs` in which both features vary."""
        score = CandidateScore(TermKind.SMOOTH_PAIR, 0.0, _REQUIRED_PAIR_PRIOR_VARIANCE)
        _, hessian_weights = posterior.compute_working_residuals()
        blocks = []
        for pair in pairs:
            if all(self._features[index].is_variable for index in pair):
                factors = [self._center_factor(i, score.kind, hessian_weights) for i in pair]
                blocks.append(replace(self._build_block(score, *factors), is_required=True))
        return blocks

    def propose_blocks(self, posterior: Posterior) -> list[TermBlock]:
        indices = self._rank_features(posterior)
        if len(indices) < 2:
            return []
        residuals = posterior.compute_working_residuals()
        factors = [self._center_factor(i, TermKind.SMOOTH_PAIR, residuals[1]) for i in indices]
        gains, variances = score_pairs([factor.basis for factor in factors], *residuals)
        firsts, seconds = np.triu_indices(len(indices), 1)
        gains, variances = gains[firsts, seconds], variances[firsts, seconds]
        accepted_count = 0.5 + sum(block.kind in PAIR_KINDS for block in posterior.blocks)
        threshold = estimate_gain_threshold(gains - _PAIR_SELECTION_BIAS, accepted_count)
        min_gain = _PAIR_SELECTION_BIAS + max(threshold, 1)

        blocks: list[TermBlock] = []
        for rank in np.argsort(-gains, kind="stable"):
            score = CandidateScore(TermKind.SMOOTH_PAIR, gains[rank], variances[rank])
            first, second = factors[firsts[rank]], factors[seconds[rank]]
            if block := self._propose_pair(score, first, second, min_gain, residuals):
                blocks.append(block)
            if len(blocks) == _MAX_PAIRS_PER_ROUND:
                break
        return blocks

    def _propose_pair(
        self,
        smooth_score: CandidateScore,
        first: _Factor,
        second: _Factor,
        min_gain: float,
        residuals: tuple[FloatArray, FloatArray],
    ) -> TermBlock | None:
        """Return the pair's smooth or rough term: the best untried one that gains enough."""
        indices = first.curve.feature_index, second.curve.feature_index
        proposed_kind = self._proposed_kinds.get(frozenset(indices))
        if proposed_kind is TermKind.ROUGH_PAIR:
            return None
        options = []
        if proposed_kind is None:
            if smooth_score.gain <= min_gain:
                return None
            options.append((smooth_score, first, second))
        rough = [self._center_factor(i, TermKind.ROUGH_PAIR, residuals[1]) for i in indices]
        if len(rough[0].basis) * len(rough[1].basis) > len(first.basis) * len(second.basis):
            gains, variances = score_pairs([factor.basis for factor in rough], *residuals)
            rough_score = CandidateScore(TermKind.ROUGH_PAIR, gains[0, 1], variances[0, 1])
            if rough_score.gain > min_gain:
                options.append((rough_score, rough[0], rough[1]))
        if not options:
            return None
        best = max(options, key=lambda option: option[0].penalized_gain)
        self._proposed_kinds[frozenset(indices)] = best[0].kind
        return self._build_block(*best)

    def _rank_features(self, posterior: Posterior) -> list[int]:
        """Return the indices of the variable features with the largest squared contributions."""
        sums_of_squares = measure_features(posterior.blocks, self._sample_weight)
        variable_indices = {feature.index for feature in self._features if feature.is_variable}
        indices = [index for index, _ in sums_of_squares.most_common() if index in variable_indices]
        return indices[:_MAX_PAIR_FEATURE_COUNT]

    def _center_factor(self, index: int, kind: TermKind, hessian_weights: FloatArray) -> _Factor:
        """Return a feature's pair factor, centered so that the pair adds to neither main effect."""
        feature = self._features[index]
        if (index, kind) not in self._factors:
            curve = feature.build_pair_factor(kind)
            self._factors[index, kind] = _Factor(curve, feature.evaluate_basis(curve))
        factor, knot_weights = self._factors[index, kind], feature.sum_by_knot(hessian_weights)
        means = knot_weights @ factor.curve.knot_basis / knot_weights.sum()
        basis = factor.basis - means.astype("f")[:, None] * feature.present_mask
        return _Factor(replace(factor.curve, knot_basis=factor.curve.knot_basis - means), basis)

    def _build_block(self, score: CandidateScore, first: _Factor, second: _Factor) -> TermBlock:
        """Return the tensor-product block of the products with the largest sums of squares."""
        weights = None if self._sample_weight is None else self._sample_weight.astype("f")
        first_squares = first.basis**2 if weights is None else first.basis**2 * weights
        sums_of_squares = (first_squares @ (second.basis**2).T).ravel()
        indices = np.sort(np.argsort(-sums_of_squares, kind="stable")[:_MAX_PRODUCTS_PER_PAIR])
        first_indices, second_indices = np.divmod(indices, len(second.basis))
        basis = first.basis[first_indices] * second.basis[second_indices]
        means = np.average(basis, axis=1, weights=weights)
        term = TensorProductTerm(first.curve, second.curve, indices, means.astype(float))
        return TermBlock(score.kind, term, basis - means[:, None], float(score.prior_variance))


def measure_features(blocks: Sequence[TermBlock], sample_weight: FloatArray | None) -> Counter[int]:
    """Return for each feature index the sum of its blocks' mean square contributions."""
    sums_of_squares: Counter[int] = Counter()
    for block in blocks:
        mean_square = np.average(block.compute_contributions() ** 2, weights=sample_weight)
        sums_of_squares.update(dict.fromkeys(block.term.feature_indices, float(mean_square)))
    return sums_of_squares
