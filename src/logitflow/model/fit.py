"""Fitting the model: terms, coefficients, time effect, trees and summary, in that order."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from logitflow.model.additive_model import AdditiveModel
from logitflow.model.boosting import add_boosted_term, check_lightgbm
from logitflow.model.dated_fit import add_time_effect, build_nuisance_term
from logitflow.model.design import (
    Design,
    build_linear_design,
    build_standardized_term,
)
from logitflow.model.features import Feature
from logitflow.model.monotonic import build_constraint
from logitflow.model.newton import FitResult, Tolerance, minimize_newton
from logitflow.model.objective import HessianSample, LookupObjective
from logitflow.model.random_effects.fitting import fit_level_effects
from logitflow.model.random_effects.selection import (
    Candidates,
    select_random_effects,
)
from logitflow.model.random_effects.terms import add_random_effects, build_level_term
from logitflow.model.ridge import fit_ridge
from logitflow.model.search.candidates import BinnedFeature
from logitflow.model.search.elimination import eliminate_features
from logitflow.model.search.selection import Selection, select_terms
from logitflow.model.summary import add_summary
from logitflow.model.terms import PiecewiseLinearTerm
from logitflow.model.time_effect import TimeConfig
from logitflow.model.training import FittedModel, TrainingRows
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import sigmoid
from logitflow.stats.weighting import apply_weight

# Fits a design matrix, given the labels, the groups and the sample weight.
type Solver = Callable[[FloatArray, FloatArray, IntArray | None, FloatArray | None], FitResult]

_MAX_SEARCH_ELEMENT_COUNT, _MAX_SEARCH_VALUE_COUNT = 20_000_000, 8_000_000  # of the basis; of X
# A step of 0.003 standard errors.
_ADDITIVE_TOLERANCE = Tolerance(decrement=9e-6, relative_step=math.inf, stalled_decrement=3e-3)
# A pass over many rows is costly. The last step is still taken, and leaves a tenth of itself.
_LARGE_ROW_COUNT = 100_000
_LARGE_TOLERANCE = replace(_ADDITIVE_TOLERANCE, decrement=1.0, stalled_decrement=1.0)
_PROJECTION_WEIGHT = 0.75
_KEPT_FEATURE_FRACTION = 0.6  # between two searches, under `max_features`


@dataclass(frozen=True, kw_only=True)
class FitConfig:
    """The settings of `fit_additive_model`.

    Attributes:
        pairs: "auto" to search for interactions, or exactly these pairs of feature indices.
        max_features: The most features that the model uses. The others have no effect.
        trace_selection: Whether to continue `FittedModel.selection_path` down to one feature.
        max_knot_count: The most knots that quantiles give one feature.
        search_row_count: The most rows on which terms are selected. All rows fit the coefficients.
        boosting: Whether to add gradient-boosted trees, if they lower the held-out loss.
        linear_solver: If given, there is no search: it fits the design matrix of fixed terms.
        linear_design: If given, there is no search: `linear_solver`, by default `fit_ridge`, fits
            these terms. With only a solver, each feature is one standardized term.
        time: The seasonality and the label delay of `times`.
        summarize: Whether to estimate the covariance, imputer, importance and profiles.
        random_state: The seed of the subsamples of a large table.
    """

    pairs: Literal["auto"] | Sequence[tuple[int, int]] = "auto"
    max_features: int | None = None
    trace_selection: bool = False
    max_knot_count: int = 24
    search_row_count: int = 60_000
    boosting: bool = False
    linear_solver: Solver | None = None
    linear_design: Design | None = None
    time: TimeConfig | None = None
    summarize: bool = True
    random_state: int = 0


def fit_additive_model(
    X: FloatArray,
    y: FloatArray,
    features: Sequence[Feature],
    config: FitConfig | None = None,
    *,
    sample_weight: FloatArray | None = None,
    likelihood_weight: FloatArray | None = None,
    support_counts: FloatArray | None = None,
    groups: IntArray | None = None,
    times: FloatArray | None = None,
    row_indices: IntArray | None = None,
) -> FittedModel:
    """Fit a generalized additive model with pairwise interactions (GA²M) by empirical Bayes.

    Terms are selected greedily by their gain in the Laplace-approximated marginal likelihood, which
    also sets each term's prior variance. The coefficients are the posterior mode on all rows.

    Args:
        X: Shape (row_count, feature_count): numbers, level indices or NaN. F order is fastest.
        y: Shape (row_count,), with both 0 and 1.
        features: One for each column of `X`.
        config: The settings.
        sample_weight: Positive row weights. An integer is equivalent to repeating the row.
        likelihood_weight: For a sample that was drawn by outcome, `sample_weight` times a factor
            for each class. The search fits these, which is far more efficient, and the intercept is
            then corrected to the weighted population (King and Zeng's prior correction).
        support_counts: The cases that each row counts as in the choice of knots, and toward the
            minimum that a level or a missing or special value needs. By default, `sample_weight`.
        groups: Nonnegative group indices. Rows of one group are not treated as independent.
        times: Each row's time, or NaN. The model then follows the event rate over time.
        row_indices: The rows to fit, which saves copying `X`. By default, all.

    Raises:
        ValueError: The arrays' shapes do not agree.
        BoostingUnavailableError: `config.boosting` is set, and LightGBM does not load.
        NonFiniteError: The solver diverged, and a summary was requested.
    """
    config = config or FitConfig()
    if config.linear_design and not config.linear_solver:
        config = replace(config, linear_solver=fit_ridge)
    if X.shape != (len(y), len(features)):
        raise ValueError(f"X must have shape {(len(y), len(features))}; got {X.shape}.")
    if config.boosting:
        check_lightgbm()
    if support_counts is None:
        support_counts = sample_weight
    rows = TrainingRows(X, np.arange(len(y)), y, sample_weight, support_counts, groups, times)
    population_rows = rows
    if likelihood_weight is not None and not config.linear_solver:
        rows = replace(rows, sample_weight=likelihood_weight)
    if row_indices is not None:
        rows, population_rows = rows.take(row_indices), population_rows.take(row_indices)
    if config.linear_solver:
        model = _fit_linear_terms(rows, features, config.linear_solver, config)
    else:
        model = _fit_selected_terms(rows, features, config)
    model = add_time_effect(model, rows, config.time)
    if config.boosting and not config.linear_solver:
        model = add_boosted_term(model, rows, config.random_state)
    if config.summarize:
        is_linear = config.linear_solver is not None
        model = add_summary(model, rows, population_rows, is_linear, config.random_state)
    if likelihood_weight is None:
        return model
    shift = population_rows.compute_base_logit() - rows.compute_base_logit()
    selection_path = [replace(m, intercept=m.intercept + shift) for m in model.selection_path]
    return replace(model, intercept=model.intercept + shift, selection_path=selection_path)


def _fit_linear_terms(
    rows: TrainingRows, features: Sequence[Feature], solver: Solver, config: FitConfig
) -> FittedModel:
    build_term = partial(build_standardized_term, sample_weight=rows.sample_weight)
    design = config.linear_design or build_linear_design(features, rows.X, rows.indices, build_term)
    matrix = design.build_matrix(rows.X, rows.indices)
    return FittedModel.from_result(design, solver(matrix, rows.y, rows.groups, rows.sample_weight))


def _fit_selected_terms(
    rows: TrainingRows, features: Sequence[Feature], config: FitConfig
) -> FittedModel:
    """Select terms on a subsample, fit them to all rows, and add the random effects."""
    linear_coefficient_count = sum(feature.linear_coefficient_count for feature in features)
    max_row_count = min(
        config.search_row_count,
        _MAX_SEARCH_ELEMENT_COUNT // linear_coefficient_count,
        _MAX_SEARCH_VALUE_COUNT // len(features),
    )
    hessian_sample = _sample_by_class(rows, max_row_count, config.random_state)
    nuisance = build_nuisance_term(rows, config.time)
    max_features, path, chosen = config.max_features or len(features), [], None
    # A selection holds its terms' bases, so only the candidates that it implies are kept.
    for searched, selection in _search_models(
        rows, hessian_sample.indices, features, nuisance, config
    ):
        path.append(searched)
        used_indices = [
            i for i, f in enumerate(features) if f.name not in searched.unselected_names
        ]
        if chosen is None and len(used_indices) <= max_features:
            chosen = (
                searched,
                Candidates.from_selection(features, used_indices, selection, config.pairs),
            )
    assert chosen, "The search ends at or below max_features."
    start, candidates = chosen

    design = start.design.clear_random_effects()
    columns = [*rows.X.T, *([nuisance[1]] if nuisance else [])]
    objective = LookupObjective(
        design, columns, rows.indices, rows.y, rows.sample_weight, hessian_sample
    )
    minimize = partial(
        minimize_newton,
        objective,
        tolerance=_ADDITIVE_TOLERANCE if len(rows.y) < _LARGE_ROW_COUNT else _LARGE_TOLERANCE,
        constraint=build_constraint(design),
    )
    result = minimize(np.append(start.coefficients, start.intercept))

    def refit_dense_terms(offsets: FloatArray | float) -> FloatArray:
        nonlocal result
        objective.offsets = offsets
        result = minimize(result.path[-1])
        return objective.compute_logits(result.path[-1]) - offsets

    dense_logits = objective.compute_logits(result.path[-1])
    effects = select_random_effects(
        candidates, rows, hessian_sample.indices, dense_logits, refit_dense_terms
    )

    # The time effect replaces the nuisance term, since a random walk alone has no trend or season.
    is_feature = np.arange(len(columns)) < len(features)
    [is_nuisance] = design.mask_coefficients(~is_feature[None])
    result = replace(result, path=result.path[:, np.append(~is_nuisance, True)])
    selection_path = [m.select_features(is_feature) for m in path if config.max_features]
    model = replace(
        FittedModel.from_result(design.select_features(is_feature), result),
        unselected_names=start.unselected_names,
        selection_path=selection_path,
    )
    return add_random_effects(model, effects, rows)


def _search_models(
    rows: TrainingRows,
    sample_positions: IntArray,
    features: Sequence[Feature],
    nuisance: tuple[PiecewiseLinearTerm, FloatArray] | None,
    config: FitConfig,
) -> Iterator[tuple[AdditiveModel, Selection]]:
    """Search all features and then, to reach `max_features`, shrinking sets of them.

    The later searches mostly fit the first one's predictions, as in projection predictive
    selection. Fitting the labels again would select, and then trust, the features of their noise.
    """
    sample = rows.take(sample_positions)
    binned_features = _bin_features(sample, features, config.max_knot_count)
    nuisance_terms = [(nuisance[0], nuisance[1][sample.indices])] if nuisance else []
    all_features = [*features, *[Feature("")] * len(nuisance_terms)]
    # A high-cardinality category is in the search only to compete for `max_features`.
    level_terms = {}
    for index, feature in enumerate(features):
        if feature.is_high_cardinality and config.max_features:
            block = fit_level_effects(index, feature, rows)
            held_out_basis = block.held_out_logits[sample_positions]
            level_terms[index] = build_level_term(block), held_out_basis

    y, used_indices = sample.y, set(range(len(features)))
    max_features = config.max_features or len(features)
    last_count = 1 if config.max_features and config.trace_selection else max_features
    intercept_shift = rows.compute_base_logit() - sample.compute_base_logit()
    while True:
        selection = select_terms(
            [f if f.index in used_indices else f.exclude() for f in binned_features],
            y,
            sample_weight=sample.sample_weight,
            groups=sample.groups,
            pairs=config.pairs,
            nuisance_terms=nuisance_terms,
            level_terms=[term for index, term in level_terms.items() if index in used_indices],
            total_weight=float(apply_weight(np.ones(len(rows.y)), rows.sample_weight).sum()),
        )
        model = AdditiveModel(
            design=Design(all_features, selection.terms),
            coefficients=selection.parameters[:-1],
            intercept=selection.parameters[-1] + intercept_shift,
            penalty=1.0,
            unselected_names=frozenset(
                f.name for i, f in enumerate(features) if i not in used_indices
            ),
        )
        yield model, selection
        if len(used_indices) <= last_count:
            return
        if len(used_indices) == len(features):
            y = y + _PROJECTION_WEIGHT * (sigmoid(selection.logits) - y)
        kept_count = int(_KEPT_FEATURE_FRACTION * len(used_indices))
        if len(used_indices) > max_features:
            kept_count = max(kept_count, max_features)
        used_indices = eliminate_features(selection.blocks, used_indices, kept_count)


def _sample_by_class(rows: TrainingRows, max_row_count: int, seed: int) -> HessianSample:
    """Draw up to `max_row_count` rows, of which the minority class gets up to half."""
    minority, majority = sorted((np.flatnonzero(rows.y == label) for label in (0, 1)), key=len)
    minority_count = min(len(minority), max_row_count // 2)
    majority_count = min(len(majority), max_row_count - minority_count)
    rng, inverse_probabilities = np.random.default_rng(seed), np.zeros(len(rows.y))
    for members, count in ((minority, minority_count), (majority, majority_count)):
        inverse_probabilities[rng.choice(members, count, replace=False)] = len(members) / count
    indices = np.flatnonzero(inverse_probabilities)
    return HessianSample(indices, apply_weight(inverse_probabilities, rows.sample_weight)[indices])


def _bin_features(
    rows: TrainingRows, features: Sequence[Feature], max_knot_count: int
) -> list[BinnedFeature]:
    groups = rows.groups
    # Groups of two rows cannot make a knot, and counting distinct groups takes time.
    if groups is not None and np.bincount(groups, rows.support_counts).max() <= 2:
        groups = None
    return [
        BinnedFeature.from_values(
            index,
            feature,
            rows.get_values(index),
            rows.sample_weight,
            rows.support_counts,
            groups,
            max_knot_count,
        )
        for index, feature in enumerate(features)
    ]
