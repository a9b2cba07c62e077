"""The candidate terms of one feature, each with a normal prior whose variance is yet to be fitted.

A curve's prior is a Gaussian process over the normal scores of its knots. Its basis is the leading
terms of the Karhunen–Loève expansion, so the prior of its coefficients is isotropic.
"""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy.special import ndtri

from logitflow.model import kernels
from logitflow.model.features import Feature
from logitflow.model.search.knots import choose_knots
from logitflow.model.terms import (
    MissingIndicatorTerm,
    OneHotTerm,
    PiecewiseLinearTerm,
    ScalableTerm,
    SpecialValueTerm,
)
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray, RealArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT
from logitflow.stats.weighting import apply_weight

_MAX_PAIR_LEVEL_COUNT = 6
_QUADRATIC_VARIANCE = 0.015  # of the squared normal score's coefficient, relative to the kernel's
_MAX_SKEW_CORRELATION = 0.99  # between the values and their normal scores


class TermKind(StrEnum):
    """Terms of one kind shrink their prior variances towards a common one."""

    LINEAR = "linear"
    NORMAL_SCORE = "normal score"
    LEVELS = "levels"
    MISSING = "missing"
    SPECIAL = "special"
    STRONG = "strong"  # one of the above with a single coefficient, in a wide table
    SMOOTH_CURVE = "smooth curve"
    ROUGH_CURVE = "rough curve"
    STEP = "step"
    SMOOTH_PAIR = "smooth pair"
    ROUGH_PAIR = "rough pair"
    RANDOM_EFFECT = "random effect"
    NUISANCE = "nuisance"


CURVE_KINDS = (TermKind.SMOOTH_CURVE, TermKind.ROUGH_CURVE)
PAIR_KINDS = (TermKind.SMOOTH_PAIR, TermKind.ROUGH_PAIR)


@dataclass(frozen=True, eq=False)
class BinnedFeature:
    """One feature of the search's rows, located among its knots or levels."""

    index: int
    feature: Feature
    allow_nonlinear: bool
    knots: FloatArray
    values: FloatArray
    sample_weight: FloatArray | None
    support_counts: FloatArray | None  # what each row adds toward MIN_SUPPORT_ROW_COUNT
    knot_indices: IntArray  # each row's lower knot, or `len(knots)` if missing or special
    interpolation_fractions: FloatArray  # of the way to the next knot

    @classmethod
    def from_values(
        cls,
        index: int,
        feature: Feature,
        values: FloatArray,
        sample_weight: FloatArray | None,
        support_counts: FloatArray | None,
        groups: IntArray | None,
        max_knot_count: int,
    ) -> Self:
        if feature.is_high_cardinality:  # the search sees only whether it is missing
            knots = np.zeros(1)
        elif feature.kind == "category":
            knots = np.arange(float(len(feature.levels)))
        else:
            knots = choose_knots(
                feature.mask_special_values(values), support_counts, groups, max_knot_count
            )
        return cls.from_knots(index, feature, values, sample_weight, support_counts, knots)

    @classmethod
    def from_knots(
        cls,
        index: int,
        feature: Feature,
        values: FloatArray,
        sample_weight: FloatArray | None,
        support_counts: FloatArray | None,
        knots: FloatArray,
    ) -> Self:
        is_category = feature.kind == "category"
        positions = np.empty(len(values))
        kernels.fill_positions(np.array(feature.mask_special_values(values)), knots, positions)
        knot_indices = positions.astype(np.intp)
        return cls(
            index=index,
            feature=feature,
            allow_nonlinear=feature.allow_nonlinear and not is_category and len(knots) > 2,
            knots=knots,
            values=values,
            sample_weight=sample_weight,
            support_counts=support_counts,
            knot_indices=knot_indices,
            interpolation_fractions=positions - knot_indices,
        )

    def refine(self, groups: IntArray | None, max_knot_count: int) -> Self:
        """Return the feature among more knots."""
        weights = self.sample_weight, self.support_counts
        return self.from_values(
            self.index, self.feature, self.values, *weights, groups, max_knot_count
        )

    def exclude(self) -> Self:
        """Return the feature with every value missing, for which the search builds no term."""
        missing = np.full(len(self.values), np.nan)
        return self.from_knots(
            self.index, self.feature, missing, self.sample_weight, self.support_counts, np.zeros(1)
        )

    @property
    def is_category(self) -> bool:
        return self.feature.kind == "category"

    @property
    def present_mask(self) -> BoolArray:
        return self.knot_indices < len(self.knots)

    @cached_property
    def knot_fractions(self) -> FloatArray:
        """Each knot's fraction of the weight. A level with too few rows gets 0: no effect."""
        totals = self.sum_by_knot(self._row_weights)
        if self.is_category:
            totals[self.sum_by_knot(self._row_supports) < MIN_SUPPORT_ROW_COUNT] = 0
        return totals / (totals.sum() or 1)

    @cached_property
    def is_variable(self) -> bool:
        return bool(np.count_nonzero(self.knot_fractions) > 1)

    def sum_by_knot(self, row_values: FloatArray) -> FloatArray:
        """Divide each row's value between its two knots, by the interpolation weights, and sum."""
        totals = np.zeros(len(self.knots) + 2)
        kernels.accumulate_by_knot(
            self.knot_indices, self.interpolation_fractions, row_values, totals
        )
        return totals[:-2]

    def evaluate_basis(self, term: ScalableTerm) -> RealArray:
        """Return a term's single-precision basis, reusing the rows' positions among the knots."""
        if not isinstance(term, PiecewiseLinearTerm):
            return term.evaluate_basis([self.values], np.float32)
        return term.interpolate_basis(self.knot_indices, self.interpolation_fractions.astype("f"))

    def build_base_terms(self) -> dict[TermKind, ScalableTerm]:
        """Return the terms that the model has without selection."""
        terms: dict[TermKind, ScalableTerm] = {}
        if self.is_variable and self.is_category:
            terms[TermKind.LEVELS] = OneHotTerm(self.index, self.knot_fractions)
        elif self.is_variable:
            line, normal_scores = map(self._standardize, (self.knots, self.normal_scores))
            terms[TermKind.LINEAR] = self._build_curve(line[:, None])
            # A skewed feature is often linear on another scale, such as its logarithm.
            is_skewed = self.knot_fractions @ (line * normal_scores) < _MAX_SKEW_CORRELATION
            if self.allow_nonlinear and is_skewed:
                terms[TermKind.NORMAL_SCORE] = self._build_curve(normal_scores[:, None])
        missing_mask, supports = np.isnan(self.values), self._row_supports
        if min(supports @ missing_mask, supports @ ~missing_mask) >= MIN_SUPPORT_ROW_COUNT:
            missing_fraction = float(np.average(missing_mask, weights=self.sample_weight))
            terms[TermKind.MISSING] = MissingIndicatorTerm(self.index, missing_fraction)
        special_term = SpecialValueTerm.from_values(
            self.index, self.feature, self.values, self.sample_weight, self.support_counts
        )
        return terms | {TermKind.SPECIAL: special_term} if special_term else terms

    def build_nonlinear_terms(self) -> dict[TermKind, PiecewiseLinearTerm]:
        """Return the curves that the search may add: a smooth kernel's and an exponential one's."""
        # A stationary kernel alone would flatten a U-shaped curve's tails.
        squares = self.normal_scores**2
        kernel = _matern(self._distances / 0.8) + _QUADRATIC_VARIANCE * np.outer(squares, squares)
        terms = {TermKind.SMOOTH_CURVE: self._expand_kernel(kernel, 4)}
        if len(self.knots) > 4:
            terms[TermKind.ROUGH_CURVE] = self._expand_kernel(np.exp(-self._distances / 0.4), 12)
        return terms

    def build_pair_factor(self, kind: TermKind) -> PiecewiseLinearTerm:
        """Return this feature's coarse basis, for a tensor product with another's."""
        fractions = self.knot_fractions
        if self.is_category:
            common_levels = np.argsort(-fractions, kind="stable")[:_MAX_PAIR_LEVEL_COUNT]
            common_levels = common_levels[fractions[common_levels] > 0]
            if len(common_levels) == 2:  # one indicator determines the other
                common_levels = common_levels[1:]
            indicators = (np.eye(len(self.knots)) - fractions)[:, common_levels]
            return self._build_curve(indicators * (fractions > 0)[:, None])
        if not self.allow_nonlinear:
            return self._build_curve(self._standardize(self.knots)[:, None] / 2)
        if kind is TermKind.ROUGH_PAIR:
            return self._expand_kernel(np.exp(-self._distances / 0.3), 8)
        return self._expand_kernel(_matern(self._distances / 0.35), 3)

    @property
    def _row_supports(self) -> FloatArray:
        return apply_weight(np.ones(len(self.values)), self.support_counts)

    @property
    def _row_weights(self) -> FloatArray:
        return apply_weight(np.ones(len(self.values)), self.sample_weight)

    @cached_property
    def normal_scores(self) -> FloatArray:
        midranks = self.knot_fractions.cumsum() - self.knot_fractions / 2
        return ndtri(midranks.clip(1e-6, 1 - 1e-6))

    @cached_property
    def _distances(self) -> FloatArray:
        """Between the knots' normal scores, as a fraction of their range."""
        return np.abs(self.normal_scores[:, None] - self.normal_scores) / np.ptp(self.normal_scores)

    def _standardize(self, knot_values: FloatArray) -> FloatArray:
        centered = knot_values - self.knot_fractions @ knot_values
        centered /= np.abs(centered).max()  # so that the square cannot overflow, in any unit
        return centered / np.sqrt(self.knot_fractions @ centered**2)

    def _expand_kernel(self, kernel: FloatArray, max_component_count: int) -> PiecewiseLinearTerm:
        """Return the leading eigenvectors of the centered `kernel`, scaled by their prior SDs."""
        centering = np.eye(len(kernel)) - self.knot_fractions
        eigenvalues, eigenvectors = np.linalg.eigh(centering @ kernel @ centering.T)
        leading = slice(-1, -1 - min(max_component_count, len(kernel) - 1), -1)
        sds = np.sqrt(np.maximum(eigenvalues[leading], 0))
        return self._build_curve(eigenvectors[:, leading] * sds)

    def _build_curve(self, knot_basis: FloatArray) -> PiecewiseLinearTerm:
        return PiecewiseLinearTerm(self.index, self.knots, knot_basis)


def _matern(distances: FloatArray) -> FloatArray:
    """Return the Matérn kernel with ν = 3/2."""
    return (1 + np.sqrt(3) * distances) * np.exp(-np.sqrt(3) * distances)
