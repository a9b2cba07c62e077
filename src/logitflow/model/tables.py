"""One term group as a table of its values.

Each term is linear between the knots of its features. A term group is therefore determined by its
values on the grid of those knots, and is evaluated by linear or bilinear interpolation.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from logitflow.model.design import Design
from logitflow.model.features import Feature
from logitflow.model.kernels import interpolate_bilinear, interpolate_linear
from logitflow.model.sparse_terms import CellEffectTerm
from logitflow.model.terms import Term, locate_values
from logitflow.stats.arrays import FloatArray, IntArray, RealArray


@dataclass(frozen=True, eq=False)
class Axis:
    """The entries of a table along one feature.

    There is one for each knot, one for a missing value, one for each special value, and one of
    padding, so that interpolation may always read the next entry.
    """

    knots: FloatArray  # increasing
    special_values: tuple[float, ...] = ()

    @classmethod
    def from_terms(cls, terms: Iterable[Term], index: int, features: Sequence[Feature]) -> Self:
        """Merge the knots that `terms` have in feature `index`. Without any, one is arbitrary."""
        arrays = (term.get_knots()[term.feature_indices.index(index)] for term in terms)
        knots = np.unique(np.concatenate([np.empty(0), *arrays]))
        return cls(knots if len(knots) else np.zeros(1), features[index].special_values)

    def __len__(self) -> int:
        return len(self.knots) + len(self.special_values) + 2

    @property
    def entry_values(self) -> FloatArray:
        return np.r_[self.knots, np.nan, self.special_values, np.nan]

    def locate(self, values: FloatArray) -> FloatArray:
        """Return each value's fractional entry index."""
        positions = locate_values(values, self.knots)
        self.relocate_special_values(values, positions)
        return positions

    def relocate_special_values(self, values: FloatArray, positions: RealArray) -> None:
        for entry_index, special_value in enumerate(self.special_values, len(self.knots) + 1):
            np.putmask(positions, values == special_value, entry_index)


class Table(ABC):
    """One term group's contribution to the logit."""

    feature_indices: tuple[int, ...]

    @abstractmethod
    def evaluate(self, columns: Sequence[FloatArray]) -> FloatArray:
        """Return each row's contribution. `columns` has an array for each of `feature_indices`."""

    def evaluate_rows(self, X: FloatArray, rows: IntArray | slice = slice(None)) -> FloatArray:
        return self.evaluate([X[:, index][rows] for index in self.feature_indices])


@dataclass(frozen=True, eq=False)
class LookupTable(Table):
    """A dense table.

    Attributes:
        feature_indices: One or two columns of `X`.
        axes: One for each of those features.
        values: The flattened table.
        slope: For one feature, slope · (value − first knot) is added, which extrapolates a line.
    """

    feature_indices: tuple[int, ...]
    axes: Sequence[Axis]
    values: FloatArray
    slope: float

    @classmethod
    def from_group(cls, design: Design, indices: tuple[int, ...], coefficients: FloatArray) -> Self:
        """Sum the terms on the features `indices`. `coefficients` are all of the design's."""
        members, features = design.terms_by_group[indices], design.features
        axes = [Axis.from_terms((term for term, _ in members), i, features) for i in indices]
        parts = [coefficients[span] @ tabulate_basis(t, axes, features) for t, span in members]
        slope = sum(term.compute_slope(coefficients[span]) for term, span in members)
        return cls.from_values(indices, axes, np.sum(parts, axis=0), slope)

    @classmethod
    def from_values(
        cls, indices: tuple[int, ...], axes: Sequence[Axis], values: FloatArray, slope: float
    ) -> Self:
        """Take the line of `slope` out of `values`, in place."""
        if slope:
            knots = axes[0].knots
            values[: len(knots)] -= slope * (knots - knots[0])
        return cls(indices, axes, values, slope)

    def evaluate(self, columns: Sequence[FloatArray]) -> FloatArray:
        positions = list(map(Axis.locate, self.axes, columns, strict=True))
        if len(positions) == 2:
            return interpolate_bilinear(self.values, 0, len(self.axes[1]), *positions)
        contributions = interpolate_linear(self.values, 0, positions[0])
        if self.slope:
            knots = self.axes[0].knots
            distances = columns[0] - knots[0]
            np.putmask(distances, positions[0] >= len(knots), 0)
            contributions += self.slope * distances
        return contributions


@dataclass(frozen=True, eq=False)
class SparseTable(Table):
    """The contribution of a pair with a high-cardinality category, which is `term`'s basis."""

    feature_indices: tuple[int, ...]
    term: CellEffectTerm
    second_feature: Feature  # its special values give 0

    def evaluate(self, columns: Sequence[FloatArray]) -> FloatArray:
        second_values = self.second_feature.mask_special_values(columns[1])
        return np.asarray(self.term.evaluate_basis([columns[0], second_values])[0])

    def build_axes(self, features: Sequence[Feature]) -> Sequence[Axis]:
        """Return the axes whose entries the term's cells number."""
        return [
            Axis(
                knots if len(knots) else np.arange(float(len(features[index].levels))),
                features[index].special_values,
            )
            for index, knots in zip(self.feature_indices, self.term.get_knots(), strict=True)
        ]


def tabulate_basis(term: Term, axes: Sequence[Axis], features: Sequence[Feature]) -> FloatArray:
    """Return the basis at each entry of a table, with shape (coefficient_count, entry_count)."""
    grids = np.meshgrid(*(axis.entry_values for axis in axes), indexing="ij")
    return term.evaluate_basis(term.mask_inputs([grid.ravel() for grid in grids], features))


def build_axes(design: Design) -> list[Axis]:
    """Return for each feature an axis that serves all of its terms."""
    terms_by_feature: list[list[Term]] = [[] for _ in design.features]
    for term in design.terms:
        for index in term.feature_indices:
            terms_by_feature[index].append(term)
    return [Axis.from_terms(terms, i, design.features) for i, terms in enumerate(terms_by_feature)]


def tabulate_coefficients(term: Term, features: Sequence[Feature]) -> list[Table]:
    """Return a table for each row of the term's basis."""
    indices = term.feature_indices
    if isinstance(term, CellEffectTerm):
        return [SparseTable(indices, term, features[indices[1]])]
    axes = [Axis.from_terms([term], index, features) for index in indices]
    units = np.eye(term.coefficient_count)
    return [
        LookupTable.from_values(indices, axes, values, term.compute_slope(unit))
        for values, unit in zip(tabulate_basis(term, axes, features), units, strict=True)
    ]
