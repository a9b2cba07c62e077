"""Summaries of one feature that can be shared: counts and rounded bin edges, but no row's value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import compute_auc, count_minority_class
from logitflow.stats.clustering import compute_intraclass_correlation, compute_mean_group_size

# No knot, level effect or stored statistic rests on fewer rows, so none can reveal one row.
MIN_SUPPORT_ROW_COUNT = 5
FLOAT32_EPSILON = 2.0**-23  # above the relative error of a cast to float32

_MAX_SCREENING_ROWS_PER_CLASS = 20_000
_QUANTILE_BIN_COUNT = 20


@dataclass(frozen=True)
class Distribution:
    """A histogram of the ordinary values: those that are neither missing nor special.

    Attributes:
        missing_count: The number of missing values.
        counts: By level or, for a number, below the first edge, at it, up to the next, and so on.
        edges: Rounded quantiles. The outer two enclose all values but outliers. Empty for levels.
        mean: Of a number.
        sd: Of a number.
        intraclass_correlation: Of the ranks, or of being missing or special, within groups.
        mean_group_size: The size of the average row's group.
        special_values: A number's codes.
        special_counts: For each of `special_values`.
    """

    missing_count: int
    counts: list[int]
    edges: list[float] = field(default_factory=list)
    mean: float = 0.0
    sd: float = 0.0
    intraclass_correlation: float = 0.0
    mean_group_size: float = 1.0
    special_values: list[float] = field(default_factory=list)
    special_counts: list[int] = field(default_factory=list)

    @property
    def ordinary_count(self) -> int:
        return sum(self.counts)

    @property
    def present_count(self) -> int:
        return self.ordinary_count + sum(self.special_counts)

    @property
    def missing_fraction(self) -> float:
        return self.missing_count / max(self.missing_count + self.present_count, 1)

    @property
    def is_constant(self) -> bool:
        if self.edges:
            return self.sd <= 1e-14 * abs(self.mean)
        return max(self.counts, default=0) == self.ordinary_count

    @property
    def is_boolean(self) -> bool:
        """Whether every ordinary value of a number is 0 or 1."""
        edge_counts = zip(self.edges, self.counts[1::2], strict=True)
        return sum(count for edge, count in edge_counts if edge in (0, 1)) == self.ordinary_count

    @property
    def mode_fraction(self) -> float:
        """The largest fraction that one level has, or one special value or value at an edge."""
        point_counts = self.counts[1::2] if self.edges else self.counts
        return max([*point_counts, *self.special_counts], default=0) / (self.present_count or 1)

    @property
    def step(self) -> float:
        """The smallest distance between values if nearly all lie on the edges, else 0."""
        edge_counts = self.counts[1::2]
        used_edges = [edge for edge, count in zip(self.edges, edge_counts, strict=True) if count]
        is_discrete = len(used_edges) > 1 and sum(edge_counts) >= 0.9 * self.ordinary_count
        return float(np.diff(used_edges).min()) if is_discrete else 0.0

    @property
    def has_outliers(self) -> bool:
        """Whether a few extreme values dominate the standard deviation."""
        return len(self.edges) > 4 and self.sd > self.edges[-2] - self.edges[1]

    @property
    def unit_interval_fraction(self) -> float:
        """The approximate fraction of the nonzero values that lie between −1 and 1."""
        bounds = [-1 + 1e-9, -1e-9, 1e-9, 1 - 1e-9]
        ranks = np.interp(bounds, np.repeat(self.edges, 2), np.cumsum(self.counts)[:-1])
        zero_count = ranks[2] - ranks[1]
        return float((ranks[3] - ranks[0] - zero_count) / max(self.ordinary_count - zero_count, 1))

    def compute_row_weight(self, mean_group_size: float) -> float:
        """Return the reciprocal of the design effect for groups of this size."""
        return 1 / (1 + self.intraclass_correlation * (mean_group_size - 1))

    def compute_quantile(self, probability: float) -> float:
        return float(self.compute_quantiles(np.array(probability)))

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        """Return level indices, or numbers that are interpolated between the edges."""
        cumulative_counts = np.cumsum(self.counts)
        if not self.edges:
            ranks = probabilities * self.ordinary_count
            return np.searchsorted(cumulative_counts, ranks).astype(float)
        cdf = cumulative_counts[:-1] / self.ordinary_count
        return np.interp(probabilities, cdf, np.repeat(self.edges, 2))

    def count_in_bins(self, values: FloatArray) -> IntArray:
        """Count other `values` in the same bins."""
        present = values[mask_ordinary_values(values, self.special_values)]
        if self.edges:
            # Formats 1 and 2 had no tolerance, so their counts at an edge may lie beside it.
            tolerances = _compute_edge_tolerances(self.edges) * (np.array(self.counts[1::2]) > 0)
            return _count_sorted_values(np.sort(present), self.edges, tolerances)
        return np.bincount(present.astype(int), minlength=len(self.counts))


@dataclass(frozen=True)
class UnivariateAuc:
    """How well one feature predicts the label by itself. Each AUC is from 0.5 to 1."""

    value_auc: float
    presence_auc: float  # of whether the value is present
    # The largest fraction of one class whose levels never occur in the other class.
    pure_level_fraction: float

    @property
    def has_pure_levels(self) -> bool:
        return self.pure_level_fraction >= 0.5


@dataclass(frozen=True)
class FeatureProfile:
    distribution: Distribution
    univariate_auc: UnivariateAuc


def profile_feature(
    values: FloatArray,
    y: FloatArray,
    groups: IntArray | None,
    screening_rows: IntArray,
    level_count: int,
    is_category: bool,
    special_values: Sequence[float] = (),
) -> FeatureProfile:
    auc = compute_univariate_auc(
        values[screening_rows], y[screening_rows], is_category, special_values
    )
    return FeatureProfile(summarize_distribution(values, level_count, groups, special_values), auc)


def mask_ordinary_values(values: FloatArray, special_values: Sequence[float]) -> BoolArray:
    """Return whether each value is neither missing nor one of `special_values`."""
    ordinary_mask = ~np.isnan(values)
    for special_value in special_values:
        ordinary_mask &= values != special_value
    return ordinary_mask


def mask_special_values(values: FloatArray, special_values: Sequence[float]) -> FloatArray:
    """Return `values` with NaN for each of `special_values`. Without any, nothing is copied."""
    if not len(special_values):
        return values
    return np.where(np.isin(values, special_values), np.nan, values)


def count_special_values(values: FloatArray, special_values: Sequence[float]) -> list[int]:
    return [int(np.count_nonzero(values == special_value)) for special_value in special_values]


def summarize_distribution(
    values: FloatArray,
    level_count: int = 0,
    groups: IntArray | None = None,
    special_values: Sequence[float] = (),
) -> Distribution:
    """Summarize level indices or, if `level_count` is 0, numbers."""
    ordinary_mask = mask_ordinary_values(values, special_values)
    special_counts = count_special_values(values, special_values)
    present = values[ordinary_mask]
    missing_count = len(values) - len(present) - sum(special_counts)
    if level_count or not len(present):
        counts = np.bincount(present.astype(int), minlength=level_count)
        distribution = Distribution(missing_count, counts.tolist())
    else:
        distribution = _summarize_numbers(np.sort(present), missing_count)
    distribution = replace(
        distribution, special_values=list(special_values), special_counts=special_counts
    )
    if groups is None or groups.max() + 1 == len(groups):
        return distribution
    ranks = np.searchsorted(distribution.edges, present) if distribution.edges else present
    correlation = max(
        compute_intraclass_correlation(np.isnan(values) * 1.0, groups),
        *(compute_intraclass_correlation((values == v) * 1.0, groups) for v in special_values),
        compute_intraclass_correlation(ranks.astype(float), groups[ordinary_mask]),
    )
    group_size = compute_mean_group_size(groups)
    return replace(distribution, intraclass_correlation=correlation, mean_group_size=group_size)


def _summarize_numbers(sorted_values: FloatArray, missing_count: int) -> Distribution:
    count, minimum, maximum = len(sorted_values), sorted_values[0], sorted_values[-1]
    quantiles = sorted_values[(np.arange(1, _QUANTILE_BIN_COUNT) * count) // _QUANTILE_BIN_COUNT]
    tail_count = min(MIN_SUPPORT_ROW_COUNT, (count + 1) // 2)
    inner_low, inner_high = sorted_values[tail_count - 1], sorted_values[-tail_count]
    span = inner_high - inner_low or maximum - minimum or abs(minimum) or 1
    decimal_count = 2 - math.floor(math.log10(quantiles[-2] - quantiles[1] or span))
    median = sorted_values[count // 2]
    low = -round_upper_edge(-minimum, -inner_low, -median, span) + 0.0  # -0.0 + 0.0 is 0.0
    high = round_upper_edge(maximum, inner_high, median, span)
    # The low quantiles of a skewed feature are too close together for that many decimals.
    gaps = np.diff(quantiles, append=np.inf)
    inner_edges = (
        round(
            quantile,
            max(decimal_count, -math.floor(math.log10(gap))) if 0 < gap < np.inf else decimal_count,
        )
        for quantile, gap in zip(quantiles.tolist(), gaps.tolist(), strict=True)
    )
    edges = sorted({low, high, *(edge for edge in inner_edges if low < edge < high)})
    counts = _count_sorted_values(sorted_values, edges, _compute_edge_tolerances(edges)).tolist()
    mean, sd = float(sorted_values.mean()), float(sorted_values.std())
    return Distribution(missing_count, counts, edges, mean, sd)


def round_upper_edge(maximum: float, inner_high: float, median: float, span: float) -> float:
    """Round `maximum` up, too coarsely to reveal it unless several rows share it.

    The step suits the length of this tail, which in a skewed feature is far below `span`.
    """
    if maximum == inner_high:
        decimal_count = 2 - math.floor(math.log10(span))
    else:
        decimal_count = -math.floor(math.log10(min(span / 2, inner_high - median or span)))
    bound = float(min(maximum, inner_high + span))
    if bound < 0:  # an edge of 0 would hide values that are orders of magnitude beyond it
        decimal_count = max(decimal_count, -math.floor(math.log10(-bound)))
    edge = round(bound, decimal_count)
    is_enclosing = edge >= bound - min(FLOAT32_EPSILON * abs(bound), 1e-6 * span)
    return edge if is_enclosing else round(edge + 10.0**-decimal_count, decimal_count)


def _compute_edge_tolerances(edges: list[float]) -> FloatArray:
    """Return the distance within which a value is at each edge, as after a cast to float32."""
    return np.minimum(FLOAT32_EPSILON * np.abs(edges), np.diff(edges).min(initial=np.inf) / 4)


def _count_sorted_values(
    sorted_values: FloatArray, edges: list[float], tolerances: FloatArray
) -> IntArray:
    starts = np.searchsorted(sorted_values, np.subtract(edges, tolerances), "left")
    stops = np.searchsorted(sorted_values, np.add(edges, tolerances), "right")
    return np.diff(np.column_stack([starts, stops]).ravel(), prepend=0, append=len(sorted_values))


def select_screening_rows(y: FloatArray) -> IntArray:
    """Return evenly spaced rows of each class, enough to estimate a univariate AUC."""
    class_rows = [np.flatnonzero(y == label) for label in (0, 1)]
    return np.concatenate([r[:: len(r) // _MAX_SCREENING_ROWS_PER_CLASS + 1] for r in class_rows])


def compute_univariate_auc(
    values: FloatArray, y: FloatArray, is_category: bool, special_values: Sequence[float] = ()
) -> UnivariateAuc:
    presence_auc = compute_auc(y, (~np.isnan(values)).astype(float))
    ordinary_mask = mask_ordinary_values(values, special_values)
    values, y = values[ordinary_mask], y[ordinary_mask]
    if count_minority_class(y) < MIN_SUPPORT_ROW_COUNT:
        value_auc = 0.5
    elif is_category:
        value_auc = max(compute_auc(y, _target_encode(values.astype(int), y)), 0.5)
    else:
        value_auc = compute_auc(y, values)
    pure_level_fraction = 0.0
    if is_category and len(values):
        pure_level_fraction = _compute_pure_level_fraction(values.astype(int), y)
    return UnivariateAuc(
        max(value_auc, 1 - value_auc), max(presence_auc, 1 - presence_auc), pure_level_fraction
    )


def _compute_pure_level_fraction(levels: IntArray, y: FloatArray) -> float:
    """Count only levels that would be pure by chance with a probability below 10⁻⁶."""
    level_count, fractions = levels.max() + 1, []
    for class_mask in (y == 0, y == 1):
        class_counts = np.bincount(levels[class_mask], minlength=level_count)
        other_counts = np.bincount(levels[~class_mask], minlength=level_count)
        is_pure = (other_counts == 0) & (class_mask.mean() ** class_counts < 1e-6)
        fractions.append(class_counts[is_pure].sum() / max(class_mask.sum(), 1))
    return float(max(fractions))


def _target_encode(levels: IntArray, y: FloatArray) -> FloatArray:
    """Return each level's event rate in the other of two folds. In-fold, an id is perfect."""
    folds = np.empty(len(levels), dtype=int)
    folds[np.argsort(y, kind="stable")] = np.arange(len(levels)) % 2
    bin_count = 2 * (levels.max() + 1)
    event_counts = np.bincount(2 * levels + folds, y, bin_count)
    row_counts = np.bincount(2 * levels + folds, minlength=bin_count)
    return ((event_counts + y.mean()) / (row_counts + 1))[2 * levels + 1 - folds]
