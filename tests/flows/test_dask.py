"""`logitflow train --dask`, on real clusters."""

import json
import logging
import os
import re
import signal

import pytest
from distributed import Client, LocalCluster
from services import find_processes, query_database, start_command
from support import (
    make_clinic_frame,
    read_published_json,
    run_command,
    train_in_process,
    wait_until,
    write_dataset,
)

from logitflow.store.versions import VersionStore

pytestmark = pytest.mark.integration


def drop_timings(metrics):
    return {key: model | {"fit_seconds": None} for key, model in metrics["models"].items()}


def assert_equals_local_run(tmp_path, store, **training):
    local = train_in_process("clinic.toml", tmp_path / "local", **training)
    remote = VersionStore(store, "clinic").get_version()
    assert drop_timings(remote.read_json("metrics.json")) == drop_timings(
        read_published_json(local)
    )
    assert remote.read_json("weights.json") == read_published_json(local, "weights.json")


def test_cluster_results_equal_local_results_after_worker_is_killed(tmp_path, store):
    home, spec = tmp_path / "home", write_dataset(tmp_path, make_clinic_frame(2000))
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        pids = client.run(os.getpid)
        with start_command(
            home, "train", spec, "--dask", cluster.scheduler_address, "--json"
        ) as process:
            busy_workers = wait_until(
                lambda: [worker for worker, keys in client.processing().items() if len(keys) > 1]
            )
            client.amm.run_once()  # drops the replicas of the training data
            os.kill(pids[busy_workers[0]], signal.SIGKILL)
            stdout, stderr = process.communicate(timeout=240)
    assert (process.returncode, "Training on 2 Dask workers" in stderr) == (0, True), stderr
    assert json.loads(stdout)["status"] == "promoted"
    assert_equals_local_run(tmp_path, store)


def test_local_cluster_logs_little_and_leaves_no_process(tmp_path, store):
    home = tmp_path / "home"
    result = run_command(
        "train",
        write_dataset(tmp_path, make_clinic_frame(300)),
        "--dask",
        "local",
        LOGITFLOW_HOME=home,
    )
    assert (result.returncode, len(result.stderr.splitlines())) == (0, 6), result.stderr
    assert_equals_local_run(tmp_path, store)
    worker_count = int(re.search(r"on (\d+) Dask", result.stderr)[1])
    states = query_database(home, "select state_name from task_run where name like 'train %'")
    assert states == [("Completed",)] * 4 * worker_count
    wait_until(lambda: not find_processes(home), 10)
