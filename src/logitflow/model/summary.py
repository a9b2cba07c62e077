"""What a fitted model needs for intervals, imputation, plots and monitoring."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from logitflow.model.additive_model import AdditiveModel
from logitflow.model.covariance import CovarianceEstimate, estimate_covariance
from logitflow.model.design import (
    Design,
    format_group_name,
)
from logitflow.model.features import Feature
from logitflow.model.imputation import GaussianImputer
from logitflow.model.lack_of_fit import (
    FittedCurve,
    build_curve_variances,
    build_rare_value_variances,
)
from logitflow.model.newton import NonFiniteError
from logitflow.model.objective import LogisticObjective
from logitflow.model.search.candidates import BinnedFeature
from logitflow.model.terms import PiecewiseLinearTerm, Term
from logitflow.model.training import FittedModel, TrainingRows
from logitflow.stats.arrays import IntArray
from logitflow.stats.binary import sigmoid
from logitflow.stats.clustering import compute_design_effect, sample_groups
from logitflow.stats.parallel import map_in_threads
from logitflow.stats.profile import FeatureProfile, profile_feature, select_screening_rows
from logitflow.stats.weighting import apply_weight

# For the intervals. Each prior variance is itself an estimate, from as few as one coefficient.
_PRIOR_VARIANCE_INFLATION = 2.0
# Of the design matrix that gives the covariance. A linear model's should equal R's where it can.
_MAX_LINEAR_SUMMARY_ELEMENT_COUNT, _MAX_ADDITIVE_SUMMARY_ELEMENT_COUNT = 70_000_000, 25_000_000
_MAX_IMPUTER_ROW_COUNT = 50_000
_MAX_LACK_OF_FIT_CURVE_COUNT = 150  # the most important; the search tries no more either


def select_summary_rows(
    design: Design, groups: IntArray, is_linear: bool, seed: int = 0
) -> IntArray:
    """Return whole groups, as many as fit in one design matrix."""
    element_count = (
        _MAX_LINEAR_SUMMARY_ELEMENT_COUNT if is_linear else _MAX_ADDITIVE_SUMMARY_ELEMENT_COUNT
    )
    return sample_groups(groups, element_count / design.coefficient_count, seed)


def add_summary(
    model: FittedModel,
    rows: TrainingRows,
    population_rows: TrainingRows,
    is_linear: bool,
    seed: int,
) -> FittedModel:
    """`rows` have the weights of the fit, and `population_rows` those of the population."""
    if not np.isfinite(model.fit_result.path[-1]).all():
        raise NonFiniteError("The coefficients overflowed.")
    design = model.design
    groups = np.arange(len(rows.y)) if rows.groups is None else rows.groups
    positions = select_summary_rows(design, groups, is_linear, seed)
    sample, population_sample = rows.take(positions), population_rows.take(positions)
    inflation = 1.0 if is_linear else _PRIOR_VARIANCE_INFLATION
    covariance = _estimate_covariance(model, sample, len(sample.y) / len(rows.y), inflation)
    profiles = _profile_features(rows, design.features)

    strided = slice(None, None, len(sample.y) // _MAX_IMPUTER_ROW_COUNT + 1)
    imputer_rows = population_sample.take(strided)
    imputer_X = np.asfortranarray(rows.X[imputer_rows.indices])
    imputer = GaussianImputer.from_rows(
        design.features,
        [profile.distribution for profile in profiles.values()],
        imputer_X,
        model.lookup.compute_contributions(imputer_X),
        model.used_feature_mask,
        imputer_rows.sample_weight,
    )
    importance = _compute_importance(model, population_sample)
    lack_of_fit = (
        None
        if is_linear
        else _estimate_lack_of_fit(model, sample.take(strided), len(rows.y), profiles, importance)
    )
    return replace(
        model,
        covariance=covariance.matrix,
        effective_parameter_count=covariance.effective_parameter_count,
        lack_of_fit=lack_of_fit,
        imputer=imputer,
        importance=importance,
        profiles=profiles,
    )


def _estimate_covariance(
    model: FittedModel, sample: TrainingRows, sampling_fraction: float, inflation: float
) -> CovarianceEstimate:
    """Scale the sample's covariance to all rows, marginalizing over the time effect's levels."""
    matrix, coefficients = model.design.build_matrix(sample.X, sample.indices), model.coefficients
    if model.time_effect and sample.times is not None:
        time_columns, increments = model.time_effect.build_ridge_columns(
            sample.times, model.penalty
        )
        matrix, coefficients = (
            np.hstack([matrix, time_columns]),
            np.append(coefficients, increments),
        )
    penalty = model.penalty * sampling_fraction
    objective = LogisticObjective(matrix, sample.y, penalty, sample_weight=sample.sample_weight)
    parameters = np.append(coefficients, model.intercept)
    estimate = estimate_covariance(objective, parameters, sample.groups, inflation)
    kept = np.append(np.arange(model.design.coefficient_count), -1)
    return replace(estimate, matrix=estimate.matrix[np.ix_(kept, kept)] * sampling_fraction)


def _estimate_lack_of_fit(
    model: FittedModel,
    sample: TrainingRows,
    row_count: int,
    profiles: dict[str, FeatureProfile],
    importance: dict[str, float],
) -> Design:
    """Scale the sample's information to all `row_count` rows."""
    logits = model.compute_training_logits(sample)
    if model.time_effect and sample.times is not None:
        logits += model.time_effect.get_levels(sample.times) - model.time_effect.latest_level
    probabilities = sigmoid(logits)
    errors = sample.y - probabilities
    design_effect = compute_design_effect(errors, sample.groups, sample.sample_weight)
    scale = row_count / len(sample.y)
    residuals = (
        apply_weight(errors * math.sqrt(scale) / design_effect, sample.sample_weight),
        apply_weight(
            probabilities * (1 - probabilities) * scale / design_effect, sample.sample_weight
        ),
    )
    features, curves = model.design.features, []
    main_names = [name for name in importance if name in profiles][:_MAX_LACK_OF_FIT_CURVE_COUNT]
    for term, span in model.design.iterate_terms():
        is_main = features[term.feature_indices[0]].name in main_names
        if is_main and isinstance(term, PiecewiseLinearTerm) and len(term.knots) > 1:
            index, values = term.feature_index, sample.get_values(term.feature_index)
            feature = BinnedFeature.from_knots(
                index,
                features[index],
                values,
                sample.sample_weight,
                sample.support_counts,
                term.knots,
            )
            curves.append(
                FittedCurve.from_residuals(feature, term, model.coefficients[span], residuals)
            )
    terms: list[Term] = list(build_curve_variances(curves, residuals))
    terms += model.lack_of_fit.terms if model.lack_of_fit else []  # those of the random effects
    for index in np.flatnonzero(model.used_feature_mask).tolist():
        main_terms = [term for term, _ in model.design.terms_by_group[index,]]
        distribution = profiles[features[index].name].distribution
        terms += build_rare_value_variances(index, features[index], main_terms, distribution)
    return Design(features, terms)


def _compute_importance(model: AdditiveModel, rows: TrainingRows) -> dict[str, float]:
    """Return the standard deviation of each term group's contribution, in descending order."""
    importance = {}
    for names, table in model.tables.items():
        contributions = table.evaluate_rows(rows.X, rows.indices)
        deviations = contributions - np.average(contributions, weights=rows.sample_weight)
        variance = np.average(deviations**2, weights=rows.sample_weight)
        importance[format_group_name(names)] = math.sqrt(variance)
    return dict(sorted(importance.items(), key=lambda item: -item[1]))


def _profile_features(rows: TrainingRows, features: Sequence[Feature]) -> dict[str, FeatureProfile]:
    screening_rows = select_screening_rows(rows.y)

    def profile_feature_at_index(index: int) -> FeatureProfile:
        feature, values = features[index], rows.get_values(index)
        is_category = feature.kind == "category"
        return profile_feature(
            values,
            rows.y,
            rows.groups,
            screening_rows,
            len(feature.levels),
            is_category,
            feature.special_values,
        )

    profiles = map_in_threads(
        profile_feature_at_index, range(len(features)), len(rows.y) * len(features)
    )
    return {feature.name: profile for feature, profile in zip(features, profiles, strict=True)}
