"""Simulate each scenario's year with the flow's steps: python gate.py [SIZE]... [--dated]

`python gate.py safety` runs the scenarios of gate_safety.py instead.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from itertools import chain, product
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the years run in parallel processes

import numpy as np
import pandas as pd
from gate_safety import run_safety_benchmark
from gate_scenarios import (
    CORRUPT_SCENARIOS,
    MONTH_COUNT,
    ONSET_MONTH,
    ORACLE_TESTS,
    VALID_SCENARIOS,
    Clinic,
    compute_true_logits,
    is_event,
)
from gate_training import (
    ORACLE_P_VALUE,
    TEST_ROW_COUNT,
    compute_expected_loss,
    format_fraction,
    is_last_column_significant,
    predict_with_linear_model,
    train_dataset,
)
from harness import print_header, print_row
from scipy.stats import fisher_exact

import logitflow
from logitflow.store.versions import VersionStore

SCENARIOS = VALID_SCENARIOS | CORRUPT_SCENARIOS
HARMFUL_EXCESS_LOSS = 0.05  # as a fraction of the expected log loss without the error
HIDDEN_COLUMNS = ["true_probability", "draw", "month"]
EVENT_RATES = (0.3, 0.08)
BASELINE_PATH = Path(__file__).with_name("gate_baseline.csv")
YEAR_KEY = ["story", "size", "is_wide", "rate", "has_id", "is_dated", "seed"]  # its columns


def train_on_export(export, clinic, settings):
    """Write `export` to the spec's source directory, and return the result of `train_dataset`."""
    shutil.rmtree("exports", ignore_errors=True)
    Path("exports").mkdir()
    frames = export if isinstance(export, dict) else {"cases": export}
    hidden_columns = HIDDEN_COLUMNS if clinic.has_id else [*HIDDEN_COLUMNS, "patient"]
    for name, frame in frames.items():
        frame.drop(columns=hidden_columns).to_parquet(f"exports/{name}.parquet", index=False)
    return train_dataset("clinic", settings)


def compute_ungated_loss(export, test_frame, settings):
    """Return the expected loss of a linear model fitted to `export` without any validation."""
    export = export.dropna(subset="outcome")
    features = pd.concat([export, test_frame])[test_frame.columns]
    features = features.drop(
        columns=["outcome", "true_probability", "draw", "admitted"], errors="ignore"
    )
    probabilities = predict_with_linear_model(features, is_event(export), settings)
    return compute_expected_loss(probabilities, test_frame)


def is_detectable(scenario_name, first_export, export):
    """Return True if the scenario has no oracle test, or if that rejects at 0.1%, one-sided."""
    if scenario_name not in ORACLE_TESTS:
        return True
    quantity = ORACLE_TESTS[scenario_name]
    samples = first_export, export[export["month"] >= ONSET_MONTH]
    event_masks = [is_event(sample) for sample in samples]
    if quantity == "rate":
        counts = [[mask.sum(), (~mask).sum()] for mask in event_masks]
        return fisher_exact(counts).pvalue < ORACLE_P_VALUE

    # A likelihood-ratio test of the interaction of `quantity` with being a new row.
    frame = pd.concat(samples)
    new_indicator = np.repeat([0, 1], [len(sample) for sample in samples])
    true_logits = compute_true_logits(frame)
    values = frame.assign(true_logit=true_logits)[quantity]
    interaction = new_indicator * (values - values.mean())
    x = np.column_stack([true_logits, new_indicator, values, interaction])
    return is_last_column_significant(x, np.concatenate(event_masks).astype(float))


def simulate_year(job):
    """Return one record for each monthly export of `job`, a (scenario name, clinic, seed)."""
    name, clinic, seed = job
    scenario = SCENARIOS[name]
    clinic_key = re.sub(r", is_dated=\w+", "", str(clinic))  # dates do not change the rows
    rng = np.random.default_rng([zlib.crc32(f"{name} {clinic_key}".encode()), seed])
    row_counts = [clinic.size, *[clinic.size // MONTH_COUNT] * MONTH_COUNT]
    monthly_frames = [
        clinic.simulate_rows(scenario, month, row_count, rng).assign(month=month)
        for month, row_count in enumerate(row_counts)
    ]
    year_frame = pd.concat(monthly_frames, ignore_index=True)
    year_frame["patient"] = year_frame.index + 10_000
    test_frame = clinic.simulate_rows(scenario, MONTH_COUNT, TEST_ROW_COUNT, rng)

    records = []
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        Path("clinic.toml").write_text(clinic.format_spec())
        for month in range(MONTH_COUNT + 1):
            clean_frame = year_frame[year_frame["month"] <= month]
            if scenario.is_rolling:
                clean_frame = clean_frame[-clinic.size :]
            is_corrupt = name in CORRUPT_SCENARIOS and month >= ONSET_MONTH
            is_active = is_corrupt or name in VALID_SCENARIOS
            export = scenario.build_export(clean_frame, month) if is_active else clean_frame
            settings = scenario.settings if is_active else {}
            run = train_on_export(export, clinic, settings)
            version_id = run.pop("version")
            if month == 0:
                if run["status"] == "held":  # a small export may show no skill
                    VersionStore(".", "clinic").promote(version_id)
                continue
            record = {"story": name, **vars(clinic), "seed": seed, "month": month, **run}
            record["is_corrupt"] = is_corrupt
            if is_corrupt:
                clean_loss = compute_ungated_loss(clean_frame, test_frame, {})
                ungated_loss = compute_ungated_loss(export, test_frame, settings)
                record["ungated_excess_loss"] = ungated_loss / clean_loss - 1
                record["is_detectable"] = is_detectable(name, monthly_frames[0], export)
                if run["status"] == "promoted":
                    predictions = logitflow.load("clinic", ".").predict(test_frame)
                    probabilities = predictions["probability_died"].to_numpy()
                    served_loss = compute_expected_loss(probabilities, test_frame)
                    record["served_excess_loss"] = served_loss / clean_loss - 1
            records.append(record)
    return records


def generate_jobs(size, seed, is_dated):
    """Yield each scenario with two of the eight clinic types, which differ in every option."""
    clinics = [
        Clinic(size, is_wide, rate, has_id, is_dated)
        for is_wide, rate, has_id in product((False, True), EVENT_RATES, (False, True))
    ]
    for index, name in enumerate(SCENARIOS, seed):
        yield name, clinics[index % 4], seed
        yield name, clinics[7 - index % 4], seed


def print_summary(exports):
    expected_hold_mask = exports["check_id"] == "pending_labels"
    expected_hold_mask &= exports["story"] == "survivals recorded late"
    exports = exports.assign(
        is_blocked=(exports["status"] != "promoted") & ~expected_hold_mask,
        is_harm_prevented=~(exports["served_excess_loss"] >= HARMFUL_EXCESS_LOSS),
    )
    valid = exports[~exports["is_corrupt"] & (exports["status"] != "unchanged")]
    last_quarter = valid[valid["story"].isin(VALID_SCENARIOS) & (valid["month"] > MONTH_COUNT - 3)]
    year_columns = ["size", "rate", "story", "is_wide", "has_id", "seed"]
    blocked_years = last_quarter.groupby(year_columns)["is_blocked"].all()
    harmful = exports[exports["ungated_excess_loss"] >= HARMFUL_EXCESS_LOSS]
    detectable = harmful[harmful["is_detectable"].eq(True)]
    undetectable = harmful[harmful["is_detectable"].eq(False)]

    def format_rates(valid_exports, year_mask, harmful_exports):
        return (
            format_fraction(~valid_exports["is_blocked"]),
            f"{year_mask.sum()} of {len(year_mask)}",
            format_fraction(harmful_exports["is_harm_prevented"]),
        )

    print_header(
        "Cases", "Events", "Valid exports promoted", "Blocked years", "Harmful exports stopped"
    )
    for (size, rate), group in valid.groupby(["size", "rate"]):
        harmful_group = detectable[(detectable["size"] == size) & (detectable["rate"] == rate)]
        rates = format_rates(group, blocked_years[size, rate], harmful_group)
        print_row(f"{size:,}", f"{rate:.0%}", *rates)
    print_row("All", "", *format_rates(valid, blocked_years, detectable))
    no_skill_count = valid["check_id"].isin(["auc", "log_loss_gain"]).sum()
    print(f"\nValid, but held as no better than the base rate: {no_skill_count}.")
    stopped_fraction = format_fraction(undetectable["is_harm_prevented"])
    print(f"Harmful, undetectable by an oracle test, and stopped: {stopped_fraction}.")
    print_header("Scenario with a harmful export that was promoted", "Stopped")
    for name, prevented_mask in detectable.groupby("story")["is_harm_prevented"]:
        if not prevented_mask.all():
            print_row(name, format_fraction(prevented_mask))


def encode_decisions(exports):
    """Return each year's decisions as one letter a month: promoted, held, unchanged or failed."""
    initials = exports.sort_values("month").assign(decisions=exports["status"].str[0])
    return initials.groupby(YEAR_KEY)["decisions"].sum()


def compare_with_baseline(exports):
    """List the years whose decisions differ from those that commit 1dfad7a made."""
    baseline = pd.read_csv(BASELINE_PATH, index_col=YEAR_KEY)["decisions"]
    years = pd.concat({"old": baseline, "new": encode_decisions(exports)}, axis=1, join="inner")
    changed = years[years["old"] != years["new"]]
    print(f"\nYears with other decisions than the baseline's: {len(changed)} of {len(years)}.")
    if len(changed):
        print(changed.to_string())


def main():
    if sys.argv[1:2] == ["safety"]:
        run_safety_benchmark(sys.argv[2:])
        return
    parser = argparse.ArgumentParser()
    parser.add_argument("sizes", nargs="*", type=int, default=[300, 3_000, 30_000])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dated", action="store_true", help="add a time column to the spec")
    parser.add_argument("--save", help="a CSV file for every export's result")
    arguments = parser.parse_args()
    jobs = [
        job
        for size in arguments.sizes
        for job in generate_jobs(size, arguments.seed, arguments.dated)
    ]
    with ProcessPoolExecutor() as pool:
        exports = pd.DataFrame(chain.from_iterable(pool.map(simulate_year, jobs)))
    if arguments.save:
        exports.to_csv(arguments.save, index=False)
    print_summary(exports)
    compare_with_baseline(exports)


if __name__ == "__main__":
    main()
