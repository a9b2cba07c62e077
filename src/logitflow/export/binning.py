"""Dividing each input into a scorecard's bins, and averaging the effects over them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self

import numpy as np

from logitflow.export.description import Input
from logitflow.export.effects import DenseEffect
from logitflow.export.levels import UNSCORED, LevelInput
from logitflow.export.numbers import MAX_VALUE, NumberInput
from logitflow.export.rows import estimate_quantiles, has_integer_values
from logitflow.model.terms import convert_to_level_indices
from logitflow.schemas.learned_levels import NEW_LEVEL
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.profile import Distribution
from logitflow.text import format_number

_SAMPLE_PROBABILITIES = (np.arange(1000) + 0.5) / 1000
_CANDIDATE_PROBABILITIES = np.r_[0, 0.005, 0.01, np.linspace(0.025, 0.975, 39), 0.99, 0.995, 1]
_MAX_STEP_WIDTH_RATIO = 0.25  # to the narrower of the two adjacent segments


@dataclass(frozen=True)
class Bin:
    """One line of a scorecard.

    Attributes:
        kind: What it holds.
        label: For a reader. A level's is its name.
        entry: Its index in the tables of points, or `UNSCORED`.
        lower: The least value of an interval, or a special value.
        upper: The end of an interval, which it excludes.
    """

    kind: Literal["interval", "special", "level", "other", "missing"]
    label: str
    entry: int
    lower: float | None = None
    upper: float | None = None


@dataclass(frozen=True, eq=False)
class Binning:
    """The bins of one input.

    Attributes:
        input: Its rules.
        cuts: Of a number, where each interval but the first starts.
        sample: Of a number, sorted ordinary values with about its training distribution.
    """

    input: Input
    cuts: FloatArray
    sample: FloatArray

    @classmethod
    def from_effects(
        cls,
        input_: Input,
        distribution: Distribution,
        effects: Sequence[tuple[DenseEffect, int]],
        max_bin_count: int,
        tolerance: float,
    ) -> Self:
        """Choose the intervals with the least squared error in `effects`.

        Args:
            input_: The input to divide.
            distribution: Its values in training.
            effects: Each effect that has the input, with the input's dimension in it.
            max_bin_count: The most intervals.
            tolerance: The root mean square error, in logits, that is not worth more intervals.
        """
        if isinstance(input_, LevelInput) or not distribution.edges:
            return cls(input_, np.empty(0), np.zeros(1))
        edges = np.array(distribution.edges)
        knots = np.concatenate([effect.knots[dimension] for effect, dimension in effects])
        knots = np.unique(knots.clip(edges[0], edges[-1]))
        knots = knots.round() if has_integer_values(distribution) else knots
        sample = _estimate_values(distribution, _SAMPLE_PROBABILITIES, knots)
        boundaries = _estimate_values(distribution, _CANDIDATE_PROBABILITIES, knots)
        gaps = pairwise(np.unique(boundaries).tolist())
        candidates = np.array([_find_roundest_number(low, high) for low, high in gaps])

        curves = []
        for effect, dimension in effects:
            table = np.moveaxis(effect.values, dimension, 0).reshape(
                effect.values.shape[dimension], -1
            )
            values = _interpolate_table(table, effect.knots[dimension], effect.tail_slope, sample)
            curves.append(values / math.sqrt(table.shape[1]))
        starts, first_indices = np.unique(np.searchsorted(sample, candidates), return_index=True)
        is_inner = (starts > 0) & (starts < len(sample))
        chosen = _partition_curves(np.hstack(curves), starts[is_inner], max_bin_count, tolerance)
        return cls(input_, candidates[first_indices[is_inner]][chosen], sample)

    def list_bins(self) -> list[Bin]:
        input_ = self.input
        if isinstance(input_, LevelInput):
            named_values = zip(input_.level_names, input_.level_values.tolist(), strict=True)
            return [
                *(Bin("level", name, value) for name, value in named_values if name != NEW_LEVEL),
                Bin("other", "any other level", input_.new_level_value),
                Bin("missing", "missing", input_.null_value),
            ]
        bins = _list_intervals(input_, self.cuts.tolist())
        missing_entry = len(bins)
        for entry, value in enumerate(input_.special_values, missing_entry + 1):
            bins.append(Bin("special", f"code {format_number(value, 15)}", entry, float(value)))
        return [
            *bins,
            Bin("missing", "missing", missing_entry if input_.is_missing_scored else UNSCORED),
        ]

    def locate_values(self, values: FloatArray) -> IntArray:
        """Return the entry of each value of the model's `X`."""
        if isinstance(self.input, LevelInput):
            return convert_to_level_indices(values, self.input.missing_code)
        entries = np.searchsorted(self.cuts, values, "right")
        entries[np.isnan(values)] = len(self.cuts) + 1
        for entry, value in enumerate(self.input.special_values, len(self.cuts) + 2):
            entries[values == value] = entry
        return entries

    def average_table(self, table: FloatArray, knots: FloatArray, tail_slope: float) -> FloatArray:
        """Replace the knots along the first dimension of `table` by the intervals' means."""
        if isinstance(self.input, LevelInput):
            return table
        rows = table.reshape(len(table), -1)
        values = _interpolate_table(rows, knots, tail_slope, self.sample)
        parts = np.split(values, np.searchsorted(self.sample, self.cuts))
        means = np.vstack([*(part.mean(axis=0) for part in parts), rows[len(knots) :]])
        return means.reshape(-1, *table.shape[1:])


def _estimate_values(
    distribution: Distribution, probabilities: FloatArray, knots: FloatArray
) -> FloatArray:
    """Return the sorted `knots` and quantiles. A quantile inside a step moves to its nearer end.

    A step rises between two close knots, which are often adjacent training values. The histogram
    is too coarse to show that gap, and values inside it would give the step a bin of its own.
    """
    values, widths = estimate_quantiles(distribution, probabilities), np.diff(knots)
    is_step = widths[1:-1] < _MAX_STEP_WIDTH_RATIO * np.minimum(widths[:-2], widths[2:])
    for index in np.flatnonzero(is_step):
        lower, upper = knots[index + 1 : index + 3]
        is_inside = (values > lower) & (values < upper)
        values[is_inside] = np.where(values[is_inside] < (lower + upper) / 2, lower, upper)
    return np.sort(np.r_[values, knots])


def _list_intervals(input_: NumberInput, cuts: list[float]) -> list[Bin]:
    """The outer two end at the valid range, whose upper end is included."""
    bins = []
    low, high = input_.valid_ranges[0][0], input_.valid_ranges[-1][1]
    for entry, (lower, upper) in enumerate(pairwise([None, *cuts, None])):
        start = lower if lower is not None else (low if low > -MAX_VALUE else None)
        end = upper if upper is not None else (high if high < MAX_VALUE else None)
        start_text, end_text = (None if v is None else f"{v:.15g}" for v in (start, end))
        comparison = "≤" if upper is None else "<"
        if start_text and end_text:
            label = f"{start_text} ≤ x {comparison} {end_text}"
        elif start_text or end_text:
            label = f"x ≥ {start_text}" if start_text else f"x {comparison} {end_text}"
        else:
            label = "any number"
        bins.append(Bin("interval", label.replace("-", "−"), entry, lower, upper))
    return bins


def _interpolate_table(
    table: FloatArray, knots: FloatArray, tail_slope: float, values: FloatArray
) -> FloatArray:
    """Return shape (len(values), column_count). The first rows of `table` are at `knots`."""
    columns = [np.interp(values, knots, column) for column in table[: len(knots)].T]
    excesses = values - values.clip(knots[0], knots[-1])
    return np.column_stack(columns) + tail_slope * excesses[:, None]


def _find_roundest_number(low: float, high: float) -> float:
    """Return the number with the fewest digits that is above `low`, and at most `high`."""
    if low < 0 <= high:
        return 0.0
    for decimal_count in range(-math.ceil(math.log10(max(abs(low), abs(high)))), 15):
        for value in (round((low + high) / 2, decimal_count), round(high, decimal_count)):
            if low < value <= high:
                return value
    return high


def _partition_curves(
    curves: FloatArray, starts: IntArray, max_bin_count: int, tolerance: float
) -> list[int]:
    """Return the indices into `starts` at which to cut the rows of `curves`.

    Dynamic programming minimizes the squared distance of the rows from their bins' means.
    """
    positions = np.r_[0, starts, len(curves)]
    sums = np.vstack([np.zeros(curves.shape[1]), (curves - curves.mean(axis=0)).cumsum(axis=0)])
    products = sums[positions] @ sums[positions].T
    squared_sums = products.diagonal() + products.diagonal()[:, None] - 2 * products
    sizes = positions - positions[:, None]
    gains = np.where(sizes > 0, squared_sums / sizes.clip(1), -np.inf) / len(curves)

    totals, predecessors = [gains[0]], []  # by bin count, and then by the last bin's end
    for _ in range(min(max_bin_count, len(positions) - 1) - 1):
        options = totals[-1][:, None] + gains
        predecessors.append(options.argmax(axis=0))
        totals.append(options.max(axis=0))
    shortfalls = totals[-1][-1] - np.array([total[-1] for total in totals])
    cut_count = int(np.argmax(shortfalls <= tolerance**2))
    indices, end = [], len(positions) - 1
    for previous in reversed(predecessors[:cut_count]):
        end = int(previous[end])
        indices.append(end - 1)
    return indices[::-1]
