"""The user's commands for `gate.py safety`, run in process in the current directory."""

import io
import logging
import re
import shutil
import tomllib
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

from gate_training import train_dataset

import logitflow
from logitflow.cli.main import main
from logitflow.store.versions import VersionStore

_DATASET_NAME = "cases"
_SOURCE_PATH = Path("cases.csv")
_SPEC_PATH = Path("cases.toml")
_VERSION_PATTERN = re.compile(r"\d{8}T\d{6}Z(-\w+)?")  # a timestamp, so not deterministic


def run_init(table, target_column, event):
    """Run `logitflow init` on `table`, and return the `ignore` text of each excluded column."""
    table.to_csv(_SOURCE_PATH, index=False)
    arguments = ["init", str(_SOURCE_PATH), "--target", target_column, "--event", event]
    logger = logging.getLogger("logitflow")
    log_level, output = logger.level, io.StringIO()
    try:
        with redirect_stdout(output), redirect_stderr(output):
            main([*arguments, "--output", str(_SPEC_PATH)])
    except SystemExit as system_exit:
        if system_exit.code not in (0, 1):
            raise RuntimeError(f"{arguments} failed: {output.getvalue()}") from None
    finally:
        logger.setLevel(log_level)
    columns = tomllib.loads(_SPEC_PATH.read_text())["columns"]
    return {name: column["ignore"] for name, column in columns.items() if "ignore" in column}


def write_spec(cohort):
    _SPEC_PATH.write_text(cohort.format_spec())


def train_on_rows(cohort, rows):
    """Export `rows`, train on them, and return the status, reason and failed check id."""
    cohort.format_export(rows).to_csv(_SOURCE_PATH, index=False)
    run = train_dataset(_DATASET_NAME, {})
    del run["version"]
    return run | {"reason": _VERSION_PATTERN.sub("VERSION", run["reason"])}


def predict_with_live_model(population, rows):
    predictions = logitflow.load(_DATASET_NAME, ".").predict(population.rename_features(rows))
    return predictions[f"probability_{population.labels[1]}"].to_numpy()


def create_first_store(cohort, seed, stores_directory):
    """Write a spec and a store whose live version was trained on the clean first export."""
    directory = stores_directory / str(cohort)
    directory.mkdir()
    with chdir(directory):
        write_spec(cohort)
        cohort.format_export(cohort.simulate_first_export(seed)).to_csv(_SOURCE_PATH, index=False)
        run = train_dataset(_DATASET_NAME, {})
        if run["status"] == "failed":
            raise RuntimeError(f"The first export of {cohort} failed: {run['reason']}")
        if run["status"] == "held":
            print(f"The clean first export of {cohort} was held: {run['reason']}", flush=True)
            VersionStore(".", _DATASET_NAME).promote(run["version"])


def copy_first_store(cohort, stores_directory):
    shutil.copytree(stores_directory / str(cohort), ".", symlinks=True, dirs_exist_ok=True)
