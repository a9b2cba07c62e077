"""Fitting blocks of random effects together, and calibrating them on held-out logits.

    effect of a cell = scale · posterior mean + frequency slope · log(1 + its number of groups)

A row is scored without its effects' variances, which the common `scale` makes up for. The second
part, which only a pair has, lets an unusual combination differ from a common one.
Both are 0 for a new cell.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from logitflow.model.features import Feature
from logitflow.model.random_effects.blocks import Block, BlockAxis, Cells
from logitflow.model.random_effects.propagation import propagate_expectations
from logitflow.model.ridge import fit_ridge
from logitflow.model.training import TrainingRows
from logitflow.stats.arrays import FloatArray, IntArray

_SWEEP_COUNT = 6
_MAX_SCALE = 1.5
_FREQUENCY_SLOPE_PRIOR_SD = 0.1


@dataclass(frozen=True)
class Proposal:
    axes: Block
    prior_variance: float


@dataclass(frozen=True)
class FittedBlock:
    axes: Block
    cells: Cells
    prior_variance: float
    effects: FloatArray  # by cell
    variances: FloatArray  # of those
    new_cell_variance: float
    held_out_logits: FloatArray  # by row: its cell's effect without the row's group


@dataclass(frozen=True)
class RandomEffects:
    blocks: Sequence[FittedBlock] = ()
    held_out_logits: FloatArray | float = 0.0  # the sum of the blocks'
    frequency_logits: FloatArray | float = 0.0  # the part of that sum from the frequency slopes

    def sum_variances(self, feature_indices: Container[int], positions: IntArray) -> FloatArray:
        """Return the variance of some features' own effects, in the rows at `positions`."""
        variances = np.zeros(len(positions))
        for block in self.blocks:
            if len(block.axes) == 1 and block.axes[0].index in feature_indices:
                variances += block.cells.spread_values(block.variances)[positions]
        return variances


def fit_blocks(
    previous: RandomEffects,
    proposals: Sequence[Proposal],
    rows: TrainingRows,
    dense_logits: FloatArray,
) -> RandomEffects:
    """Fit the `previous` blocks again, together with the `proposals`."""
    all_axes = [block.axes for block in previous.blocks] + [p.axes for p in proposals]
    all_cells = [block.cells for block in previous.blocks]
    all_cells += [Cells.from_block(proposal.axes, rows) for proposal in proposals]
    variances = [block.prior_variance for block in previous.blocks]
    # Each was screened as if it alone explained the residuals.
    variances += [proposal.prior_variance / max(1, len(proposals) / 3) for proposal in proposals]
    offsets = dense_logits + previous.frequency_logits
    posteriors = propagate_expectations(all_cells, variances, rows, offsets, _SWEEP_COUNT)

    # The columns are the dense logits, the held-out means, and each block's held-out frequency.
    matrix = np.zeros((len(offsets), 2 + len(all_axes)))
    matrix[:, 0] = dense_logits
    matrix[:, 1] = np.sum([p.held_out_means for p in posteriors], axis=0, dtype=float)
    group_counts = [cells.count_groups(rows.groups) for cells in all_cells]
    for index, (axes, cells) in enumerate(zip(all_axes, all_cells, strict=True)):
        if len(axes) == 2:
            frequencies = _FREQUENCY_SLOPE_PRIOR_SD * np.log(group_counts[index])
            matrix[:, 2 + index] = cells.spread_values(frequencies)
    coefficients = fit_ridge(matrix, rows.y, None, rows.sample_weight, penalty=1.0).coefficients
    scale = float(np.clip(coefficients[1], 0, _MAX_SCALE))

    blocks = []
    for index, posterior in enumerate(posteriors):
        coefficient = coefficients[2 + index]
        frequency_effects = _FREQUENCY_SLOPE_PRIOR_SD * coefficient * np.log1p(group_counts[index])
        block = FittedBlock(
            axes=all_axes[index],
            cells=all_cells[index],
            prior_variance=posterior.prior_variance,
            effects=scale * posterior.means + frequency_effects,
            variances=scale**2 * posterior.variances,
            new_cell_variance=scale**2 * posterior.prior_variance,
            held_out_logits=scale * posterior.held_out_means + coefficient * matrix[:, 2 + index],
        )
        blocks.append(block)
    frequency_logits = matrix[:, 2:] @ coefficients[2:]
    return RandomEffects(blocks, scale * matrix[:, 1] + frequency_logits, frequency_logits)


def fit_level_effects(index: int, feature: Feature, rows: TrainingRows) -> FittedBlock:
    """Fit one high-cardinality category by itself."""
    proposal = Proposal((BlockAxis(index, feature, np.empty(0)),), 1.0)
    offsets = np.full(len(rows.y), rows.compute_base_logit())
    return fit_blocks(RandomEffects(), [proposal], rows, offsets).blocks[0]
