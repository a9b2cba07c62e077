"""The time to open each page of the dashboard, with a long history and a year of daily checks.

python benchmarks/dashboard.py [VERSION_COUNT]
"""

import os
import sys
import time
from pathlib import Path

import httpx
from harness import (
    LOGITFLOW,
    format_duration,
    measure_median_seconds,
    print_header,
    print_row,
    run_command,
    run_server,
    time_call,
    use_temporary_directory,
)

from logitflow.store.versions import VersionStore

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from stores import append_daily_checks, copy_versions

ADMIN_TOKEN = "benchmark-admin"
BROWSER_START_SECONDS = 2  # between the app's start and the first visit
REPEAT_COUNT = 9


def main(version_count=1000):
    with use_temporary_directory() as directory:
        os.environ["LOGITFLOW_ADMIN_TOKEN"] = ADMIN_TOKEN
        run_command(LOGITFLOW, "train", "--store", "source")
        version = VersionStore(directory / "source", "horse-colic").get_version()
        store = copy_versions(None, "horse-colic", [version] * version_count)
        append_daily_checks(store, 365, 5)
        old_id, *_, new_id = store.list_ids()
        url = "/datasets/horse-colic"
        paths = {
            "Overview": "/",
            "Versions": f"{url}/versions",
            "One version": f"{url}/versions/{old_id}/details",
            "Its report": f"{url}/versions/{old_id}",
            "Two versions": f"{url}/compare?old={old_id}&new={new_id}",
            "Monitoring, 90 days": f"{url}/monitoring",
            "Monitoring, a year": f"{url}/monitoring?days=365",
            "Score": url,
            "Actions": f"{url}/actions",
            "A confirmation": f"{url}/actions/rollback",
        }
        client = httpx.Client(headers={"Authorization": f"Bearer {ADMIN_TOKEN}"}, timeout=60)
        with run_server(LOGITFLOW, "app") as port, client:
            client.base_url = f"http://127.0.0.1:{port}"
            client.get("/health")  # returns once the app has started
            time.sleep(BROWSER_START_SECONDS)
            print_header(f"Page, with {version_count:,} versions", "First visit", "Later")
            for label, path in paths.items():
                time_request(label, lambda path=path: client.get(path))
            body = {"cases": [{"pulse": 88, "pain": "mild", "packed_cell_volume": 50}]}
            time_request("A case", lambda: client.post("/forms/horse-colic/case.json", json=body))


def time_request(label, send_request):
    response, first_seconds = time_call(send_request)
    response.raise_for_status()
    later_seconds = measure_median_seconds(send_request, REPEAT_COUNT)
    print_row(label, format_duration(first_seconds), format_duration(later_seconds))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
