"""Greedy forward selection: linear terms first, and then rounds of curves and pairs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from logitflow.model.features import Feature
from logitflow.model.search.candidates import CURVE_KINDS, PAIR_KINDS, BinnedFeature, TermKind
from logitflow.model.search.posterior import Posterior, TermBlock, update_posterior
from logitflow.model.search.proposals import CurveProposer, PairProposer
from logitflow.model.search.sparsity import remove_negligible_terms, separate_strong_terms
from logitflow.model.search.steps import StepProposer
from logitflow.model.sparse_terms import RandomEffectTerm
from logitflow.model.terms import PiecewiseLinearTerm, Term
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import logit
from logitflow.stats.clustering import compute_design_effect
from logitflow.stats.weighting import apply_weight

type FittedTerm = tuple[Term, FloatArray]  # with its coefficients

_MAX_ROUND_COUNT = 7
_MIN_ROUND_GAIN = 0.005  # the fraction of the loss that a round must remove for another to follow
_INITIAL_PRIOR_VARIANCE = 0.1
_MIN_DEGREES_OF_FREEDOM = 0.3  # below which a curve or a pair is removed again
_MIN_PAIR_GAIN = 1.0  # in log marginal likelihood, once all pairs are fitted
_MIN_COMPONENT_VARIANCE = 0.02  # the logit's prior variance in one direction, summed over the rows


@dataclass(frozen=True)
class Selection:
    terms: list[Term]
    parameters: FloatArray  # the terms' coefficients, and then the intercept
    blocks: Sequence[TermBlock]  # the same terms, as the search left them
    logits: FloatArray  # of the search's rows


def select_terms(
    features: Sequence[BinnedFeature],
    y: FloatArray,
    *,
    sample_weight: FloatArray | None,
    groups: IntArray | None,
    pairs: Literal["auto"] | Sequence[tuple[int, int]],
    nuisance_terms: Sequence[tuple[PiecewiseLinearTerm, FloatArray]],
    level_terms: Sequence[tuple[RandomEffectTerm, FloatArray]],
    total_weight: float,
) -> Selection:
    """Select terms, and scale each basis by its prior SD so that a ridge penalty of 1 applies.

    Args:
        features: The features of the search's rows, in index order.
        y: Those rows' labels, or probabilities.
        sample_weight: Their weights.
        groups: Their group indices.
        pairs: "auto", or the only pairs of feature indices to fit.
        nuisance_terms: Terms on other columns that are always fitted, each with its column.
        level_terms: Random effects that are always fitted, each with its held-out basis.
        total_weight: The weight of all rows that the terms will be fitted to.
    """
    blocks = [
        TermBlock(kind, term, feature.evaluate_basis(term), _INITIAL_PRIOR_VARIANCE)
        for feature in features
        for kind, term in feature.build_base_terms().items()
    ]
    for term, values in nuisance_terms:
        basis = term.evaluate_basis([values], np.float32)
        blocks.append(TermBlock(TermKind.NUISANCE, term, basis, _INITIAL_PRIOR_VARIANCE))
    for level_term, held_out_basis in level_terms:
        basis = held_out_basis[None].astype(np.float32)
        blocks.append(TermBlock(TermKind.RANDOM_EFFECT, level_term, basis, 1.0))
    likelihood_scale = 1 / _estimate_design_effect(features, y, groups, sample_weight)
    weights = apply_weight(np.full(len(y), likelihood_scale), sample_weight)
    intercept = float(logit(np.average(y, weights=sample_weight)))
    posterior = Posterior(blocks, intercept, y, weights, np.full(len(y), intercept))

    posterior = separate_strong_terms(update_posterior(posterior, 3))
    posterior = remove_negligible_terms(posterior, keeps_lines=True)  # they may still get curves
    posterior = _add_terms(posterior, features, sample_weight, groups, pairs)
    posterior = remove_negligible_terms(posterior, keeps_lines=False)
    # Only now, since a misfit that a constraint forces would attract terms that cannot remove it.
    if any(binned.feature.monotonic for binned in features):
        all_features = [*(f.feature for f in features), *[Feature("")] * len(nuisance_terms)]
        posterior = update_posterior(replace(posterior, constrained_features=all_features), 3)
    if pairs == "auto":
        posterior = _remove_weak_pairs(posterior)
    fitted_terms = _export_terms(posterior.blocks, features, likelihood_scale, total_weight)
    terms, coefficients = zip(*fitted_terms, strict=True)
    return Selection(
        list(terms),
        np.concatenate([*coefficients, [posterior.intercept]]),
        posterior.blocks,
        posterior.logits,
    )


def _estimate_design_effect(
    features: Sequence[BinnedFeature],
    y: FloatArray,
    groups: IntArray | None,
    sample_weight: FloatArray | None,
) -> float:
    """Return the mean design effect of the most affected quarter of the features' score statistics.

    Rows that share their group, values and label are worth one. Counted in full, they would let a
    rough curve memorize the groups.
    """
    if groups is None:
        return 1.0
    groups = np.unique(groups, return_inverse=True)[1]
    if np.bincount(groups, sample_weight).max() <= 1:
        return 1.0
    residuals = y - np.average(y, weights=sample_weight)
    design_effects = []
    for feature in features:
        ranks = feature.knot_indices - np.average(feature.knot_indices, weights=sample_weight)
        design_effects.append(compute_design_effect(residuals * ranks, groups, sample_weight))
    return float(np.mean(sorted(design_effects)[len(design_effects) * 3 // 4 :]))


def _add_terms(
    posterior: Posterior,
    features: Sequence[BinnedFeature],
    sample_weight: FloatArray | None,
    groups: IntArray | None,
    pairs: Literal["auto"] | Sequence[tuple[int, int]],
) -> Posterior:
    curve_proposer = CurveProposer(features, posterior)
    step_proposer = StepProposer(features, groups)
    pair_proposer = PairProposer(features, sample_weight)
    for round_index in range(_MAX_ROUND_COUNT):
        new_blocks = curve_proposer.propose_blocks(posterior)
        new_blocks += step_proposer.propose_blocks(posterior)
        if pairs != "auto" and round_index == 0:
            new_blocks += pair_proposer.build_required_blocks(posterior, pairs)
        # In the first round, a pair would substitute for a curve that is still to be fitted.
        if pairs == "auto" and (round_index > 0 or not new_blocks):
            new_blocks += pair_proposer.propose_blocks(posterior)
        if not new_blocks:
            break
        previous_loss = posterior.compute_loss()
        posterior = update_posterior(replace(posterior, blocks=[*posterior.blocks, *new_blocks]), 2)
        posterior = replace(posterior, blocks=list(filter(_is_retained, posterior.blocks)))
        if round_index > 0 and posterior.compute_loss() > (1 - _MIN_ROUND_GAIN) * previous_loss:
            break
    return update_posterior(posterior, 1)


def _is_retained(block: TermBlock) -> bool:
    is_optional = block.kind in (*CURVE_KINDS, TermKind.STEP, *PAIR_KINDS) and not block.is_required
    return not is_optional or block.degrees_of_freedom > _MIN_DEGREES_OF_FREEDOM


def _remove_weak_pairs(posterior: Posterior) -> Posterior:
    """Remove pairs that were proposed before a stronger one, and add little beside it."""
    blocks_by_pair = defaultdict(list)
    for block in posterior.blocks:
        if block.kind in PAIR_KINDS:
            blocks_by_pair[frozenset(block.term.feature_indices)].append(block)
    weak_blocks = []
    for blocks in blocks_by_pair.values():
        if posterior.compute_evidence_gain(blocks) < _MIN_PAIR_GAIN:
            weak_blocks += blocks
    if not weak_blocks:
        return posterior
    kept_blocks = [block for block in posterior.blocks if block not in weak_blocks]
    return update_posterior(replace(posterior, blocks=kept_blocks), 1)


def _export_terms(
    blocks: Sequence[TermBlock],
    features: Sequence[BinnedFeature],
    likelihood_scale: float,
    total_weight: float,
) -> list[FittedTerm]:
    """Whiten the terms, and order them by feature with each feature's curves merged into one."""
    terms_by_group: dict[tuple[int, ...], list[FittedTerm]] = {(f.index,): [] for f in features}
    for block in blocks:
        prior_sd = float(np.sqrt(block.prior_variance * likelihood_scale))
        whitened = block.term.rescale(prior_sd), block.get_coefficients() / prior_sd
        terms_by_group.setdefault(block.term.feature_indices, []).append(whitened)
    for feature in features:
        terms = terms_by_group[feature.index,]
        curves = [(t, values) for t, values in terms if isinstance(t, PiecewiseLinearTerm)]
        others = [(t, values) for t, values in terms if not isinstance(t, PiecewiseLinearTerm)]
        if curves:
            terms_by_group[feature.index,] = [_merge_curves(feature, curves, total_weight), *others]
        elif feature.feature.is_high_cardinality:
            if not any(isinstance(term, RandomEffectTerm) for term, _ in terms):
                terms.insert(0, (RandomEffectTerm(feature.index, np.zeros(1)), np.zeros(1)))
        elif not terms:  # an empty or constant feature still has a term, which is 0
            zero_term = PiecewiseLinearTerm(feature.index, feature.knots[:1], np.zeros((1, 1)))
            terms.append((zero_term, np.zeros(1)))
    return [term for terms in terms_by_group.values() for term in terms]


def _merge_curves(
    feature: BinnedFeature,
    curves: Sequence[tuple[PiecewiseLinearTerm, FloatArray]],
    total_weight: float,
) -> tuple[PiecewiseLinearTerm, FloatArray]:
    """Merge `curves` into one term, rotate its basis by SVD, and drop the negligible components."""
    steps = [(curve, values) for curve, values in curves if curve.knots is not feature.knots]
    if steps:
        smooth_curves = [
            (curve, values) for curve, values in curves if curve.knots is feature.knots
        ]
        parts, coefficient_arrays = zip(
            _merge_curves(feature, smooth_curves, total_weight), *steps, strict=True
        )
        return parts[0].concatenate(*parts[1:]), np.concatenate(coefficient_arrays)
    if len(curves) == 1:
        return curves[0]
    knot_basis = np.hstack([curve.knot_basis for curve, _ in curves])
    coefficients = np.concatenate([values for _, values in curves])
    weighted_basis = np.sqrt(feature.knot_fractions)[:, None] * knot_basis
    _, singular_values, rotation = np.linalg.svd(weighted_basis, full_matrices=False)
    # A constraint may need every component: without the line, no curve might be monotonic.
    min_variance = 0 if feature.feature.monotonic else _MIN_COMPONENT_VARIANCE
    component_count = np.count_nonzero(singular_values**2 * total_weight > min_variance)
    rotation = rotation[: max(1, component_count)]
    return replace(curves[0][0], knot_basis=knot_basis @ rotation.T), rotation @ coefficients
