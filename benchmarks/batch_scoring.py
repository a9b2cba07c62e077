"""`logitflow score` from PostgreSQL, and from Parquet: batch_scoring.py [ROWS] [PARQUET_PARTS]

Each Parquet part has ROWS rows. The models are fitted to the first 20,000.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import lightgbm
import numpy as np
import pandas as pd
import psutil
import pyarrow.dataset
from databases import load_frame, run_postgres_server
from harness import (
    LOGITFLOW,
    format_duration,
    format_gigabytes,
    print_header,
    print_row,
    run_command,
    use_temporary_directory,
)
from training_tables import write_simulated_csv

TRAINING_ROW_COUNT = 20_000
QUERY = "select * from cases"
# It writes no intervals, reasons or notes, and keeps no log.
PEER_SCRIPT = """
import sys, lightgbm, pandas
url = sys.argv[2].replace("postgresql:", "postgresql+psycopg:")
frame = pandas.read_sql(sys.argv[1], url)
ids, features = frame[["account", "part"]], frame.drop(columns=["account", "part"])
features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
probabilities = lightgbm.Booster(model_file="peer.txt").predict(features)
scores = ids.assign(probability=probabilities, scored_at=pandas.Timestamp.now("UTC"), run_id="1")
scores.to_sql("peer_scores", url, if_exists="append", index=False)
"""


def prepare_models(row_count):
    """Train both models, and return the rows to score."""
    write_simulated_csv("cases.csv", row_count, is_nonlinear=True)
    frame = pd.read_csv("cases.csv", engine="pyarrow")
    training = frame[:TRAINING_ROW_COUNT]
    training.to_csv("training.csv", index=False)
    run_command(LOGITFLOW, "init", "training.csv", "--target", "outcome", "--event", "yes")
    run_command(LOGITFLOW, "train", "training.toml", "--epochs", 1)
    features = training.drop(columns="outcome")
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    booster = lightgbm.LGBMClassifier(verbose=-1).fit(features, training["outcome"]).booster_
    booster.save_model("peer.txt")
    return frame.drop(columns="outcome").assign(account=np.arange(row_count))


def write_scoring_spec(sources, destination):
    Path("scoring.toml").write_text(
        'extends = "training.toml"\nname = "training"\nid = ["account", "part"]\n'
        f"[scoring]\nsources = [{sources}]\ndestination = {destination}\n"
    )


def print_measurement(label, *command):
    """Print the duration, the CPU time, and the peak memory of the largest process and of all."""
    start_time, start_usage = time.perf_counter(), os.times()
    largest_bytes = total_bytes = 0
    process = psutil.Popen(list(map(str, command)), stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            sizes = [each.memory_info().rss for each in (process, *process.children(True))]
            largest_bytes, total_bytes = max(largest_bytes, *sizes), max(total_bytes, sum(sizes))
        time.sleep(0.1)
    assert process.returncode == 0
    seconds, cpu_seconds = time.perf_counter() - start_time, sum(os.times()[2:4])
    durations = map(format_duration, (seconds, cpu_seconds - sum(start_usage[2:4])))
    print_row(label, *durations, *map(format_gigabytes, (largest_bytes, total_bytes)))
    return seconds


def compare_on_postgres(frame):
    """Return the speedup over the peer."""
    print_header("Work", "Time", "CPU time", "Largest process", "All processes")
    with run_postgres_server() as url:
        load_frame(url, frame.assign(part=0))
        write_scoring_spec(
            f'{{ url = "{url}", query = "{QUERY}" }}', f'{{ url = "{url}", table = "scores" }}'
        )
        seconds = print_measurement(
            f"`score`, {len(frame):,} rows, PostgreSQL", LOGITFLOW, "score", "scoring.toml"
        )
        peer_seconds = print_measurement(
            "`read_sql`, LightGBM and `to_sql`", sys.executable, "-c", PEER_SCRIPT, QUERY, url
        )
    return peer_seconds / seconds


def measure_on_parquet(frame, part_count):
    frame.to_parquet("part.parquet")
    for index in range(part_count):  # the partition column makes each id unique
        Path(f"open/part={index}").mkdir(parents=True)
        Path(f"open/part={index}/0.parquet").hardlink_to("part.parquet")
    write_scoring_spec('"open"', '"scores/"')
    row_count = part_count * len(frame)
    for label, options in (("locally", []), ("`--dask local`", ["--dask", "local"])):
        task = f"`score`, {row_count:,} rows of Parquet, {label}"
        print_measurement(task, LOGITFLOW, "score", "scoring.toml", *options)
    assert pyarrow.dataset.dataset("scores").count_rows() == 2 * row_count


def main(row_count=1_000_000, part_count=20):
    with use_temporary_directory():
        frame = prepare_models(row_count)
        compare_on_postgres(frame)
        if part_count:
            measure_on_parquet(frame, part_count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
