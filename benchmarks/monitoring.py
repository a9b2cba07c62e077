"""`monitor`: its cost on a large log, and the error rates of its alarms and estimates.

python benchmarks/monitoring.py [log | coverage | years | power]...
"""

import os
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from harness import (
    LOGITFLOW,
    format_duration,
    format_gigabytes,
    print_header,
    print_row,
    run_command,
    use_temporary_directory,
)
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtri

from logitflow.data.linkage.fingerprints import combine_identifiers, hash_identifiers
from logitflow.evaluation.performance import evaluate_performance
from logitflow.evaluation.segments import HeldOutPredictions
from logitflow.evaluation.shifts import compute_feature_shifts
from logitflow.model.features import Feature
from logitflow.model.fit import fit_additive_model
from logitflow.monitoring.alarms import (
    AlarmKind,
    ShiftCheck,
    compute_scheduled_rate,
    evaluate_alarms,
)
from logitflow.monitoring.baseline import Baseline
from logitflow.monitoring.estimation import estimate_quality
from logitflow.monitoring.served import evaluate_windows
from logitflow.monitoring.shortfalls import ServedCases, compute_auc_tolerance, evaluate_cases
from logitflow.schemas.columns import Column
from logitflow.schemas.loading import load_dataset
from logitflow.stats.binary import compute_auc
from logitflow.stats.profile import summarize_distribution
from logitflow.store.prediction_log import LogEntries, PredictionLog
from logitflow.store.versions import VersionStore

SPEC = """
sources = "cases.parquet"
id = "id"
time = "opened"
outcome_after = "30 days"
subgroups = "region"
[target]
column = "y"
event = 1
non_event = 0
[columns]
x = {}
region = { kind = "category", levels = [0, 1, 2] }
"""


def measure_log():
    """Run the command. Each version has scored every case."""
    print_header("Predictions", "Versions", "Outcomes", "CPU time", "Peak memory")
    for case_count, version_count, outcome_count in (
        (250_000, 10, 250_000),
        (500_000, 10, 500_000),
        (1_000_000, 10, 1_000_000),
        (10_000_000, 1, 2_000_000),
    ):
        with use_temporary_directory():
            write_log(case_count, version_count, outcome_count)
            start_seconds = get_child_cpu_seconds()
            result = run_command(LOGITFLOW, "monitor", "cases.toml", measure_memory=True)
            seconds = get_child_cpu_seconds() - start_seconds
            assert f"Served, {outcome_count:,} cases" in result.output, result.output
        counts = (f"{n:,}" for n in (case_count * version_count, version_count, outcome_count))
        print_row(*counts, format_duration(seconds), format_gigabytes(result.peak_bytes))


def get_child_cpu_seconds():
    return os.times().children_user + os.times().children_system


def write_log(case_count, version_count, outcome_count):
    rng, training_count = np.random.default_rng(0), 2000
    row_count, now = training_count + case_count, datetime.now(UTC)
    x, ages = rng.normal(size=row_count), np.full(row_count, 60)
    ages[:training_count] = rng.integers(100, 400, training_count)
    dates = np.datetime64(now.date()) - ages.astype("m8[D]")
    frame = pd.DataFrame({"id": np.arange(row_count), "opened": dates, "x": x})
    frame["region"] = rng.integers(3, size=row_count)
    frame["y"] = 1 * (rng.random(row_count) < expit(x - 1))
    Path("cases.toml").write_text(SPEC)
    frame[:training_count].to_parquet("cases.parquet")
    run_command(LOGITFLOW, "train", "cases.toml")
    frame[: training_count + outcome_count].to_parquet("cases.parquet")

    store = VersionStore(None, "cases")
    live = store.get_version()
    ids = pa.chunked_array([frame["id"].to_numpy()[training_count:]])
    entries = LogEntries(
        combine_identifiers([hash_identifiers(ids)]),
        expit(x[training_count:] - 1),
        now - timedelta(days=60),
        dates[training_count:].astype(float),
    )
    for index in range(version_count):
        version_id = f"20200101T0000{index:02}Z"
        live.directory.copy(live.directory.with_name(version_id))
        scored = replace(entries, scored_at=entries.scored_at + timedelta(minutes=index))
        PredictionLog(store.directory).append(version_id, f"run{index}", [scored])


def draw_predictions(rng, y, auc, event_rate):
    """Return calibrated logits that are normal in each class, and have this true AUC."""
    separation = np.sqrt(2) * ndtri(auc)
    scores = rng.normal(size=len(y)) + separation * (y - 0.5)
    return HeldOutPredictions(y, separation * scores + logit(event_rate), np.arange(len(y)))


def draw_cases(rng, case_count, auc, event_rate, daily_count):
    y = 1.0 * (rng.random(case_count) < event_rate)
    return ServedCases(
        draw_predictions(rng, y, auc, event_rate),
        np.arange(case_count) // daily_count * 1.0,
        np.zeros(case_count, dtype=int),
        np.ones(case_count, dtype=bool),
        np.zeros(case_count),
    )


def draw_baseline(rng, event_count, auc, event_rate):
    """Return the baseline from a validation sample, with analytic standard errors."""
    cases = draw_cases(rng, round(event_count / event_rate), auc, event_rate, 1)
    metrics, sample = evaluate_cases("", cases, [None]), cases.predictions
    return Baseline(
        auc=metrics.auc.value,
        auc_se=np.sqrt(sample.estimate_auc()[1]),
        log_loss=metrics.log_loss.value,
        log_loss_se=(metrics.log_loss.high - metrics.log_loss.low) / 3.92,
        event_rate=event_rate,
        intercept_se=(expit(sample.logits) @ expit(-sample.logits)) ** -0.5,
        slope_se=0,
    )


def measure_power(trial_count=400):
    """The AUC falls by 0.05. Validation and the served cases have 1,000 events each."""
    print_header("Event rate", "AUC in validation", "Found")
    rng = np.random.default_rng(0)
    for event_rate, auc in [(r, auc) for r in (0.05, 0.2, 0.5) for auc in (0.7, 0.8, 0.9)]:
        alarm_count, case_count = 0, round(1000 / event_rate)
        for _ in range(trial_count):
            baseline = draw_baseline(rng, 1000, auc, event_rate)
            cases = draw_cases(rng, case_count, auc - 0.05, event_rate, case_count / 60)
            alarms = evaluate_windows(cases, [baseline])[2]
            alarm_count += any(alarm.metric == "auc" for alarm in alarms)
        print_row(f"{event_rate:.0%}", f"{auc:.2f}", f"{alarm_count / trial_count:.1%}")


def measure_years():
    """Count the steady years in which any of 365 nightly checks raises an alarm."""
    print_header("Test", "Events in validation", "Cases a night", "Years", "With a false alarm")
    rng = np.random.default_rng(0)
    for simulate, name, event_count, daily_count, year_count in (
        (simulate_boundary_year, "sequential AUC boundary", 100, 50, 5000),
        (simulate_boundary_year, "sequential AUC boundary", 1000, 50, 5000),
        (simulate_boundary_year, "sequential AUC boundary", 1000, 5000, 5000),
        (simulate_boundary_year, "sequential AUC boundary", 100_000, 50, 5000),
        (simulate_served_year, "all served tests", 100, 10, 40),
        (simulate_served_year, "all served tests", 1000, 50, 40),
        (simulate_batch_year, "drift of 5 features", 1000, 100, 100),
    ):
        rate = np.mean([simulate(rng, event_count, daily_count) for _ in range(year_count)])
        counts = (f"{count:,}" for count in (event_count, daily_count, year_count))
        print_row(name, *counts, f"{rate:.1%}")


def simulate_boundary_year(rng, event_count, daily_count, unit_variance=0.066):
    """Draw the AUCs' errors as normal. `unit_variance` is for one event, at a rate of 20%."""
    nights = np.arange(1, 366)
    validation_variance = unit_variance / event_count
    nightly_variance = unit_variance / (0.2 * daily_count)
    drops = rng.normal(0, nightly_variance**0.5, 365).cumsum() / nights
    drops += rng.normal(0, validation_variance**0.5)
    return any(
        drop > compute_auc_tolerance(validation_variance, nightly_variance / night, True)
        for night, drop in zip(nights.tolist(), drops.tolist(), strict=True)
    )


def simulate_served_year(rng, event_count, daily_count):
    """The model's intercept is off by as much as validation's sampling error."""
    baseline = draw_baseline(rng, event_count, 0.8, 0.2)
    cases = draw_cases(rng, 365 * daily_count, 0.8, 0.2, daily_count)
    cases.predictions.logits[:] += rng.normal(0, baseline.intercept_se)
    return any(
        evaluate_windows(cases.take(np.arange(night * daily_count)), [baseline])[2]
        for night in range(1, 366)
    )


def simulate_batch_year(rng, event_count, daily_count, feature_count=5):
    baselines = list(map(summarize_distribution, rng.normal(size=(feature_count, 5 * event_count))))
    for index, batch in enumerate(rng.normal(size=(365, feature_count, daily_count))):
        checks = [
            ShiftCheck(AlarmKind.FEATURE_DRIFT, compute_feature_shifts(Column(), old, values, 1))
            for old, values in zip(baselines, batch, strict=True)
        ]
        results = evaluate_alarms(checks, daily_count, compute_scheduled_rate(index))
        if any(result.is_alarm for result in results):
            return True
    return False


def measure_coverage(model_count=25, batch_count=8):
    """Fit the model, validate it on as many new rows, and estimate on shifted batches."""
    print_header("Table", "Training rows", "Batch rows", "Batches", "AUC in its interval", "Width")
    rng = np.random.default_rng(0)
    for training_count, batch_size in (500, 500), (2000, 2000), (20_000, 20_000):
        results = []
        for _ in range(model_count):
            draw = build_population(rng)
            model, baseline = fit_and_validate(*draw(2 * training_count, 0))
            for _ in range(batch_count):
                results.append(check_interval(model, baseline, *draw(batch_size, 0.5)))
        print_coverage("simulated", training_count, batch_size, results)
    directory = Path(os.environ.get("LOGITFLOW_TABLES", "tables"))
    for name in ("adult", "bank_customer_churn", "give_me_some_credit", "jm1"):
        for path in directory.glob(f"{name}.*"):
            print_coverage(name, 2500, 1000, list(iterate_table_results(rng, path)))


def build_population(rng, feature_count=8):
    """Return a sampler. Its `shift` is the SD of the changes in the features' means."""
    weights = rng.normal(0, 0.5, feature_count)

    def compute_logits(X):
        return X @ weights + 0.5 * np.abs(X[:, 0]) + 0.3 * X[:, 1] * X[:, 2]

    sample_logits = compute_logits(rng.normal(size=(5000, feature_count)))
    event_rate = rng.uniform(0.1, 0.5)
    intercept = brentq(lambda b: expit(sample_logits + b).mean() - event_rate, -20, 20)

    def draw(row_count, shift):
        means, log_scales = rng.normal(0, [[shift], [shift / 2]], (2, feature_count))
        X = rng.normal(means, np.exp(log_scales), (row_count, feature_count))
        return X, 1.0 * (rng.random(row_count) < expit(compute_logits(X) + intercept))

    return draw


def iterate_table_results(rng, path):
    """Shift real rows by sampling them with odds that are exponential in their features' ranks."""
    frame = pd.read_csv(path)
    y = 1.0 * pd.factorize(frame.pop("target"))[0]
    numbers = frame.select_dtypes("number")
    X, ranks = numbers.to_numpy(float), numbers.rank(pct=True).fillna(0.5).to_numpy()
    for _ in range(5):
        known, unseen = np.split(rng.permutation(len(y)), [5000])
        model, baseline = fit_and_validate(X[known], y[known])
        for _ in range(20):
            tilts = ranks[unseen] @ rng.normal(size=X.shape[1])
            keys = tilts / tilts.std() + rng.gumbel(size=len(unseen))
            rows = unseen[np.argsort(keys)[-1000:]]
            yield check_interval(model, baseline, X[rows], y[rows])


def fit_and_validate(X, y):
    half = len(y) // 2
    features = [Feature(f"x{index}") for index in range(X.shape[1])]
    model = fit_additive_model(X[:half], y[:half], features)
    held_out = HeldOutPredictions(y[half:], model.compute_logits(X[half:]), np.arange(half))
    performance = evaluate_performance(load_dataset("horse-colic").spec, held_out)
    return model, Baseline.from_performance(performance)


def check_interval(model, baseline, X, y):
    logits = model.compute_logits(X)
    interval = estimate_quality(logits, baseline, 0.5).auc
    return not interval.excludes(compute_auc(y, logits)), interval.high - interval.low


def print_coverage(name, training_count, batch_size, results):
    coverage, width = np.mean(results, axis=0)
    counts = (f"{count:,}" for count in (training_count, batch_size, len(results)))
    print_row(name, *counts, f"{coverage:.1%}", f"{width:.3f}")


if __name__ == "__main__":
    measurements = {
        "log": measure_log,
        "coverage": measure_coverage,
        "years": measure_years,
        "power": measure_power,
    }
    for name in sys.argv[1:] or measurements:
        measurements[name]()
