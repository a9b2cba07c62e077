"""Test statistics and p-values that evaluation, monitoring and the gate share."""

import math

import numpy as np
lazy from scipy.special import betainc, xlogy

from logitflow.stats.arrays import FloatArray


def compute_two_sided_p_value(z_score: float) -> float:
    return math.erfc(abs(z_score) / math.sqrt(2))


def compute_binomial_tail(
    success_count: float, trial_count: float, probability: float, is_upper: bool
) -> float:
    """Return P(X ≥ success_count), or P(X ≤ success_count), for a binomial X.

    The counts may be fractional, as they are after division by a design effect.
    """
    failure_count = max(trial_count - success_count, 0)
    if is_upper:
        return float(betainc(success_count, failure_count + 1, probability))
    return float(betainc(failure_count, success_count + 1, 1 - probability))


def compute_log_likelihood_ratios(
    a: FloatArray, b: FloatArray, c: FloatArray, d: FloatArray
) -> FloatArray:
    """Return half the G statistic of each 2 × 2 table of counts [[a, b], [c, d]]."""

    def compute_log_likelihood(first: FloatArray, second: FloatArray) -> FloatArray:
        return xlogy(first, first) + xlogy(second, second) - xlogy(first + second, first + second)

    return (
        compute_log_likelihood(a, b)
        + compute_log_likelihood(c, d)
        - compute_log_likelihood(a + c, b + d)
    )


def compute_slope_scores(
    y: FloatArray, probabilities: FloatArray, contributions: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the parts of Rao's score test that a contribution to the logit has a slope of 1.

    With the centered contribution c, the score is U = Σ (y − p) c and the information is
    I = Σ p (1 − p) c². The slope's estimate is 1 + U / I, and z = U / √I.

    Args:
        y: Shape (row_count,).
        probabilities: Shape (row_count,), with an intercept that is calibrated to `y`.
        contributions: Shape (row_count, test_count).

    Returns:
        Each row's part of U, of shape (row_count, test_count), and I, of shape (test_count,).
    """
    variances = probabilities * (1 - probabilities) + 1e-12
    centered = contributions - variances @ contributions / variances.sum()
    return (y - probabilities)[:, None] * centered, variances @ centered**2 + 1e-12


def compute_auc_z_score(
    old_auc: float,
    old_counts: tuple[int, int],
    new_auc: float,
    new_counts: tuple[int, int],
    new_variance: float = 0.0,
) -> float:
    """Return the z-score of `new_auc` less `old_auc`. Counts are (row_count, event_count).

    On the arcsine scale an AUC's variance hardly depends on the AUC, if the logits are about
    normal. For skewed logits it is inflated to match `new_variance`, an estimate for `new_auc`.
    """
    old_null_variance, new_null_variance = (
        row_count / (12 * max(event_count * (row_count - event_count), 1))
        for row_count, event_count in (old_counts, new_counts)
    )
    inflation = new_variance / (4 * new_auc * (1 - new_auc) * new_null_variance + 1e-12)
    variance = (old_null_variance + new_null_variance) * max(inflation, 1)
    return (math.asin(math.sqrt(new_auc)) - math.asin(math.sqrt(old_auc))) / math.sqrt(variance)


def compute_fisher_p_value(old_count: int, old_total: int, new_count: int, new_total: int) -> float:
    """Return twice the smaller tail of Fisher's exact test of two proportions.

    It is not SciPy's, because importing `scipy.stats` takes longer than all of a drift check.
    """
    if new_count * old_total < old_count * new_total:
        old_count, new_count = old_total - old_count, new_total - new_count
    count, total = old_count + new_count, old_total + new_total
    log_probability = (
        _log_choose(old_total, old_count)
        + _log_choose(new_total, new_count)
        - _log_choose(total, count)
    )
    max_term_count = 50 + 5 * math.isqrt(min(new_total, old_total))  # 10 standard deviations
    k = np.arange(new_count, min(count, new_total, new_count + max_term_count), dtype=float)
    # The hypergeometric P(k + 1) / P(k).
    ratios = (count - k) * (new_total - k) / ((k + 1) * (old_total - count + k + 1))
    tail = math.exp(log_probability) * (1 + float(np.cumprod(ratios).sum()))
    return min(1.0, 2 * tail)


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
