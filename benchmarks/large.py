"""A fit to a long table against LightGBM, and `train` on a wide table: large.py [long|wide]"""

import resource
import sys
from functools import partial

import numpy as np
import pandas as pd
import peers
from harness import (
    LOGITFLOW,
    format_duration,
    format_gigabytes,
    print_header,
    print_row,
    run_command,
    time_call,
    use_temporary_directory,
)
from training_tables import (
    build_peer_frame,
    read_training_data,
    simulate_matrix,
    write_simulated_dataset,
)

from logitflow.model.fit import FitConfig, fit_additive_model
from logitflow.scoring.served_model import build_features
from logitflow.stats.binary import compute_log_losses
from logitflow.store.versions import VersionStore


def compare_on_long_table(row_count=1_000_000):
    peer_seconds, _ = compare_long_fit(row_count)
    run = run_command(LOGITFLOW, "train", "long.toml", measure_memory=True)
    relative_duration = f"{run.seconds / peer_seconds:.1f} such fits"
    print_row("The whole `train`", format_duration(run.seconds), "", relative_duration)
    print_row("Its peak memory", format_gigabytes(run.peak_bytes), "", "")


def compare_long_fit(row_count=1_000_000):
    """Return the seconds of LightGBM's fit and of logitflow's."""
    print_header(f"{row_count:,} × 50", "logitflow", "LightGBM", "")
    write_simulated_dataset("long", row_count, is_nonlinear=True)
    data = read_training_data("long.toml")
    X, y, frame = data.values, data.outcome, build_peer_frame(data)
    train_indices, test_indices = np.split(np.arange(len(y)), [row_count * 4 // 5])
    fit = partial(fit_additive_model, X, y, build_features(data.spec), FitConfig(summarize=False))
    fit(row_indices=train_indices[:500])  # loads the kernels
    model, seconds = time_call(fit, row_indices=train_indices)
    peer_split = np.split(train_indices, [len(train_indices) * 9 // 10])
    booster, peer_seconds = time_call(peers.train_booster, frame, y, *peer_split, thread_count=2)

    logits = model.compute_logits(X, test_indices)
    peer_logits = booster.predict(frame.iloc[test_indices], raw_score=True)
    losses = (compute_log_losses(y[test_indices], z).mean() for z in (logits, peer_logits))
    print_row("Log loss", *(f"{loss:.4f}" for loss in losses), "")
    durations = format_duration(seconds), format_duration(peer_seconds)
    speedup = f"{peer_seconds / seconds:.1f}x as fast"
    print_row(f"One fit on {len(train_indices):,} rows", *durations, speedup)
    return peer_seconds, seconds


def time_wide_table(row_count=2000, feature_count=1500):
    X, y = simulate_matrix(row_count, feature_count, correlation=0.3)
    pd.DataFrame(X.round(3)).add_prefix("x").assign(outcome=y).to_csv("wide.csv", index=False)
    run_command(LOGITFLOW, "init", "wide.csv", "--target", "outcome", "--event", "1")
    run, cpu_seconds = time_call(
        run_command, LOGITFLOW, "train", "wide.toml", clock=get_child_cpu_seconds
    )
    shape, duration = f"{row_count:,} × {feature_count:,}", format_duration(run.seconds)
    model_path = VersionStore(None, "wide").get_version().directory / "model.json"
    size = f"{model_path.stat().st_size / 1e6:.1f} MB"
    print(f"\n`train` on {shape}: {duration}, {cpu_seconds:.0f} CPU seconds, a model of {size}.")


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    with use_temporary_directory():
        run_command(LOGITFLOW, "train")  # creates Prefect's database, and compiles the kernels
        if "wide" not in sys.argv:
            compare_on_long_table()
        if "long" not in sys.argv:
            time_wide_table()
