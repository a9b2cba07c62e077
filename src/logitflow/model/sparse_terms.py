"""The terms of a high-cardinality category, whose size is linear in the number of levels.

A random effect's values are fitted by `random_effects`, and not as coefficients. So its basis is
one column, those values, and its coefficient is 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from logitflow.model.features import MAX_INDICATOR_COUNT, Feature
from logitflow.model.kernels import CELL_STRIDE
from logitflow.model.terms import (
    Term,
    UnivariateTerm,
    compute_level_fractions,
    convert_to_level_indices,
    locate_values,
)
from logitflow.stats.arrays import FloatArray, IntArray, RealArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT


@dataclass(frozen=True, eq=False)
class RandomEffectTerm(UnivariateTerm):
    """A value for each level. It is 0 for a level without training rows, and for a missing one."""

    level_effects: FloatArray

    def fill_basis(self, columns: Sequence[FloatArray], out: RealArray) -> None:
        out[0] = self._padded_effects[convert_to_level_indices(columns[0], len(self.level_effects))]

    def get_knots(self) -> tuple[FloatArray, ...]:
        return (np.arange(float(len(self.level_effects))),)

    def rescale(self, factor: float) -> Self:
        return replace(self, level_effects=self.level_effects * factor)

    def format_coefficient_names(self, features: Sequence[Feature]) -> list[str]:
        return [f"{features[self.feature_index].name}, random effect"]

    @cached_property
    def _padded_effects(self) -> FloatArray:
        return np.append(self.level_effects, 0.0)


@dataclass(frozen=True, eq=False)
class CellEffectTerm(Term):
    """The interaction of a high-cardinality category with a second feature, as a sparse table.

    A cell is a level of the first feature with a level or a knot of the second, between whose knots
    the term is linear. An unlisted cell and a missing value give 0.

    Attributes:
        first_index: The high-cardinality feature.
        second_index: The other feature.
        second_knots: Empty if it is a category.
        cell_indices: Sorted: first level · `CELL_STRIDE` + second level or knot index.
        cell_effects: One for each of `cell_indices`.
    """

    first_index: int
    second_index: int
    second_knots: FloatArray
    cell_indices: IntArray
    cell_effects: FloatArray

    @property
    def feature_indices(self) -> tuple[int, ...]:
        return self.first_index, self.second_index

    def reindex(self, new_indices: IntArray) -> Self:
        first_index, second_index = new_indices[list(self.feature_indices)].tolist()
        return replace(self, first_index=first_index, second_index=second_index)

    def fill_basis(self, columns: Sequence[FloatArray], out: RealArray) -> None:
        positions = np.fmin(columns[1], CELL_STRIDE - 2)
        if len(self.second_knots):
            positions = locate_values(columns[1], self.second_knots)
        level_indices = convert_to_level_indices(columns[0], CELL_STRIDE)
        cells = level_indices * CELL_STRIDE + positions.astype(np.intp)
        out[0] = self._look_up(cells)
        if len(self.second_knots):
            out[0] += positions % 1 * (self._look_up(cells + 1) - out[0])

    def get_knots(self) -> tuple[FloatArray, ...]:
        return np.empty(0), self.second_knots

    def format_coefficient_names(self, features: Sequence[Feature]) -> list[str]:
        name = " × ".join(features[index].name for index in self.feature_indices)
        return [f"{name}, random effect"]

    def _look_up(self, cells: IntArray) -> FloatArray:
        entries = np.searchsorted(self.cell_indices, cells).clip(max=len(self.cell_indices) - 1)
        return np.where(self.cell_indices[entries] == cells, self.cell_effects[entries], 0.0)


@dataclass(frozen=True, eq=False)
class CommonLevelsTerm(UnivariateTerm):
    """In a linear model: whether the level is each of the commonest ones, minus its fraction."""

    level_indices: IntArray
    level_fractions: FloatArray
    level_count: int

    @classmethod
    def from_values(
        cls, index: int, feature: Feature, values: FloatArray, sample_weight: FloatArray | None
    ) -> Self:
        level_count, common_count = len(feature.levels), feature.common_level_count
        ranked = np.arange(level_count)  # so that every sample of a table has the same columns
        if common_count is None:
            counts = np.bincount(convert_to_level_indices(values, level_count), None, level_count)
            ranked = np.argsort(-counts[:level_count], kind="stable")
            common_count = int(np.count_nonzero(counts[ranked] >= MIN_SUPPORT_ROW_COUNT))
        common = ranked[: np.clip(common_count, 1, MAX_INDICATOR_COUNT)]
        fractions = compute_level_fractions(values, level_count, sample_weight)
        return cls(index, common, fractions[common], level_count)

    @property
    def coefficient_count(self) -> int:
        return len(self.level_indices)

    def fill_basis(self, columns: Sequence[FloatArray], out: RealArray) -> None:
        indicators = columns[0] == self.level_indices[:, None]
        out[:] = (indicators - self.level_fractions[:, None]) * ~np.isnan(columns[0])

    def get_knots(self) -> tuple[FloatArray, ...]:
        return (np.arange(float(self.level_count)),)

    def format_coefficient_names(self, features: Sequence[Feature]) -> list[str]:
        feature = features[self.feature_index]
        return [f"{feature.name} = {feature.levels[index]}" for index in self.level_indices]
