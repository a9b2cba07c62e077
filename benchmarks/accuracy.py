"""Held-out log loss and fit time against the peers, on public tables: accuracy.py [PEER]...

With `colic` instead of the peers, it evaluates only that table.
"""

import os
import sys
import time
import warnings
from collections import defaultdict
from dataclasses import replace

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # every method gets one core

import numpy as np
import peers
from harness import format_duration, print_header, print_row, time_call
from peer_environment import call_in_peer_environment, fit_and_predict, fit_catboost
from public_tables import (
    HELD_OUT_TABLES,
    MAIN_TABLES,
    TUNING_TABLES,
    build_splits,
    load_public_table,
)
from scipy.stats import gmean
from training_tables import build_peer_frame, read_training_data

from logitflow.evaluation.cross_validation import Experiment, cross_validate_newton
from logitflow.evaluation.metrics import compute_fold_metrics
from logitflow.evaluation.summary import evaluate_results
from logitflow.model.fit import FitConfig, fit_additive_model
from logitflow.model.ridge import fit_ridge
from logitflow.stats.binary import compute_log_losses, logit
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT
from logitflow.textbook.variants import TEXTBOOK_TRAINERS

LINEAR, ADDITIVE = "Linear", "logitflow"
CONFIGS = {
    LINEAR: FitConfig(linear_solver=fit_ridge, summarize=False),
    ADDITIVE: FitConfig(summarize=False),
}
PEERS = {
    "LightGBM": peers.fit_lightgbm,
    "CatBoost": fit_catboost,
    "EBM": peers.fit_explainable_boosting,
}
SLOWEST_PEER = "EBM"  # runs only on each table's first split
COLIC_PEERS = {"scikit-learn, tuned": peers.fit_tuned_regression, "LightGBM": peers.fit_lightgbm}
COLIC_SEED_COUNT = 10


def compute_log_loss(y, probabilities):
    return -np.mean(np.log(np.where(y == 1, probabilities, 1 - probabilities)))


def evaluate_method(method, table, train_indices, test_indices):
    """Return the held-out log loss, and the CPU seconds of the fit."""
    X, y, frame = table.X, table.y, table.frame
    if method in CONFIGS:
        arguments = X, y, table.features, CONFIGS[method]
        model, seconds = time_call(
            fit_additive_model, *arguments, row_indices=train_indices, clock=time.process_time
        )
        logits = model.compute_logits(X, test_indices)
        return compute_log_losses(y[test_indices], logits).mean(), seconds
    arguments = PEERS[method], frame.iloc[train_indices], y[train_indices], frame.iloc[test_indices]
    if PEERS[method] is fit_catboost:
        probabilities, seconds = call_in_peer_environment(fit_and_predict, *arguments)
    else:
        probabilities, seconds = fit_and_predict(*arguments)
    return compute_log_loss(y[test_indices], probabilities), seconds


def compute_imputation_loss_ratio(table, train_indices, test_indices, seed):
    """Return the log loss with half of the features imputed, over that of a refit without them."""
    feature_count = len(table.features)
    permutation = np.random.default_rng(seed).permutation(feature_count)
    supplied_mask = np.isin(np.arange(feature_count), permutation[: (feature_count + 1) // 2])
    model = fit_additive_model(table.X, table.y, table.features, row_indices=train_indices)
    test_X = np.where(supplied_mask, table.X[test_indices], np.nan)
    # As in `Scorer`, a supplied blank is not imputed if training had enough of them.
    is_missing_learned = np.isnan(table.X[train_indices]).sum(axis=0) >= MIN_SUPPORT_ROW_COUNT
    unknown_mask = np.isnan(test_X) & ~(supplied_mask & is_missing_learned)
    probabilities = model.decompose_logits(test_X, unknown_mask).compute_probabilities()
    probabilities[np.isnan(test_X).all(axis=1)] = table.y[train_indices].mean()

    supplied_features = [table.features[index] for index in np.flatnonzero(supplied_mask)]
    reduced_table = replace(table, X=table.X[:, supplied_mask], features=supplied_features)
    refit_loss, _ = evaluate_method(ADDITIVE, reduced_table, train_indices, test_indices)
    return compute_log_loss(table.y[test_indices], probabilities) / refit_loss


def compare_on_tables(tables, peer_names):
    methods = [LINEAR, ADDITIVE, *peer_names]
    print_header("Table", "Cases", *methods)
    table_results, imputation_ratios = [], []
    for name, definition in tables.items():
        table = load_public_table(name, *definition)
        splits = build_splits(table.y)
        if not table_results:
            evaluate_method(ADDITIVE, table, *splits[0])  # loads the kernels
        results = {}  # by method, each split's log loss and seconds
        for method in methods:
            method_splits = splits[:1] if method == SLOWEST_PEER else splits
            results[method] = np.array([evaluate_method(method, table, *s) for s in method_splits])
        table_results.append(results)
        ratios = [compute_imputation_loss_ratio(table, *s, seed) for seed, s in enumerate(splits)]
        imputation_ratios.append(gmean(ratios))
        cells = [f"{results[method][:, 0].mean():.4f}" for method in methods]
        if SLOWEST_PEER in methods:
            cells[-1] += f" (logitflow {results[ADDITIVE][0, 0]:.4f})"
        print_row(name, f"{len(table.y):,}", *cells)

    print_header("Against", "Log loss", "At worst", "Lower on", "Their fit", "logitflow's", "Ratio")
    for peer in (LINEAR, *peer_names):
        print_peer_summary(peer, table_results)
    mean_excess, max_excess = gmean(imputation_ratios) - 1, max(imputation_ratios) - 1
    print(f"\nHalf of the features imputed: {mean_excess:+.1%}, at worst {max_excess:+.1%}.")


def print_peer_summary(peer, table_results):
    """Print geometric means over the tables, on the splits that `peer` ran."""

    def average_splits(method):
        means = [results[method][: len(results[peer])].mean(axis=0) for results in table_results]
        losses, seconds = np.transpose(means)
        return losses, gmean(seconds)

    losses, seconds = average_splits(ADDITIVE)
    peer_losses, peer_seconds = average_splits(peer)
    ratios = losses / peer_losses
    changes = f"{gmean(ratios) - 1:+.1%}", f"{ratios.max() - 1:+.1%}"
    wins = f"{np.sum(ratios < 1)} of {len(ratios)}"
    durations = format_duration(peer_seconds), format_duration(seconds)
    print_row(peer, *changes, wins, *durations, f"{peer_seconds / seconds:,.1f}x")


def compare_on_colic():
    """Print each method's metrics, averaged over the seeds. The peers get the same splits."""
    metrics_by_method, peer_predictions = defaultdict(list), defaultdict(list)
    for seed in range(COLIC_SEED_COUNT):
        data = read_training_data("horse-colic", seed=seed)
        experiment = Experiment.from_data(data)
        trainers = cross_validate_newton, *TEXTBOOK_TRAINERS.values()
        fold_results = [result for trainer in trainers for result in trainer(experiment)]
        for method, metrics in evaluate_results(experiment, fold_results, "").metrics.items():
            metrics_by_method[method].append(metrics)
        frame, y = build_peer_frame(data), data.outcome
        for split in experiment.plan.splits:
            for method, fit_peer in COLIC_PEERS.items():
                predict = fit_peer(frame.iloc[split.train_indices], y[split.train_indices])
                logits = logit(predict(frame.iloc[split.test_indices]))
                peer_predictions[method].append((y[split.test_indices], logits))
    for method, predictions in peer_predictions.items():
        metrics_by_method[method].append(compute_fold_metrics(predictions, [0] * len(predictions)))
    print_header("Model", "Error", "AUC", "Log loss")
    for method, seed_metrics in metrics_by_method.items():
        means = np.mean([(m.error.mean, m.auc.mean, m.log_loss.mean) for m in seed_metrics], axis=0)
        print_row(method, *(f"{mean:.4f}" for mean in means))


def main(arguments):
    warnings.simplefilter("ignore")
    compare_on_colic()
    if arguments != ["colic"]:
        compare_on_tables(
            MAIN_TABLES, [name for name in PEERS if name in arguments or not arguments]
        )
        compare_on_tables(TUNING_TABLES, ["LightGBM"])
        compare_on_tables(HELD_OUT_TABLES, ["LightGBM"])


if __name__ == "__main__":
    main(sys.argv[1:])
