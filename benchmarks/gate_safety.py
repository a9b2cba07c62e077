"""The safety of the defaults: python gate.py safety [PART]... [--seed N] [--save FILE]

The scenarios were written without reading the checks. Do not adapt one to a check.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from itertools import chain
from pathlib import Path

import gate_clean_tables
import gate_delays
import gate_exports
import gate_leaks
import pandas as pd
from gate_populations import Cohort
from gate_training import format_fraction
from gate_workspace import create_first_store
from harness import print_header, print_row

# A job is a `partial` whose first argument names its scenario. It returns a record for each export.
PARTS = {
    "leaks": gate_leaks.generate_jobs,
    "clean": gate_clean_tables.generate_jobs,
    "exports": gate_exports.generate_jobs,
    "delay": gate_delays.generate_jobs,
}
# By record group: the description and the target.
FIGURES = {
    "leak": ("Planted leaks, excluded or held", "95%"),
    "clean table": ("Clean public tables with a legitimate column excluded", "at most 10%"),
    "harmful export": ("Exports that cost over 3% in true log loss, stopped", "97%"),
    "harmless export": ("Harmless exports promoted", "98%"),
    "delay": ("Delayed labels: held, or mean risk within 15% of the truth", "95%"),
}
ERROR_COLUMNS = ["ungated_excess_loss", "served_excess_loss", "risk_error"]
COLUMNS = [
    *("job", "group", "scenario", "cohort", "month", "is_detectable", "is_success"),
    *("status", "check_id", "reason", *ERROR_COLUMNS),
]


def get_cohort(job):
    return next((argument for argument in job.args if isinstance(argument, Cohort)), None)


def run_job(job_index, job):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        records = job()
    keys = {"job": job_index, "scenario": str(job.args[0]), "cohort": str(get_cohort(job) or "")}
    return [keys | {"month": 0, "is_detectable": True} | record for record in records]


def run_jobs(jobs, seed, stores_directory):
    """Return a row for each export. Each shared first export is trained once."""
    cohorts = dict.fromkeys(get_cohort(job) for job in jobs if stores_directory in job.args)
    create_store = partial(create_first_store, seed=seed, stores_directory=stores_directory)
    with ProcessPoolExecutor() as pool:
        list(pool.map(create_store, cohorts))
        records = chain.from_iterable(pool.map(run_job, range(len(jobs)), jobs))
        return pd.DataFrame(records, columns=COLUMNS)


def print_figures(exports):
    print_header("Figure", "Result", "Target", "Undetectable faults, not counted")
    for group, (description, target) in FIGURES.items():
        rows = exports[exports["group"] == group]
        if rows.empty:
            continue
        counted = rows[rows["is_detectable"]]
        mask = counted["is_success"]
        if group == "leak":  # a leak counts once, and no detectable export of it may be promoted
            mask = counted.groupby("job")["is_success"].all()
        elif group == "clean table":
            mask = ~mask
        undetectable_mask = rows.loc[~rows["is_detectable"], "is_success"]
        print_row(description, format_fraction(mask), target, format_fraction(undetectable_mask))


def print_controls(exports):
    print()
    for group, rows in exports.groupby("group", sort=False):
        blocked_fraction = format_fraction(rows["status"] != "promoted")
        if group == "legitimate feature":
            print(f"- Strong legitimate features, excluded or held: {blocked_fraction}.")
        elif group == "low-cost fault":
            print(f"- Faulty exports that cost at most 3%, held: {blocked_fraction}.")
        elif group == "delay" or group in gate_delays.CONTROLS:
            errors = rows["risk_error"].dropna().abs()
            text = f"- {group.capitalize()}, held: {blocked_fraction}."
            if len(errors):
                text += f" Error if promoted: mean {errors.mean():.1%}, maximum {errors.max():.1%}."
            print(text)


def print_failures(exports):
    counted = exports[exports["is_detectable"] & (exports["group"] != "low-cost fault")]
    for group, rows in counted[~counted["is_success"]].groupby("group", sort=False):
        print(f"\nFailures ({group}):")
        for row in rows.fillna({"check_id": "", "reason": ""}).to_dict("records"):
            errors = [f"{name} {row[name]:+.1%}" for name in ERROR_COLUMNS if pd.notna(row[name])]
            export = f" ({row['cohort']}; month {row['month']})" if row["cohort"] else ""
            result = ", ".join(filter(None, [row["status"], row["check_id"], *errors]))
            print(f"- {row['scenario']}{export}: {result}. {' '.join(row['reason'].split())}")


def run_safety_benchmark(command_arguments):
    parser = argparse.ArgumentParser(prog="gate.py safety")
    parser.add_argument("parts", nargs="*", choices=list(PARTS), help="all by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", help="a CSV file for every export's result")
    arguments = parser.parse_args(command_arguments)
    with tempfile.TemporaryDirectory() as directory:
        jobs = [
            job
            for part in dict.fromkeys(arguments.parts or PARTS)
            for job in PARTS[part](arguments.seed, Path(directory))
        ]
        exports = run_jobs(jobs, arguments.seed, Path(directory))
    if arguments.save:
        exports.to_csv(arguments.save, index=False)
    print_figures(exports)
    print_controls(exports)
    print_failures(exports)
