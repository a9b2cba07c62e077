"""A Gaussian process for a level that changes over time, from noisy measurements of it.

    measurement = level + period noise + sampling error
    level       = constant + random walk + integrated random walk + seasonality

The variances of these components are unknown. The posterior is averaged over a grid of them,
weighted by marginal likelihood, so a steady level stays constant and a moving one is followed.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
lazy from scipy.special import ndtr

from logitflow.stats.arrays import FloatArray

# Prior weights by standard deviation, on a log or logit scale. The walk's and the trend's standard
# deviations are over the whole span.
_WALK_PRIOR = {0.0: 6, 0.1: 1, 0.2: 1, 0.4: 1, 0.8: 1, 1.6: 1, 3.2: 1}
_TREND_PRIOR = {0.0: 6, 0.4: 1, 0.8: 1, 1.6: 1, 3.2: 1}
_NOISE_PRIOR = {0.0: 3, 0.05: 1, 0.1: 1, 0.2: 1, 0.4: 1, 0.8: 1}
_SEASON_PRIOR = {0.0: 2, 0.2: 1, 0.6: 1}
_CONSTANT_VARIANCE = 25.0


@dataclass(frozen=True)
class LevelPosterior:
    """A mixture with one normal distribution for each point of the grid."""

    mixture_weights: FloatArray
    means: FloatArray  # shape (grid_size, time_count); the last time is the forecast's
    forecast_variances: FloatArray  # of the level at the last time
    noise_variances: FloatArray
    change_variance: float  # of the level over the whole span

    @property
    def mean(self) -> FloatArray:
        return self.mixture_weights @ self.means

    def predict_measurement(self, sampling_variance: float) -> FloatArray:
        """Return the median, and the 95% interval's ends, of a new measurement at the last time."""
        sds = np.sqrt(self.forecast_variances + self.noise_variances + sampling_variance)
        points = self.mean[-1] + (self.mixture_weights @ sds) * np.linspace(-8, 8, 161)
        cdf = ndtr((points[:, None] - self.means[:, -1]) / sds) @ self.mixture_weights
        return np.interp([0.5, 0.025, 0.975], cdf, points)


def fit_local_level_model(
    times: FloatArray,
    measurements: FloatArray,
    sampling_variances: FloatArray,
    seasonal_basis: FloatArray | None = None,
) -> LevelPosterior:
    """Compute the posterior of the level at each of `times`.

    Args:
        times: From 0 to about 1: those of the measurements, and then one to forecast.
        measurements: Shape (time_count − 1,).
        sampling_variances: Of each measurement.
        seasonal_basis: Shape (time_count, harmonic_count).
    """
    season_prior = {0.0: 1} if seasonal_basis is None else _SEASON_PRIOR
    priors = season_prior, _WALK_PRIOR, _TREND_PRIOR, _NOISE_PRIOR
    grid = np.array(list(product(*(prior.items() for prior in priors))))
    season, walk, trend, noise = grid[..., 0].T[..., None, None] ** 2
    log_prior = np.log(grid[..., 1]).sum(axis=1)

    earlier, later = np.minimum.outer(times, times), np.maximum.outer(times, times)
    covariance = (
        _CONSTANT_VARIANCE + walk * earlier + trend * earlier**2 * (3 * later - earlier) / 2
    )
    if seasonal_basis is not None:
        covariance += season * (seasonal_basis @ seasonal_basis.T)
    count = len(measurements)
    measured_covariance = covariance[:, :count, :count] + np.eye(count) * (
        sampling_variances + noise
    )

    center = np.average(measurements, weights=1 / sampling_variances)
    centered = np.broadcast_to(measurements - center, (len(grid), count))
    forecast_covariance = covariance[:, :count, -1]
    solutions = np.linalg.solve(measured_covariance, np.stack([centered, forecast_covariance], 2))
    dual_coefficients, forecast_weights = solutions.transpose(2, 0, 1)
    log_determinants = np.linalg.slogdet(measured_covariance)[1]
    log_posterior = log_prior - (dual_coefficients @ centered[0] + log_determinants) / 2
    mixture_weights = np.exp(log_posterior - log_posterior.max())
    mixture_weights /= mixture_weights.sum()
    explained_variances = (forecast_weights * forecast_covariance).sum(axis=1)
    return LevelPosterior(
        mixture_weights=mixture_weights,
        means=center + np.einsum("gij,gj->gi", covariance[:, :, :count], dual_coefficients),
        forecast_variances=np.maximum(covariance[:, -1, -1] - explained_variances, 0),
        noise_variances=noise.ravel(),
        change_variance=float(mixture_weights @ (walk + trend + season).ravel()),
    )
