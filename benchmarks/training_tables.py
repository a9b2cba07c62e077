"""Simulated data for the benchmarks, and loading a dataset as `train` does."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from harness import LOGITFLOW, run_command
from scipy.special import expit

from logitflow.data.training_data import load_training_data
from logitflow.io.sources.fetching import fetch_sources
from logitflow.schemas.loading import load_dataset

_MISSING_FRACTION = 0.05
_NUMERIC_FEATURE_FRACTION = 0.9
_LEVELS = pa.array(["north", "east", "south", "west"])


def simulate_matrix(row_count, feature_count, correlation=0.0, intercept=0.0, seed=1):
    """Return standard normal `X` with AR(1) correlation, and `y` from a logistic model of it."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, feature_count))
    if correlation:
        for index in range(1, feature_count):
            X[:, index] = correlation * X[:, index - 1] + (1 - correlation**2) ** 0.5 * X[:, index]
    logits = X @ rng.normal(0, 1.5 / feature_count**0.5, feature_count) + intercept
    return X, (rng.random(row_count) < expit(logits)).astype(float)


def write_simulated_csv(path, row_count, is_nonlinear=False, feature_count=50):
    """Write numeric and categorical features with missing values, and a yes/no `outcome`."""
    X, y = simulate_matrix(row_count, feature_count, correlation=0.3, intercept=-0.7)
    rng = np.random.default_rng(2)
    if is_nonlinear:  # linear effects, one interaction and nine nonlinear effects
        logits = X @ rng.normal(0, 0.15, feature_count) + 0.6 * X[:, 10] * X[:, 20] - 2
        curves = 0.6 * np.sin(2 * X[:, :3]) + 0.5 * np.abs(X[:, 3:6]) + 0.5 * (X[:, 6:9] > 0.7)
        y = rng.random(row_count) < expit(logits + curves.sum(axis=1))
    columns = {}
    for index, values in enumerate(X.T):
        missing_mask = rng.random(row_count) < _MISSING_FRACTION
        if index < _NUMERIC_FEATURE_FRACTION * feature_count:
            columns[f"x{index}"] = pa.array((values * 5 + 20).round(2), mask=missing_mask)
        else:
            level_indices = pd.qcut(values, len(_LEVELS), labels=False)
            columns[f"c{index}"] = _LEVELS.take(pa.array(level_indices, mask=missing_mask))
    columns["outcome"] = pa.array(np.where(y == 1, "yes", "no"))
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def write_simulated_dataset(name, row_count, is_nonlinear=False):
    """Write `name`.csv, and its spec `name`.toml."""
    write_simulated_csv(f"{name}.csv", row_count, is_nonlinear)
    run_command(LOGITFLOW, "init", f"{name}.csv", "--target", "outcome", "--event", "yes")


def read_training_data(name, **training):
    dataset = load_dataset(name, training=training)
    snapshots = fetch_sources(dataset.spec.sources, dataset.sources_directory, {})
    return load_training_data(snapshots, dataset.spec)


def build_peer_frame(data):
    """Return the features of a TrainingData as the DataFrame that a peer takes."""
    features = data.spec.features
    categorical_names = [name for name, column in features.items() if column.kind == "category"]
    frame = pd.DataFrame(data.values, columns=list(features))
    return frame.astype(dict.fromkeys(categorical_names, "category"))
