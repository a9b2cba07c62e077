"""Small logistic regressions on counts, many at once, without numba.

`basis` has shape (coefficient_count, bin_count), and `offsets` (bin_count,). `event_counts` and
`row_counts` have shape (resample_count, bin_count), with the original sample at index 0.
"""

import numpy as np

from logitflow.stats.arrays import FloatArray, IntArray

_MIN_PENALTY = 1e-6  # keeps the fit finite for constant logits and separable classes
_MAX_ITERATION_COUNT, _MAX_HALVING_COUNT = 100, 30


def fit_binomial_regressions(
    basis: FloatArray,
    offsets: FloatArray,
    event_counts: FloatArray,
    row_counts: FloatArray,
    penalty: float = _MIN_PENALTY,
) -> FloatArray:
    """Return each resample's coefficients, starting from those of the original sample."""
    zeros = np.zeros(len(basis))
    start = _fit_batch(basis, offsets, event_counts[:1], row_counts[:1], penalty, zeros)
    if len(event_counts) == 1:
        return start
    return _fit_batch(basis, offsets, event_counts, row_counts, penalty, start[0])


def _fit_batch(
    basis: FloatArray,
    offsets: FloatArray,
    event_counts: FloatArray,
    row_counts: FloatArray,
    penalty: float,
    start: FloatArray,
) -> FloatArray:
    """Run Newton's method on all resamples at once, which `model.newton` would do one by one."""
    size = len(basis)
    outer_products = (basis[:, None] * basis).reshape(size**2, -1)
    coefficients = np.tile(start, (len(event_counts), 1))
    active = np.arange(len(event_counts))

    def evaluate(trial: FloatArray, resamples: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the probabilities, and the gradients of the penalized log-likelihood."""
        p = 1 / (1 + np.exp(-np.clip(trial @ basis + offsets, -30, 30)))
        residuals = event_counts[resamples] - row_counts[resamples] * p
        return p, residuals @ basis.T - penalty * trial

    p, gradients = evaluate(coefficients, active)
    for _ in range(_MAX_ITERATION_COUNT):
        hessians = ((row_counts[active] * p * (1 - p)) @ outer_products.T).reshape(-1, size, size)
        steps = np.linalg.solve(hessians + penalty * np.eye(size), gradients[..., None])[..., 0]
        magnitudes = np.maximum(np.abs(coefficients[active]).max(axis=1), 1)
        relative_steps = np.abs(steps).max(axis=1) / magnitudes
        steps /= np.maximum(relative_steps, 1)[:, None]  # a step at most doubles the coefficients
        initial_slopes = (gradients * steps).sum(axis=1)
        pending = np.arange(len(active))
        for _ in range(_MAX_HALVING_COUNT):  # halve the steps that overshoot the maximum by much
            trial = coefficients[active[pending]] + steps[pending]
            p[pending], gradients[pending] = evaluate(trial, active[pending])
            final_slopes = (gradients[pending] * steps[pending]).sum(axis=1)
            pending = pending[final_slopes < -0.2 * initial_slopes[pending] - 1e-9]
            if not len(pending):
                break
            steps[pending] /= 2
            initial_slopes[pending] /= 2
        coefficients[active] += steps
        active_mask = relative_steps > 1e-3
        if not active_mask.any():
            break
        active, p, gradients = active[active_mask], p[active_mask], gradients[active_mask]
    return coefficients
