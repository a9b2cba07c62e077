"""The tables of a `LookupModel`, indexed by the encoded values of an export."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from logitflow.model.features import Feature
from logitflow.model.kernels import CELL_STRIDE
from logitflow.model.lookup import LookupModel
from logitflow.model.tables import LookupTable, SparseTable
from logitflow.stats.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class DenseEffect:
    """The contribution of one or two inputs to the logit.

    Attributes:
        input_indices: One or two.
        knots: For each of those. Empty for an input with levels.
        values: One dimension for each input, with an entry for each knot or level, then one for a
            missing value, then one for each special value.
        tail_slope: Of a single numeric input, beyond its outer knots.
    """

    input_indices: tuple[int, ...]
    knots: Sequence[FloatArray]
    values: FloatArray
    tail_slope: float = 0.0

    @classmethod
    def from_table(cls, table: LookupTable, features: Sequence[Feature]) -> Self:
        values, all_knots = table.values.reshape(list(map(len, table.axes))), []
        for dimension, axis in enumerate(table.axes):
            feature = features[table.feature_indices[dimension]]
            if feature.kind == "number":
                ordinary_values, positions = axis.knots, np.arange(len(axis) - 1.0)
                all_knots.append(axis.knots)
            else:
                ordinary_values = np.arange(float(len(feature.levels)))
                positions = axis.locate(np.append(ordinary_values, np.nan))
                all_knots.append(np.empty(0))
            values, indices = values.swapaxes(dimension, -1), positions.astype(int)
            steps = values[..., indices + 1] - values[..., indices]
            values = (values[..., indices] + (positions - indices) * steps).swapaxes(dimension, -1)
            if table.slope:
                values[: len(ordinary_values)] += table.slope * (ordinary_values - axis.knots[0])
        tail_slope = table.slope if len(all_knots[0]) else 0.0
        return cls(table.feature_indices, all_knots, values, tail_slope)


@dataclass(frozen=True, eq=False)
class SparseEffect:
    """The contribution of a pair whose first input has many levels. It is 0 outside its cells.

    Attributes:
        input_indices: Two.
        knots: Of the second input. Empty if it is a category.
        first_levels: Each cell's level of the first input.
        second_entries: Each cell's level of the second input, or else its segment. Segment i
            includes knot i − 1 and ends before knot i, and the outer two are unbounded.
        intercepts: Each cell's contribution at the start of its segment.
        slopes: Each cell's, per unit of the second input.
    """

    input_indices: tuple[int, ...]
    knots: FloatArray
    first_levels: IntArray
    second_entries: IntArray
    intercepts: FloatArray
    slopes: FloatArray

    @classmethod
    def from_table(cls, table: SparseTable) -> Self:
        term, knots = table.term, table.term.second_knots
        if not len(knots):
            levels, entries = np.divmod(term.cell_indices, CELL_STRIDE)
            slopes = np.zeros(len(levels))
            return cls(table.feature_indices, knots, levels, entries, term.cell_effects, slopes)
        cells = np.union1d(term.cell_indices, term.cell_indices + 1)  # both sides of each knot
        levels, segments = np.divmod(cells, CELL_STRIDE)
        starts, stops = knots[(segments - 1).clip(0)], knots[segments.clip(max=len(knots) - 1)]
        intercepts, ends = (term.evaluate_basis([levels * 1.0, x])[0] for x in (starts, stops))
        slopes = (ends - intercepts) / np.where(stops > starts, stops - starts, 1)
        return cls(table.feature_indices, knots, levels, segments, intercepts, slopes)


type Effect = DenseEffect | SparseEffect


def build_effects(lookup: LookupModel, features: Sequence[Feature]) -> list[Effect]:
    """Return one effect for each of the tables, in their order."""
    effects: list[Effect] = []
    for table in lookup.tables:
        match table:
            case LookupTable():
                effects.append(DenseEffect.from_table(table, features))
            case SparseTable():
                effects.append(SparseEffect.from_table(table))
            case _:
                raise TypeError(f"There is no export of a {type(table).__name__}.")
    return effects
