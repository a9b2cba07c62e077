"""Gradient-boosted trees that only predict held-out rows. No model is kept.

LightGBM needs a system library, and importing scikit-learn's trees takes a fifth of a small run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import logit
lazy from logitflow.evaluation.tree_kernels import add_tree, grow_tree

FOLD_COUNT = 5  # for early stopping and for target encoding
MAX_COLUMNS_PER_TREE = 64

_MIN_BIN_COUNT, _MAX_BIN_COUNT, _ROWS_PER_BIN = 16, 254, 40
_MAX_IN_SAMPLE_LEVEL_COUNT = 32  # a category with more levels is encoded out of fold
_PRIOR_ROW_COUNT = 10  # shrinks a level's event rate toward the overall one
_ROW_FRACTION, _COLUMN_FRACTION = 0.8, 0.7
_MAX_TREE_COUNT, _EARLY_STOPPING_TREE_COUNT = 500, 20
_LARGE_ROW_COUNT = 10_000  # from here, trees are larger, and half a fold suffices to stop early


@dataclass(frozen=True)
class BinnedTable:
    """The input of the trees. A category is encoded for each fit, since that needs the labels."""

    number_bins: Sequence[NDArray[np.uint8]]
    categories: Sequence[IntArray]  # level indices from 0; being missing is a level
    y: FloatArray
    sample_weight: FloatArray
    groups: IntArray

    @classmethod
    def from_columns(
        cls,
        columns: Sequence[FloatArray],
        category_mask: Sequence[bool] | BoolArray,
        y: FloatArray,
        sample_weight: FloatArray | None,
        groups: IntArray,
    ) -> Self:
        number_bins, categories = [], []
        for values, is_category in zip(columns, category_mask, strict=True):
            if not is_category:
                number_bins.append(_assign_bins(values))
                continue
            _, levels, row_counts = np.unique(values, return_inverse=True, return_counts=True)
            categories.append(levels)
            if len(row_counts) > _MAX_IN_SAMPLE_LEVEL_COUNT:
                number_bins.append(_assign_bins(row_counts[levels].astype(float)))
        weights = np.ones(len(y)) if sample_weight is None else sample_weight / sample_weight.mean()
        return cls(number_bins, categories, y, weights, groups)


def predict_with_trees(
    table: BinnedTable, train_indices: IntArray, test_indices: IntArray, fold_index: int, seed: int
) -> FloatArray:
    """Return the test rows' logits, from trees stopped early on one fold of the training rows."""
    rng = np.random.default_rng(seed)
    half_folds = _rank_groups(table, train_indices, rng) % (2 * FOLD_COUNT)
    folds, is_large = half_folds % FOLD_COUNT, len(train_indices) >= _LARGE_ROW_COUNT
    is_validation = (half_folds if is_large else folds) == fold_index
    order = np.argsort(is_validation, kind="stable")
    train_indices, folds = train_indices[order], folds[order]

    y, weights = table.y[train_indices], table.sample_weight[train_indices]
    row_indices = np.append(train_indices, test_indices)
    columns = [bins[row_indices] for bins in table.number_bins]
    for levels in table.categories:
        columns.append(_assign_bins(_encode_levels(levels[row_indices], y, weights, folds)))
    return _boost_trees(
        np.column_stack(columns),
        y,
        weights,
        train_count=int(np.count_nonzero(~is_validation)),
        leaf_count=31 if is_large else 15,
        learning_rate=0.08 if is_large else 0.06,
        rng=rng.spawn(FOLD_COUNT)[fold_index],
    )


def _boost_trees(
    bins: NDArray[np.uint8],
    y: FloatArray,
    weights: FloatArray,
    *,
    train_count: int,
    leaf_count: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> FloatArray:
    """`bins` has the training, validation and test rows, in that order. `y` lacks the last."""
    bin_counts, column_count = bins.max(axis=0).astype(int) + 1, bins.shape[1]
    sampled_column_count = min(math.ceil(_COLUMN_FRACTION * column_count), MAX_COLUMNS_PER_TREE)
    histograms = np.empty((leaf_count, sampled_column_count, bin_counts.max(), 2))
    nodes, statistics = np.zeros((2 * leaf_count, 7), int), np.zeros((2 * leaf_count, 2))
    logits = np.full(len(bins), logit(_estimate_event_rate(y, weights)))
    derivatives = np.empty((train_count, 2))
    best_loss, best_tree_count, test_logits = math.inf, 0, logits[len(y) :].copy()
    for tree_count in range(_MAX_TREE_COUNT + 1):  # the first tree is one leaf, with a value of 0
        loss = add_tree(
            bins, nodes, statistics, learning_rate, y, weights, train_count, logits, derivatives
        )
        if loss < best_loss:
            best_loss, best_tree_count, test_logits = loss, tree_count, logits[len(y) :].copy()
        elif tree_count - best_tree_count >= _EARLY_STOPPING_TREE_COUNT:
            break
        columns = np.sort(rng.permutation(column_count)[:sampled_column_count])
        rows = np.flatnonzero(rng.random(train_count) < _ROW_FRACTION)
        grow_tree(bins, bin_counts, columns, rows, derivatives, histograms, nodes, statistics)
    return test_logits


def _assign_bins(values: FloatArray) -> NDArray[np.uint8]:
    """Cut at quantiles of the rows and of the distinct values, so that ties waste few bins."""
    is_missing = np.isnan(values)
    sorted_values = np.sort(values[~is_missing])
    edges = np.unique(sorted_values)
    bin_count = min(max(len(values) // _ROWS_PER_BIN, _MIN_BIN_COUNT), _MAX_BIN_COUNT)
    if len(edges) > bin_count:
        fractions = np.linspace(0, 1, bin_count // 2, endpoint=False)
        edges = np.union1d(*(v[(fractions * len(v)).astype(int)] for v in (sorted_values, edges)))
    return np.where(is_missing, 0, np.searchsorted(edges, values, "right")).astype(np.uint8)


def _rank_groups(table: BinnedTable, row_indices: IntArray, rng: np.random.Generator) -> IntArray:
    """Return the rank of each row's group by its event count. Its remainders are stratified."""
    groups = np.unique(table.groups[row_indices], return_inverse=True)[1]
    event_counts = np.bincount(groups, table.y[row_indices])
    return np.argsort(np.argsort(event_counts + rng.random(len(event_counts))))[groups]


def _encode_levels(
    levels: IntArray, y: FloatArray, weights: FloatArray, folds: IntArray
) -> FloatArray:
    """Return the shrunken event rate of each row's level, from the first `len(y)` rows."""
    level_count, train_levels = int(levels.max()) + 1, levels[: len(y)]
    residuals = weights * (y - _estimate_event_rate(y, weights))
    cells, shape = folds * level_count + train_levels, (FOLD_COUNT, level_count)
    sums, totals = (
        np.bincount(cells, values, math.prod(shape)).reshape(shape)
        for values in (residuals, weights)
    )
    encoded = (sums.sum(axis=0) / (totals.sum(axis=0) + _PRIOR_ROW_COUNT))[levels]
    if level_count > _MAX_IN_SAMPLE_LEVEL_COUNT:
        out_of_fold = (sums.sum(axis=0) - sums) / (totals.sum(axis=0) - totals + _PRIOR_ROW_COUNT)
        encoded[: len(y)] = out_of_fold[folds, train_levels]
    return encoded


def _estimate_event_rate(y: FloatArray, weights: FloatArray) -> float:
    return float((y @ weights + 0.5) / (weights.sum() + 1))
