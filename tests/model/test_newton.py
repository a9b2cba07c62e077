"""The ridge fit by Newton's method, against scikit-learn and statsmodels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from logitflow import fit_weights
from logitflow.errors import DataError
from logitflow.model import newton
from logitflow.model.covariance import estimate_covariance
from logitflow.model.objective import LogisticObjective
from logitflow.model.ridge import PENALTY_GRID, ScoringSample, score_penalty, search_penalty
from logitflow.stats.binary import compute_log_losses


def simulate_rows(row_count, column_count, seed=0, intercept=0.0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, column_count))
    logits = x @ rng.normal(0, 1.5 / column_count**0.5, column_count) + intercept
    return x, 1.0 * (rng.random(row_count) < expit(logits))


def compute_covariance(x, y, groups):
    fit = fit_weights(x, y, penalty=0, intercept=True)
    parameters = np.append(fit.weights, fit.intercept)
    return estimate_covariance(LogisticObjective(x, y, 0), parameters, groups).matrix


def assert_fit_is_optimal(x, y, penalty=1.0, intercept=True):
    fit = fit_weights(x, y, "newton", penalty=penalty, intercept=intercept)
    reference = LogisticRegression(
        alpha=penalty, fit_intercept=intercept, solver="newton-cholesky", tol=1e-13, max_iter=200
    ).fit(x, y)
    assert fit.converged
    np.testing.assert_allclose(fit.weights, reference.coef_[0], atol=1e-6, rtol=0)
    np.testing.assert_allclose(fit.intercept, reference.intercept_[0], atol=1e-6, rtol=0)


@pytest.mark.parametrize("seed", range(24))
def test_fit_equals_scikit_learn_on_random_problems(seed):
    rng = np.random.default_rng(seed)
    row_count, column_count = [(30, 40), (200, 5), (3000, 120), (30_000, 12)][seed % 4]
    x, y = simulate_rows(row_count, column_count, seed)
    x = (x + rng.random() * x[:, :1] + rng.normal(size=column_count)) * 10 ** rng.uniform(
        -1, 1, column_count
    )
    assert_fit_is_optimal(x, y, 10 ** rng.uniform(-2, 2), intercept=seed % 3 > 0)


@pytest.mark.statistical
@pytest.mark.parametrize("shape", [(120_000, 12), (4000, 150)])
@pytest.mark.parametrize(
    "variation", ["sorted", "rare events", "rare levels", "periodic", "nearly collinear", "outlier"]
)
def test_approximate_hessians_reach_the_exact_optimum(shape, variation):
    x, y = simulate_rows(*shape, intercept=-6 if variation == "rare events" else 0)
    if variation == "sorted":
        order = np.lexsort((x[:, 0], y))
        x, y = x[order], y[order]
    elif variation == "rare levels":
        x[:, :4] = 0
        x[[1, 2, 3], 0] = x[0, 1] = x[np.flatnonzero(y)[1:9], 2] = 1
    elif variation == "periodic":
        x[:, 0] = np.arange(len(x)) % 8 == 1
    elif variation == "nearly collinear":
        x[:, 1] = x[:, 0] + 1e-3 * x[:, 1]
    elif variation == "outlier":
        x[0, 0] = x[5, 1] = 1e4
    assert_fit_is_optimal(np.asfortranarray(x), y)


def test_unpenalized_fit_equals_statsmodels():
    x, y = simulate_rows(300, 6)
    fit = fit_weights(x, y, penalty=0, intercept=True)
    reference = sm.Logit(y, sm.add_constant(x, prepend=False)).fit(disp=0, tol=1e-12)
    np.testing.assert_allclose([*fit.weights, fit.intercept], reference.params, atol=1e-8)
    errors = np.sqrt(compute_covariance(x, y, np.arange(300)).diagonal())
    np.testing.assert_allclose(errors, reference.bse, atol=1e-8)


def test_duplicate_rows_in_a_group_do_not_narrow_intervals():
    x, y = simulate_rows(2000, 3)
    once, twice = (
        compute_covariance(x[indices], y[indices], indices)
        for indices in (np.arange(2000), np.arange(4000) // 2)
    )
    np.testing.assert_allclose(twice.diagonal(), once.diagonal(), rtol=0.1)


def test_separation_is_finite_by_default_and_an_error_without_a_penalty():
    frame = pd.DataFrame({"noise": [1, -1, 1, -1, -1, 1], "dose": [0, 0, 1, 1, 0, 0]})
    y = [0, 1, 1, 1, 0, 1]
    fit = fit_weights([[0], [0], [1], [1]], [0, 1, 1, 1], intercept=True)
    assert fit.converged
    assert 0 < fit.weights[0] < 1
    with pytest.raises(DataError, match="separated by column dose,"):
        fit_weights(frame, y, penalty=0, intercept=True)
    with pytest.raises(DataError, match="separated by column 0,"):
        fit_weights([[0], [0], [1], [1]], [0, 1, 1, 1], penalty=0, intercept=True)


def test_fit_is_invariant_to_a_large_offset_and_scale():
    x, y = simulate_rows(500, 2)
    x[:, 0] = x[:, 0] > 0
    baseline = fit_weights(x, y, penalty=0, intercept=True)
    for scale in (1, 5000):
        rescaled = x * [1, scale] + [0, 40_000]
        fit = fit_weights(rescaled, y, penalty=0, intercept=True)
        assert fit.converged
        np.testing.assert_allclose(fit.scores(rescaled), baseline.scores(x), atol=1e-6)


@pytest.mark.parametrize("penalty", [0, 1])
def test_equal_columns_have_equal_coefficients_and_a_zero_column_has_zero(penalty):
    x, y = simulate_rows(200, 2)
    fit = fit_weights(
        np.column_stack([x, x[:, 0], np.zeros(200)]), y, penalty=penalty, intercept=True
    )
    assert fit.converged
    np.testing.assert_allclose(fit.weights[2:], [fit.weights[0], 0], atol=1e-8)


def test_iteration_limit_is_not_convergence(monkeypatch):
    monkeypatch.setattr(newton, "_MAX_ITERATION_COUNT", 2)
    assert not fit_weights(*simulate_rows(200, 5)).converged


@pytest.mark.parametrize("group_size", [1, 2, 15])
def test_approximate_held_out_loss_is_close_to_refitting(group_size):
    x, y = simulate_rows(150, 8)
    groups = np.arange(150) // group_size
    if group_size == 2:  # each row twice, which plain leave-one-out would mistake for skill
        x, y = x[groups], y[groups]
    refitted = sum(
        compute_log_losses(
            y[test_mask],
            newton.minimize_newton(
                LogisticObjective(x[~test_mask], y[~test_mask], 2.0)
            ).compute_logits(x[test_mask]),
        ).sum()
        for test_mask in (groups == group for group in np.unique(groups))
    )
    approximate = score_penalty(
        LogisticObjective(x, y, 2.0), ScoringSample.from_rows(x, y, groups, None)
    )
    optimism = refitted - compute_log_losses(y, approximate.result.compute_logits(x)).sum()
    assert abs(approximate.held_out_loss - refitted) < 0.1 * optimism


@pytest.mark.statistical
@pytest.mark.parametrize("seed", range(8))
def test_penalty_search_is_as_good_as_the_full_grid(seed):
    x, y = simulate_rows(60 + 40 * seed, 3 + 4 * seed, seed)
    best = min(
        score_penalty(
            LogisticObjective(x, y, penalty), ScoringSample.from_rows(x, y, None, None)
        ).held_out_loss
        for penalty in PENALTY_GRID
    )
    assert search_penalty(x, y).held_out_loss < best + 0.05


def test_sample_of_a_long_table_gives_the_held_out_loss_of_all_rows():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((50_000, 20)), 1.0 * (rng.random(50_000) < 0.5)
    objective, sample = LogisticObjective(x, y, 10.0), ScoringSample.from_rows(x, y, None, None)
    score = score_penalty(objective, sample)
    training_loss = replace(objective, penalty=0.0).evaluate(score.result.path[-1]).loss
    assert sample.fraction < 0.25
    # Akaike's correction is one for each parameter.
    assert score.held_out_loss - training_loss == pytest.approx(21, rel=0.02)
