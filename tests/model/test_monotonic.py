"""Monotonic constraints: that they hold everywhere, and that the fit is their optimum."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize
from scipy.special import expit

from logitflow.model.features import Feature
from logitflow.model.fit import FitConfig, fit_additive_model

FEATURES = [
    Feature("a", monotonic=1, special_values=(-9,)),
    Feature("b", monotonic=-1),
    Feature("grade", "ordered", tuple("vwxyz"), monotonic=1),
    Feature("proxy"),
    Feature("site", "category", tuple("xyz")),
]
GRIDS = {0: np.linspace(-5, 5, 81), 1: np.linspace(-5, 5, 81), 2: np.arange(5.0)}


def simulate_arrays(row_count, seed):
    """Every constraint is wrong somewhere, and `proxy` implies the opposite of `a`'s effect."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.standard_normal((3, row_count))
    grade, site = rng.integers(5, size=row_count), rng.integers(3, size=row_count)
    proxy = -a + noise / 2
    logits = 0.8 * a + np.sin(2 * a) - b + 0.9 * a * b + 1.5 * proxy + (site - 1) * b
    logits += np.array([0, 0.8, 0.2, 1, 1.2])[grade]
    X = np.column_stack([np.where(rng.random(row_count) < 0.05, -9, a), b, grade, proxy, site])
    X[rng.random(X.shape) < 0.03] = np.nan
    return X, 1.0 * (rng.random(row_count) < expit(logits))


def sweep_feature(rows, index):
    """Return each of `rows` at every value of the feature's grid."""
    swept = np.repeat(rows, len(GRIDS[index]), axis=0)
    swept[:, index] = np.tile(GRIDS[index], len(rows))
    return swept


@pytest.fixture(scope="module", params=[(300, 0), (3000, 1), (8000, 2)], ids=str)
def model(request):
    X, y = simulate_arrays(*request.param)
    config = FitConfig(
        pairs=[(0, 1), (0, 3), (1, 4)] if len(y) < 8000 else "auto", search_row_count=5000
    )
    return fit_additive_model(X, y, FEATURES, config)


@pytest.mark.parametrize("index", GRIDS)
def test_logit_is_monotonic_at_every_value_of_the_other_features(model, index):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.choice(column, 400) for column in simulate_arrays(2000, 9)[0].T])
    logits = model.compute_logits(sweep_feature(rows, index)).reshape(len(rows), -1)
    assert model.fit_result.converged
    assert (FEATURES[index].monotonic * np.diff(logits)).min() >= 0


@pytest.mark.parametrize("index", GRIDS)
def test_imputation_does_not_reverse_a_constraint(model, index):
    patterns = np.array([p for p in product([False, True], repeat=5) if not p[index]] * 5)
    rows = np.where(patterns, np.nan, simulate_arrays(len(patterns), 9)[0])
    unknown_mask = np.repeat(patterns, len(GRIDS[index]), axis=0)
    decomposition = model.decompose_logits(sweep_feature(rows, index), unknown_mask)
    probabilities = decomposition.compute_probabilities().reshape(len(rows), -1)
    assert (FEATURES[index].monotonic * np.diff(probabilities)).min() >= -1e-15


def test_coefficients_equal_a_general_solver_on_the_selected_basis():
    X, y = simulate_arrays(1500, 0)
    X, features = X[:, [0, 3]], [FEATURES[0], FEATURES[3]]
    model = fit_additive_model(X, y, features, FitConfig(pairs=[(0, 1)]))
    first_knots, second_knots = (axis.knots for axis in model.tables["a", "proxy"].axes)
    grid = np.array(list(product([*second_knots, np.nan], first_knots)))[:, ::-1]
    basis = model.design.build_matrix(grid).reshape(len(second_knots) + 1, len(first_knots), -1)
    changes = np.pad(np.diff(basis, axis=1).reshape(-1, basis.shape[2]), [(0, 0), (0, 1)])
    matrix = np.column_stack([model.design.build_matrix(X), np.ones(len(y))])

    def compute_loss_and_gradient(parameters):
        logits, penalized = matrix @ parameters, np.append(parameters[:-1], 0)
        loss = (np.logaddexp(0, logits) - y * logits).sum() + penalized @ penalized / 2
        return loss, (expit(logits) - y) @ matrix + penalized

    reference = minimize(
        compute_loss_and_gradient,
        np.zeros(matrix.shape[1]),
        jac=True,
        method="SLSQP",
        constraints=LinearConstraint(changes, lb=0),
        options={"ftol": 1e-10, "maxiter": 500},
    )
    assert (changes @ reference.x < 1e-7).any()  # a constraint is active
    np.testing.assert_allclose([*model.coefficients, model.intercept], reference.x, atol=2e-3)


def test_constraint_that_the_data_contradict_gives_a_flat_curve():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 1))
    y = 1.0 * (rng.random(2000) < expit(-X[:, 0]))
    logits = fit_additive_model(X, y, [Feature("a", monotonic=1)]).compute_logits(X)
    np.testing.assert_allclose(expit(logits), y.mean(), atol=1e-4)
