"""The boosted term, against LightGBM's own predictions and a simulated truth."""

import sys
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from scipy.special import expit

from logitflow.model.boosting import BoostingUnavailableError, check_lightgbm
from logitflow.model.features import Feature
from logitflow.model.fit import FitConfig, fit_additive_model
from logitflow.model.lightgbm_text import parse_forest
from logitflow.stats.binary import compute_log_losses

FEATURES = [
    Feature("a", monotonic=1),
    *map(Feature, "bcd"),
    Feature("e", "category", tuple("vwxyz")),
]


def simulate_rows(row_count, seed):
    """Return a table with an interaction of three features, which no pair can express."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(row_count, 4)), rng.integers(0, 5, row_count)])
    logits = X[:, 0] + 3 * ((X[:, 1] > 0) & (X[:, 2] > 0) & np.isin(X[:, 4], [1, 3])) - 0.5
    logits -= 3 * ((X[:, 1] < 0) & (X[:, 3] > 0) & (X[:, 2] > 0))
    return X, (rng.random(row_count) < expit(logits)).astype(float), logits


@pytest.fixture(scope="module")
def model():
    X, y, _ = simulate_rows(6000, seed=0)
    return fit_additive_model(X, y, FEATURES, FitConfig(boosting=True, pairs=[]))


def test_forest_predicts_as_lightgbm_does():
    X, y, _ = simulate_rows(3000, seed=1)
    X[::7, 1] = X[::11, 4] = np.nan
    knots = np.linspace(-2, 2, 41)

    def bin_numbers(X):
        return np.where(np.isnan(X) | (np.arange(5) == 4), X, np.searchsorted(knots, X))

    dataset = lightgbm.Dataset(bin_numbers(X), y, categorical_feature=[4])
    booster = lightgbm.train({"objective": "binary", "verbose": -1, "num_threads": 1}, dataset, 30)
    forest = parse_forest(
        [booster.model_to_string()], list(enumerate([knots] * 4 + [knots[:0]])), scale=1.0
    )
    X[::5, 2], X[:41, 0] = np.nan, knots  # training had no missing value in that column
    output = forest.evaluate(X, FEATURES)
    np.testing.assert_allclose(
        output.logits, booster.predict(bin_numbers(X), raw_score=True), atol=1e-6
    )
    np.testing.assert_allclose(forest.baseline + output.contributions.sum(axis=1), output.logits)


def test_trees_close_most_of_the_gap_to_the_truth(model):
    X, y, true_logits = simulate_rows(20_000, seed=2)
    logits, additive_logits = model.compute_logits(X), replace(model, trees=None).compute_logits(X)
    loss, additive_loss, true_loss = (
        compute_log_losses(y, z).mean() for z in (logits, additive_logits, true_logits)
    )
    assert loss - true_loss < (additive_loss - true_loss) / 2
    variance_fraction = np.var(logits - additive_logits) / np.var(logits)
    assert model.trees.variance_fraction == pytest.approx(variance_fraction, abs=0.06)


def test_trees_are_left_out_of_a_linear_truth():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(3000, 4))
    y = (rng.random(3000) < expit(X.sum(axis=1) / 2)).astype(float)
    assert fit_additive_model(X, y, FEATURES[:4], FitConfig(boosting=True)).trees is None


@pytest.mark.parametrize("unknown_indices", [[], [1], [2, 4]])
def test_contributions_add_up_and_the_constraint_holds(model, unknown_indices):
    X = simulate_rows(40, seed=4)[0].repeat(50, axis=0)
    X[:, 0], X[:, unknown_indices] = np.tile(np.linspace(-4, 4, 50), 40), np.nan
    parts = model.decompose_logits(X, np.isnan(X))
    baseline, shares = model.attribute_logits(X, np.isnan(X))
    np.testing.assert_allclose(baseline + shares.sum(axis=1), parts.logits, atol=1e-9)
    assert np.diff(parts.compute_probabilities().reshape(40, 50)).min() > -1e-12


def test_partial_cases_stay_calibrated(model):
    X, y, _ = simulate_rows(10_000, seed=5)
    X[:, [2, 3]] = np.nan
    probabilities = model.decompose_logits(X, np.isnan(X)).compute_probabilities()
    for rows in np.array_split(np.argsort(probabilities), 4):
        assert probabilities[rows].mean() == pytest.approx(y[rows].mean(), abs=0.05)


def test_intervals_cover_the_difference_between_two_training_sets(model):
    config = FitConfig(boosting=True, pairs=[])
    other_model = fit_additive_model(*simulate_rows(6000, seed=7)[:2], FEATURES, config)
    X = simulate_rows(2000, seed=6)[0]
    variances = sum(
        m.compute_logit_variances(X, np.isnan(X))
        + m.decompose_logits(X, np.isnan(X)).extra_variances
        for m in (model, other_model)
    )
    differences = model.compute_logits(X) - other_model.compute_logits(X)
    assert 0.93 < np.mean(np.abs(differences) < 1.96 * np.sqrt(variances)) < 0.999


def test_copies_of_rows_do_not_leak_into_the_folds():
    X, y, _ = simulate_rows(800, seed=8)
    test_X, test_y, _ = simulate_rows(5000, seed=9)
    config, copies = FitConfig(boosting=True, summarize=False), np.arange(800).repeat(3)
    model = fit_additive_model(X[copies], y[copies], FEATURES, config)
    loss, additive_loss = (
        compute_log_losses(test_y, m.compute_logits(test_X)).mean()
        for m in (model, replace(model, trees=None))
    )
    assert loss < 1.01 * additive_loss


def test_thresholds_do_not_trace_the_values_of_groups():
    X, y, _ = simulate_rows(3000, seed=10)
    groups = np.argsort(np.argsort(X[:, 1])) // 20
    X[:, 1] = (np.bincount(groups, X[:, 1]) / 20)[groups]
    model = fit_additive_model(X, y, FEATURES, FitConfig(boosting=True, pairs=[]), groups=groups)
    forest = model.trees.forest
    assert len(np.unique(forest.thresholds[forest.feature_indices == 1])) < 150 / 5
    assert not fit_additive_model(X, y, FEATURES, FitConfig(boosting=True), groups=0 * groups).trees


def test_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(BoostingUnavailableError, match="`boosting` extra"):
        check_lightgbm()
