"""The served model's effects as odds ratios in the features' units, as R's `glm` reports them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from logitflow.evaluation.level_effects import select_largest_levels
from logitflow.model.additive_model import AdditiveModel
from logitflow.model.design import Design, build_linear_design
from logitflow.model.features import Feature
from logitflow.model.sparse_terms import CommonLevelsTerm
from logitflow.model.terms import (
    NOT_MEASURED,
    Contrast,
    ContrastKind,
    MissingIndicatorTerm,
    SpecialValueTerm,
)
from logitflow.schemas.columns import Column
from logitflow.schemas.real import Real
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import Z_95
from logitflow.text import format_codes, format_number
lazy from logitflow.data.training_data import TrainingData
lazy from logitflow.model.summary import select_summary_rows

_MIN_MISSING_EFFECT = 0.02  # in logits
_MAX_LEVEL_EFFECT_COUNT = 6  # of one high-cardinality category
_TAIL_LABELS = {ContrastKind.LOW_TAIL: "low", ContrastKind.HIGH_TAIL: "high"}


@dataclass(frozen=True)
class Effect:
    column: str
    level: str  # a level or special value, a curve's tail "low" or "high", "not measured", or ""
    coefficient: Real  # the change in the logit for one unit, one step, or this level
    standard_error: Real
    amount: float  # the number of units that the odds ratio is for
    contrast: str  # the same in words
    odds_ratio: Real
    low: Real
    high: Real


@dataclass(frozen=True)
class Effects:
    intercept: Real  # with every number at 0, and every other feature at its first level
    intercept_standard_error: Real
    terms: list[Effect]  # the most important feature's first


def compute_effects(model: ServedModel) -> Effects:
    """Return an odds ratio and its 95% interval for each contrast of each term."""
    parameters = np.append(model.coefficients, model.intercept)

    def estimate_contrast(direction: FloatArray, indices: IntArray) -> tuple[float, float]:
        variance = float(direction @ model.covariance[np.ix_(indices, indices)] @ direction)
        return float(direction @ parameters[indices]), math.sqrt(max(variance, 0))

    effects = []
    for name, contrast, indices, other_count in _iterate_identified_contrasts(model):
        column = model.spec.columns[name]
        coefficient, standard_error = estimate_contrast(contrast.direction, indices)
        # The prior has shrunk such an effect away. An interval would claim that it is 0.
        bound = abs(coefficient) + Z_95 * standard_error
        if contrast.kind is ContrastKind.MISSING and bound < _MIN_MISSING_EFFECT:
            continue
        odds_ratio, low, high = _compute_odds_ratios(coefficient, standard_error, contrast.amount)
        level, description = _format_level(contrast, column), _describe_contrast(contrast, column)
        if other_count:
            description = f"{level} in {other_count + 1} features at once"
        effect = Effect(
            column=name,
            level=_TAIL_LABELS.get(contrast.kind, level),
            coefficient=coefficient,
            standard_error=standard_error,
            amount=contrast.amount,
            contrast=description,
            odds_ratio=odds_ratio,
            low=low,
            high=high,
        )
        effects.append(effect)
    for feature in model.design.features:
        if feature.is_high_cardinality:
            effects += _iterate_level_effects(model, feature)
    ranks = {name: rank for rank, name in enumerate(model.importance)}
    effects.sort(key=lambda effect: ranks[effect.column])
    origin_basis = np.append(model.design.build_matrix(_build_origin_row(model)), 1)
    return Effects(*estimate_contrast(origin_basis, np.arange(len(parameters))), effects)


def _iterate_level_effects(model: ServedModel, feature: Feature) -> Iterator[Effect]:
    """Yield the largest effects of a high-cardinality category's common levels."""
    indices = select_largest_levels(model, feature, _MAX_LEVEL_EFFECT_COUNT)[::-1]
    name = feature.name
    estimates = model.compute_partial_effect({name: indices.astype(float)}, (name,))
    for index, coefficient, standard_error in zip(indices, *estimates, strict=True):
        odds_ratio, low, high = _compute_odds_ratios(coefficient, standard_error, 1.0)
        yield Effect(
            column=name,
            level=feature.levels[index],
            coefficient=float(coefficient),
            standard_error=float(standard_error),
            amount=1.0,
            contrast=f"{feature.levels[index]} against an average level",
            odds_ratio=odds_ratio,
            low=low,
            high=high,
        )


def _compute_odds_ratios(coefficient: float, standard_error: float, amount: float) -> list[float]:
    """Return the odds ratio for `amount` units, and the ends of its 95% interval."""
    logits = (coefficient + Z_95 * standard_error * np.array([0, -1, 1])) * amount
    return list(np.exp(np.clip(logits, -700, 700)).tolist())


def _iterate_identified_contrasts(
    model: ServedModel,
) -> Iterator[tuple[str, Contrast, IntArray, int]]:
    """Yield a feature's name, a contrast, its coefficients' indices, and its other features' count.

    A code that is in the same rows of several features has no identified effect in any one of
    them, but the sum is identified. It is yielded once, for the most important feature.
    """
    shared_codes: dict[tuple[float, int], dict[str, tuple[Contrast, IntArray]]] = {}
    for term, span in model.design.iterate_terms():
        name = model.design.features[term.feature_indices[0]].name
        column, distribution = model.spec.columns[name], model.profiles[name].distribution
        indices = np.arange(span.start, span.stop)
        for contrast in term.iterate_contrasts(distribution, model.coefficients[span]):
            if (name, _format_level(contrast, column)) not in model.unidentified:
                yield name, contrast, indices, 0
            elif contrast.kind is ContrastKind.SPECIAL:
                row_count = distribution.special_counts[column.special.index(contrast.value)]
                shared_codes.setdefault((contrast.value, row_count), {})[name] = contrast, indices
    for parts in shared_codes.values():
        if len(parts) > 1:
            name = next(name for name in model.importance if name in parts)
            contrasts, index_arrays = zip(*parts.values(), strict=True)
            direction = np.concatenate([contrast.direction for contrast in contrasts])
            total = replace(contrasts[0], direction=direction)
            yield name, total, np.concatenate(index_arrays), len(parts) - 1


def find_unidentified_effects(data: TrainingData, model: AdditiveModel) -> list[tuple[str, str]]:
    """Return the (feature, level) contrasts that reach into the design matrix's null space.

    Other features could take over such an effect without changing any row's logit.
    """
    design = model.design
    row_indices = select_summary_rows(design, data.groups, is_linear=not data.spec.is_additive)
    if data.spec.is_additive:  # a curve's flat ends would hide that a number is the sum of others
        linear_terms = build_linear_design(design.features, data.values, row_indices).terms
        terms = [t for t in linear_terms if not isinstance(t, SpecialValueTerm | CommonLevelsTerm)]
        terms += [t for t in design.terms if isinstance(t, MissingIndicatorTerm | SpecialValueTerm)]
        if not terms:
            return []
        design = Design(design.features, terms)
    matrix = design.build_matrix(data.values, row_indices)
    second_moments = matrix.T @ matrix / len(matrix)
    scales = np.sqrt(np.maximum(second_moments.diagonal(), 1e-300))
    scales[scales < 1e-100] = 1
    eigenvalues, eigenvectors = np.linalg.eigh(second_moments / scales / scales[:, None])
    null_space, unidentified = eigenvectors[:, eigenvalues < 1e-10], []
    for term, span in design.iterate_terms():
        name = design.features[term.feature_indices[0]].name
        distribution = model.profiles[name].distribution
        for contrast in term.iterate_contrasts(distribution, np.zeros(term.coefficient_count)):
            direction = contrast.direction / scales[span]
            if np.linalg.norm(direction @ null_space[span]) > 0.02 * np.linalg.norm(direction):
                unidentified.append((name, _format_level(contrast, data.spec.columns[name])))
    return unidentified


def _build_origin_row(model: ServedModel) -> FloatArray:
    """Return a row with each number at 0, and each other feature at its first seen level."""
    row = np.zeros((1, len(model.design.features)))
    for index, feature in enumerate(model.design.features):
        if feature.is_high_cardinality:
            row[0, index] = len(feature.levels) - 1  # the new level
        elif feature.levels:
            row[0, index] = np.argmax(
                np.array(model.profiles[feature.name].distribution.counts) > 0
            )
    return row


def _format_level(contrast: Contrast, column: Column) -> str:
    if contrast.kind is ContrastKind.SPECIAL:
        return format_codes([contrast.value])
    if contrast.kind is ContrastKind.LEVEL:
        return _format_value(contrast.value, column)
    return NOT_MEASURED if contrast.kind is ContrastKind.MISSING else ""


def _describe_contrast(contrast: Contrast, column: Column) -> str:
    match contrast.kind:
        case ContrastKind.PER_UNIT:
            return f"per {format_number(contrast.amount)} {column.unit}".rstrip()
        case ContrastKind.PER_STEP:
            levels = list(column.levels)
            return f"per step from {levels[0]} to {levels[-1]}"
        case ContrastKind.MISSING | ContrastKind.SPECIAL:
            return f"{_format_level(contrast, column)} against an average value"
    comparison = " against ".join(
        _format_value(v, column) for v in (contrast.value, contrast.reference)
    )
    return (
        comparison
        if contrast.kind is ContrastKind.LEVEL
        else f"{comparison} {column.unit}".rstrip()
    )


def _format_value(value: float, column: Column) -> str:
    return list(column.levels)[int(value)] if column.levels else format_number(value)
