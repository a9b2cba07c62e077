"""High-cardinality categories, against simulated truths."""

import numpy as np
import pytest
from scipy.special import expit

from logitflow.model.features import Feature
from logitflow.model.fit import FitConfig, fit_additive_model
from logitflow.stats.binary import compute_log_losses

NO_SUMMARY = FitConfig(summarize=False)


def build_category(name, level_count):
    levels = tuple(map(str, range(level_count + 1)))  # the last one has no rows
    return Feature(name, "category", levels, is_high_cardinality=True)


def draw_labels(rng, logits):
    return (rng.random(len(logits)) < expit(logits)).astype(float)


@pytest.fixture(scope="module")
def merchants():
    """Return 400 true effects, and a model in which `amount` is confounded with them."""
    rng = np.random.default_rng(0)
    effects, levels = rng.normal(0, 1, 400), rng.integers(0, 400, 16_000)
    amounts = rng.normal(size=len(levels)) + 0.5 * effects[levels]
    y = draw_labels(rng, effects[levels] + 0.5 * amounts)
    features = [build_category("merchant", 400), Feature("amount")]
    return effects, fit_additive_model(np.column_stack([levels, amounts]), y, features)


def test_level_effects_and_slope_are_recovered(merchants):
    true_effects, model = merchants
    effects, errors = model.compute_partial_effect({"merchant": np.arange(400.0)}, ["merchant"])
    differences = effects - true_effects - np.mean(effects - true_effects)
    # 40 rows of information 0.17 and a prior of variance 1 leave an error of 0.36.
    assert differences.std() < 0.42
    assert np.mean(np.abs(differences) < 1.96 * errors) > 0.9
    low, high = model.compute_logits(np.array([[0, -1.0], [0, 1.0]]))
    assert (high - low) / 2 == pytest.approx(0.5, abs=0.08)


def test_new_level_is_average_and_as_uncertain_as_the_prior(merchants):
    [effect], [error] = merchants[1].compute_partial_effect(
        {"merchant": np.r_[400.0]}, ["merchant"]
    )
    assert effect == 0
    assert error == pytest.approx(1, abs=0.25)


def test_category_of_noise_costs_almost_nothing():
    rng = np.random.default_rng(1)
    X = np.column_stack([rng.integers(0, 1000, 24_000), rng.normal(size=24_000)])
    y, features = draw_labels(rng, X[:, 1]), [build_category("code", 1000), Feature("x")]
    model = fit_additive_model(X, y, features, NO_SUMMARY, row_indices=np.arange(4000))
    loss, true_loss = (
        compute_log_losses(y, z)[4000:].mean() for z in (model.compute_logits(X), X[:, 1])
    )
    assert loss < 1.005 * true_loss


def test_repeated_rows_of_a_group_do_not_leak_through_a_level():
    rng = np.random.default_rng(2)
    groups = np.arange(1500).repeat(6)
    X = rng.integers(0, 700, (1500, 1)).astype(float)[groups]
    y = draw_labels(rng, np.zeros(1500))[groups]
    grouped, ungrouped = (
        fit_additive_model(X, y, [build_category("code", 700)], NO_SUMMARY, groups=argument)
        for argument in (groups, None)
    )
    assert grouped.compute_logits(X).std() < 0.15
    assert ungrouped.compute_logits(X).std() > 1

    X = np.column_stack([X, rng.normal(size=1500)[groups]])  # now they are recognizable as copies
    model = fit_additive_model(X, y, [build_category("code", 700), Feature("x")], NO_SUMMARY)
    assert model.tables["code",].values.std() < 0.15


@pytest.mark.parametrize("kind", ["category", "number"])
def test_pair_with_a_category_is_selected_unless_pairs_are_excluded(kind):
    rng = np.random.default_rng(3)
    X = np.column_stack([rng.integers(0, 200, 20_000), rng.integers(0, 2, 20_000)]).astype(float)
    true_logits = rng.normal(0, 1.5, 200)[X[:, 0].astype(int)] * (2 * X[:, 1] - 1)
    y, train_indices = draw_labels(rng, true_logits), np.arange(10_000)
    second = Feature("channel", kind, ("web", "shop") if kind == "category" else ())
    features = [build_category("merchant", 200), second]
    model = fit_additive_model(X, y, features, row_indices=train_indices)
    assert np.corrcoef(model.compute_logits(X), true_logits)[0, 1] > 0.9
    baseline, shares = model.attribute_logits(X[:50], np.zeros((50, 2), bool))
    np.testing.assert_allclose(baseline + shares.sum(axis=1), model.compute_logits(X[:50]))
    without_pairs = fit_additive_model(X, y, features, FitConfig(pairs=[], summarize=False))
    assert ("merchant", "channel") not in without_pairs.tables


def test_category_competes_for_max_features():
    rng = np.random.default_rng(4)
    X = np.column_stack([rng.normal(size=(6000, 2)), rng.integers(0, 200, (6000, 2))])
    y = draw_labels(rng, X[:, 0] + 0.2 * X[:, 1] + rng.normal(0, 1, 200)[X[:, 3].astype(int)])
    features = [Feature("a"), Feature("b"), build_category("noise", 200), build_category("c", 200)]
    model = fit_additive_model(X, y, features, FitConfig(max_features=2, trace_selection=True))
    assert model.used_feature_names == ["a", "c"]
    assert model.importance["c"] > 0.6
