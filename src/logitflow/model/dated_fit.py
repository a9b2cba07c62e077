"""The steps that a fit adds for rows with a time: before the search, and after it."""

from dataclasses import replace

import numpy as np

from logitflow.model.terms import PiecewiseLinearTerm
from logitflow.model.time_effect import TimeBins, TimeConfig, fit_time_effect
from logitflow.model.training import FittedModel, TrainingRows
from logitflow.stats.arrays import FloatArray, IntArray

_MAX_SCREENED_ROW_COUNT = 5_000
# As fractions of a feature's variance: between the time bins, and between consecutive rows.
_MIN_BETWEEN_BIN_FRACTION, _MAX_ROW_NOISE_FRACTION = 0.5, 0.15


def has_time_proxy(X: FloatArray, row_indices: IntArray, times: FloatArray, bins: TimeBins) -> bool:
    """Return True if a feature is nearly a slow function of the time, as an interest rate is."""
    order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
    order = order[:: len(order) // _MAX_SCREENED_ROW_COUNT + 1]
    bin_starts = np.flatnonzero(np.diff(bins.assign_bins(times[order]), prepend=-1))
    bin_sizes = np.diff(bin_starts, append=len(order))
    values = X[row_indices[order]]
    present_counts = np.count_nonzero(~np.isnan(values), axis=0)
    is_varying = np.fmin.reduce(values) < np.fmax.reduce(values)
    centered = np.nan_to_num(values - np.nansum(values, axis=0) / present_counts.clip(1))
    total = (centered**2).sum(axis=0)
    between_bins = (1 / bin_sizes) @ np.add.reduceat(centered, bin_starts) ** 2
    row_noise = (np.diff(centered, axis=0) ** 2).sum(axis=0) / 2
    is_slow = between_bins > _MIN_BETWEEN_BIN_FRACTION * total
    return bool((is_varying & is_slow & (row_noise < _MAX_ROW_NOISE_FRACTION * total)).any())


def build_nuisance_term(
    rows: TrainingRows, config: TimeConfig | None
) -> tuple[PiecewiseLinearTerm, FloatArray] | None:
    """Return a random walk over time, and its column, which follows the last one of `rows.X`.

    Without it, a drifting feature would explain a drifting event rate. Beside a time proxy there
    is none. The proxy's effect would rest on its few steps within the bins, and the walk would
    cancel that effect in the training rows but not in later ones.
    """
    if rows.times is None or (config and not config.adjusts_features):
        return None
    bins = TimeBins.from_times(rows.times, rows.y, rows.sample_weight)
    if bins is None or has_time_proxy(rows.X, rows.indices, rows.times, bins):
        return None
    column = np.full(len(rows.X), np.nan)
    column[rows.indices] = bins.assign_bins(rows.times)
    walk_basis, knots = bins.build_walk_basis(), np.arange(float(len(bins)))
    return PiecewiseLinearTerm(rows.X.shape[1], knots, walk_basis - walk_basis.mean(axis=0)), column


def add_time_effect(
    model: FittedModel, rows: TrainingRows, config: TimeConfig | None
) -> FittedModel:
    """Fit the time effect to the model's residuals, and add its latest level to the intercept."""
    if rows.times is None:
        return model
    logits = np.nan_to_num(model.compute_training_logits(rows))
    effect = fit_time_effect(rows.times, rows.y, logits, rows.groups, rows.sample_weight, config)
    if effect is None:
        return model
    return replace(
        model,
        intercept=model.intercept + effect.latest_level,
        time_offset=effect.latest_level - effect.average_level,
        time_effect=effect,
    )


def scale_time_offset(model: FittedModel, fraction: float) -> FittedModel:
    """Keep `fraction` of the latest level's difference from the average one."""
    effect, shift = model.time_effect, (1 - fraction) * model.training_period_offset
    if effect is None or not shift:
        return model
    effect = replace(effect, levels=np.append(effect.levels[:-1], effect.latest_level + shift))
    return replace(
        model,
        intercept=model.intercept + shift,
        time_offset=fraction * -model.training_period_offset,
        time_effect=effect,
    )
