"""The time effect: what the date adds to the logit, whatever the features.

A new row is scored at the latest level, which is part of the intercept. So it needs no date.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from scipy.optimize import brentq

from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import logit, sigmoid
from logitflow.stats.clustering import compute_design_effect
from logitflow.stats.local_level import fit_local_level_model
from logitflow.stats.weighting import apply_weight, count_values, take_weight

_MAX_BIN_COUNT = 24
_MIN_MINORITY_ROWS_PER_BIN = 5  # on average
_NEWTON_STEP_COUNT = 3
_MIN_YEARS_FOR_SEASONALITY = 1.5
_MAX_DELAY_FRACTION = 0.4
_UNMEASURED_VARIANCE = 1e6
_FORECAST_YEARS = 1 / 6  # a version may stay live this long


@dataclass(frozen=True)
class TimeConfig:
    """What is known about the times.

    Attributes:
        year_length: The length of a year in their unit, to fit seasonality.
        delayed_classes: The classes that may be recorded late. A recent decline of one is not
            followed, since the labels may only be incomplete.
        max_label_delay: How long that can take. At most 40% of the time span is distrusted.
        adjusts_features: Whether the features' effects are estimated net of the time.
    """

    year_length: float | None = None
    delayed_classes: tuple[int, ...] = ()
    max_label_delay: float = math.inf
    adjusts_features: bool = True


@dataclass(frozen=True, eq=False)
class TimeBins:
    """Intervals of time with about equally many rows. Equal times are in one bin."""

    ends: FloatArray  # the last time in each

    @classmethod
    def from_times(
        cls, times: FloatArray, y: FloatArray, sample_weight: FloatArray | None = None
    ) -> Self | None:
        """Return None if the rows give fewer than two bins."""
        minority_count = min(apply_weight(labels, sample_weight).sum() for labels in (y, 1 - y))
        bin_count = int(np.clip(minority_count // _MIN_MINORITY_ROWS_PER_BIN, 1, _MAX_BIN_COUNT))
        ends, counts = count_values(times, sample_weight)
        if len(ends) > bin_count:
            cumulative_counts = counts.cumsum()
            ranks = np.arange(1, bin_count) * cumulative_counts[-1] // bin_count
            ends = np.union1d(ends[np.searchsorted(cumulative_counts, ranks)], ends[-1:])
        return cls(ends) if len(ends) > 1 else None

    def __len__(self) -> int:
        return len(self.ends)

    def assign_bins(self, times: FloatArray) -> FloatArray:
        """Return each time's bin index: `len(self)` for a later time, and NaN for NaN."""
        return np.where(np.isnan(times), np.nan, np.searchsorted(self.ends, times))

    def build_walk_basis(self) -> FloatArray:
        """Return a random walk's basis, of shape (bin_count, bin_count − 1), 0 in the last bin."""
        return np.triu(np.ones((len(self), len(self) - 1))) / np.sqrt(len(self) - 1)


@dataclass(frozen=True, eq=False)
class TimeEffect:
    bins: TimeBins
    levels: FloatArray  # added to the logit: in each bin, and then from now on
    average_level: float  # the constant that gives the training rows their event rate
    prior_variance: float  # of the level's change over the whole span

    @property
    def latest_level(self) -> float:
        return float(self.levels[-1])

    def get_levels(self, times: FloatArray) -> FloatArray:
        """Return the level at each time, or the average level for NaN."""
        bin_indices = self.bins.assign_bins(times)
        levels = self.levels[np.nan_to_num(bin_indices).astype(int)]
        return np.where(np.isnan(bin_indices), self.average_level, levels)

    def build_ridge_columns(
        self, times: FloatArray, penalty: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return design columns and coefficients under `penalty` for the levels less the latest."""
        bin_count = len(self.bins)
        scale = np.sqrt(self.prior_variance * (penalty or 1))
        bin_indices = np.nan_to_num(self.bins.assign_bins(times), nan=bin_count // 2).astype(int)
        increments = -np.diff(np.delete(self.levels, -2)) * np.sqrt(bin_count - 1)
        return (self.bins.build_walk_basis() * scale)[bin_indices], increments / scale


def fit_time_effect(
    times: FloatArray,
    y: FloatArray,
    logits: FloatArray,
    groups: IntArray | None = None,
    sample_weight: FloatArray | None = None,
    config: TimeConfig | None = None,
) -> TimeEffect | None:
    """Fit a local level model to the residual logit of each time bin.

    Args:
        times: Each training row's time, or NaN.
        y: The labels.
        logits: The predictions from the features alone, which are held fixed.
        groups: Group indices, whose design effect widens the sampling variances.
        sample_weight: Row weights.
        config: The seasonality and the label delay.

    Returns:
        The effect, or None if the rows give fewer than two bins.
    """
    config, bins = config or TimeConfig(), TimeBins.from_times(times, y, sample_weight)
    if bins is None:
        return None
    average_level = dated_average_level = solve_level(y, logits, sample_weight)
    is_dated = ~np.isnan(times)
    if not is_dated.all():
        times, y, logits = times[is_dated], y[is_dated], logits[is_dated]
        groups = None if groups is None else groups[is_dated]
        sample_weight = take_weight(sample_weight, is_dated)
        dated_average_level = solve_level(y, logits, sample_weight)
    bin_indices = bins.assign_bins(times).astype(int)

    def sum_by_bin(values: FloatArray) -> FloatArray:
        return np.bincount(bin_indices, apply_weight(values, sample_weight)).astype(float)

    bin_times = np.append(sum_by_bin(times) / sum_by_bin(np.ones(len(y))), times.max())
    bin_times = (bin_times - bin_times[0]) / (bin_times[-2] - bin_times[0])
    year_length, seasonal_basis = config.year_length, None
    if year_length and np.ptp(times) / year_length >= _MIN_YEARS_FOR_SEASONALITY:
        seasonal_basis = _build_fourier_basis(times / year_length, bin_indices, sample_weight)

    # Each pass measures the bins' levels by one Newton step from the last pass's.
    levels = np.full(len(bins) + 1, dated_average_level)
    for _ in range(_NEWTON_STEP_COUNT):
        probabilities = sigmoid(logits + levels[bin_indices])
        residuals = y - probabilities
        information = sum_by_bin(probabilities * (1 - probabilities)) + 1e-6
        measurements = levels[:-1] + (sum_by_bin(residuals) / information).clip(-4, 4)
        variances = compute_design_effect(residuals, groups, sample_weight) / information
        posterior = fit_local_level_model(bin_times, measurements, variances, seasonal_basis)
        levels = posterior.mean
    if config.delayed_classes:
        delay = min(config.max_label_delay, _MAX_DELAY_FRACTION * np.ptp(times))
        recent_mask = (bins.ends > times.max() - delay) & (bins.ends > bins.ends[0])
        variances = np.where(recent_mask, _UNMEASURED_VARIANCE, variances)
        mature = fit_local_level_model(bin_times, measurements, variances, seasonal_basis).mean
        if int(levels[-1] < mature[-1]) in config.delayed_classes:  # the class that declined
            # The mature bins' mean bounds the correction: the recent ones contradict their trend.
            levels[-1] = np.median([levels[-1], mature[-1], mature[:-1][~recent_mask].mean()])
    levels = levels + average_level - dated_average_level
    return TimeEffect(bins, levels, average_level, posterior.change_variance + 1e-9)


def _build_fourier_basis(
    years: FloatArray, bin_indices: IntArray, sample_weight: FloatArray | None
) -> FloatArray:
    """Return the mean of two annual harmonics in each bin, and then over the forecast period."""
    future_years = years.max() + np.linspace(0, _FORECAST_YEARS, 9)
    angles = 2 * np.pi * np.append(years, future_years)
    indices = np.append(bin_indices, [bin_indices.max() + 1] * len(future_years))
    weights = np.append(
        apply_weight(np.ones(len(years)), sample_weight), np.ones_like(future_years)
    )
    harmonics = (wave(order * angles) / order for order in (1, 2) for wave in (np.cos, np.sin))
    sums = np.column_stack([np.bincount(indices, weights * harmonic) for harmonic in harmonics])
    return sums / np.bincount(indices, weights)[:, None]


def solve_level(y: FloatArray, logits: FloatArray, sample_weight: FloatArray | None) -> float:
    """Return the constant that, added to `logits`, makes the mean probability the event rate."""
    event_rate = np.clip(np.average(y, weights=sample_weight), 1e-12, 1 - 1e-12)
    logits = logits.clip(-100, 100)

    def compute_excess(level: float) -> float:
        return float(np.average(sigmoid(logits + level), weights=sample_weight) - event_rate)

    center = logit(event_rate)
    return float(
        brentq(compute_excess, center - logits.max() - 1, center - logits.min() + 1, xtol=1e-9)
    )
