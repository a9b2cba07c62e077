"""Fitting the boosted term with LightGBM, and mixing it with the additive model out of fold.

The trees start from the additive model's shrunken held-out logits, so they mostly learn what it
lacks, yet can still correct what it overfitted. A logistic regression on the held-out logits of
both then gives the weights of the mixture.
"""

import importlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
lazy import lightgbm

from logitflow.model.copies import group_copies
from logitflow.model.features import Feature
from logitflow.model.lightgbm_text import parse_forest
from logitflow.model.objective import LogisticObjective
from logitflow.model.random_effects.blocks import BlockAxis
from logitflow.model.ridge import SharedRows, approximate_held_out_logits, fit_ridge
from logitflow.model.sparse_terms import RandomEffectTerm
from logitflow.model.time_effect import solve_level
from logitflow.model.training import FittedModel, TrainingRows
from logitflow.model.trees import BoostedTerm
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import compute_log_losses
from logitflow.stats.clustering import compute_design_effect
from logitflow.stats.parallel import map_in_threads
from logitflow.stats.weighting import apply_weight

_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.07,
    "num_leaves": 63,
    "lambda_l2": 1,
    "feature_fraction": 0.6,
    "monotone_constraints_method": "basic",  # it also holds if an unknown feature goes both ways
    "force_col_wise": True,  # otherwise a timing decides, and the sums differ between runs
    "num_threads": 1,
    "verbose": -1,
}
_MAX_TREE_COUNT, _EARLY_STOPPING_ROUND_COUNT = 1000, 20
# The trees do not read a high-cardinality category, so they cannot learn its effects again.
_INITIAL_WEIGHT, _INITIAL_WEIGHT_WITH_RANDOM_EFFECTS = 0.25, 0.8
_FOLD_COUNT, _LARGE_BOOSTER_COUNT, _MIN_LARGE_ROW_COUNT = 5, 2, 200_000
_MIN_ROW_COUNT = 100
_MAX_KNOT_COUNT = 200
_MAX_HELD_OUT_ELEMENT_COUNT = 25_000_000  # of the design matrix; a larger fit hardly overfits
_SELECTION_OPTIMISM = 1.5  # choosing the terms overfits too, beyond fitting their coefficients
_MAX_WEIGHT = 1.5
_MIN_GAIN_STANDARD_ERRORS = 1.645
_EARLY_STOPPING_OPTIMISM = 3.0  # the gain in log-likelihood that it finds in held-out noise


class BoostingUnavailableError(ImportError):
    """LightGBM or its OpenMP library is not installed."""


def check_lightgbm() -> None:
    """Raise `BoostingUnavailableError` unless LightGBM loads."""
    try:
        importlib.import_module("lightgbm")
    except ModuleNotFoundError as error:
        message = "Boosting needs LightGBM. Install logitflow's `boosting` extra."
        raise BoostingUnavailableError(message) from error
    except OSError as error:
        raise BoostingUnavailableError(
            f"Boosting needs LightGBM, which did not load: {error}. Install OpenMP, with "
            "`apt install libgomp1` or `brew install libomp`."
        ) from error


def add_boosted_term(model: FittedModel, rows: TrainingRows, seed: int) -> FittedModel:
    """Return `model` with trees, unless they do not lower its held-out loss."""
    rows = group_copies(rows)
    group_count = len(rows.y) if rows.groups is None else len(np.unique(rows.groups))
    if len(rows.y) < _MIN_ROW_COUNT or group_count < _FOLD_COUNT:
        return model
    axes = [
        BlockAxis.from_rows(index, feature, rows, _MAX_KNOT_COUNT)
        for index, feature in enumerate(model.design.features)
        if model.used_feature_mask[index] and not feature.is_high_cardinality
    ]
    if not axes:
        return model

    offsets = np.full(len(rows.y), model.intercept)
    if model.time_effect and rows.times is not None:
        offsets += model.time_effect.get_levels(rows.times) - model.time_effect.latest_level
    additive_sums = _estimate_held_out_logits(model, rows, offsets) - offsets
    has_random_effects = any(
        isinstance(term, RandomEffectTerm) and term.level_effects.any()
        for term in model.design.terms
    )
    initial_weight = _INITIAL_WEIGHT_WITH_RANDOM_EFFECTS if has_random_effects else _INITIAL_WEIGHT
    shrunken_logits = offsets + initial_weight * additive_sums
    initial_level = solve_level(rows.y, shrunken_logits, rows.sample_weight)

    inputs = np.column_stack([_bin_values(axis, rows) for axis in axes])
    features = [axis.feature for axis in axes]
    model_texts, tree_logits = _train_boosters(
        inputs, features, rows, shrunken_logits + initial_level, seed
    )

    tested = np.flatnonzero(~np.isnan(tree_logits))
    columns = np.column_stack([additive_sums, tree_logits])[tested]
    weights, intercept = _fit_mixture(columns, offsets[tested], rows.take(tested))
    additive_logits = (offsets + additive_sums)[tested]
    mixed_logits = offsets[tested] + columns @ weights + intercept
    if not weights[1] or not _is_better(mixed_logits, additive_logits, rows.take(tested)):
        return model
    trees = BoostedTerm(
        forest=parse_forest(model_texts, [(a.index, a.knots) for a in axes], float(weights[1])),
        additive_weight=float(weights[0]),
        intercept=intercept,
        variance_fraction=float(np.var(mixed_logits - additive_logits) / np.var(mixed_logits)),
    )
    return replace(model, trees=trees)


def _estimate_held_out_logits(
    model: FittedModel, rows: TrainingRows, offsets: FloatArray
) -> FloatArray:
    """Approximate each row's logit under a fit of the same terms without its group."""
    logits = model.compute_training_logits(rows) - model.intercept + offsets
    if len(logits) * model.design.coefficient_count > _MAX_HELD_OUT_ELEMENT_COUNT:
        return logits
    matrix = model.design.build_matrix(rows.X, rows.indices)
    objective = LogisticObjective(matrix, rows.y, model.penalty, sample_weight=rows.sample_weight)
    point = replace(objective.evaluate(np.append(model.coefficients, 0)), logits=logits)
    shared_rows = SharedRows.from_groups(rows.groups, rows.sample_weight)
    inverse_hessian = objective.compute_inverse_hessian(point)
    held_out_logits = approximate_held_out_logits(objective, shared_rows, point, inverse_hessian)
    return logits + _SELECTION_OPTIMISM * (held_out_logits - logits)


def _bin_values(axis: BlockAxis, rows: TrainingRows) -> FloatArray:
    """Return each row's level, or its number of lower knots, so that a threshold reveals no row."""
    values = axis.feature.mask_special_values(rows.get_values(axis.index))
    if not len(axis.knots):
        return values
    return np.where(np.isnan(values), np.nan, np.searchsorted(axis.knots, values))


def _train_boosters(
    inputs: FloatArray,
    features: Sequence[Feature],
    rows: TrainingRows,
    initial_logits: FloatArray,
    seed: int,
) -> tuple[list[str], FloatArray]:
    """Return each fold's booster as text, and the trees' out-of-fold logits or NaN."""
    settings: dict[str, Any] = _SETTINGS | {"seed": seed % 2**31}
    if any(feature.monotonic for feature in features):
        settings["monotone_constraints"] = [feature.monotonic for feature in features]
    dataset = lightgbm.Dataset(
        inputs,
        rows.y,
        weight=rows.sample_weight,
        init_score=initial_logits,
        categorical_feature=[i for i, feature in enumerate(features) if feature.kind == "category"],
        params=settings,
    ).construct()
    folds, tree_logits = _assign_folds(rows, seed), np.full(len(rows.y), np.nan)

    def train_fold(fold: int) -> str:
        is_tested = folds == fold
        train_set, test_set = (
            dataset.subset(np.flatnonzero(mask).tolist()) for mask in (~is_tested, is_tested)
        )
        stopping = lightgbm.early_stopping(_EARLY_STOPPING_ROUND_COUNT, verbose=False)
        fold_settings = settings | {"feature_fraction_seed": fold}
        booster = lightgbm.train(
            fold_settings, train_set, _MAX_TREE_COUNT, [test_set], callbacks=[stopping]
        )
        tree_logits[is_tested] = booster.predict(inputs[is_tested], raw_score=True, num_threads=1)
        return booster.model_to_string()

    booster_count = _LARGE_BOOSTER_COUNT if len(rows.y) >= _MIN_LARGE_ROW_COUNT else _FOLD_COUNT
    tested_folds = range(booster_count)
    return map_in_threads(train_fold, tested_folds, inputs.size), tree_logits


def _assign_folds(rows: TrainingRows, seed: int) -> IntArray:
    """Deal whole groups to the folds, in the order of their event rates."""
    groups = np.arange(len(rows.y))
    if rows.groups is not None:
        groups = np.unique(rows.groups, return_inverse=True)[1]
    event_rates = np.bincount(groups, rows.y) / np.bincount(groups)
    order = np.lexsort((np.random.default_rng(seed).random(len(event_rates)), event_rates))
    return (np.argsort(order) % _FOLD_COUNT)[groups]


def _fit_mixture(
    columns: FloatArray, offsets: FloatArray, rows: TrainingRows
) -> tuple[FloatArray, float]:
    """Return two weights, and an intercept. A negative weight would undo a constraint."""
    matrix = np.column_stack([columns, offsets - offsets.mean()])
    weights = fit_ridge(matrix, rows.y, None, rows.sample_weight, penalty=1e-3).coefficients[:2]
    weights = np.clip(weights, 0, _MAX_WEIGHT)
    return weights, solve_level(rows.y, offsets + columns @ weights, rows.sample_weight)


def _is_better(logits: FloatArray, reference_logits: FloatArray, rows: TrainingRows) -> bool:
    gains = compute_log_losses(rows.y, reference_logits) - compute_log_losses(rows.y, logits)
    design_effect = compute_design_effect(gains, rows.groups, rows.sample_weight)
    standard_error = np.sqrt(design_effect * apply_weight(gains**2, rows.sample_weight).sum())
    total_gain = apply_weight(gains, rows.sample_weight).sum()
    return bool(total_gain - _EARLY_STOPPING_OPTIMISM > _MIN_GAIN_STANDARD_ERRORS * standard_error)
