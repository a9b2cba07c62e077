"""The candidate random effects, and screening them on the working residuals.

A block partitions the rows into cells. Each cell has an effect, drawn from one normal prior.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from logitflow.model.features import Feature
from logitflow.model.kernels import CELL_STRIDE
from logitflow.model.search.knots import choose_knots, find_common_values
from logitflow.model.search.screening import compute_gains
from logitflow.model.terms import locate_values
from logitflow.model.training import TrainingRows
from logitflow.stats.arrays import FloatArray, IntArray

NO_CELL = -1

_PRIOR_VARIANCE_GRID: FloatArray = 4.0 ** np.arange(-4.0, 2)


@dataclass(frozen=True, eq=False)
class BlockAxis:
    """One feature of a block. A row is at its level, or else at the nearest of `knots`."""

    index: int
    feature: Feature
    knots: FloatArray  # empty for a category

    @classmethod
    def from_rows(
        cls, index: int, feature: Feature, rows: TrainingRows, max_knot_count: int
    ) -> Self:
        if feature.kind == "category":
            return cls(index, feature, np.empty(0))
        values = feature.mask_special_values(rows.get_values(index))
        knots = choose_knots(values, rows.support_counts, rows.groups, max_knot_count)
        return cls(index, feature, knots)

    def add_common_values(self, rows: TrainingRows, max_count: int) -> Self:
        """Make each value that recurs a knot, since round amounts often behave like codes."""
        values = self.feature.mask_special_values(rows.get_values(self.index))
        common_values = find_common_values(values, rows.support_counts, rows.groups, max_count)
        return replace(self, knots=np.union1d(self.knots, common_values))

    def locate_rows(self, rows: TrainingRows) -> FloatArray:
        """Return each row's level or knot index, or NaN."""
        values = self.feature.mask_special_values(rows.get_values(self.index))
        if not len(self.knots):
            return values
        return np.where(np.isnan(values), np.nan, np.rint(locate_values(values, self.knots)))


type Block = tuple[BlockAxis, ...]  # of one or two features


@dataclass(frozen=True)
class Cells:
    """The cells of a block that have rows."""

    keys: IntArray  # sorted: a level or knot index or, for a pair, as in `CellEffectTerm`
    row_cells: IntArray  # each row's index into `keys`, or NO_CELL

    @classmethod
    def from_block(cls, block: Block, rows: TrainingRows) -> Self:
        row_keys = block[0].locate_rows(rows)
        if len(block) == 2:
            row_keys = row_keys * CELL_STRIDE + block[1].locate_rows(rows)
        present_mask, row_cells = ~np.isnan(row_keys), np.full(len(row_keys), NO_CELL, np.int32)
        keys, row_cells[present_mask] = np.unique(row_keys[present_mask], return_inverse=True)
        return cls(keys.astype(np.int64), row_cells)

    def count_groups(self, groups: IntArray | None) -> IntArray:
        """Return the number of groups, or else of rows, in each cell."""
        present_mask = self.row_cells != NO_CELL
        row_cells = self.row_cells[present_mask].astype(np.intp)
        if groups is not None:
            row_cells = np.unique(groups[present_mask] * len(self.keys) + row_cells) % len(
                self.keys
            )
        return np.bincount(row_cells)

    def spread_values(self, cell_values: FloatArray) -> FloatArray:
        """Return the value of each row's cell, or 0 if it has none."""
        return np.append(cell_values, 0.0)[self.row_cells]


@dataclass(frozen=True)
class BlockScore:
    gain: float  # in log marginal likelihood
    prior_variance: float  # at which the gain is largest


def score_cells(
    cells: Cells,
    residuals: FloatArray,
    groups: IntArray | None,
    fitted_variances: FloatArray | float = 0.0,
) -> BlockScore:
    """Score a block by how well the residuals of different groups agree within its cells.

    Only products of two groups' residuals count, so a cell gains nothing from a single group.

    Args:
        cells: The block's.
        residuals: Shape (2, row_count): each row's gradient and Hessian weight.
        groups: Each row's group index.
        fitted_variances: Each row's posterior variance of the fitted effects that its whole cell
            shares. Fitting those made the cell's residuals negatively correlated.
    """
    present_mask = cells.row_cells != NO_CELL
    part_cells = cells.row_cells[present_mask].astype(np.intp)
    columns = [*residuals, residuals[1] * np.sqrt(fitted_variances)]
    columns = [column[present_mask] for column in columns]
    if groups is not None:  # a part is the rows of one group in one cell
        group_count = int(groups.max()) + 1
        keys, parts = np.unique(
            part_cells * group_count + groups[present_mask], return_inverse=True
        )
        part_cells, columns = keys // group_count, [np.bincount(parts, c) for c in columns]
    # Copies of a row, and its weight, add no evidence that different rows agree.
    dispersion = max(float(columns[0] @ columns[0] / (columns[1].sum() + 1e-300)), 1.0)
    gradients, hessian_weights, loadings = (column / dispersion for column in columns)
    is_shared = np.bincount(part_cells) > 1
    information = np.bincount(part_cells, hessian_weights)[is_shared].astype(float)
    cross_products = sum(
        (np.bincount(part_cells, values) ** 2 - np.bincount(part_cells, values**2))[is_shared]
        for values in (gradients, loadings)
    )
    variances = _PRIOR_VARIANCE_GRID[:, None]
    gains = compute_gains(np.sqrt(information), information, _PRIOR_VARIANCE_GRID)
    gains = (gains + cross_products * variances / (1 + variances * information) / 2).sum(axis=1)
    return BlockScore(float(gains.max()), float(_PRIOR_VARIANCE_GRID[gains.argmax()]))
