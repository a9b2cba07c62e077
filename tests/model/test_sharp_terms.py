"""Steps, effects of single values, and the few strong features of a wide table."""

import numpy as np
import pytest
from scipy.special import expit

from logitflow.model.features import Feature
from logitflow.model.fit import fit_additive_model


def fit_simulation(X, logits, monotonic=0):
    y = (np.random.default_rng(1).random(len(X)) < expit(logits)).astype(float)
    features = [Feature(f"x{index}", monotonic=monotonic) for index in range(X.shape[1])]
    return fit_additive_model(X, y, features)


@pytest.mark.parametrize("monotonic", [0, 1])
def test_step_is_sharp(monotonic):
    X = np.random.default_rng(0).normal(size=(20_000, 1))
    model = fit_simulation(X, 3.0 * (X[:, 0] > 0.37) - 1.5, monotonic)
    logits = model.compute_logits(np.c_[[-1, 0.34, 0.40, 1]])
    np.testing.assert_allclose(logits, [-1.5, -1.5, 1.5, 1.5], atol=0.3)


def test_recurring_amounts_get_separate_effects():
    rng = np.random.default_rng(0)
    amounts, effects = 100.0 * np.arange(80), rng.normal(0, 1.5, 80) + np.linspace(-2, 2, 80) ** 2
    indices = rng.integers(0, 80, 12_000)
    model = fit_simulation(np.c_[amounts[indices], rng.normal(size=12_000)], effects[indices] - 1)
    assert np.corrcoef(model.compute_logits(np.c_[amounts, 0 * amounts]), effects)[0, 1] > 0.95


def test_null_features_do_not_shrink_the_strong_ones():
    X = np.random.default_rng(0).normal(size=(1000, 300))
    true_logits = X[:, :4].sum(axis=1) * 0.7
    model = fit_simulation(X, true_logits)
    new_X = np.random.default_rng(2).normal(size=(2000, 300))
    errors = model.compute_logits(new_X) - new_X[:, :4].sum(axis=1) * 0.7
    # Four slopes alone would leave an error of 0.17, and a ridge on all of them 0.85.
    assert errors.std() < 0.45
