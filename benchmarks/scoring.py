"""Scoring from Python and over HTTP, against scikit-learn and LightGBM: scoring.py [python|http]"""

import asyncio
import json
import re
import sys
import time
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import peers
import sklearn
from harness import (
    APP_TOKEN,
    LOGITFLOW,
    format_duration,
    measure_median_seconds,
    print_header,
    print_row,
    run_command,
    run_server,
    use_temporary_directory,
)
from sklearn.model_selection import train_test_split
from training_tables import simulate_matrix, write_simulated_dataset

import logitflow
from logitflow.schemas.loading import BUILT_IN_SPEC_PATHS

REPEAT_COUNTS = {10_000: 9, 1_000_000: 1}  # by row count
MAX_SLOW_ROW_COUNT = 10_000  # of LightGBM, and of `predict`
WORKLOADS = (16, 1), (1, 1), (16, 100)  # the client count, and the cases in each request
WARM_UP_SECONDS, LOAD_SECONDS = 1, 5
DISTINCT_REQUEST_COUNT = 199


@dataclass(frozen=True)
class ScoredTable:
    """A trained dataset, its features as a frame, and the peers that are fitted to it."""

    title: str
    live_model: object
    frame: pd.DataFrame
    pipeline: object  # without a ColumnTransformer if every feature is a number
    booster: object
    booster_input: np.ndarray


def train_models():
    write_simulated_dataset("mixed", 10_000, is_nonlinear=True)
    X, _ = simulate_matrix(10_000, 25, correlation=0.3)
    logits = X.sum(axis=1) / 5 + np.abs(X[:, :4]).sum(axis=1) / 2 + X[:, 5] * X[:, 6] / 2 - 2
    outcome = np.where(np.random.default_rng(2).logistic(size=len(X)) < logits, "yes", "no")
    pd.DataFrame(X.round(3)).add_prefix("x").assign(outcome=outcome).to_csv(
        "numbers.csv", index=False
    )
    run_command(LOGITFLOW, "init", "numbers.csv", "--target", "outcome", "--event", "yes")
    colic_path = BUILT_IN_SPEC_PATHS["horse-colic"].with_suffix(".csv")
    for title, dataset, path in (
        ("Horse colic", "horse-colic", colic_path),
        ("50 mixed columns", "mixed.toml", "mixed.csv"),
        ("25 numbers", "numbers.toml", "numbers.csv"),
    ):
        run_command(LOGITFLOW, "train", dataset)
        live_model = logitflow.load(dataset)
        labeled = pd.read_csv(path).dropna(subset="outcome")
        frame = labeled[live_model.feature_names].copy()
        frame = frame[live_model.predict(frame)["low"].notna()]
        y = labeled["outcome"][frame.index].isin(["lived", "yes"]).to_numpy()
        categorical_names = list(frame.select_dtypes("str"))
        pipeline = peers.build_pipeline(list(frame), categorical_names)
        if not categorical_names:
            pipeline = peers.build_lean_pipeline()
        codes = frame.assign(**{name: frame[name].factorize()[0] for name in categorical_names})
        split = train_test_split(range(len(y)), test_size=0.2, stratify=y, random_state=0)
        booster = peers.train_booster(codes, y, *split)
        yield ScoredTable(
            title, live_model, frame, pipeline.fit(frame, y), booster, codes.to_numpy(float)
        )


def compare_in_python(table):
    """Print the table's rows, and return each speedup by its work and peer."""
    speedups = {}
    predict, predict_proba = table.live_model.predict, table.live_model.predict_proba
    pipeline, booster = table.pipeline.predict_proba, table.booster.predict
    records = json.loads(table.frame[:DISTINCT_REQUEST_COUNT].to_json(orient="records"))

    def compare(work, peer_name, call, peer_call, repeat_count):
        calls = call, peer_call
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            rounds = [[measure_median_seconds(c, repeat_count) for c in calls] for _ in range(3)]
        seconds, peer_seconds = np.median(rounds, axis=0)
        durations = format_duration(seconds), peer_name, format_duration(peer_seconds)
        speedups[work, peer_name] = peer_seconds / seconds
        print_row(table.title, work, *durations, f"{peer_seconds / seconds:.1f}x")

    def cycle_through(function, inputs):
        iterator = cycle(inputs)
        return lambda: function(next(iterator))

    one_row_frames = [table.frame[index : index + 1] for index in range(len(records))]
    one_row_pipeline = cycle_through(pipeline, one_row_frames)
    one_row_booster = cycle_through(partial(booster, num_threads=1), table.booster_input[:, None])
    call = cycle_through(predict_proba, records)
    compare("`predict_proba`, one dict", "LightGBM", call, one_row_booster, 1001)
    if not len(table.frame.select_dtypes("str").columns):
        call = cycle_through(predict_proba, table.booster_input)
        compare("`predict_proba`, one array row", "LightGBM", call, one_row_booster, 1001)
    for work, inputs in (("one dict", records), ("a one-row frame", one_row_frames)):
        call = cycle_through(predict, inputs)
        compare(f"`predict`, {work}", "scikit-learn", call, one_row_pipeline, 51)

    for row_count, repeat_count in REPEAT_COUNTS.items():
        indices = np.random.default_rng(0).integers(len(table.frame), size=row_count)
        sample = table.frame.iloc[indices].reset_index(drop=True)
        call, peer_call = partial(predict_proba, sample), partial(pipeline, sample)
        work = f"`predict_proba`, {row_count:,} rows"
        compare(work, "scikit-learn", call, peer_call, repeat_count)
        if row_count <= MAX_SLOW_ROW_COUNT:
            booster_call = partial(booster, table.booster_input[indices])
            compare(work, "LightGBM", call, booster_call, 3)
            call = partial(predict, sample)
            compare(f"`predict`, {row_count:,} rows", "scikit-learn", call, peer_call, repeat_count)
    return speedups


async def generate_load(ports, requests, client_count, seconds):
    """Return every request's latency. Each client sends a request as soon as it has a response."""
    latencies, request_cycle = [], cycle(requests)
    deadline = time.perf_counter() + seconds

    async def run_client(port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (start_time := time.perf_counter()) < deadline:
            writer.write(next(request_cycle))
            headers = await reader.readuntil(b"\r\n\r\n")
            assert headers.startswith(b"HTTP/1.1 200"), headers
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
            latencies.append(time.perf_counter() - start_time)
        writer.close()

    await asyncio.gather(*(run_client(ports[index % len(ports)]) for index in range(client_count)))
    return latencies


def measure_workloads(ports, name, frame):
    """Return each workload's requests per second and 99th percentile of latency."""
    records, results = json.loads(frame[:300].to_json(orient="records")), {}
    headers = f"POST /api/{name}/predict HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {APP_TOKEN}"
    for client_count, case_count in WORKLOADS:
        requests = []
        for start in range(DISTINCT_REQUEST_COUNT):
            body = json.dumps({"cases": records[start : start + case_count]})
            requests.append(f"{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        asyncio.run(generate_load(ports, requests, client_count, WARM_UP_SECONDS))
        latencies = asyncio.run(generate_load(ports, requests, client_count, LOAD_SECONDS))
        results[client_count, case_count] = (
            len(latencies) / LOAD_SECONDS,
            np.percentile(latencies, 99),
        )
    return results


def compare_over_http(table):
    """Return each workload's speedup. The peer gets a process on each of two cores."""
    joblib.dump(table.pipeline, "peer.joblib")
    name, frame = table.live_model.model.spec.name, table.frame
    with run_server(LOGITFLOW, "app") as port:
        results = measure_workloads([port], name, frame)
    uvicorn = "env", "OPENBLAS_NUM_THREADS=1", sys.executable, "-m", "uvicorn", "--no-access-log"
    command = *uvicorn, "--factory", "peers:create_web_app", "--app-dir", Path(__file__).parent
    with run_server(*command) as first_port, run_server(*command) as second_port:
        peer_results = measure_workloads([first_port, second_port], name, frame)
    for workload, result in results.items():
        peer_result = peer_results[workload]
        cells = [
            f"{rate:,.0f} a second, {format_duration(p99)}" for rate, p99 in (result, peer_result)
        ]
        print_row(table.title, *map(str, workload), *cells, f"{result[0] / peer_result[0]:.1f}x")
    return {workload: results[workload][0] / peer_results[workload][0] for workload in results}


def main(arguments):
    with use_temporary_directory():
        tables = list(train_models())
        if "http" not in arguments:
            print_header("Table", "Work", "logitflow", "Peer", "Its time", "Ratio")
            for table in tables:
                compare_in_python(table)
        if "python" not in arguments:
            print_header("Table", "Clients", "Cases", "logitflow", "FastAPI", "Ratio")
            for table in tables[:2]:
                compare_over_http(table)


if __name__ == "__main__":
    main(sys.argv[1:])
