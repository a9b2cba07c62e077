"""Held-out log loss on harder tables: hard_tables.py DIRECTORY [LightGBM|CatBoost|EBM]...

The directory has one `.csv.gz` file for each table, whose label is the column `target`.
docs/performance.md lists the tables. EBM gets only each one's first split.
"""

import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # every method gets one core

import numpy as np
import pandas as pd
from accuracy import PEERS, SLOWEST_PEER, compute_log_loss
from harness import (
    LOGITFLOW,
    print_header,
    print_row,
    run_command,
    time_call,
    use_temporary_directory,
)
from peer_environment import call_in_peer_environment, fit_and_predict, fit_catboost
from scipy.stats import gmean
from sklearn.model_selection import StratifiedKFold
from training_tables import read_training_data

from logitflow import AdditiveClassifier
from logitflow.api import LiveModel
from logitflow.evaluation.cross_validation import fit_rows
from logitflow.evaluation.summary import build_served_model
from logitflow.model.fit import FitConfig
from logitflow.stats.binary import compute_auc

MAX_ROW_COUNT = 30_000


def load_table(path):
    """Return the features, the labels, and the first one to three of five folds."""
    frame = pd.read_csv(path)
    frame = frame.sample(min(len(frame), MAX_ROW_COUNT), random_state=0, ignore_index=True)
    y = frame.pop("target").to_numpy(float)
    splits = list(StratifiedKFold(5, shuffle=True, random_state=0).split(frame, y))
    return frame, y, splits[: 1 + (len(y) < 9000) + (len(y) < 1500)]


def fit_estimator(train_frame, y, test_frame, boosting):
    fit = AdditiveClassifier(boosting=boosting).fit
    classifier, seconds = time_call(fit, train_frame, y, clock=time.process_time)
    return classifier.predict_proba(test_frame)[:, 1], seconds


def fit_inferred_spec(train_frame, y, test_frame):
    """Make the fit that `train` serves, with the spec that `init` writes, without its splits."""
    train_frame.assign(target=y.astype(int)).to_csv("table.csv", index=False)
    run_command(LOGITFLOW, "init", "table.csv", "--target", "target", "--event", "1", "--force")
    data = read_training_data("table.toml")
    arguments = data, np.arange(len(data.outcome)), FitConfig()
    model, seconds = time_call(fit_rows, *arguments, clock=time.process_time)
    predictions = LiveModel(build_served_model(data, model, "", auc=0.5)).predict(test_frame)
    return predictions.iloc[:, 0].fillna(y.mean()).to_numpy(), seconds


def fit_peer(name, train_frame, y, test_frame):
    frame = pd.concat([train_frame, test_frame]).set_axis(range(train_frame.shape[1]), axis=1)
    frame = frame.add_prefix("x")
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("str"), "category"))
    arguments = PEERS[name], frame[: len(y)], y, frame[len(y) :]
    if PEERS[name] is fit_catboost:
        return call_in_peer_environment(fit_and_predict, *arguments)
    return fit_and_predict(*arguments)


OWN_METHODS = {
    "Estimator": partial(fit_estimator, boosting=False),
    "Through `init`": fit_inferred_spec,
    "With `boosting`": partial(fit_estimator, boosting=True),
}


def evaluate_method(fit, frame, y, splits):
    """Return each split's log loss, AUC and CPU seconds."""
    results = []
    for train_indices, test_indices in splits:
        arguments = frame.iloc[train_indices], y[train_indices], frame.iloc[test_indices]
        probabilities, seconds = fit(*arguments)
        scores = (
            score(y[test_indices], probabilities) for score in (compute_log_loss, compute_auc)
        )
        results.append((*scores, seconds))
    return np.array(results)


def print_summary(results, peer_names):
    print_header("Method", "Against", "Log loss", "At worst", "Fit speed")
    for method in OWN_METHODS:
        for peer in peer_names:
            ratios = [
                r[method][: len(r[peer])].mean(0) / r[peer].mean(0) for r in results if peer in r
            ]
            losses, _, seconds = np.transpose(ratios)
            speed = f"{1 / gmean(seconds):.1f}x"
            print_row(method, peer, f"{gmean(losses):.3f}", f"{losses.max():.3f}", speed)


def main(directory, *peer_names):
    warnings.simplefilter("ignore")
    paths = sorted(Path(directory).resolve().glob("*.csv.gz"))
    peer_names = peer_names or tuple(PEERS)
    methods = OWN_METHODS | {name: partial(fit_peer, name) for name in peer_names}
    print_header("Table: log loss and AUC", *methods)
    results = []
    with use_temporary_directory():
        for path in paths:
            frame, y, splits = load_table(path)
            if not results:  # loads the kernels
                fit_estimator(frame, y, frame[:1], boosting=True)
            result = {
                name: evaluate_method(fit, frame, y, splits[:1] if name == SLOWEST_PEER else splits)
                for name, fit in methods.items()
            }
            cells = ["{:.4f}, {:.3f}".format(*values.mean(axis=0)) for values in result.values()]
            print_row(path.name.removesuffix(".csv.gz"), *cells)
            results.append(result)
    print_summary(results, peer_names)


if __name__ == "__main__":
    main(*sys.argv[1:])
