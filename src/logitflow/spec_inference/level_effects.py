"""Telling codes from IDs and measurements, by whether their levels recur and predict."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from logitflow.data.cardinality import (
    MAX_LISTED_LEVEL_COUNT,
    MIN_RECURRING_LEVEL_COUNT,
    MIN_ROW_COUNT,
    is_high_cardinality,
)
from logitflow.data.frequencies import count_level_support
from logitflow.spec_inference.names import is_category_code_name, is_subject_name
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.level_counts import count_other_groups
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT
lazy from logitflow.model.random_effects.blocks import Cells, score_cells

_MIN_RECURRING_ROW_FRACTION = 0.3
# In log marginal likelihood. A number that only its values show to be a code needs more.
_MIN_GAIN, _MIN_UNNAMED_GAIN = 3.0, 10.0
# Of the labels in one level. Above it, a level's rows are repeated records of one case.
_MAX_LABEL_CORRELATION = 0.6
_MAX_NEIGHBOR_CORRELATION = 0.3  # of the effects of adjacent codes; a smooth curve has 1
_MAX_ROUND_FRACTION = 0.4  # of the distinct codes that are multiples of 5; chance gives 0.2
_MIN_LONG_CODE = 1000
_MAX_SCREENING_ROW_COUNT = 100_000
_SHRINKAGE_INFORMATION = 4.0  # the reciprocal of a typical variance of the level effects


@dataclass(frozen=True)
class LevelSample:
    """The rows that have a value, with their level indices, labels and groups."""

    levels: IntArray
    labels: FloatArray
    groups: IntArray | None
    support: IntArray  # each level's number of groups

    @classmethod
    def from_values(cls, values: FloatArray, labels: FloatArray, groups: IntArray | None) -> Self:
        """Number the levels in ascending order of `values`."""
        present_mask = ~np.isnan(values)
        levels = np.unique(values[present_mask], return_inverse=True)[1]
        support: IntArray = np.bincount(levels)
        if groups is not None:
            groups = groups[present_mask]
            support = count_level_support(levels, groups, len(support))
        return cls(levels, labels[present_mask], groups, support)

    @property
    def is_high_cardinality(self) -> bool:
        return is_high_cardinality(self.support, len(self.levels))

    @property
    def is_mostly_common(self) -> bool:
        return self._compute_row_fraction(MIN_SUPPORT_ROW_COUNT) >= 0.5

    def is_predictive(self, min_gain: float = _MIN_GAIN) -> bool:
        """Return True if the levels recur, and a level's other groups predict a row's label."""
        if self._compute_row_fraction(2) < _MIN_RECURRING_ROW_FRACTION or not self.labels.std():
            return False
        cells = Cells(np.arange(len(self.support)), self.levels)
        if score_cells(cells, self._compute_residuals(), self.groups).gain < min_gain:
            return False
        counts = count_other_groups(self.levels.astype(float), self.labels, self.groups)
        shared_mask = self.support[self.levels] >= 2
        rates = counts[1, shared_mask] / counts[:, shared_mask].sum(axis=0)
        labels = self.labels[shared_mask]
        covariance = np.mean((labels - labels.mean()) * rates)
        return bool(covariance < _MAX_LABEL_CORRELATION * labels.var())

    def is_unordered(self) -> bool:
        """Return True if the levels' effects differ, and those of adjacent levels are unrelated.

        It compares moment estimates of the effects' variance and their covariance at lag 1.
        """
        if not self.labels.std():
            return False
        scores, information = (np.bincount(self.levels, r) for r in self._compute_residuals())
        shrinkages = 1 / (information + _SHRINKAGE_INFORMATION)
        effects, loadings = shrinkages * scores, shrinkages * information
        variance = (effects @ effects - shrinkages @ loadings) / (loadings @ loadings)
        covariance = effects[1:] @ effects[:-1] / (loadings[1:] @ loadings[:-1])
        return bool(variance > 0 and covariance < _MAX_NEIGHBOR_CORRELATION * variance)

    def _compute_row_fraction(self, min_support: int) -> float:
        return float(np.mean(self.support[self.levels] >= min_support))

    def _compute_residuals(self) -> FloatArray:
        """Return each row's gradient and Hessian weight at the base rate."""
        gradients = self.labels - self.labels.mean()
        return np.array([gradients, np.full(len(gradients), self.labels.var())])


def are_integer_codes(
    name: str,
    values: FloatArray,
    labels: FloatArray,
    groups: IntArray | None,
    *,
    resembles_id: bool,
    max_level_count: int,
) -> bool:
    """Return True if a numeric column predicts as a category does, and not as a measurement."""
    rows = slice(None, None, len(values) // _MAX_SCREENING_ROW_COUNT + 1)
    values = values[rows]
    integers = values[~np.isnan(values)]
    if len(integers) < MIN_ROW_COUNT or (integers % 1).any() or is_subject_name(name):
        return False
    distinct_values, counts = np.unique(integers, return_counts=True)
    is_named = resembles_id or is_category_code_name(name)
    has_listed_size = len(counts) <= min(max_level_count, MAX_LISTED_LEVEL_COUNT)
    is_amount = np.mean(distinct_values % 5 == 0) > _MAX_ROUND_FRACTION
    is_amount |= distinct_values[counts.argmax()] == 0
    if len(counts) < MIN_RECURRING_LEVEL_COUNT or (is_amount and not is_named):
        return False
    sample = LevelSample.from_values(values, labels[rows], None if groups is None else groups[rows])
    if not (sample.is_high_cardinality or (has_listed_size and not resembles_id)):
        return False
    if is_named:
        # Adjacent postcodes can have similar effects. A count such as lines_of_code is short.
        are_long = np.quantile(integers, 0.05) >= _MIN_LONG_CODE
        return bool(resembles_id or are_long or sample.is_unordered()) and sample.is_predictive()
    return (
        sample.is_mostly_common
        and sample.is_unordered()
        and sample.is_predictive(_MIN_UNNAMED_GAIN)
    )
