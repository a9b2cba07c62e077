"""The boosted term: gradient-boosted trees, mixed with the additive model.

    logit = intercept + additive_weight · (the sum of the additive terms) + Σ trees

Evaluating it needs no LightGBM.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from logitflow.model import kernels
from logitflow.model.features import Feature
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.parallel import map_in_threads, split_into_chunks

LEAF = -1  # in place of a feature index

_ROWS_PER_CHUNK = 1024


@dataclass(frozen=True)
class TreeOutput:
    logits: FloatArray  # the sum of the trees
    variances: FloatArray  # of that sum, by the jackknife over the boosters
    contributions: FloatArray  # shape (row_count, feature_count); they sum to logits − baseline


@dataclass(frozen=True, eq=False)
class Forest:
    """The trees of several boosters, each fitted without one fold. Most arrays are by node.

    Attributes:
        root_indices: Each tree's first node.
        booster_indices: Each tree's booster.
        feature_indices: The feature of a node's split, or `LEAF`.
        thresholds: A number up to it goes left.
        level_start_indices: With one more entry. A category goes left if its level is among the
            node's range of `left_level_indices`, which is sorted, and empty for a number.
        left_level_indices: See `level_start_indices`.
        left_indices: The left child. The right one follows it.
        is_missing_left: Whether a missing or special value goes left.
        left_fractions: Of the node's training weight. An unknown feature goes both ways.
        values: A leaf's logit, or the mean of the leaves below.
    """

    root_indices: IntArray
    booster_indices: IntArray
    feature_indices: IntArray
    thresholds: FloatArray
    level_start_indices: IntArray
    left_level_indices: IntArray
    left_indices: IntArray
    is_missing_left: BoolArray
    left_fractions: FloatArray
    values: FloatArray

    @property
    def baseline(self) -> float:
        return float(self.values[self.root_indices].sum())

    def evaluate(
        self, X: FloatArray, features: Sequence[Feature], unknown_mask: BoolArray | None = None
    ) -> TreeOutput:
        """Credit each change of the mean along a row's path to the feature of that split."""
        inputs = mask_tree_inputs(X, features)
        is_unknown = np.zeros(X.shape, bool) if unknown_mask is None else unknown_mask.copy("C")
        booster_count = int(self.booster_indices[-1]) + 1
        booster_logits, contributions = np.zeros((len(X), booster_count)), np.zeros(X.shape)

        def evaluate_chunk(rows: slice) -> None:
            kernels.traverse_trees(
                inputs[rows],
                is_unknown[rows],
                (self.root_indices, self.booster_indices, self.feature_indices, self.left_indices),
                (self.thresholds, self.left_fractions, self.values),
                (self.level_start_indices, self.left_level_indices),
                self.is_missing_left,
                booster_logits[rows],
                contributions[rows],
            )

        chunks = split_into_chunks(len(X), _ROWS_PER_CHUNK)
        map_in_threads(evaluate_chunk, chunks, len(X) * len(self.root_indices))
        variances = (booster_count * booster_logits).var(axis=1) * (booster_count - 1)
        return TreeOutput(booster_logits.sum(axis=1), variances, contributions)


@dataclass(frozen=True, eq=False)
class BoostedTerm:
    """What boosting adds to the additive model's logit.

    Attributes:
        forest: The trees.
        additive_weight: The additive terms' weight in the mixture. It is never negative.
        intercept: Added to the model's.
        variance_fraction: The variance of this term over that of the logit, on held-out rows.
    """

    forest: Forest
    additive_weight: float
    intercept: float
    variance_fraction: float

    def compute_logits(self, additive_sums: FloatArray, output: TreeOutput) -> FloatArray:
        return (self.additive_weight - 1) * additive_sums + output.logits + self.intercept

    def reindex(self, new_indices: IntArray) -> Self:
        """Return the term for a matrix in which feature i is the column `new_indices[i]`."""
        feature_indices = np.append(new_indices, LEAF)[self.forest.feature_indices]
        return replace(self, forest=replace(self.forest, feature_indices=feature_indices))


def mask_tree_inputs(X: FloatArray, features: Sequence[Feature]) -> FloatArray:
    """Return a C-ordered copy, with NaN for each special value, which has no place in an order."""
    inputs = X.copy("C")
    for index, feature in enumerate(features):
        if feature.special_values:
            inputs[:, index] = feature.mask_special_values(inputs[:, index])
    return inputs
