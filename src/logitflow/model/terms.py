"""The terms of the model: logit = intercept + Σ basis(term's features) · term's coefficients.

Each basis is scaled so that one ridge penalty suits every coefficient, and is 0 for the average
training row. A new kind of term is a class here, and a row in `store.model_file.TERM_SCHEMAS`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from logitflow.model.features import Feature
from logitflow.stats.arrays import FloatArray, IntArray, RealArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT, Distribution
from logitflow.stats.weighting import apply_weight

NOT_MEASURED = "not measured"  # the label of a missing value

_MIN_TURN_LOGIT = 0.15  # the rise at both ends of a curve that makes it non-monotonic


class ContrastKind(Enum):
    PER_UNIT = auto()  # `amount` units more
    PER_STEP = auto()  # the next level of an ordered feature
    LEVEL = auto()  # the level `value` against the level `reference`
    QUARTILES = auto()  # a high `value` against a low `reference`
    LOW_TAIL = auto()  # a low `value` against the median `reference`
    HIGH_TAIL = auto()  # a high `value` against the median `reference`
    MISSING = auto()  # a missing value against an average one
    SPECIAL = auto()  # the special `value` against an average one


@dataclass(frozen=True)
class Contrast:
    """A change in one feature, whose odds ratio is exp(amount · direction · coefficients)."""

    kind: ContrastKind
    direction: FloatArray  # the change in the term's basis for one unit, step or level
    amount: float = 1.0
    value: float = math.nan
    reference: float = math.nan


class Term(ABC):
    """A function of one or two features that is linear in its coefficients.

    `columns` always holds one array of shape (row_count,) for each of `feature_indices`.
    """

    reads_special_values: ClassVar[bool] = False  # otherwise `mask_inputs` makes them NaN

    @property
    @abstractmethod
    def feature_indices(self) -> tuple[int, ...]: ...

    @property
    def coefficient_count(self) -> int:
        return 1

    def mask_inputs(
        self, columns: Sequence[FloatArray], features: Sequence[Feature]
    ) -> Sequence[FloatArray]:
        """Return raw `columns` as `fill_basis` takes them. `features` are all of the model's."""
        if self.reads_special_values:
            return columns
        indexed_columns = zip(self.feature_indices, columns, strict=True)
        return [features[index].mask_special_values(column) for index, column in indexed_columns]

    @abstractmethod
    def reindex(self, new_indices: IntArray) -> Self:
        """Return the term for a matrix in which feature i is the column `new_indices[i]`."""

    @abstractmethod
    def fill_basis(self, columns: Sequence[FloatArray], out: RealArray) -> None:
        """Write the basis into `out`, of shape (coefficient_count, row_count)."""

    def evaluate_basis(
        self, columns: Sequence[FloatArray], dtype: DTypeLike = float
    ) -> NDArray[Any]:
        basis = np.empty((self.coefficient_count, len(columns[0])), dtype)
        self.fill_basis(columns, basis)
        return basis

    @abstractmethod
    def get_knots(self) -> tuple[FloatArray, ...]:
        """Return, for each feature, the values between which the basis is linear.

        Scoring interpolates between them, so a discontinuity needs a knot on each side.
        """

    def compute_slope(self, coefficients: FloatArray) -> float:
        """Return the change in the logit per unit, beyond the outer knots."""
        return 0.0

    def iterate_contrasts(
        self, distribution: Distribution, coefficients: FloatArray
    ) -> Iterator[Contrast]:
        """Yield the contrasts that summarize the term, given its feature's `distribution`."""
        return iter(())

    def format_coefficient_names(self, features: Sequence[Feature]) -> list[str]:
        return [features[self.feature_indices[0]].name]


@dataclass(frozen=True, eq=False)
class UnivariateTerm(Term):
    feature_index: int

    @property
    def feature_indices(self) -> tuple[int, ...]:
        return (self.feature_index,)

    def reindex(self, new_indices: IntArray) -> Self:
        return replace(self, feature_index=int(new_indices[self.feature_index]))


@dataclass(frozen=True, eq=False)
class LinearTerm(UnivariateTerm):
    """A number as (value − center) / scale, or `fill_value` where it is missing."""

    center: float = 0.0
    scale: float = 1.0
    fill_value: float = 0.0

    @classmethod
    def from_values(
        cls, feature_index: int, values: FloatArray, sample_weight: FloatArray | None = None
    ) -> Self:
        """Standardize to a mean of 0 and a variance of 1 over the present `values`."""
        present_mask = ~np.isnan(values)
        present = values[present_mask]
        if not len(present):
            return cls(feature_index)
        if present.min() == present.max():  # the mean could differ from the value by rounding
            return cls(feature_index, center=float(present[0]))
        weights = None if sample_weight is None else sample_weight[present_mask]
        mean = float(np.average(present, weights=weights))
        variance = np.average((present - mean) ** 2, weights=weights)
        return cls(feature_index, mean, math.sqrt(variance) or 1.0)

    def fill_basis(self, columns: Sequence[FloatArray], out: RealArray) -> None:
        np.subtract(columns[0], self.center, out=out[0])
        out /= self.scale
        # Impute after centering: before it, 0 would be a measured value and not the mean.
        np.putmask(out[0], np.isnan(columns[0]), self.fill_value)

    def get_knots(self) -> tuple[FloatArray, ...]:
        return (np.array([self.center]),)

    def compute_slope(self, coefficients: FloatArray) -> float:
        return float(coefficients[0]) / self.scale

    def iterate_contrasts(
        self, distribution: Distribution, coefficients: FloatArray
    ) -> Iterator[Contrast]:
        if not distribution.is_constant:
            power_of_ten = 10.0 ** math.floor(math.log10(distribution.sd * 2))
            amount = max(power_of_ten, distribution.step)
            yield Contrast(ContrastKind.PER_UNIT, np.array([1 / self.scale]), amount)


@dataclass(frozen=True, eq=False)
class OrdinalTerm(UnivariateTerm):
    """A level as one number. A level unseen in training has a NaN score, and counts as missing."""

    level_scores: FloatArray
    fill_value: float = 0.0

    @classmethod
    def from_fractions(cls, feature_index: int, level_fractions: FloatArray) -> Self:
        """Standardize the level indices to a mean of 0 and a variance of 1."""
        level_indices = np.arange(len(level_fractions))
        centered = level_indices - level_fractions @ level_indices
        scores = centered / (np.sqrt(level_fractions @ centered**2) or 1.0)
        return cls(feature_index, np.where(level_fractions > 0, scores, np.nan))

    def fill_basis(self, columns: Sequence[FloatArray], out: RealArray) -> None:
        out[0] = self._basis_by_level[convert_to_level_indices(columns[0], len(self.level_scores))]

    def get_knots(self) -> tuple[FloatArray, ...]:
        return (np.arange(float(len(self.level_scores))),)

    def iterate_contrasts(
        self, distribution: Distribution, coefficients: FloatArray
    ) -> Iterator[Contrast]:
        seen_levels = np.flatnonzero(~np.isnan(self.level_scores))
        if len(seen_levels) > 1:
            first, last = seen_levels[[0, -1]]
            step = (self.level_scores[last] - self.level_scores[first]) / (last - first)
            yield Contrast(ContrastKind.PER_STEP, np.array([step]))

    @cached_property
    def _basis_by_level(self) -> FloatArray:
        return np.nan_to_num(np.append(self.level_scores, np.nan), nan=self.fill_value)


@dataclass(frozen=True, eq=False)
class OneHotTerm(UnivariateTerm):
    """A level as one indicator for each level, minus that level's fraction of the training rows.

    The indicators are not standardized, which would weaken the penalty on the rarest levels.
    """

    level_fractions: FloatArray
    scale: float = 1.0

    @property
    def coefficient_count(self) -> int:
        return len(self.level_fractions)

    def fill_basis(self, columns: Sequence[FloatArray], out: RealArray) -> None:
        level_indices = convert_to_level_indices(columns[0], self.coefficient_count)
        out[:] = self._basis_by_level.take(level_indices, axis=1)

    def get_knots(self) -> tuple[FloatArray, ...]:
        return (np.arange(float(self.coefficient_count)),)

    def rescale(self, factor: float) -> Self:
        return replace(self, scale=self.scale * factor)

    def iterate_contrasts(
        self, distribution: Distribution, coefficients: FloatArray
    ) -> Iterator[Contrast]:
        """Contrast each level with the first one that training had."""
        seen_levels = np.flatnonzero(self.level_fractions)
        for level in seen_levels[1:]:
            direction = np.zeros(self.coefficient_count)
            direction[[seen_levels[0], level]] = -self.scale, self.scale
            yield Contrast(ContrastKind.LEVEL, direction, value=level, reference=seen_levels[0])

    def format_coefficient_names(self, features: Sequence[Feature]) -> list[str]:
        feature = features[self.feature_index]
        return [f"{feature.name} = {level}" for level in feature.levels]

    @cached_property
    def _basis_by_level(self) -> FloatArray:
        """Shape (level_count, level_count + 1). The last column is for a missing value."""
        fractions = np.append(self.level_fractions, 0.0)
        centered = np.eye(self.coefficient_count, len(fractions)) - fractions[:-1, None]
        return self.scale * centered * (fractions > 0)


@dataclass(frozen=True, eq=False)
class PiecewiseLinearTerm(UnivariateTerm):
    """A linear spline: constant beyond its outer knots, and 0 where the value is missing."""

    knots: FloatArray
    knot_basis: FloatArray  # shape (knot_count, coefficient_count)

    @property
    def coefficient_count(self) -> int:
        return int(self.knot_basis.shape[1])

    def fill_basis(self, columns: Sequence[FloatArray], out: RealArray) -> None:
        if self._is_straight:  # as most are, and then no knot need be searched for
            out[0] = np.interp(columns[0], self.knots[[0, -1]], self.knot_basis[[0, -1], 0])
            np.putmask(out[0], np.isnan(columns[0]), 0)
            return
        positions = locate_values(columns[0], self.knots)
        knot_indices = positions.astype(np.intp)
        out[:] = self.interpolate_basis(knot_indices, (positions - knot_indices).astype(out.dtype))

    def interpolate_basis(self, knot_indices: IntArray, fractions: RealArray) -> RealArray:
        """Return the basis of rows that lie `fractions` of the way from a knot to the next."""
        intercepts, slopes = self._segments.astype(fractions.dtype, copy=False)
        basis = slopes.take(knot_indices, axis=1)
        basis *= fractions
        basis += intercepts.take(knot_indices, axis=1)
        return basis

    def get_knots(self) -> tuple[FloatArray, ...]:
        return (np.unique(self.knots[[0, -1]]) if self._is_straight else self.knots,)

    def rescale(self, factor: float) -> Self:
        return replace(self, knot_basis=self.knot_basis * factor)

    def concatenate(self, *others: Self) -> Self:
        """Return one curve with the coefficients of all, on the union of their knots."""
        curves = self, *others
        knots = np.unique(np.concatenate([curve.knots for curve in curves]))
        knot_basis = np.vstack([curve.evaluate_basis([knots]) for curve in curves]).T
        return replace(self, knots=knots, knot_basis=knot_basis)

    def iterate_contrasts(
        self, distribution: Distribution, coefficients: FloatArray
    ) -> Iterator[Contrast]:
        """Contrast the quartiles or, if the curve is U-shaped, each tail with the median."""
        if len(self.knots) < 2:
            return
        low, lower, median, upper, high = (
            int(np.abs(self.knots - distribution.compute_quantile(probability)).argmin())
            for probability in (0.05, 0.25, 0.5, 0.75, 0.95)
        )
        rises = (self.knot_basis[[low, high]] - self.knot_basis[median]) @ coefficients
        min_rise = max(_MIN_TURN_LOGIT, np.abs(rises).max() / 5)
        if rises.prod() > 0 and np.abs(rises).min() > min_rise:
            yield self._contrast_knots(ContrastKind.LOW_TAIL, low, median)
            yield self._contrast_knots(ContrastKind.HIGH_TAIL, high, median)
        elif upper > lower:
            yield self._contrast_knots(ContrastKind.QUARTILES, upper, lower)
        else:
            yield self._contrast_knots(ContrastKind.QUARTILES, len(self.knots) - 1, 0)

    def format_coefficient_names(self, features: Sequence[Feature]) -> list[str]:
        name = features[self.feature_index].name
        return [f"{name}, curve {index + 1}" for index in range(self.coefficient_count)]

    def _contrast_knots(self, kind: ContrastKind, index: int, reference_index: int) -> Contrast:
        value, reference = self.knots[[index, reference_index]].tolist()
        amount = abs(value - reference)
        direction = (self.knot_basis[index] - self.knot_basis[reference_index]) / amount
        return Contrast(kind, direction, amount, value, reference)

    @cached_property
    def _is_straight(self) -> bool:
        line = np.interp(self.knots, self.knots[[0, -1]], self.knot_basis[[0, -1], 0])
        deviation = np.abs(line - self.knot_basis[:, 0]).max()
        return self.coefficient_count == 1 and bool(deviation <= 1e-13 * np.ptp(line))

    @cached_property
    def _segments(self) -> FloatArray:
        """Each segment's start and slope. The last segment is for a missing value, and is 0."""
        segments = np.zeros((2, self.coefficient_count, len(self.knots) + 1))
        segments[0, :, :-1] = self.knot_basis.T
        segments[1, :, :-2] = np.diff(self.knot_basis.T)
        return segments


@dataclass(frozen=True, eq=False)
class MissingIndicatorTerm(UnivariateTerm):
    """Whether the value is missing, minus the fraction of training rows in which it is."""

    reads_special_values = True

    missing_fraction: float
    scale: float = 1.0

    def fill_basis(self, columns: Sequence[FloatArray], out: RealArray) -> None:
        out[0] = (np.isnan(columns[0]) - self.missing_fraction) * self.scale

    def get_knots(self) -> tuple[FloatArray, ...]:
        return (np.empty(0),)

    def rescale(self, factor: float) -> Self:
        return replace(self, scale=self.scale * factor)

    def iterate_contrasts(
        self, distribution: Distribution, coefficients: FloatArray
    ) -> Iterator[Contrast]:
        yield Contrast(ContrastKind.MISSING, np.array([self.scale]))

    def format_coefficient_names(self, features: Sequence[Feature]) -> list[str]:
        return [f"{features[self.feature_index].name} {NOT_MEASURED}"]


@dataclass(frozen=True, eq=False)
class SpecialValueTerm(UnivariateTerm):
    """Whether the value is each of `special_values`, minus its fraction of the training rows."""

    reads_special_values = True

    special_values: FloatArray
    fractions: FloatArray
    scale: float = 1.0

    @classmethod
    def from_values(
        cls,
        index: int,
        feature: Feature,
        values: FloatArray,
        sample_weight: FloatArray | None,
        support_counts: FloatArray | None,
    ) -> Self | None:
        """Return the term of those special values that enough rows have, if there are any."""
        special_values = np.array(feature.special_values, dtype=float)
        row_weights = apply_weight(np.ones(len(values)), sample_weight)
        masks = values == special_values[:, None]
        totals = masks @ row_weights
        is_supported = (
            apply_weight(masks * 1.0, support_counts).sum(axis=1) >= MIN_SUPPORT_ROW_COUNT
        )
        if not is_supported.any():
            return None
        return cls(index, special_values[is_supported], totals[is_supported] / row_weights.sum())

    @property
    def coefficient_count(self) -> int:
        return len(self.special_values)

    def fill_basis(self, columns: Sequence[FloatArray], out: RealArray) -> None:
        indicators = columns[0] == self.special_values[:, None]
        out[:] = (indicators - self.fractions[:, None]) * self.scale

    def get_knots(self) -> tuple[FloatArray, ...]:
        return (np.empty(0),)

    def rescale(self, factor: float) -> Self:
        return replace(self, scale=self.scale * factor)

    def iterate_contrasts(
        self, distribution: Distribution, coefficients: FloatArray
    ) -> Iterator[Contrast]:
        directions = self.scale * np.eye(self.coefficient_count)
        for value, direction in zip(self.special_values.tolist(), directions, strict=True):
            yield Contrast(ContrastKind.SPECIAL, direction, value=value)

    def format_coefficient_names(self, features: Sequence[Feature]) -> list[str]:
        return [f"{features[self.feature_index].name} = {v:.15g}" for v in self.special_values]


@dataclass(frozen=True, eq=False)
class TensorProductTerm(Term):
    """The interaction of two features: products of a coarse basis of each, minus their means."""

    first: PiecewiseLinearTerm
    second: PiecewiseLinearTerm
    product_indices: IntArray  # of the products that are kept, in row-major order
    product_means: FloatArray  # over the training rows

    @property
    def feature_indices(self) -> tuple[int, ...]:
        return self.first.feature_index, self.second.feature_index

    @property
    def coefficient_count(self) -> int:
        return len(self.product_indices)

    def reindex(self, new_indices: IntArray) -> Self:
        first, second = self.first.reindex(new_indices), self.second.reindex(new_indices)
        return replace(self, first=first, second=second)

    def fill_basis(self, columns: Sequence[FloatArray], out: RealArray) -> None:
        first_basis = self.first.evaluate_basis(columns[:1])
        second_basis = self.second.evaluate_basis(columns[1:])
        first_indices, second_indices = np.divmod(self.product_indices, len(second_basis))
        products = first_basis[first_indices] * second_basis[second_indices]
        np.subtract(products, self.product_means[:, None], out=out)

    def get_knots(self) -> tuple[FloatArray, ...]:
        return *self.first.get_knots(), *self.second.get_knots()

    def rescale(self, factor: float) -> Self:
        means = self.product_means * factor
        return replace(self, first=self.first.rescale(factor), product_means=means)

    def format_coefficient_names(self, features: Sequence[Feature]) -> list[str]:
        name = " × ".join(features[index].name for index in self.feature_indices)
        shape = f"{self.first.coefficient_count}×{self.second.coefficient_count}"
        return [f"{name}, {shape} #{index}" for index in self.product_indices]


# The terms that the search uses. Multiplying a basis by a factor weakens its penalty.
type ScalableTerm = (
    OneHotTerm | PiecewiseLinearTerm | MissingIndicatorTerm | SpecialValueTerm | TensorProductTerm
)


def locate_values(values: FloatArray, knots: FloatArray) -> FloatArray:
    """Return each value's fractional knot index, clipped to the knots. NaN gives `len(knots)`."""
    if len(knots) == 1:  # np.interp would map NaN to that knot
        return np.isnan(values).astype(float)
    return np.fmin(np.interp(values, knots, np.arange(float(len(knots)))), len(knots))


def compute_level_fractions(
    values: FloatArray, level_count: int, sample_weight: FloatArray | None = None
) -> FloatArray:
    """Return each level's fraction of the present values, or zeros if all are missing."""
    level_indices = convert_to_level_indices(values, level_count)
    totals = np.bincount(level_indices, sample_weight, minlength=level_count + 1)[:-1]
    return totals / (totals.sum() or 1)


def convert_to_level_indices(values: FloatArray, level_count: int) -> IntArray:
    """Return `values` as integers, with `level_count` for NaN."""
    return np.fmin(values, level_count).astype(np.intp)
