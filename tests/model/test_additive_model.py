"""The additive model on arrays, against independent solvers and simulated logits."""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from simulation import (
    FEATURE_NAMES,
    compute_curved_logits,
    compute_interaction_logits,
    compute_linear_logits,
    get_pairs,
    simulate_frame,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from support import run_command

from logitflow.model.design import Design
from logitflow.model.features import Feature
from logitflow.model.fit import FitConfig, fit_additive_model
from logitflow.model.ridge import fit_ridge
from logitflow.model.terms import UnivariateTerm

FEATURES = [Feature(name) for name in FEATURE_NAMES]


def to_arrays(frame):
    return frame[FEATURE_NAMES].to_numpy(dtype=float), frame["y"].to_numpy(dtype=float)


def fit_frame(frame, **settings):
    return fit_additive_model(*to_arrays(frame), FEATURES, FitConfig(**settings))


def make_mixed_arrays(row_count, seed):
    """Return X, y and features, with every kind of feature and informative missing values."""
    X, y = to_arrays(simulate_frame(row_count, compute_interaction_logits, seed))
    rng = np.random.default_rng(seed + 1)
    X = np.column_stack([X, rng.binomial(3, 0.3 + 0.2 * y), rng.binomial(2, 0.3 + 0.2 * y)])
    X[rng.random(X.shape) < 0.05 + 0.1 * y[:, None]] = np.nan
    levels = tuple("wxyz")
    return X, y, [*FEATURES, Feature("f", "category", levels), Feature("g", "ordered", levels[:3])]


@pytest.mark.parametrize("search_row_count", [60_000, 1_000])
def test_coefficients_equal_scikit_learn_on_the_selected_basis(search_row_count):
    frame = simulate_frame(4000, lambda x: compute_interaction_logits(x) - 2)
    frame["c"] = frame["c"].mask(frame.index % 7 == 0)
    model, (X, y) = fit_frame(frame, search_row_count=search_row_count), to_arrays(frame)
    reference = LogisticRegression(alpha=1, solver="newton-cholesky", tol=1e-12)
    reference.fit(model.design.build_matrix(X), y)
    assert model.fit_result.converged
    assert {"c", "d"} in get_pairs(model)
    np.testing.assert_allclose(
        [*model.coefficients, model.intercept],
        [*reference.coef_[0], *reference.intercept_],
        atol=2e-4,
    )


def test_log_loss_is_close_to_that_of_the_true_logits():
    model = fit_frame(simulate_frame(6000, compute_interaction_logits))
    test_frame = simulate_frame(20_000, compute_interaction_logits, seed=1)
    X, y = to_arrays(test_frame)
    true_loss = log_loss(y, expit(compute_interaction_logits(test_frame)))
    assert log_loss(y, expit(model.compute_logits(X))) < 1.025 * true_loss
    assert {"c", "d"} in get_pairs(model)


@pytest.mark.statistical
def test_linear_logits_give_no_pair_in_nine_fits_of_ten():
    frames = [simulate_frame(1500, compute_linear_logits, seed) for seed in range(50)]
    assert np.mean([not get_pairs(fit_frame(frame)) for frame in frames]) >= 0.9


@pytest.mark.statistical
def test_bands_cover_true_curves_at_the_nominal_rate():
    def compute_true_effect(name, values):
        zeros = pd.DataFrame(0.0, range(len(values)), FEATURE_NAMES)
        return compute_curved_logits(zeros.assign(**{name: values}))

    grid, covered = np.linspace(-1.9, 1.9, 20), []
    for seed in range(40):
        frame = simulate_frame(2000, compute_curved_logits, seed)
        model = fit_frame(frame)
        for name in FEATURE_NAMES:
            effect, standard_error = model.compute_partial_effect({name: grid}, (name,))
            mean_effect = compute_true_effect(name, frame[name]).mean()
            errors = effect - (compute_true_effect(name, grid) - mean_effect)
            covered.append(np.abs(errors) < 1.96 * standard_error)
    assert 0.90 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize("linear_solver", [None, fit_ridge], ids=["additive", "linear"])
@pytest.mark.parametrize("seed", range(3))
def test_lookup_tables_equal_the_design_matrix(linear_solver, seed):
    X, y, features = make_mixed_arrays(2000, seed)
    model = fit_additive_model(X, y, features, FitConfig(linear_solver=linear_solver))
    X[:, :5] *= 3  # beyond the outer knots
    expected = model.design.build_matrix(X) @ model.coefficients + model.intercept
    np.testing.assert_allclose(model.compute_logits(X), expected, atol=1e-10)


@pytest.mark.parametrize("linear_solver", [None, fit_ridge], ids=["additive", "linear"])
@pytest.mark.parametrize("seed", range(3))
def test_integer_sample_weight_equals_repeated_rows(linear_solver, seed):
    X, y, features = make_mixed_arrays(1000, seed)
    counts = np.random.default_rng(seed).integers(1, 4, len(y))
    config = FitConfig(linear_solver=linear_solver)
    weighted = fit_additive_model(X, y, features, config, sample_weight=counts.astype(float))
    repeated = fit_additive_model(X.repeat(counts, axis=0), y.repeat(counts), features, config)
    np.testing.assert_allclose(weighted.compute_logits(X), repeated.compute_logits(X), atol=1e-2)
    np.testing.assert_allclose(
        weighted.covariance.diagonal(), repeated.covariance.diagonal(), rtol=1e-2
    )


def test_row_indices_equal_slicing_the_arrays():
    X, y, features = make_mixed_arrays(1500, 0)
    indices = np.arange(0, len(y), 2)
    indexed = fit_additive_model(X, y, features, row_indices=indices)
    sliced = fit_additive_model(X[indices], y[indices], features)
    np.testing.assert_array_equal(indexed.coefficients, sliced.coefficients)


def test_features_must_match_the_columns():
    X, y = to_arrays(simulate_frame(50, compute_linear_logits))
    with pytest.raises(ValueError, match=r"X must have shape \(50, 4\); got \(50, 5\)"):
        fit_additive_model(X, y, FEATURES[:4])


@pytest.mark.integration
def test_core_imports_nothing_of_the_pipeline():
    script = "import sys, logitflow.model.fit; print(*sys.modules)"
    modules = run_command("-c", script, program=sys.executable).stdout.split()
    subpackages = {name.split(".")[1] for name in modules if name.startswith("logitflow.")}
    assert subpackages == {"model", "stats"}
    assert not {"pandas", "pyarrow", "pydantic"} & set(modules)


def test_custom_term_is_fitted_and_scored():
    @dataclass(frozen=True, eq=False)
    class StepTerm(UnivariateTerm):
        def fill_basis(self, columns, out):
            out[0] = np.nan_to_num(np.heaviside(columns[0], 1) - 0.5)

        def get_knots(self):
            return (np.array([-1e-9, 0]),)

    X, y = to_arrays(simulate_frame(4000, lambda x: 2.0 * (x["a"] >= 0) - 1))
    design = Design(FEATURES, [StepTerm(0)])
    model = fit_additive_model(X, y, FEATURES, FitConfig(linear_design=design, summarize=False))
    np.testing.assert_allclose(model.compute_logits(X), 2.0 * (X[:, 0] >= 0) - 1, atol=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_search_is_stable_with_a_small_group_of_far_higher_risk(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((8000, 4))
    risks = expit(X[:, 0] + 0.5 * X[:, 1] ** 2 - 4)
    X[:30, 1:], risks[:30] = 98, 0.55
    y = 1.0 * (rng.random(len(X)) < risks)
    features = [Feature(name, special_values=(98,)) for name in "abcd"]
    [search_model] = fit_additive_model(X, y, features, FitConfig(max_features=4)).selection_path
    assert log_loss(y, expit(search_model.compute_logits(X))) < 1.02 * log_loss(y, risks)
