"""Turning fitted random effects into terms of the model."""

from dataclasses import replace

import numpy as np

from logitflow.model.design import Design
from logitflow.model.random_effects.fitting import FittedBlock, RandomEffects
from logitflow.model.sparse_terms import CellEffectTerm, RandomEffectTerm
from logitflow.model.terms import PiecewiseLinearTerm, Term
from logitflow.model.training import FittedModel, TrainingRows
from logitflow.stats.arrays import FloatArray

_DECIMAL_COUNT = 4  # of an effect, which is in logits
_MIN_CELL_EFFECT, _MAX_CELL_COUNT = 0.005, 100_000  # of one pair; the largest effects are kept


def add_random_effects(
    model: FittedModel, effects: RandomEffects, rows: TrainingRows
) -> FittedModel:
    """Return `model` with the terms of `effects`. Each high-cardinality feature gets one."""
    features = model.design.features
    if not effects.blocks and not any(feature.is_high_cardinality for feature in features):
        return model
    main_blocks = {block.axes[0].index: block for block in effects.blocks if len(block.axes) == 1}
    random_terms: list[Term] = []
    fitted_terms: dict[Term, FloatArray] = {}
    for term, span in model.design.iterate_terms():
        coefficients, index = model.coefficients[span], term.feature_indices[0]
        block = main_blocks.get(index)
        if isinstance(term, RandomEffectTerm):
            zero_term = RandomEffectTerm(index, np.zeros(len(features[index].levels)))
            term, coefficients = build_level_term(block) if block else zero_term, np.ones(1)
            random_terms.append(term)
        elif isinstance(term, PiecewiseLinearTerm) and block:
            values = _fill_axis(block, block.effects, 0.0)
            detail = PiecewiseLinearTerm(index, block.axes[0].knots, values[:, None])
            term, coefficients = term.concatenate(detail), np.append(coefficients, 1.0)
            random_terms.append(detail)
        fitted_terms[term] = coefficients
    for block in effects.blocks:
        if len(block.axes) == 2 and (cell_term := _build_cell_term(block)):
            fitted_terms[cell_term] = np.ones(1)
            random_terms.append(cell_term)

    optimism = np.zeros(len(rows.X))
    optimism[rows.indices] -= effects.held_out_logits
    for term in random_terms:
        columns = term.mask_inputs(list(map(rows.get_values, term.feature_indices)), features)
        optimism[rows.indices] += term.evaluate_basis(columns)[0]
    return replace(
        model,
        design=Design(features, list(fitted_terms)),
        coefficients=np.concatenate(list(fitted_terms.values())),
        lack_of_fit=Design(features, list(map(_build_variance_term, effects.blocks))),
        optimism=optimism,
    )


def build_level_term(block: FittedBlock) -> RandomEffectTerm:
    return RandomEffectTerm(block.axes[0].index, _fill_axis(block, block.effects, 0.0))


def _fill_axis(block: FittedBlock, cell_values: FloatArray, default: float) -> FloatArray:
    """Return a rounded value for each level or knot of a block with one axis."""
    [axis] = block.axes
    values = np.full(len(axis.knots) or len(axis.feature.levels), default)
    values[block.cells.keys] = cell_values
    return values.round(_DECIMAL_COUNT)


def _build_cell_term(block: FittedBlock) -> CellEffectTerm | None:
    largest = np.argsort(-np.abs(block.effects), kind="stable")[:_MAX_CELL_COUNT]
    kept = np.sort(largest[np.abs(block.effects[largest]) >= _MIN_CELL_EFFECT])
    if not len(kept):
        return None
    first, second = block.axes
    effects = block.effects[kept].round(_DECIMAL_COUNT)
    return CellEffectTerm(first.index, second.index, second.knots, block.cells.keys[kept], effects)


def _build_variance_term(block: FittedBlock) -> Term:
    """Return a term whose basis is the posterior variance. A pair's is its mean over the rows."""
    axis = block.axes[0]
    if len(block.axes) == 2:
        mean_variance = block.cells.spread_values(block.variances).mean()
        return PiecewiseLinearTerm(axis.index, np.zeros(1), np.array([[mean_variance]]))
    variances = _fill_axis(block, block.variances, block.new_cell_variance)
    if len(axis.knots):
        return PiecewiseLinearTerm(axis.index, axis.knots, variances[:, None])
    return RandomEffectTerm(axis.index, variances)
