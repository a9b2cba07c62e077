"""The textbook's two ways to preprocess features, and two more that test its claims."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from logitflow.model.design import TermBuilder, build_standardized_term
from logitflow.model.features import Feature
from logitflow.model.terms import LinearTerm, OrdinalTerm, Term, compute_level_fractions
from logitflow.schemas.spec import Spec
from logitflow.stats.arrays import FloatArray

type Preprocessing = Literal["raw", "standardised", "raw, mean-filled", "zero-filled, standardised"]


def _build_raw_term(spec: Spec, index: int, feature: Feature, values: FloatArray) -> Term:
    if feature.levels:
        return OrdinalTerm(index, _get_level_codes(spec, feature))
    return LinearTerm(index)


def _build_mean_imputed_term(spec: Spec, index: int, feature: Feature, values: FloatArray) -> Term:
    if feature.levels:
        codes = _get_level_codes(spec, feature)
        return OrdinalTerm(index, codes, float(compute_level_fractions(values, len(codes)) @ codes))
    present = values[~np.isnan(values)]
    return LinearTerm(index, fill_value=float(present.mean()) if len(present) else 0.0)


def _build_zero_imputed_term(index: int, feature: Feature, values: FloatArray) -> Term:
    """Impute 0 first, and then standardize."""
    if feature.levels:
        return build_standardized_term(index, feature, values)
    imputed = np.nan_to_num(values)
    term = LinearTerm.from_values(index, imputed)
    return replace(term, fill_value=-term.center / term.scale) if np.ptp(imputed) else term


def _get_level_codes(spec: Spec, feature: Feature) -> FloatArray:
    """Return the levels' numeric codes, or 1, 2, 3… unless every level has one."""
    levels = spec.columns[feature.name].levels
    if feature.is_high_cardinality:
        return np.arange(1.0, len(levels) + 1)
    try:
        codes = np.array([float((aliases or [name])[0]) for name, aliases in levels.items()])
    except ValueError:
        codes = np.array([np.nan])
    return codes if np.isfinite(codes).all() else np.arange(1.0, len(levels) + 1)


TERM_BUILDER_FACTORIES: dict[Preprocessing, Callable[[Spec], TermBuilder]] = {
    "raw": lambda spec: partial(_build_raw_term, spec),
    "standardised": lambda _: build_standardized_term,
    "raw, mean-filled": lambda spec: partial(_build_mean_imputed_term, spec),
    "zero-filled, standardised": lambda _: _build_zero_imputed_term,
}
