"""The duration of whole commands, against the scripts that they replace: commands.py [ROWS]"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import (
    LOGITFLOW,
    format_duration,
    format_gigabytes,
    print_header,
    print_row,
    run_command,
    use_temporary_directory,
)
from training_tables import read_training_data, write_simulated_dataset
lazy from prefect.client.orchestration import SyncPrefectClient  # after NO_ANALYTICS is set

from logitflow.evaluation.splits import build_random_plan
from logitflow.orchestration import NO_ANALYTICS
from logitflow.schemas.loading import BUILT_IN_SPEC_PATHS
from logitflow.store.versions import VersionStore

PEER_SCRIPT = [sys.executable, Path(__file__).with_name("peers.py")]
STOCK_FLOW = [*PEER_SCRIPT, "run_stock_flow"]


def time_commands(*commands, repeat_count=5):
    """Return each command's median seconds. They alternate, so that load affects all equally."""
    rounds = [[run_command(*c).seconds for c in commands] for _ in range(repeat_count + 1)]
    return np.median(rounds[1:], axis=0)  # the first round is a warm-up


def print_comparison(task, seconds, peer, peer_seconds):
    ratio = f"{peer_seconds / seconds:.1f}x"
    print_row(task, format_duration(seconds), peer, format_duration(peer_seconds), ratio)


def time_scheduled_run(api_url, password, force):
    """Return the seconds from the worker's start of a run to its final state."""
    with SyncPrefectClient(api_url, auth_string=password) as client:
        deployment = client.read_deployment_by_name("logitflow-train/horse-colic")
        run = client.create_flow_run_from_deployment(deployment.id, parameters={"force": force})
        while not client.read_flow_run(run.id).state.is_final():
            time.sleep(1)
        time.sleep(2)  # for its process to exit
        states = client.read_flow_run_states(run.id)
    timestamps = [state.timestamp for state in states if not state.is_scheduled()]
    return (max(timestamps) - min(timestamps)).total_seconds()


def compare_colic_training():
    train_commands = [LOGITFLOW, "train", "--force"], [LOGITFLOW, "train"]
    stock, forced, unchanged = time_commands(STOCK_FLOW, *train_commands)
    print_comparison("`train --force` on colic, no server up", forced, "the stock flow", stock)
    print_comparison("`train`, unchanged, no server up", unchanged, "the stock flow", stock)

    command = [LOGITFLOW, "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as service:
        try:
            api_url = service.stdout.readline().decode().split()[-1] + "/api"
            password = Path(os.environ["LOGITFLOW_HOME"], "password").read_text().strip()
            variables = f"PREFECT_API_URL={api_url}", f"PREFECT_API_AUTH_STRING={password}"
            stock_on_server, stock, forced, unchanged = time_commands(
                ["env", *variables, *STOCK_FLOW], STOCK_FLOW, *train_commands
            )
            scheduled_forced, scheduled_unchanged = (
                statistics.median(time_scheduled_run(api_url, password, force) for _ in range(3))
                for force in (True, False)
            )
        finally:
            service.terminate()
    forced_task = "`train --force` on colic, `serve` up"
    print_comparison(forced_task, forced, "the stock flow, no server up", stock)
    for task, seconds in (
        (forced_task, forced),
        ("`train`, unchanged, `serve` up", unchanged),
        ("A scheduled run that trains", scheduled_forced),
        ("A scheduled run, unchanged", scheduled_unchanged),
    ):
        print_comparison(task, seconds, "the stock flow on that server", stock_on_server)


def compare_short_commands():
    """Compare each command with only the imports of a script for the same task."""
    ids = [version.id for version in VersionStore(None, "horse-colic").list_versions()]
    colic_path = BUILT_IN_SPEC_PATHS["horse-colic"].with_suffix(".csv")
    classes = "--event=lived", "--non-event=died", "--non-event=euthanized"
    commands_by_imports = {
        "pandas, sklearn.pipeline": [["predict", "--case", "pulse=88"]],
        "pandas, pandera.pandas": [
            ["validate"],
            ["init", colic_path, "--target=outcome", *classes, "--force"],
        ],
        "pandas": [
            ["versions"],
            ["compare", "--old", ids[0], "--new", ids[1]],
            ["report", "--json"],
        ],
    }

    def compare_commands(commands, condition, peer, peer_command, **options):
        full_commands = ([LOGITFLOW, *arguments] for arguments in commands)
        peer_seconds, *durations = time_commands(peer_command, *full_commands, **options)
        for arguments, seconds in zip(commands, durations, strict=True):
            print_comparison(f"`{arguments[0]}` {condition}", seconds, peer, peer_seconds)

    for modules, commands in commands_by_imports.items():
        statement = f"import {modules}"
        compare_commands(commands, "on colic", f"`{statement}`", [sys.executable, "-c", statement])
    commands = [["monitor", "--input", colic_path], ["status"], ["rollback"]]
    compare_commands(
        commands, "on colic, no server up", "the stock flow", STOCK_FLOW, repeat_count=3
    )


def compare_on_large_table(row_count):
    write_simulated_dataset("large", row_count)
    spec_path = Path("large.toml")
    spec_path.write_text(f"penalty = 1\n{spec_path.read_text()}")  # the peer's model
    data = read_training_data("large.toml")
    splits = build_random_plan(data.outcome, data.groups, 0).splits
    np.save("folds.npy", [split.test_mask for split in splits])
    del data, splits

    runs = [run_command(LOGITFLOW, "train", "large.toml", "--force", "--json") for _ in range(3)]
    metrics = json.loads(Path(json.loads(runs[0].output)["path"], "metrics.json").read_text())
    peer_run = run_command(*PEER_SCRIPT, "train_pipeline", "large.csv", "folds.npy", "peer.joblib")
    log_loss = metrics["models"]["newton/standardised"]["log_loss"]["mean"]
    np.testing.assert_allclose(log_loss, float(peer_run.output), rtol=2e-3)
    seconds = statistics.median(run.seconds for run in runs)
    task = f"`train` of a linear model, {row_count:,} × 50"
    print_comparison(task, seconds, "scikit-learn", peer_run.seconds)

    predict_commands = (
        [LOGITFLOW, "predict", "large.toml", "--input", "large.csv", "--output", "scores.csv"],
        [*PEER_SCRIPT, "predict_file", "large.csv", "peer.joblib", "peer-scores.csv"],
    )
    seconds, peer_seconds = time_commands(*predict_commands, repeat_count=3)
    actual, expected = (
        pd.read_csv(path, nrows=50_000)["probability_yes"]
        for path in ("scores.csv", "peer-scores.csv")
    )
    assert np.abs(actual - expected).mean() < 0.005
    print_comparison(f"`predict`, {row_count:,} rows", seconds, "scikit-learn", peer_seconds)
    peaks = [run_command(*command, measure_memory=True).peak_bytes for command in predict_commands]
    memory, peer_memory = map(format_gigabytes, peaks)
    print_row("Its peak memory", memory, "scikit-learn", peer_memory, f"{peaks[1] / peaks[0]:.1f}x")


def main(row_count=1_000_000):
    print_header("Work", "logitflow", "Against", "Its time", "Ratio")
    with use_temporary_directory() as directory:
        os.environ |= NO_ANALYTICS | {"PREFECT_HOME": str(directory / "stock")}
        compare_colic_training()
        compare_short_commands()
        if row_count:
            compare_on_large_table(row_count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
