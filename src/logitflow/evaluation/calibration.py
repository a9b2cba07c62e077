"""The calibration slope, intercept and curve, by logistic regressions of the label on the logit.

`logits` has shape (bin_count,). `event_counts` and `row_counts` have shape (resample_count,
bin_count), with the original sample at index 0.
"""

import numpy as np

from logitflow.stats.arrays import FloatArray
from logitflow.stats.binary import logit
from logitflow.stats.binomial_regression import fit_binomial_regressions

_CURVE_PENALTY = 0.25  # a prior with an SD of 2 logits, around perfect calibration
_MINORITY_COUNTS_FOR_EXTRA_KNOTS = (100, 400, 1_500, 5_000)


def fit_calibration(
    logits: FloatArray, event_counts: FloatArray, row_counts: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each resample's calibration slope, and its intercept with the slope fixed at 1."""
    ones = np.ones_like(logits)
    event_rate = np.clip(event_counts[0].sum() / row_counts[0].sum(), 1e-9, 1 - 1e-9)
    centered = logits - np.average(logits, weights=row_counts[0])
    scale = np.sqrt(np.average(centered**2, weights=row_counts[0])) + 1e-9
    basis = np.array([ones, centered / scale])
    slopes = (
        fit_binomial_regressions(basis, ones * logit(event_rate), event_counts, row_counts)[:, 1]
        / scale
    )
    return slopes, fit_binomial_regressions(ones[None], logits, event_counts, row_counts)[:, 0]


def fit_calibration_to_labels(
    logits: FloatArray, y: FloatArray, sample_weight: FloatArray | None = None
) -> tuple[float, float]:
    """Return the slope and the intercept of `fit_calibration` for one sample of single rows."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    [slope], [intercept] = fit_calibration(logits, (y * weights)[None], weights[None])
    return float(slope), float(intercept)


def fit_calibration_curve(
    logits: FloatArray, event_counts: FloatArray, row_counts: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the observed logit at each of `logits`, and the half-width of its 95% band.

    The curve is a restricted cubic spline. The band is simultaneous: it contains the whole curve
    in 95% of the resamples.
    """
    events, non_events = event_counts[0], row_counts[0] - event_counts[0]
    minority_count = min(events.sum(), non_events.sum())
    # The classes are weighted equally, or a rare event's high logits would get no knot.
    quantiles = np.cumsum(events / events.sum() + non_events / non_events.sum()) / 2
    knot_count = 3 + int(np.searchsorted(_MINORITY_COUNTS_FOR_EXTRA_KNOTS, minority_count))
    knots = np.unique(np.interp(np.linspace(0.05, 0.95, knot_count), quantiles, logits))
    basis = _orthonormalize(_build_spline_basis(logits, knots), row_counts[0] / row_counts[0].sum())
    corrections = (
        fit_binomial_regressions(basis, logits, event_counts, row_counts, _CURVE_PENALTY) @ basis
    )
    standard_errors = corrections.std(axis=0) + 1e-9
    max_z_scores = (np.abs(corrections - corrections[0]) / standard_errors).max(axis=1)
    return logits + corrections[0], standard_errors * np.percentile(max_z_scores, 95)


def _build_spline_basis(x: FloatArray, knots: FloatArray) -> FloatArray:
    """Return the natural cubic spline basis of The Elements of Statistical Learning, 5.2.1."""
    cubes = np.maximum(x - knots[:, None], 0) ** 3
    differences = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
    return np.vstack([np.ones_like(x), x, differences[:-1] - differences[-1:]])


def _orthonormalize(basis: FloatArray, weights: FloatArray) -> FloatArray:
    """Orthonormalize by SVD, dropping the null directions that few distinct logits cause."""
    vectors, singular_values, _ = np.linalg.svd(basis * np.sqrt(weights), full_matrices=False)
    kept_mask = singular_values > 1e-7 * singular_values[0]
    return (vectors[:, kept_mask] / singular_values[kept_mask]).T @ basis
