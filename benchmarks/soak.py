"""Many short runs under one `serve`, whose processes are killed at random: soak.py [RUNS]"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
import psutil
from harness import print_header, print_row, use_temporary_directory
from services import ServiceProcess, query_database
from support import make_clinic_frame, run_command, wait_until, write_dataset

from logitflow.store.versions import VersionStore

RUNS_PER_EXPORT, RUNS_PER_REPORT = 10, 100
INITIAL_ROW_COUNT = 300
KILL_PROBABILITY = 0.06  # of each run
# Each process is identified by a part of its command line.
RUN_PROCESS, WORKER, SERVER = "run_launcher", "service.worker", "service.server"
TARGET_PROBABILITIES = {RUN_PROCESS: 0.7, WORKER: 0.15, SERVER: 0.15}
# By design, the service exits after six restarts of the worker or server in ten minutes.
MIN_RESTART_INTERVAL_SECONDS = 150
RUN_TIMEOUT_SECONDS = 120
FINISHED_RUNS_QUERY = (
    "select id from flow_run where state_type in ('COMPLETED', 'FAILED', 'CRASHED')"
)


def write_export(row_count):
    """Replace the source atomically, backdated so that it does not look partly written."""
    make_clinic_frame(5_000)[:row_count].to_csv("next.csv", index=False)
    os.utime("next.csv", (time.time() - 5,) * 2)
    Path("next.csv").replace("clinic.csv")


def format_resource_usage(service, home_directory):
    """Return the long-lived processes' memory, the database's size and the logs' size."""
    processes = (
        psutil.Process(service.process.pid),
        service.find_child(WORKER),
        service.find_child(SERVER),
    )
    memory = " + ".join(f"{process.memory_info().rss / 1e6:.0f}" for process in processes)
    database_bytes = (home_directory / "prefect/prefect.db").stat().st_size
    log_paths = [*home_directory.glob("*.log"), *home_directory.glob("*.old")]
    log_bytes = sum(path.stat().st_size for path in log_paths)
    return f"{memory} MB", f"{database_bytes / 1e6:.1f} MB", f"{log_bytes / 1e6:.1f} MB"


def run_soak_test(home_directory, run_count=500):
    rng = np.random.default_rng(0)
    finished_ids, kill_count, last_restart_time = set(), 0, 0.0
    spec_path = write_dataset(Path.cwd(), make_clinic_frame(5_000)[:INITIAL_ROW_COUNT])
    print_header("Runs", "Kills", "Memory: `serve`, worker, server", "Database", "Logs")
    with ServiceProcess(home_directory, spec_path, "--cron", "* * * * *") as service:
        for run_number in range(1, run_count + 1):
            if run_number % RUNS_PER_EXPORT == 0:
                write_export(INITIAL_ROW_COUNT + run_number)
            service.api.start_run("clinic")
            is_report_due = run_number % RUNS_PER_REPORT == 0
            if rng.random() < KILL_PROBABILITY and not is_report_due:
                time.sleep(rng.uniform(0.5, 3))
                target = rng.choice(list(TARGET_PROBABILITIES), p=[*TARGET_PROBABILITIES.values()])
                may_restart = time.monotonic() - last_restart_time > MIN_RESTART_INTERVAL_SECONDS
                if target == RUN_PROCESS or may_restart:
                    with suppress(StopIteration, psutil.Error):
                        service.find_child(target).kill()
                        kill_count += 1
                        if target != RUN_PROCESS:
                            last_restart_time = time.monotonic()
            deadline = time.monotonic() + RUN_TIMEOUT_SECONDS
            while not (
                new_ids := set(query_database(home_directory, FINISHED_RUNS_QUERY)) - finished_ids
            ):
                assert time.monotonic() < deadline, f"No run finished in {RUN_TIMEOUT_SECONDS} s."
                time.sleep(0.05)
            finished_ids |= new_ids
            if is_report_due:
                usage = format_resource_usage(service, home_directory)
                print_row(str(run_number), str(kill_count), *usage)

        scheduled_query = f"{FINISHED_RUNS_QUERY} and auto_scheduled and state_type = 'COMPLETED'"
        wait_until(lambda: set(query_database(home_directory, scheduled_query)) - finished_ids, 180)
        assert run_command("status", spec_path).returncode == 0
    store = VersionStore(None, "clinic")
    versions = store.list_versions()
    for version in versions:
        version.verify()
    assert {entry.version for entry in store.read_history()} == {version.id for version in versions}
    print(f"\nThe schedule still runs, and all {len(versions)} versions pass their checksums.")


if __name__ == "__main__":
    with use_temporary_directory() as directory:
        run_soak_test(directory / "home", *map(int, sys.argv[1:]))
