"""Fitting crossed random effects by expectation propagation (EP), in time linear in the rows.

    logit P(yᵢ = 1) = offsetᵢ + Σ_b u[cell_b(i)],    u ~ N(0, variance_b)

The posterior is approximated by an independent normal for each cell: the prior times one message
from each of its rows. Removing a group's messages leaves the prediction without that group, so EP
also gives held-out logits. Between sweeps, each block's variance takes MacKay's update.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from logitflow.model import kernels
from logitflow.model.random_effects.blocks import NO_CELL, Cells
from logitflow.model.training import TrainingRows
from logitflow.stats.arrays import FloatArray
from logitflow.stats.weighting import apply_weight

_VARIANCE_LIMITS = 1e-6, 16.0
_INITIAL_GROUP_VARIANCE = 1.0


@dataclass(frozen=True)
class BlockPosterior:
    means: FloatArray  # by cell
    variances: FloatArray
    prior_variance: float
    held_out_means: FloatArray  # by row: of its cell, without the row's group


def propagate_expectations(
    blocks: Sequence[Cells],
    prior_variances: Sequence[float],
    rows: TrainingRows,
    offsets: FloatArray,
    sweep_count: int,
) -> list[BlockPosterior]:
    """Return each block's posterior, starting from `prior_variances`."""
    columns, sizes = [block.row_cells for block in blocks], [len(block.keys) for block in blocks]
    variances, groups = np.array(prior_variances), np.arange(len(rows.y))
    if (
        rows.groups is not None
    ):  # a nuisance block, so that no other one explains what a group shares
        groups = np.unique(rows.groups, return_inverse=True)[1]
        columns, sizes = [*columns, groups], [*sizes, int(groups.max()) + 1]
        variances = np.append(variances, _INITIAL_GROUP_VARIANCE)
    starts = np.cumsum([0, *sizes[:-1]])
    cells = np.empty((len(groups), len(sizes)), np.int32)
    for index, column in enumerate(columns):
        cells[:, index] = np.where(column == NO_CELL, NO_CELL, column + starts[index])

    # The first sweep is an online update, which a table that is sorted by its label would mislead.
    group_ranks = np.random.default_rng(0).permutation(int(groups.max()) + 1)[groups]
    order = np.argsort(group_ranks, kind="stable")
    group_ends = np.bincount(group_ranks).cumsum()
    weights = apply_weight(np.ones(len(groups)), rows.sample_weight)
    sorted_inputs = cells[order], group_ends, rows.y[order], weights[order], offsets[order]

    # Natural parameters: the precision, and the precision times the mean.
    posteriors = np.column_stack([np.repeat(1 / variances, sizes), np.zeros(sum(sizes))])
    messages, held_out_means = np.zeros((*cells.shape, 2), "f"), np.zeros(cells.shape, "f")
    for sweep_index in range(sweep_count):
        kernels.update_messages(*sorted_inputs, posteriors, messages, held_out_means)
        if 0 < sweep_index < sweep_count - 1:
            precisions = posteriors[:, 0]
            squared_norms = np.add.reduceat((posteriors[:, 1] / precisions) ** 2, starts)
            degrees = np.add.reduceat(1 - np.repeat(1 / variances, sizes) / precisions, starts)
            new_variances = (squared_norms / degrees.clip(1e-9)).clip(*_VARIANCE_LIMITS)
            precisions += np.repeat(1 / new_variances - 1 / variances, sizes)
            variances = new_variances

    held_out_means[order] = held_out_means.copy()
    return [
        BlockPosterior(
            part[:, 1] / part[:, 0], 1 / part[:, 0], variances[index], held_out_means[:, index]
        )
        for index, part in enumerate(np.split(posteriors, starts[1:])[: len(blocks)])
    ]
