"""Detecting a feature that leaks the label.

A value that is recorded after the outcome marks a region of the feature in which nearly every row
has one class. A legitimate strong feature reaches such purity too, but gradually. So a leak is a
large, nearly pure region whose boundary is abrupt, or a feature that ranks almost perfectly.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import ndtri

from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import compute_auc, compute_log_losses, count_minority_class
from logitflow.stats.binomial_regression import fit_binomial_regressions
from logitflow.stats.clustering import compute_design_effect
from logitflow.stats.level_counts import count_other_groups
from logitflow.stats.profile import (
    MIN_SUPPORT_ROW_COUNT,
    compute_univariate_auc,
    mask_ordinary_values,
    select_screening_rows,
)
from logitflow.stats.regions import Region, RegionGrid, RegionKind
from logitflow.stats.significance import compute_log_likelihood_ratios

# A region's recall is the fraction of its class that it holds. Its likelihood ratio is that recall
# over the other class's. One of these (recall, likelihood ratio) pairs must be reached.
_MINORITY_LIMITS = (0.2, 25)
_MAJORITY_LIMITS = (0.4, 25)  # low-risk groups are common, so one must be larger
_PRESENCE_LIMITS = (0.3, 8)  # whether a value was recorded seldom predicts as well as a value
# A smaller region counts if it is pure but for stray rows.
_MIN_PURE_RECALL, _MIN_PURE_MAJORITY_RECALL = 0.05, 0.2
_MAX_STRAY_FRACTION = 0.015  # of the rows that the other class would have there by chance
_MAX_MAJORITY_STRAY_FRACTION = 0.005  # a top rating can be 99% pure
_MIN_ODDS_RATIO = 100  # which a copy of the label with 9% of errors reaches
# Of the G-test. Chance reaches 11 once in 400,000 regions, and a number has many ranges.
_MIN_LOG_LIKELIHOOD_RATIO, _MIN_RANGE_LOG_LIKELIHOOD_RATIO = 11, 17
# What a range's indicator must add to a smooth curve: its coefficient, and log-likelihood.
_MIN_STEP_LOGIT, _MIN_STEP_GAIN = 2.5, 7
_MIN_CONTINUOUS_BIN_COUNT = 12
_NEIGHBOR_FRACTION, _MIN_SPIKE_ODDS_RATIO = 0.05, 40
_CURVE_PENALTY = 0.05  # a prior with an SD of 4.5 logits; without it a curve could be a step
_MIN_AUC_CLASS_COUNT = 10
_MIN_SHARED_ROW_COUNT = 50  # of each class, in levels that several groups have
_MEASUREMENT_ERROR_FACTOR = 0.4  # a measurement may misrank this much less often than `max_auc`


@dataclass(frozen=True)
class Leak:
    """The evidence that a feature leaks the label."""

    region: Region | None  # None if the feature ranks almost perfectly, with no abrupt region
    auc: float  # of the feature's values alone
    class_label: int = 1  # the class that the region marks


def detect_leak(
    values: FloatArray,
    y: FloatArray,
    is_category: bool,
    max_auc: float,
    groups: IntArray | None = None,
    special_values: Sequence[float] = (),
    is_high_cardinality: bool = False,
) -> Leak | None:
    """Return the evidence that a feature leaks the label, if any.

    Args:
        values: Shape (row_count,): numbers, level indices or NaN.
        y: The labels.
        is_category: Whether the values are unordered.
        max_auc: The AUC from which a feature with few values is a leak.
        groups: Group indices. Similar rows of one group are less evidence than independent ones.
        special_values: Codes among the numbers. Each is judged as being missing is.
        is_high_cardinality: Whether to judge each row of a category by all other groups of its
            level. Two folds of a sample would leave most levels without rows, and split groups.
    """
    if count_minority_class(y) < MIN_SUPPORT_ROW_COUNT:
        return None
    minority_label = int(y.mean() <= 0.5)
    row_indices = select_screening_rows(y)
    level_counts = None
    if is_high_cardinality:
        level_counts = count_other_groups(values, y, groups)[:, row_indices]
    event_rate = float(y.mean())
    values, y = values[row_indices], y[row_indices]
    if level_counts is None:
        auc = compute_univariate_auc(values, y, is_category, special_values).value_auc
    else:
        auc = _compute_held_out_auc(level_counts, y, event_rate)
    grid = RegionGrid(values, y, is_category, special_values)
    design_effect = 1.0
    if groups is not None:  # a chance association needs both the label and the feature to cluster
        samples = y, grid.bin_indices.astype(float)
        design_effect = min(
            compute_design_effect(sample, groups[row_indices]) for sample in samples
        )
    candidates = []
    for label, class_rate in enumerate([1 - event_rate, event_rate]):
        union_mask = None
        if level_counts is not None:
            expected_counts = level_counts[label] * (1 - class_rate) / class_rate
            union_mask = _mask_pure_counts(expected_counts, level_counts[1 - label])
        elif is_category:
            union_mask = _mask_pure_levels(grid, y == label)
        regions = _find_pure_regions(
            grid, values, y == label, union_mask, label == minority_label, design_effect
        )
        candidates += [(evidence, Leak(region, auc, label)) for evidence, region in regions]
    if candidates:
        return max(candidates, key=lambda candidate: candidate[0])[1]
    if not is_category and grid.bin_count > 3:
        max_auc = 1 - (1 - max_auc) * _MEASUREMENT_ERROR_FACTOR
    present_y = y[mask_ordinary_values(values, special_values)]
    # A few rows can rank perfectly by chance.
    is_significant = count_minority_class(present_y) >= _MIN_AUC_CLASS_COUNT * design_effect
    return Leak(None, auc) if auc >= max_auc and is_significant else None


@dataclass(frozen=True)
class _Counts:
    """Each region's rows of one class and of the other, and the two classes' totals."""

    inside: FloatArray
    other_inside: FloatArray
    total: int
    other_total: int
    design_effect: float

    @property
    def recalls(self) -> FloatArray:
        return self.inside / self.total

    @property
    def likelihood_ratios(self) -> FloatArray:
        return self.recalls * self.other_total / (self.other_inside + 0.5)

    @property
    def odds_ratios(self) -> FloatArray:
        outside_ratios = (self.total - self.inside + 0.5) / (
            self.other_total - self.other_inside + 0.5
        )
        return self.inside / (self.other_inside + 0.5) / outside_ratios

    @property
    def log_likelihood_ratios(self) -> FloatArray:
        outside_counts = self.total - self.inside, self.other_total - self.other_inside
        return (
            compute_log_likelihood_ratios(self.inside, self.other_inside, *outside_counts)
            / self.design_effect
        )

    def mask_leaks(self, is_minority: bool, presence_mask: BoolArray | bool = False) -> BoolArray:
        """Return whether each region is large and pure enough."""
        recalls, ratios = self.recalls, self.likelihood_ratios
        min_recall, min_ratio = _MINORITY_LIMITS if is_minority else _MAJORITY_LIMITS
        is_strong = (recalls >= min_recall) & (ratios >= min_ratio)
        is_strong |= (
            (recalls >= min_recall)
            & (self.odds_ratios >= _MIN_ODDS_RATIO)
            & (ratios >= _PRESENCE_LIMITS[1])
        )
        is_strong |= (
            presence_mask & (recalls >= _PRESENCE_LIMITS[0]) & (ratios >= _PRESENCE_LIMITS[1])
        )
        is_rarely_pure = presence_mask | is_minority
        stray_fractions = np.where(
            is_rarely_pure, _MAX_STRAY_FRACTION, _MAX_MAJORITY_STRAY_FRACTION
        )
        max_stray_counts = 1 + stray_fractions * np.minimum(self.inside, recalls * self.other_total)
        min_pure_recall = np.where(is_rarely_pure, _MIN_PURE_RECALL, _MIN_PURE_MAJORITY_RECALL)
        is_pure = (recalls >= min_pure_recall) & (self.other_inside <= max_stray_counts)
        is_significant = (self.log_likelihood_ratios >= _MIN_LOG_LIKELIHOOD_RATIO) & (ratios > 1)
        return (is_strong | is_pure) & is_significant


def _find_pure_regions(
    grid: RegionGrid,
    values: FloatArray,
    class_mask: BoolArray,
    union_mask: BoolArray | None,
    is_minority: bool,
    design_effect: float,
) -> Iterator[tuple[float, Region]]:
    """Yield the regions that best mark the class, each with its log-likelihood ratio.

    `union_mask` marks the rows of a category whose level is pure out of fold. A number has none.
    """
    members, others = class_mask, ~class_mask
    totals = int(members.sum()), int(others.sum()), design_effect
    counts = _Counts(grid.sum_by_region(members), grid.sum_by_region(others), *totals)
    evidence = counts.log_likelihood_ratios
    leak_mask = counts.mask_leaks(is_minority, grid.presence_mask)
    if union_mask is None:
        is_level = grid.single_value_mask & (grid.bin_count < _MIN_CONTINUOUS_BIN_COUNT)
        leak_mask &= grid.presence_mask | is_level | (evidence >= _MIN_RANGE_LOG_LIKELIHOOD_RATIO)
    # The most significant range may be a trend, and another one a code or a step within it.
    ranked_masks = (
        (evidence, grid.presence_mask),
        (evidence, ~grid.presence_mask),
        (evidence, grid.single_value_mask),
        (counts.likelihood_ratios, grid.range_mask),
    )
    for index in {int((scores * (mask & leak_mask)).argmax()) for scores, mask in ranked_masks}:
        if leak_mask[index] and (
            not grid.range_mask[index] or _is_step(grid, index, class_mask, design_effect)
        ):
            # A range that only adds a few rows to a code describes it worse.
            yield (
                evidence[index] * (1 + 0.05 * grid.single_value_mask[index]),
                grid.get_region(index),
            )
    if union_mask is not None:
        inside, other_inside = np.bincount(others[union_mask].astype(int), minlength=2).astype(
            float
        )[:, None]
        counts = _Counts(inside, other_inside, *totals)
        if counts.mask_leaks(is_minority).any():
            levels = tuple(np.unique(values[union_mask]).astype(int).tolist())
            yield float(counts.log_likelihood_ratios[0]), Region(RegionKind.LEVELS, levels)


def _is_step(grid: RegionGrid, index: int, class_mask: BoolArray, design_effect: float) -> bool:
    """Return True if no smooth curve over the bins explains the purity of the range `index`."""
    if grid.bin_count <= 2:
        return True
    member_counts = grid.sum_by_bin(class_mask)[: grid.bin_count] / design_effect
    other_counts = grid.sum_by_bin(~class_mask)[: grid.bin_count] / design_effect
    region_mask = grid.mask_bins(index)[: grid.bin_count]
    # If one value holds the whole other class, the feature is a flag with a size, such as a cost.
    is_flag = other_counts.max() >= (1 - _MAX_STRAY_FRACTION) * other_counts.sum()
    if is_flag and member_counts[region_mask].sum() >= _MAJORITY_LIMITS[0] * member_counts.sum():
        return True
    # By the other class's ranks, since those of all rows would move a large code far away.
    masses = (other_counts + 0.1) / (other_counts + 0.1).sum()
    quantiles = masses.cumsum() - masses / 2
    if grid.single_value_mask[index] and grid.bin_count >= _MIN_CONTINUOUS_BIN_COUNT:
        # A steep curve can explain any extreme value, so compare a code with its neighbors.
        distances = np.abs(quantiles - quantiles[region_mask]) - masses / 2
        neighbor_mask = (distances <= _NEIGHBOR_FRACTION) & ~region_mask
        odds, neighbor_odds = (
            (member_counts[mask].sum() + 0.5) / (other_counts[mask].sum() + 0.5)
            for mask in (region_mask, neighbor_mask)
        )
        if odds >= _MIN_SPIKE_ODDS_RATIO * neighbor_odds:
            return True
    normal_scores = ndtri(quantiles)
    curves = [[normal_scores], [np.linspace(-2, 2, grid.bin_count)]]
    if grid.bin_count >= 8:
        curves.append([normal_scores, normal_scores**2])

    def fit_curve(*terms: FloatArray) -> tuple[float, float]:
        """Return the last term's coefficient, and the loss."""
        basis, zeros = np.array([np.ones_like(masses), *terms]), np.zeros_like(masses)
        [coefficients] = fit_binomial_regressions(
            basis, zeros, member_counts[None], (member_counts + other_counts)[None], _CURVE_PENALTY
        )
        logits = coefficients @ basis
        loss = member_counts @ compute_log_losses(zeros + 1, logits)
        loss += other_counts @ compute_log_losses(zeros, logits)
        return coefficients[-1], loss + _CURVE_PENALTY / 2 * coefficients @ coefficients

    for terms in curves:
        step, loss = fit_curve(*terms, region_mask.astype(float))
        if step < _MIN_STEP_LOGIT or fit_curve(*terms)[1] - loss < _MIN_STEP_GAIN:
            return False
    return True


def _mask_pure_levels(grid: RegionGrid, class_mask: BoolArray) -> BoolArray:
    """Mask the rows whose level is nearly pure in the other of two folds, as causes of death are.

    In the row's own fold, every level of an ID would be pure.
    """
    pure_mask = np.zeros_like(class_mask)
    fold_mask = np.arange(len(class_mask)) % 2 == 0
    for train_mask in (fold_mask, ~fold_mask):
        member_counts = grid.sum_by_bin(train_mask & class_mask)
        other_counts = grid.sum_by_bin(train_mask & ~class_mask)
        expected_counts = member_counts * other_counts.sum() / max(member_counts.sum(), 1)
        is_pure = _mask_pure_counts(expected_counts, other_counts)
        is_pure[-1] = False  # the missing values
        pure_mask |= ~train_mask & is_pure[grid.bin_indices]
    return pure_mask


def _mask_pure_counts(expected_counts: FloatArray, other_counts: FloatArray) -> BoolArray:
    """Return whether a level has far fewer rows of the other class than chance would give it."""
    return (expected_counts >= 2) & (other_counts <= expected_counts / _MINORITY_LIMITS[1])


def _compute_held_out_auc(level_counts: FloatArray, y: FloatArray, event_rate: float) -> float:
    """Return the AUC of the other groups' event rate, in the rows whose level has any."""
    totals = level_counts.sum(axis=0)
    shared_mask = totals > 0.5
    if count_minority_class(y[shared_mask]) < _MIN_SHARED_ROW_COUNT:
        return 0.5
    rates = (level_counts[1] + event_rate) / (totals + 1)
    return max(compute_auc(y[shared_mask], rates[shared_mask]), 0.5)
