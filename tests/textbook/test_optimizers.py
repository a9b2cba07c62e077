import numpy as np
import pytest

from logitflow import fit_weights
from logitflow.errors import DataError
from logitflow.stats.binary import compute_log_losses, sigmoid
from logitflow.textbook.optimizers import compute_stable_step_size


def make_arrays(row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, column_count))
    return x, 1.0 * (rng.random(row_count) < sigmoid(x @ rng.normal(0, 0.5, column_count)))


def run_reference_ascent(x, y, optimizer, seed, step_size=None, epochs=None):
    weights = np.ones(x.shape[1])
    rng = np.random.default_rng(seed)
    if optimizer == "batch":
        for _ in range(epochs or 500):
            weights += (step_size or 0.001) * x.T @ (y - 1 / (1 + np.exp(-x @ weights)))
        return weights
    for i in range(epochs or 150):
        for j in range(len(x)) if optimizer == "sga" else rng.permutation(len(x)):
            learning_rate = (step_size or 0.01) + (0 if optimizer == "sga" else 4 / (1 + i + j))
            weights += learning_rate * (y[j] - 1 / (1 + np.exp(-x[j] @ weights))) * x[j]
    return weights


@pytest.mark.parametrize("optimizer", ["batch", "sga", "improved-sga"])
@pytest.mark.parametrize(
    ("row_count", "column_count", "step_size", "epochs"),
    [
        (299, 21, None, None),
        (3, 2, None, 1),
        (1, 1, None, 3),
        (65, 9, 0.003, 7),
        (20_000, 8, 1e-4, 3),
    ],
)
def test_each_optimizer_equals_its_formula(optimizer, row_count, column_count, step_size, epochs):
    x, y = make_arrays(row_count, column_count, seed=row_count)
    fit = fit_weights(x, y, optimizer, seed=5, step_size=step_size, epochs=epochs)
    np.testing.assert_allclose(
        fit.weights, run_reference_ascent(x, y, optimizer, 5, step_size, epochs), atol=1e-9, rtol=0
    )
    assert (fit.intercept, fit.converged) == (0, True)


@pytest.mark.parametrize("seed", range(10))
def test_an_epoch_visits_each_row_once(seed):
    fit = fit_weights(np.eye(3), [0, 0, 0], "improved-sga", epochs=1, seed=seed)
    np.testing.assert_allclose(fit.weights, 1 - (4 / np.arange(1, 4) + 0.01) / (1 + np.exp(-1)))


def test_an_intercept_is_a_column_of_ones():
    x, y = make_arrays(50, 3, seed=0)
    fit = fit_weights(x, y, "sga", intercept=True)
    expected = run_reference_ascent(np.column_stack([x, np.ones(50)]), y, "sga", 0)
    np.testing.assert_allclose([*fit.weights, fit.intercept], expected)


def test_huge_logits_give_0_or_1_and_a_finite_loss():
    logits = np.array([-1000.0, 1000.0])
    assert sigmoid(logits).tolist() == [0, 1]
    assert compute_log_losses(np.array([1.0, 1.0]), logits).tolist() == [1000, 0]
    for optimizer in ("batch", "sga", "improved-sga", "newton"):
        assert fit_weights(logits[:, None], [1, 0], optimizer).converged


def test_stable_step_size_lowers_the_loss_at_every_iteration():
    x, y = make_arrays(20_000, 5, seed=1)
    x -= x.mean(axis=0)
    path = fit_weights(
        x, y, "batch", intercept=True, step_size=compute_stable_step_size(x), epochs=30
    ).path
    losses = [compute_log_losses(y, x @ p[:-1] + p[-1]).sum() for p in path]
    assert (np.diff(losses) < 1e-6).all()


def test_raw_improved_sga_has_the_books_error(reference):
    train, test = (np.loadtxt(reference / f"horseColic{part}.txt") for part in ("Training", "Test"))
    fits = [fit_weights(train[:, :-1], train[:, -1], "improved-sga", seed=s) for s in range(100)]
    assert 0.33 <= np.mean([(fit.scores(test[:, :-1]) > 0) != test[:, -1] for fit in fits]) <= 0.37


@pytest.mark.parametrize("optimizer", ["sga", "batch", "newton"])
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1.0], [np.nan]], [0, 1], "NaN"),
        ([[1.0], [np.inf]], [0, 1], "infinity"),
        ([[1.0], [2.0]], [1, 2], "only 0 and 1"),
        ([[1.0], [2.0]], [0, 1, 1], "must have shape"),
        ([["a"], ["b"]], [0, 1], "must hold numbers"),
    ],
)
def test_arrays_that_cannot_be_fitted_are_rejected(optimizer, x, y, message):
    with pytest.raises(DataError, match=message):
        fit_weights(x, y, optimizer)
