"""The regions of one feature: a level, a value, a range, or being missing or present.

Rows are binned once, so that a sum over every region costs one pass over the rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from logitflow.stats.arrays import BoolArray, FloatArray
from logitflow.stats.profile import mask_ordinary_values

_EDGE_QUANTILES = np.linspace(0, 1, 13)  # of each class, so that a rare one is resolved too
_INTERIOR_RANGES_PER_BIN = 8  # effectively, since overlapping ranges are correlated


class RegionKind(Enum):
    MISSING = auto()
    PRESENT = auto()
    LEVELS = auto()
    RANGE = auto()  # a single value if its ends are equal


@dataclass(frozen=True)
class Region:
    kind: RegionKind
    levels: tuple[int, ...] = ()
    low: float = -math.inf  # both ends are included
    high: float = math.inf
    excluded_values: tuple[float, ...] = ()  # the special values, unless the region is one of them

    def contains(self, values: FloatArray) -> BoolArray:
        if self.kind is RegionKind.MISSING:
            return np.isnan(values)
        if self.kind is RegionKind.LEVELS:
            return np.isin(values, self.levels)
        is_ordinary = mask_ordinary_values(values, self.excluded_values)
        return (values >= self.low) & (values <= self.high) & is_ordinary


class RegionGrid:
    """The regions of `values`, numbered from 0: missing, present, each code, each level or range.

    A number's bins are its edges and the open intervals between them, so a frequent value such as
    a code has a bin of its own. Its ranges are all runs of bins. A declared code, one of
    `special_values`, is a region by itself, and is in no other.
    """

    def __init__(
        self,
        values: FloatArray,
        y: FloatArray,
        is_category: bool,
        special_values: Sequence[float] = (),
    ) -> None:
        self._values, self._is_category = values, is_category
        self._special_values = tuple(special_values)
        missing_mask = ~mask_ordinary_values(values, special_values)
        if is_category:
            bin_indices = np.nan_to_num(values).astype(np.intp)
        else:
            samples = [np.sort(values[(y == label) & ~missing_mask]) for label in (0, 1)]
            edges = np.unique(
                [s[round(q * (len(s) - 1))] for s in samples if len(s) for q in _EDGE_QUANTILES]
            )
            bin_indices = edges.searchsorted(values) + edges.searchsorted(values, "right")
        is_used = np.bincount(bin_indices[~missing_mask], minlength=bin_indices.max() + 1) > 0
        self.bin_count = int(is_used.sum())
        # The missing values are in one more bin, and each special value is in one after that.
        self.bin_indices = np.where(missing_mask, self.bin_count, is_used.cumsum()[bin_indices] - 1)
        special_bins = self.bin_count + 1 + np.arange(len(special_values))
        for special_bin, special_value in zip(special_bins, special_values, strict=True):
            self.bin_indices[values == special_value] = special_bin
        self._total_bin_count = self.bin_count + 1 + len(special_values)
        if is_category:
            starts = stops = np.arange(self.bin_count)
        else:
            starts, stops = np.triu_indices(self.bin_count)
        self._starts = np.append([self.bin_count, 0, *special_bins], starts)
        self._stops = np.append([self.bin_count, self.bin_count - 1, *special_bins], stops) + 1
        is_value_bin = np.append(
            is_category | (np.flatnonzero(is_used) % 2 == 1), [True] * (1 + len(special_values))
        )
        self.single_value_mask = (self._stops - self._starts == 1) & is_value_bin[self._starts]
        self.presence_mask = np.arange(len(self._starts)) < 2 + len(special_values)
        self.range_mask = ~self.presence_mask & (not is_category)

    @property
    def multiplicities(self) -> FloatArray:
        """For each region, about how many independent tests all regions of its kind amount to."""
        is_tail = (self._starts == 0) | (self._stops == self.bin_count)
        counts = (
            np.where(self.single_value_mask | is_tail, 1, _INTERIOR_RANGES_PER_BIN) * self.bin_count
        )
        return np.where(self.presence_mask, 1.0, counts)

    def sum_by_bin(self, addends: FloatArray | BoolArray) -> FloatArray:
        return np.bincount(self.bin_indices, addends, self._total_bin_count).astype(float)

    def sum_by_region(self, addends: FloatArray | BoolArray) -> FloatArray:
        """Return the sum of `addends`, of shape (row_count,), over each region's rows."""
        cumulative_sums = np.append(0, self.sum_by_bin(addends).cumsum())
        return cumulative_sums[self._stops] - cumulative_sums[self._starts]

    def mask_bins(self, index: int) -> BoolArray:
        """Return whether each bin is in the region `index`."""
        bins = np.arange(self._total_bin_count)
        return (bins >= self._starts[index]) & (bins < self._stops[index])

    def get_region(self, index: int) -> Region:
        if index == 0:
            return Region(RegionKind.MISSING)
        if index == 1:
            return Region(RegionKind.PRESENT, excluded_values=self._special_values)
        if self.presence_mask[index]:
            code = self._special_values[index - 2]
            return Region(RegionKind.RANGE, low=code, high=code)
        members = self._values[self.mask_bins(index)[self.bin_indices]]
        if self._is_category:
            return Region(RegionKind.LEVELS, (int(members[0]),))
        return Region(
            RegionKind.RANGE,
            low=float(members.min()),
            high=float(members.max()),
            excluded_values=self._special_values,
        )
