"""Two-sample tests of a feature's new values against its training distribution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from logitflow.schemas.columns import Column, LearnedColumn
from logitflow.stats.arrays import BoolArray, FloatArray
from logitflow.stats.profile import Distribution, count_special_values
from logitflow.stats.significance import compute_fisher_p_value, compute_two_sided_p_value
from logitflow.text import format_codes

Aspect = Literal[
    "missing",
    "location",
    "spread",
    "range",
    "level",
    "new",
    "special",
    "auc",
    "rate",
    "unknown",
    "refused",
]

_TAIL_FRACTION = 0.1
# Of a high-cardinality category. A less common level's training count is too biased by selection.
_MAX_TESTED_LEVEL_COUNT, _MIN_TESTED_LEVEL_ROW_COUNT = 20, 30


@dataclass(frozen=True)
class Shift:
    """The change in one aspect of a column, as a proportion `before` and `after`."""

    aspect: Aspect
    before: float
    after: float
    p_value: float
    level: str = ""  # or a special value

    @property
    def size(self) -> float:
        return abs(self.after - self.before)


def compute_feature_shifts(
    column: Column, baseline: Distribution, values: FloatArray, group_size: float
) -> list[Shift]:
    """Return the missing fraction's shift, then the others. `group_size` is that of `values`."""
    shifts = [compute_missing_shift(baseline, values, group_size)]
    if not baseline.present_count or np.isnan(values).all():
        return shifts
    shifts += _compute_special_shifts(baseline, values, group_size)
    if not baseline.ordinary_count:
        return shifts
    counts = baseline.count_in_bins(values)
    if not counts.any():
        return shifts
    old_counts, new_counts = _to_effective_counts(
        baseline, np.array(baseline.counts), counts, group_size
    )
    if isinstance(column, LearnedColumn):
        return [*shifts, *_compute_learned_level_shifts(column, old_counts, new_counts)]
    if column.kind != "category":
        shifts.append(compute_location_shift(old_counts, new_counts))
    if column.levels:
        return [*shifts, _compute_level_shift(list(column.levels), old_counts, new_counts)]
    upper_quantiles = old_counts.cumsum() / old_counts.sum()
    lower_quantiles = upper_quantiles - old_counts / old_counts.sum()
    tail_mask = (upper_quantiles <= _TAIL_FRACTION) | (lower_quantiles >= 1 - _TAIL_FRACTION)
    spread_shift = _compute_proportion_shift("spread", old_counts, new_counts, tail_mask)
    return [*shifts, spread_shift, _compute_range_shift(old_counts, new_counts)]


def compute_missing_shift(baseline: Distribution, values: FloatArray, group_size: float) -> Shift:
    missing_count = int(np.isnan(values).sum())
    old_counts, new_counts = _to_effective_counts(
        baseline,
        np.array([baseline.missing_count, baseline.present_count]),
        np.array([missing_count, len(values) - missing_count]),
        group_size,
    )
    return _compute_proportion_shift("missing", old_counts, new_counts, 0)


def compute_location_shift(old_counts: FloatArray, new_counts: FloatArray) -> Shift:
    """Run the Mann-Whitney U test on binned counts. `after` is P(new value > old value)."""
    m, n = float(old_counts.sum()), float(new_counts.sum())
    probability = float(new_counts @ (old_counts.cumsum() - old_counts / 2)) / (m * n)
    tie_sizes = (old_counts + new_counts).astype(float)
    tie_correction = (tie_sizes**3 - tie_sizes).sum() / ((m + n) * max(m + n - 1, 1))
    variance = (m + n + 1 - tie_correction) / (12 * m * n)
    z_score = (probability - 0.5) / math.sqrt(variance) if variance > 1e-15 else 0.0
    return Shift("location", 0.5, probability, compute_two_sided_p_value(z_score))


def _to_effective_counts(
    baseline: Distribution, old_counts: Any, new_counts: Any, new_group_size: float
) -> tuple[FloatArray, FloatArray]:
    """Divide each sample's counts by its design effect."""
    return (
        old_counts * baseline.compute_row_weight(baseline.mean_group_size),
        new_counts * baseline.compute_row_weight(new_group_size),
    )


def _compute_proportion_shift(
    aspect: Aspect, old_counts: FloatArray, new_counts: FloatArray, bins: int | BoolArray
) -> Shift:
    """Test the proportion of rows that lie in `bins`."""
    old_count, old_total = float(np.sum(old_counts[bins])), float(old_counts.sum())
    new_count, new_total = float(np.sum(new_counts[bins])), float(new_counts.sum())
    p_value = compute_fisher_p_value(*map(round, (old_count, old_total, new_count, new_total)))
    return Shift(aspect, old_count / old_total, new_count / new_total, p_value)


def _compute_special_shifts(
    baseline: Distribution, values: FloatArray, group_size: float
) -> list[Shift]:
    """Test each special value's proportion of the present values."""
    if not baseline.special_values:
        return []
    counts = count_special_values(values, baseline.special_values)
    old_counts, new_counts = _to_effective_counts(
        baseline,
        np.array([*baseline.special_counts, baseline.ordinary_count]),
        np.array([*counts, np.count_nonzero(~np.isnan(values)) - sum(counts)]),
        group_size,
    )
    shifts = []
    for index, value in enumerate(baseline.special_values):
        shift = _compute_proportion_shift("special", old_counts, new_counts, index)
        shifts.append(replace(shift, level=format_codes([value])))
    return shifts


def _compute_range_shift(old_counts: FloatArray, new_counts: FloatArray) -> Shift:
    """Test the proportion outside the training range, counting its two extremes as outside."""
    outside_mask = np.ones(len(old_counts), dtype=bool)
    outside_mask[1:-1] = False
    shift = _compute_proportion_shift("range", old_counts + outside_mask, new_counts, outside_mask)
    return replace(shift, before=float(old_counts[outside_mask].sum() / old_counts.sum()))


def _compute_learned_level_shifts(
    column: LearnedColumn, old_counts: FloatArray, new_counts: FloatArray
) -> list[Shift]:
    """Test the fraction of new levels, and the commonest levels among the known ones.

    Turnover is normal, so the null hypothesis is that half of the expected known rows remain.
    """
    learned = column.learned
    old_total, new_total = float(old_counts.sum()), float(new_counts.sum())
    before, after = learned.expected_new_fraction, float(new_counts[-1]) / new_total
    limit, p_value = (1 + before) / 2, 1.0
    if after > limit:
        counts = limit * old_total, old_total, new_counts[-1], new_total
        p_value = compute_fisher_p_value(*map(round, counts))
    shifts = [Shift("new", before, after, p_value)]
    common_count = len(learned.common_names)
    old_counts, new_counts = old_counts[:common_count], new_counts[:common_count]
    is_tested = old_counts[:_MAX_TESTED_LEVEL_COUNT] >= _MIN_TESTED_LEVEL_ROW_COUNT
    if is_tested.any() and new_counts.any():
        names = learned.common_names[: is_tested.sum()]
        shifts.append(_compute_level_shift(names, old_counts, new_counts))
    return shifts


def _compute_level_shift(
    levels: Sequence[str], old_counts: FloatArray, new_counts: FloatArray
) -> Shift:
    """Return the most significant level's shift, with the Bonferroni correction."""
    shifts = [
        replace(_compute_proportion_shift("level", old_counts, new_counts, index), level=level)
        for index, level in enumerate(levels)
    ]
    shift = min(shifts, key=lambda shift: (shift.p_value, -shift.size))
    test_count = len(shifts) if len(shifts) > 2 else 1
    return replace(shift, p_value=min(1.0, shift.p_value * test_count))
