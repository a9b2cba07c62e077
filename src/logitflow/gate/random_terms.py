"""Separating a model's random effects, which a refit on their own training rows would inflate."""

import numpy as np

from logitflow.data.training_data import TrainingData
from logitflow.model.additive_model import AdditiveModel
from logitflow.model.design import Design
from logitflow.model.lookup import LookupModel
from logitflow.model.newton import minimize_newton
from logitflow.model.objective import HessianSample, LookupObjective
from logitflow.model.sparse_terms import CellEffectTerm, RandomEffectTerm
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.weighting import apply_weight

_MAX_HESSIAN_ROW_COUNT = 50_000


def mask_random_coefficients(design: Design) -> BoolArray:
    """Return whether each coefficient scales a random effect."""
    is_random = [isinstance(term, RandomEffectTerm | CellEffectTerm) for term in design.terms]
    return np.repeat(is_random, [term.coefficient_count for term in design.terms])


def refit_dense_terms(
    model: AdditiveModel, data: TrainingData, y: FloatArray, row_indices: IntArray
) -> FloatArray:
    """Refit all but the random effects to the labels `y` of some rows; return every row's logit."""
    random_coefficients = model.coefficients * mask_random_coefficients(model.design)
    random_part = LookupModel.from_design(model.design, random_coefficients, 0.0)
    offsets = random_part.compute_logits(data.values)
    design, weights = model.design.clear_random_effects(), data.get_weights(row_indices)
    stride = len(y) // _MAX_HESSIAN_ROW_COUNT + 1
    hessian_weights = apply_weight(np.full(len(y), float(stride)), weights)
    sample = HessianSample(np.arange(0, len(y), stride), hessian_weights[::stride])
    objective = LookupObjective(design, list(data.values.T), row_indices, y, weights, sample)
    objective.offsets = offsets[row_indices]
    fit = minimize_newton(objective, np.append(np.zeros(design.coefficient_count), model.intercept))
    dense_part = LookupModel.from_design(design, fit.coefficients, fit.intercept)
    return offsets + dense_part.compute_logits(data.values)
