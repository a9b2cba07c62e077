"""The ends of a curve, and the coverage of the intervals."""

import numpy as np
import pytest
from scipy.special import expit

from logitflow.model.features import Feature
from logitflow.model.fit import fit_additive_model
from logitflow.stats.binary import Z_95


def fit_pulses(stray_value=None):
    rng = np.random.default_rng(0)
    pulses = rng.normal(80, 18, (2000, 1)).round()
    y = 1.0 * (rng.random(2000) < expit((pulses[:, 0] - 110) / 20))
    if stray_value:
        pulses[np.argmin(y)] = stray_value
    return fit_additive_model(pulses, y, [Feature("pulse")]), pulses


def compute_margins(model, X):
    return Z_95 * np.sqrt(model.compute_logit_variances(X, np.zeros(X.shape, dtype=bool)))


def test_trend_continues_to_the_ends_of_the_data():
    model, pulses = fit_pulses()
    X = np.array([[pulses.min()], [80], [pulses.max()]])
    slopes = np.diff(model.compute_logits(X)) / np.diff(X[:, 0])
    np.testing.assert_allclose(slopes, 1 / 20, rtol=0.12)


def test_stray_value_changes_little():
    (model, pulses), (stray_model, _) = fit_pulses(), fit_pulses(stray_value=9999)
    np.testing.assert_allclose(
        stray_model.compute_logits(pulses), model.compute_logits(pulses), atol=0.15
    )


def test_interval_covers_the_trend_beyond_the_data():
    model, _ = fit_pulses()
    X = np.array([[-100], [0], [170], [250], [1000.0]])
    assert (
        np.abs(model.compute_logits(X) - (X[:, 0] - 110) / 20) < compute_margins(model, X)
    ).all()


@pytest.mark.statistical
def test_interval_covers_a_curve_that_is_too_weak_to_select():
    def compute_logits(X):
        return np.tanh(X[:, 0]) + 0.6 * np.maximum(X[:, 1], 0) - 0.5

    rng, coverages = np.random.default_rng(0), []
    for _ in range(40):
        X, new_X = rng.standard_normal((300, 4)), rng.standard_normal((2000, 4))
        y = 1.0 * (rng.random(300) < expit(compute_logits(X)))
        model = fit_additive_model(X, y, list(map(Feature, "abcd")))
        errors = np.abs(model.compute_logits(new_X) - compute_logits(new_X))
        is_covered = errors < compute_margins(model, new_X)
        coverages.append([is_covered.mean(), is_covered[np.abs(new_X[:, 1]) > 2.33].mean()])
    assert (np.mean(coverages, axis=0) >= [0.93, 0.9]).all()


@pytest.mark.parametrize("rare_value", [3, -9])
def test_value_that_too_few_rows_had_gets_a_wide_interval(rare_value):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal(2000), np.zeros(2000)])
    X[:4, 1] = rare_value
    y = 1.0 * (rng.random(2000) < expit(X[:, 0]))
    model = fit_additive_model(X, y, [Feature("a"), Feature("b", special_values=(-9,))])
    common_margin, rare_margin = compute_margins(model, np.array([[0, 0], [0, rare_value]], float))
    assert common_margin < 0.3 < Z_95 < rare_margin
