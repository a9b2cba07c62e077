"""The served model's accuracy on later periods: forward.py [tables|years] [FIRST_SEED]"""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the runs use parallel processes

import numpy as np
import pandas as pd
from dated_tables import TABLES
from harness import print_header, print_row
from scipy.optimize import brentq
from scipy.special import expit

from logitflow.data.training_data import load_training_data
from logitflow.evaluation.cross_validation import (
    ADDITIVE,
    ADDITIVE_METHOD,
    Experiment,
    cross_validate,
    fit_rows,
    group_by_method,
)
from logitflow.evaluation.forward import evaluate_forward
from logitflow.evaluation.model_choice import choose_time_effect
from logitflow.evaluation.periods import build_forward_periods
from logitflow.evaluation.splits import SplitPlan
from logitflow.io.sources.fetching import fetch_sources
from logitflow.model.fit import FitConfig
from logitflow.schemas.spec import Spec
from logitflow.stats.binary import compute_auc, compute_log_losses

ROWS_PER_MONTH, SIMULATION_COUNT = 400, 30
MONTHLY_EVENT_RATES = [0.3] * 12 + list(np.linspace(0.3, 0.5, 13)[1:])
CONFIG = FitConfig(summarize=False)


def build_training_data(frame):
    """Load the columns `y`, `when` and the features through the pipeline, which parses times."""
    columns = {}
    for name, values in frame.drop(columns=["y", "when"]).items():
        if pd.api.types.is_numeric_dtype(values):
            columns[name] = {}
        else:
            columns[name] = {"kind": "category", "levels": list(values.dropna().unique())}
    target = {"column": "y", "event": "1", "non_event": "0"}
    spec = Spec(name="table", target=target, columns=columns, time="when")
    with tempfile.TemporaryDirectory() as directory:
        # With a unique `case`, no row is dropped as a duplicate.
        frame.assign(case="c" + frame.index.astype(str)).to_parquet(f"{directory}/table.parquet")
        return load_training_data(fetch_sources(["table.parquet"], Path(directory), {}), spec)


def train_on_rows(data, row_indices):
    """Return the additive model that `train` would serve, and its forward validation or None."""
    arrays = {name: getattr(data, name)[row_indices] for name in ("values", "outcome", "groups")}
    data = replace(data, timeline=data.timeline.take(row_indices), **arrays)
    periods, row_mask = build_forward_periods(data), np.ones(len(row_indices), dtype=bool)
    experiment = Experiment(data, SplitPlan([], row_mask, "", "", None, periods), designs=[])
    [results] = group_by_method(cross_validate(experiment, ADDITIVE_METHOD)).values()
    choice = choose_time_effect(experiment, ADDITIVE, results)
    fits = choice.results.forward
    forward = evaluate_forward(data, periods, fits, choice.time) if periods else None
    return choice.results.final.model, forward


def predict_logits(data, train_indices, test_indices):
    """Return the test rows' logits with the time and without it, and the forward validation."""
    model, forward = train_on_rows(data, train_indices)
    models = model, fit_rows(data, train_indices, CONFIG, with_time_effect=False)
    return [model.compute_logits(data.values, test_indices) for model in models], forward


def check_coverage(forward, y, logits):
    """Return whether each forecast interval contains the next period's value."""
    return [
        not forward.auc.excludes(compute_auc(y, logits)),
        not forward.log_loss.excludes(compute_log_losses(y, logits).mean()),
        not forward.observed_over_expected.excludes(y.sum() / expit(logits).sum()),
    ]


def evaluate_table(name):
    """Return the row count, and the log loss with and without a time effect.

    Each of the last six twelfths of the rows is predicted from all earlier rows.
    """
    data = build_training_data(TABLES[name]())
    times, losses = data.timeline.times, []
    edges = np.unique(np.nanquantile(times, np.arange(6, 13) / 12, method="lower"))
    for start, stop in pairwise(edges):
        test_indices = np.flatnonzero((times > start) & (times <= stop))
        predictions, _ = predict_logits(data, np.flatnonzero(times <= start), test_indices)
        test_y = data.outcome[test_indices]
        losses.append([compute_log_losses(test_y, logits).mean() for logits in predictions])
    return len(times), *np.mean(losses, axis=0)


def simulate_two_years(seed):
    """Return a row for each month that is predicted from the earlier ones.

    A row has the year's index, the error of the mean probability with and without a time effect,
    and the three results of `check_coverage`, or NaN.
    """
    rng = np.random.default_rng(seed)
    logit_sample = np.random.default_rng(0).normal(0, 1.1, 50_000)
    intercepts = [
        brentq(lambda intercept, rate=rate: expit(logit_sample + intercept).mean() - rate, -5, 5)
        for rate in MONTHLY_EVENT_RATES
    ]
    months = np.repeat(np.arange(len(intercepts)), ROWS_PER_MONTH)
    X = rng.standard_normal((len(months), 5))
    probabilities = expit(X @ [0.8, -0.6, 0.4, 0.2, 0] + np.take(intercepts, months))
    month_starts = np.datetime64("2024-01") + months.astype("m8[M]")
    dates = month_starts + rng.integers(28, size=len(X)).astype("m8[D]")
    y = (rng.random(len(X)) < probabilities).astype(int)
    frame = pd.DataFrame(X.round(3)).add_prefix("x")
    data = build_training_data(frame.assign(y=y, when=dates.astype(str)))
    results = []
    for month in range(1, len(intercepts)):
        train_indices, test_indices = (
            np.flatnonzero(months < month),
            np.flatnonzero(months == month),
        )
        predictions, forward = predict_logits(data, train_indices, test_indices)
        errors = expit(predictions).mean(axis=1) - probabilities[test_indices].mean()
        coverage = [np.nan] * 3
        if forward and forward.unit == "month":
            coverage = check_coverage(forward, data.outcome[test_indices], predictions[0])
        results.append([month // 12, *errors, *coverage])
    return results


def print_tables(pool):
    print_header("Table", "Cases", "Without time", "With time", "Change")
    results = pool.map(evaluate_table, TABLES)
    for name, (row_count, loss, static_loss) in zip(TABLES, results, strict=True):
        change = f"{loss / static_loss - 1:+.1%}"
        print_row(name, f"{row_count:,}", f"{static_loss:.4f}", f"{loss:.4f}", change)


def print_simulations(pool, first_seed):
    seeds = range(first_seed, first_seed + SIMULATION_COUNT)
    results = np.concatenate(list(pool.map(simulate_two_years, seeds)))
    error_names = "Mean error, in points", "A plain refit's", "RMS error over a plain refit's"
    print_header(
        "Year", *error_names, "Interval coverage: AUC", "Log loss", "Observed over expected"
    )
    for year_index, name in enumerate(("Steady", "Climbing")):
        errors, coverage = np.hsplit(results[results[:, 0] == year_index, 1:], [2])
        rms_error, static_rms_error = np.sqrt((errors**2).mean(axis=0))
        mean_errors = (f"{100 * error:.1f}" for error in np.abs(errors).mean(axis=0))
        coverage_rates = (f"{rate:.1%}" for rate in np.nanmean(coverage, axis=0))
        print_row(name, *mean_errors, f"{rms_error / static_rms_error:.2f}", *coverage_rates)


def main(section=None, first_seed=0):
    with ProcessPoolExecutor() as pool:
        if section in (None, "tables"):
            print_tables(pool)
        if section in (None, "years"):
            print_simulations(pool, int(first_seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
