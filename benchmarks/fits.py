"""The speed of `fit_weights` against its peers, on the same objective."""

import warnings
from functools import partial

import numpy as np
import peers
from harness import format_duration, measure_median_seconds, print_header, print_row
from peer_environment import (
    COEFFICIENT_TOLERANCE,
    build_glum_ridge,
    call_in_peer_environment,
    time_ridge,
)
from sklearn.linear_model import LogisticRegression, SGDClassifier
from training_tables import simulate_matrix

from logitflow import fit_weights
from logitflow.stats.binary import compute_log_losses


def print_comparison(task, seconds, seconds_by_peer, target_ratio):
    """Print the speedup over the fastest peer."""
    peer = min(seconds_by_peer, key=seconds_by_peer.get)
    peer_seconds = seconds_by_peer[peer]
    ratios = f"{peer_seconds / seconds:.1f}x", f"{target_ratio}x"
    print_row(task, format_duration(seconds), peer, format_duration(peer_seconds), *ratios)


def compare_stochastic(shape, optimizer, epoch_count, repeat_count, target_ratio):
    X, y = simulate_matrix(*shape)
    fit = partial(fit_weights, X, y, optimizer, epochs=epoch_count)
    peer = SGDClassifier(
        "log_loss", penalty=None, fit_intercept=False, learning_rate="constant", eta0=0.01,
        max_iter=epoch_count, tol=None, shuffle=optimizer != "sga", random_state=0,
    )  # fmt: skip
    task = f"`{optimizer}`, {shape[0]:,} × {shape[1]}, {epoch_count} epochs"
    seconds = measure_median_seconds(fit, repeat_count)
    coefficients = fit().weights
    if len(X) < 1000:
        run_loop = partial(peers.run_textbook_loop, X, y, epoch_count, 0)
        np.testing.assert_allclose(coefficients, run_loop(), atol=1e-9)
        loop_seconds = measure_median_seconds(run_loop, 5)
        print_comparison(task, seconds, {"the textbook's loop": loop_seconds}, target_ratio=150)
    peer_seconds = measure_median_seconds(
        lambda: peer.fit(X, y, coef_init=np.ones(shape[1])), repeat_count
    )
    if optimizer == "sga":
        np.testing.assert_allclose(coefficients, peer.coef_[0], atol=1e-6)
    peer_loss = compute_log_losses(y, X @ peer.coef_[0]).mean()
    np.testing.assert_allclose(compute_log_losses(y, X @ coefficients).mean(), peer_loss, rtol=0.05)
    print_comparison(task, seconds, {"`SGDClassifier`": peer_seconds}, target_ratio)


def compare_penalty_search():
    all_X, all_y = simulate_matrix(5299, 35)
    X, test_X = np.split(all_X, [299])
    y, test_y = np.split(all_y, [299])
    fit = partial(fit_weights, X, y, penalty="auto", intercept=True)
    test_loss = compute_log_losses(test_y, fit().scores(test_X)).mean()
    seconds_by_peer = {}
    for solver in ("lbfgs", "newton-cholesky", "newton-cg", "liblinear"):
        peer = peers.build_penalty_search(solver)
        peer_seconds = measure_median_seconds(partial(peer.fit, X, y), 3)
        seconds_by_peer[f"`LogisticRegressionCV`, {solver}"] = peer_seconds
        peer_loss = compute_log_losses(test_y, peer.decision_function(test_X)).mean()
        np.testing.assert_allclose(test_loss, peer_loss, rtol=0.02)
    seconds = measure_median_seconds(fit, 51)
    print_comparison("Choosing the penalty, 299 × 35", seconds, seconds_by_peer, target_ratio=15)


def compare_ridge(shape, description, target_ratio, **simulation_options):
    X, y = simulate_matrix(*shape, **simulation_options)
    expected = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y).coef_[0]
    fit = partial(fit_weights, X, y, penalty=1.0, intercept=True)
    np.testing.assert_allclose(fit().weights, expected, atol=COEFFICIENT_TOLERANCE, rtol=0)
    repeat_count = 3 if X.size > 10**6 else 21
    seconds_by_peer = {}
    for solver in ("newton-cholesky", "newton-cg", "lbfgs"):
        best_seconds = min(seconds_by_peer.values(), default=np.inf)
        seconds_by_peer[f"scikit-learn, {solver}"] = time_ridge(
            peers.build_scikit_learn_ridge, solver, X, y, expected, repeat_count, best_seconds
        )
    for solver in ("irls-ls", "lbfgs"):
        best_seconds = min(seconds_by_peer.values())
        seconds_by_peer[f"glum, {solver}"] = call_in_peer_environment(
            time_ridge, build_glum_ridge, solver, X, y, expected, repeat_count, best_seconds
        )
    seconds = measure_median_seconds(fit, 2 * repeat_count + 1)
    task = f"Ridge, {shape[0]:,} × {shape[1]}, {description}"
    print_comparison(task, seconds, seconds_by_peer, target_ratio)


def main():
    warnings.simplefilter("ignore")
    print_header("Work", "logitflow", "Fastest peer", "Its time", "Ratio", "Target")
    compare_stochastic((299, 21), "improved-sga", 150, repeat_count=101, target_ratio=3)
    compare_stochastic((100_000, 50), "improved-sga", 20, repeat_count=5, target_ratio=2)
    compare_stochastic((100_000, 50), "sga", 20, repeat_count=5, target_ratio=2)
    compare_penalty_search()
    for shape, target_ratio in (((10_000, 50), 2), ((20_000, 500), 2), ((1_000_000, 50), 4)):
        compare_ridge(shape, "independent", target_ratio)
        compare_ridge(shape, "correlated", target_ratio, correlation=0.9)
    compare_ridge((1_000_000, 50), "1% events", target_ratio=2, intercept=-5.6)


if __name__ == "__main__":
    main()
