"""Each feature's share of a logit, against Shapley values that are computed from the definition."""

import numpy as np
from scipy.special import expit

from logitflow.model.features import Feature
from logitflow.model.fit import FitConfig, fit_additive_model


def fit_correlated_features(compute_logits, features, pairs):
    rng = np.random.default_rng(0)
    X = 0.6 * rng.standard_normal((5000, 2)) + 0.8 * rng.standard_normal((5000, 1))
    y = 1.0 * (rng.random(len(X)) < expit(compute_logits(*X.T)))
    return fit_additive_model(X, y, features, FitConfig(pairs=pairs)), X


def test_shares_are_the_shapley_values():
    features = [Feature("a"), Feature("b")]
    model, X = fit_correlated_features(lambda a, b: a + 0.5 * b - 0.8 * a * b, features, [(0, 1)])
    rows = np.array([[1.5, 1.0], [-1.0, 0.5], [0.0, -2.0]])
    baseline, shares = model.attribute_logits(rows, np.zeros(rows.shape, dtype=bool))
    np.testing.assert_allclose(baseline + shares.sum(axis=1), model.compute_logits(rows))

    def compute_mean_logit(a, b):
        return model.compute_logits(np.stack(np.meshgrid(a, b), axis=-1).reshape(-1, 2)).mean()

    all_a, all_b = np.sort(X, axis=0)[5::10].T
    for (a, b), row_shares in zip(rows, shares, strict=True):
        first_change = compute_mean_logit(a, all_b) - compute_mean_logit(all_a, all_b)
        last_change = compute_mean_logit(a, b) - compute_mean_logit(all_a, b)
        np.testing.assert_allclose(row_shares[0], (first_change + last_change) / 2, atol=0.02)


def test_most_favorable_value_is_never_adverse():
    features = [Feature("a", monotonic=1), Feature("b", monotonic=1)]
    model, X = fit_correlated_features(lambda a, b: 2 * np.maximum(a, b) - 2, features, [(0, 1)])
    rows = np.column_stack([np.full(len(X), X[:, 0].min()), X[:, 1]])
    assert model.attribute_logits(rows, np.zeros(rows.shape, dtype=bool))[1][:, 0].max() < 0


def test_share_includes_what_a_value_implies_about_unknown_features():
    model, _ = fit_correlated_features(
        lambda a, b: 2 * b - 0.5 * a, [Feature("a"), Feature("b")], []
    )
    rows = np.array([[1.5, np.nan], [-1.5, np.nan]])
    baseline, shares = model.attribute_logits(rows, np.isnan(rows))
    # E[b | a] = 0.64 a.
    np.testing.assert_allclose(shares, (2 * 0.64 - 0.5) * np.nan_to_num(rows), atol=0.2)
    logits = model.decompose_logits(rows, np.isnan(rows)).logits
    np.testing.assert_allclose(baseline + shares.sum(axis=1), logits)
