"""Split plans: the rows that each fit trains on, and the rows that it is tested on."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from logitflow.errors import DataError
from logitflow.schemas.limits import MIN_GROUP_COUNT
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray

_FOLD_COUNT, _REPEAT_COUNT = MIN_GROUP_COUNT, 2


@dataclass(frozen=True)
class Split:
    # Masks take an eighth of the memory of indices.
    train_mask: BoolArray
    test_mask: BoolArray

    @property
    def train_indices(self) -> IntArray:
        return np.flatnonzero(self.train_mask)

    @property
    def test_indices(self) -> IntArray:
        return np.flatnonzero(self.test_mask)


@dataclass(frozen=True)
class Period:
    """A split that trains on the past, and tests on one period."""

    name: str
    unit: str  # such as "month"
    split: Split


@dataclass(frozen=True)
class SplitPlan:
    """A row may be tested in several splits, in one, or in none."""

    splits: list[Split]
    row_mask: BoolArray  # the rows that the final fit trains on
    name: str  # completes "the mean over …"
    method: str  # for the model card
    bit_generator: np.random.PCG64  # in its state after the splits were drawn
    forward_periods: Sequence[Period] = ()  # for the served model alone

    @property
    def splits_with_final(self) -> list[Split]:
        """The splits, and then that of the final fit, which has no test rows."""
        return [*self.splits, Split(self.row_mask, np.zeros_like(self.row_mask))]

    def subsample(self, y: FloatArray, row_count: int) -> Self:
        """Restrict the splits to about `row_count` rows, stratified by label and test folds."""
        if len(y) <= row_count:
            return self
        strata = np.zeros(len(y), dtype=np.int64)
        for mask in (*(~split.test_mask for split in self.splits), y == 1):
            strata = 2 * strata + mask
        rng, kept_mask = (
            np.random.default_rng(copy(self.bit_generator)),
            np.zeros_like(self.row_mask),
        )
        for stratum in np.unique(strata):
            members = np.flatnonzero(strata == stratum)
            sample_size = max(1, round(len(members) * row_count / len(y)))
            kept_mask[rng.choice(members, sample_size, replace=False)] = True
        splits = [Split(s.train_mask & kept_mask, s.test_mask & kept_mask) for s in self.splits]
        return replace(self, splits=splits, row_mask=self.row_mask & kept_mask)


def build_random_plan(y: FloatArray, groups: IntArray, seed: int) -> SplitPlan:
    """Return repeated stratified k-fold splits, which keep each group in one fold."""
    bit_generator, splits = np.random.PCG64(seed), []
    for _ in range(_REPEAT_COUNT):
        folds = assign_folds(y, groups, np.random.default_rng(bit_generator))
        splits += [Split(folds != fold, folds == fold) for fold in range(_FOLD_COUNT)]
    return SplitPlan(
        splits=splits,
        row_mask=np.ones(len(y), dtype=bool),
        name="ten 80/20 splits",
        method="five stratified folds, twice",
        bit_generator=bit_generator,
    )


def assign_folds(y: FloatArray, groups: IntArray, rng: np.random.Generator) -> IntArray:
    """Return each row's fold, balancing the classes and keeping each group in one fold.

    scikit-learn's StratifiedGroupKFold loops over groups in Python: minutes for a million rows.
    """
    group_sizes, event_counts = np.bincount(groups), np.bincount(groups, y)
    group_folds = np.full(len(group_sizes), -1, dtype=np.int8)
    # Groups of several rows are sorted by minority count and size, and each five are permuted.
    minority_counts = event_counts if y.mean() < 0.5 else group_sizes - event_counts
    large_groups = rng.permutation(np.flatnonzero(group_sizes > 1))
    order = np.lexsort((-group_sizes[large_groups], -minority_counts[large_groups]))
    rounds = np.tile(np.arange(_FOLD_COUNT), (len(large_groups) // _FOLD_COUNT + 1, 1))
    group_folds[large_groups[order]] = rng.permuted(rounds, axis=1).ravel()[: len(large_groups)]

    # Single rows then even out each class, filling the fold with the fewest of it first.
    for label in (1, 0):
        singletons = rng.permutation(np.flatnonzero((group_sizes == 1) & (event_counts == label)))
        row_folds = group_folds[groups]
        class_counts = np.bincount(
            row_folds[(row_folds >= 0) & (y == label)], minlength=_FOLD_COUNT
        )
        fold_sizes = np.bincount(row_folds[row_folds >= 0], minlength=_FOLD_COUNT)
        # Each fold's count before its first, second, … singleton. Ties go to the smaller fold.
        priorities = (
            np.arange(len(singletons))[:, None] + class_counts + fold_sizes / (fold_sizes.max() + 1)
        )
        slots = np.argsort(priorities, axis=None, kind="stable")[: len(singletons)]
        group_folds[singletons] = slots % _FOLD_COUNT
        if len(np.unique(group_folds[groups[y == label]])) < _FOLD_COUNT:
            raise DataError(
                f"Cannot assign {len(group_sizes):,} groups to {_FOLD_COUNT} stratified folds: "
                f"class "
                f"{label} occurs in only {len(np.unique(groups[y == label])):,} groups, and not in "
                f"every fold. At least {_FOLD_COUNT} groups with both outcomes are needed; add "
                f"groups."
            )
    return group_folds[groups]
