"""Simulated tables, and helpers that run logitflow on them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from logitflow.cli.main import main
from logitflow.data.training_data import TrainingData, load_training_data
from logitflow.flows import train as flow
from logitflow.io.sources.fetching import fetch_sources
from logitflow.report.document import Document
from logitflow.schemas.loading import BUILT_IN_SPEC_PATHS, load_dataset
from logitflow.store.versions import VersionStore

ROOT = Path(__file__).parents[1]
COLIC = BUILT_IN_SPEC_PATHS["horse-colic"].with_suffix(".csv")
LOGITFLOW = Path(sys.executable).with_name("logitflow")

CLINIC_SPEC = """
[target]
column = "outcome"
event = ["ill"]
non_event = ["well"]

[columns]
weight = { unit = "kg" }
pulse = { range = [0, 300] }
marker = {}
ward = { kind = "category", levels = ["north", "south", "east", "west"] }
grade = { kind = "ordered", levels = { low = 1, middle = 2, high = 3 } }
"""
CLINIC_WEIGHTS = (0.9, -0.8, 0.6)


def make_clinic_frame(row_count, seed=0, weights=CLINIC_WEIGHTS, intercept=-0.3):
    """Return simulated rows. The level "west" never occurs."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((row_count, 3))
    ward, grade = rng.integers(3, size=(2, row_count))
    logits = z @ weights + 0.5 * (ward == 1) + 0.4 * (grade - 1) + intercept
    return pd.DataFrame(
        {
            "weight": (75 + 12 * z[:, 0]).round(1),
            "pulse": (80 + 10 * z[:, 1]).round(),
            "marker": np.where(rng.random(row_count) < 0.1, np.nan, z[:, 2].round(3)),
            "ward": np.array(["north", "south", "east"])[ward],
            "grade": np.array(["low", "middle", "high"])[grade],
            "outcome": np.where(rng.random(row_count) < 1 / (1 + np.exp(-logits)), "ill", "well"),
        }
    )


def make_dated_frame(
    months, monthly_row_count=400, seed=0, intercept=lambda month: -0.3, **options
):
    """Return clinic rows with an `admitted` date, month by month from January 2024."""
    frames = []
    for month in range(months):
        frame = make_clinic_frame(
            monthly_row_count, [seed, month], intercept=intercept(month), **options
        )
        month_start = np.datetime64("2024-01") + np.timedelta64(month, "M")
        days = month_start + (np.arange(monthly_row_count) * 28 // monthly_row_count).astype(
            "m8[D]"
        )
        frames.append(frame.assign(admitted=days.astype(str)))
    return pd.concat(frames, ignore_index=True)


def make_narrow_frame(row_count, seed):
    """Return clinic rows with so few distinct values that many rows are equal."""
    frame = make_clinic_frame(row_count, seed)
    return frame.assign(
        weight=1 * (frame["weight"] > 75), pulse=1 * (frame["pulse"] > 80), marker=0, ward=None
    )


def sample_case_control(population, control_fraction, seed=0):
    """Return all events and a fraction of the other rows, with their design weights in `w`."""
    fractions = np.where(population["outcome"] == "ill", 1, control_fraction)
    draws = np.random.default_rng(seed).random(len(population))
    return population.assign(w=1 / fractions)[draws < fractions]


def make_numeric_spec(frame):
    """Return the spec of a numeric frame whose label is `y`."""
    columns = "".join(f"{name} = {{}}\n" for name in frame if name != "y")
    return f'[target]\ncolumn = "y"\nevent = 1\nnon_event = 0\n[columns]\n{columns}'


def write_dataset(directory, frame, spec_header="", spec=CLINIC_SPEC):
    """Write clinic.csv and clinic.toml, and return the spec's path."""
    frame.to_csv(directory / "clinic.csv", index=False)
    path = directory / "clinic.toml"
    path.write_text(f'sources = ["clinic.csv"]\n{spec_header}\n{spec}')
    return path


def load_data(dataset, *sources, **training) -> tuple[TrainingData, list]:
    data = load_dataset(dataset, sources, training)
    files = fetch_sources(data.spec.sources, data.sources_directory, data.spec.checksums)
    return load_training_data(files, data.spec), files


def train_in_process(dataset, store, *sources, force=False, report=False, **training):
    """Run the flow's steps without a Prefect server, and by default without the report."""
    data = load_dataset(dataset, sources, training)
    no_report = patch.multiple(
        flow,
        SECTIONS=[],
        build_report=lambda *_: Document("", "", {}),
        add_challenger=lambda evaluation, _: evaluation,
    )
    with nullcontext() if report else no_report:
        return flow.run_training_steps(data, VersionStore(store, data.spec.name), force)


def train_without_publishing(dataset, store, *sources, **options):
    """Return the arguments of the flow's last step: candidate, evaluation, review and report."""
    with patch.object(flow, "publish_version", lambda *arguments: arguments):
        return train_in_process(dataset, store, *sources, **options)


def evaluate_dataset(dataset, *sources, **training):
    with tempfile.TemporaryDirectory() as store:
        return train_without_publishing(dataset, store, *sources, **training)[1]


def invoke_command(*arguments):
    """Run a command that needs no Prefect, in this process."""
    # In a home that has a database, a rollback would start a server to tell it.
    runner = CliRunner(env={"LOGITFLOW_HOME": os.environ["LOGITFLOW_HOME"] + "-unused"})
    return runner.invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_command(*arguments, program=LOGITFLOW, cwd=None, **environment):
    """Run a command in a subprocess."""
    return subprocess.run(
        [program, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=240,
    )


def skip_unless_in_ci(reason):
    """Skip a test that lacks a prerequisite. In CI, where a skip would go unseen, fail it."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def read_published_json(result, name="metrics.json"):
    return json.loads((Path(result.path) / name).read_text())


def snapshot_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was not met within {seconds} s."
        time.sleep(0.3)
    return result
