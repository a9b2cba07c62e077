"""The loops of scoring that the model's own kernels leave: checking values, and ranking reasons."""

import math

import numpy as np

from logitflow.model.compilation import compile_kernel
from logitflow.stats.arrays import FloatArray, IntArray

NO_REASON = -1


@compile_kernel
def count_irregular_values(columns: FloatArray, limits: FloatArray, counts: IntArray) -> int:
    """Count each feature's values that are outside its `limits`, and those that are missing.

    Args:
        columns: Shape (feature_count, row_count).
        limits: Shape (feature_count, 2).
        counts: Shape (2, feature_count). The two counts are added to it.

    Returns:
        The sum of both over all features.
    """
    total = 0
    for feature in range(len(columns)):
        low, high, outside_count, missing_count = limits[feature, 0], limits[feature, 1], 0, 0
        for row in range(columns.shape[1]):
            outside_count += (columns[feature, row] < low) | (columns[feature, row] > high)
            missing_count += math.isnan(columns[feature, row])
        counts[0, feature] += outside_count
        counts[1, feature] += missing_count
        total += outside_count + missing_count
    return total


@compile_kernel
def fill_class_probabilities(logits: FloatArray, probabilities: FloatArray) -> None:
    """Write sigmoid(−logit) and sigmoid(logit) into the two columns of `probabilities`."""
    for row in range(len(logits)):
        exponential = math.exp(-abs(logits[row]))
        larger = 1 / (1 + exponential)
        probabilities[row, 0] = exponential * larger if logits[row] >= 0 else larger
        probabilities[row, 1] = larger if logits[row] >= 0 else exponential * larger


@compile_kernel
def rank_contributions(
    contributions: FloatArray, min_size: float, features: IntArray, largest: FloatArray
) -> None:
    """Find each row's largest contributions of each sign, by an insertion sort that vectorizes.

    Args:
        contributions: Shape (feature_count, row_count).
        min_size: A smaller contribution is no reason.
        features: Shape (row_count, slot_count). Its first half gets the features of the positive
            contributions, its second those of the negative ones, and the rest `NO_REASON`.
        largest: The same shape. It gets their contributions.
    """
    row_count, rank_count = contributions.shape[1], features.shape[1] // 2
    carried_sizes, carried_features = np.empty(row_count), np.empty(row_count, np.int64)
    for side in range(2):
        sign = 1 - 2 * side
        sizes = np.full((rank_count, row_count), min_size)
        indices = np.full((rank_count, row_count), NO_REASON, np.int64)
        for feature in range(len(contributions)):
            for row in range(row_count):
                carried_sizes[row], carried_features[row] = (
                    sign * contributions[feature, row],
                    feature,
                )
            for rank in range(rank_count):
                for row in range(row_count):
                    size, index = sizes[rank, row], indices[rank, row]
                    new_size, new_index = carried_sizes[row], carried_features[row]
                    is_larger = new_size > size
                    sizes[rank, row] = new_size if is_larger else size
                    indices[rank, row] = new_index if is_larger else index
                    carried_sizes[row] = size if is_larger else new_size
                    carried_features[row] = index if is_larger else new_index
        for row in range(row_count):
            for rank in range(rank_count):
                features[row, side * rank_count + rank] = indices[rank, row]
                largest[row, side * rank_count + rank] = sign * sizes[rank, row]
