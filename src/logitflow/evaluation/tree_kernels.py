"""The loops of histogram gradient boosting with leaf-wise growth (Ke et al., 2017).

`bins` is C-ordered, with shape (row_count, column_count). Bin 0 holds the missing values. A
histogram has shape (column_count, bin_count, 2): the sums of the gradients and of the Hessians.
"""

import math

import numpy as np
from numpy.typing import NDArray

from logitflow.model.compilation import compile_kernel
from logitflow.stats.arrays import FloatArray, IntArray

type BinMatrix = NDArray[np.uint8]

# A node's fields. Its rows are `row_indices[start:stop]`, and its right child follows its left.
_START, _STOP, _LEFT_CHILD, _COLUMN, _THRESHOLD, _IS_MISSING_LEFT, _HISTOGRAM = range(7)
_GAIN, _VALUE = range(2)
_MIN_LEAF_ROW_COUNT = 20
_L2_PENALTY = 1.0


@compile_kernel
def grow_tree(
    bins: BinMatrix,
    bin_counts: IntArray,
    column_indices: IntArray,
    row_indices: IntArray,
    derivatives: FloatArray,
    histograms: FloatArray,
    nodes: IntArray,
    statistics: FloatArray,
) -> None:
    """Fill `nodes` and `statistics` with a tree that has up to one leaf for each of `histograms`.

    It uses only `column_indices` and `row_indices`, and reorders the latter.
    """
    nodes[0, _START], nodes[0, _STOP], nodes[0, _HISTOGRAM] = 0, len(row_indices), 0
    node_count, smaller, larger = 1, 0, -1
    while True:
        # Only the smaller child is summed. The larger one's histogram is the rest of the parent's.
        histogram = histograms[nodes[smaller, _HISTOGRAM]]
        rows = row_indices[nodes[smaller, _START] : nodes[smaller, _STOP]]
        _fill_histogram(bins, bin_counts, column_indices, rows, derivatives, histogram)
        if larger >= 0:
            parent_histogram = histograms[nodes[larger, _HISTOGRAM]]
            for k, column in enumerate(column_indices):
                for b in range(bin_counts[column]):
                    parent_histogram[k, b, 0] -= histogram[k, b, 0]
                    parent_histogram[k, b, 1] -= histogram[k, b, 1]
        for node in range(max(node_count - 2, 0), node_count):
            histogram = histograms[nodes[node, _HISTOGRAM]]
            _find_split(histogram, bin_counts, column_indices, nodes[node], statistics[node])

        parent = 0
        for node in range(node_count):
            if statistics[node, _GAIN] > statistics[parent, _GAIN]:
                parent = node
        leaf_count = (node_count + 1) // 2
        if leaf_count == len(histograms) or not statistics[parent, _GAIN] > 0:
            return
        start = middle = nodes[parent, _START]
        stop = nodes[parent, _STOP]
        for position in range(start, stop):  # Lomuto's partition, without a branch
            row = row_indices[position]
            row_indices[position], row_indices[middle] = row_indices[middle], row
            middle += _is_left(bins, row, nodes, parent)
        left, right = node_count, node_count + 1
        nodes[left, _START], nodes[left, _STOP] = start, middle
        nodes[right, _START], nodes[right, _STOP] = middle, stop
        smaller, larger = (left, right) if middle - start < stop - middle else (right, left)
        nodes[smaller, _HISTOGRAM] = leaf_count
        nodes[larger, _HISTOGRAM] = nodes[parent, _HISTOGRAM]
        nodes[parent, _LEFT_CHILD], statistics[parent, _GAIN] = left, 0.0
        node_count += 2


@compile_kernel
def add_tree(
    bins: BinMatrix,
    nodes: IntArray,
    statistics: FloatArray,
    learning_rate: float,
    y: FloatArray,
    sample_weight: FloatArray,
    train_count: int,
    logits: FloatArray,
    derivatives: FloatArray,
) -> float:
    """Add a tree to `logits`, and update the `derivatives` of the first `train_count` rows.

    Return the summed log loss of the other rows that `y` has a label for.
    """
    validation_loss = 0.0
    for row in range(len(bins)):
        node = 0
        while nodes[node, _LEFT_CHILD]:
            node = nodes[node, _LEFT_CHILD] + 1 - _is_left(bins, row, nodes, node)
        logits[row] += learning_rate * statistics[node, _VALUE]
        if row < train_count:
            probability = 1 / (1 + math.exp(-logits[row]))
            derivatives[row, 0] = sample_weight[row] * (probability - y[row])
            derivatives[row, 1] = sample_weight[row] * probability * (1 - probability)
        elif row < len(y):
            negative_margin = (1 - 2 * y[row]) * logits[row]
            validation_loss += sample_weight[row] * math.log1p(math.exp(negative_margin))
    return validation_loss


@compile_kernel
def _is_left(bins: BinMatrix, row: int, nodes: IntArray, node: int) -> int:
    bin_index = bins[row, nodes[node, _COLUMN]]
    is_below = bin_index <= nodes[node, _THRESHOLD]
    return int(is_below & ((bin_index > 0) | (nodes[node, _IS_MISSING_LEFT] > 0)))


@compile_kernel
def _fill_histogram(
    bins: BinMatrix,
    bin_counts: IntArray,
    column_indices: IntArray,
    row_indices: IntArray,
    derivatives: FloatArray,
    histogram: FloatArray,
) -> None:
    for k, column in enumerate(column_indices):
        for b in range(bin_counts[column]):
            histogram[k, b, 0] = histogram[k, b, 1] = 0.0
    for row in row_indices:
        gradient, hessian = derivatives[row, 0], derivatives[row, 1]
        for k in range(len(column_indices)):
            b = bins[np.uintp(row), np.uintp(column_indices[k])]  # unsigned needs no wraparound
            histogram[k, b, 0] += gradient
            histogram[k, b, 1] += hessian


@compile_kernel
def _find_split(
    histogram: FloatArray,
    bin_counts: IntArray,
    column_indices: IntArray,
    node: IntArray,
    statistics: FloatArray,
) -> None:
    """Make `node` a leaf, and record its Newton step and its best split."""
    gradient = hessian = 0.0
    for b in range(bin_counts[column_indices[0]]):
        gradient += histogram[0, b, 0]
        hessian += histogram[0, b, 1]
    node[_LEFT_CHILD] = 0
    statistics[_VALUE], statistics[_GAIN] = -gradient / (hessian + _L2_PENALTY), 0.0
    row_count = node[_STOP] - node[_START]
    if row_count < 2 * _MIN_LEAF_ROW_COUNT:
        return
    min_hessian = hessian * _MIN_LEAF_ROW_COUNT / row_count  # it stands in for a row count
    best_score = leaf_score = gradient**2 / (hessian + _L2_PENALTY)
    for k, column in enumerate(column_indices):
        for is_missing_left in range(2 if histogram[k, 0, 1] > 1e-9 else 1):
            left_gradient = left_hessian = 0.0
            for b in range(1 - is_missing_left, bin_counts[column]):
                left_gradient += histogram[k, b, 0]
                left_hessian += histogram[k, b, 1]
                if hessian - left_hessian < min_hessian:
                    break
                if left_hessian < min_hessian:
                    continue
                score = left_gradient**2 / (left_hessian + _L2_PENALTY)
                score += (gradient - left_gradient) ** 2 / (hessian - left_hessian + _L2_PENALTY)
                if score > best_score:
                    best_score = score
                    node[_COLUMN], node[_THRESHOLD] = column, b
                    node[_IS_MISSING_LEFT] = is_missing_left
    statistics[_GAIN] = best_score - leaf_score
