"""Notifying an external Prefect server of a manual change: `python -m … STORE DATASET`."""

import os
import subprocess
import sys

from logitflow.errors import LogitflowError
from logitflow.orchestration.external_api import connect_external_api, has_external_api
from logitflow.store.history import HistoryEntry
from logitflow.store.versions import VersionStore
lazy from logitflow.orchestration.sync import sync_dataset
lazy from logitflow.service.connection import connect_api
lazy from logitflow.service.processes import build_module_command

_TIMEOUT_SECONDS = 60


def notify_prefect(store: VersionStore, entry: HistoryEntry | None = None) -> str:
    """Have Prefect receive `entry`, which is in the history, and return an error message or "".

    The managed server needs nothing from the caller: `serve` watches the store, and otherwise the
    next run sends the entry. An external one is notified by a subprocess with a timeout. If that
    fails, the next run sends the entry too.
    """
    try:
        if not has_external_api():
            return ""
        with connect_external_api() as post:
            post("/variables/count", {})  # Prefect's client would retry a server that is down
        command = build_module_command(__name__, str(store.directory.parent), store.name)
        process = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS)
    except (LogitflowError, subprocess.TimeoutExpired) as error:
        return str(error)
    return process.stderr.strip().rpartition("\n")[2] if process.returncode else ""


if __name__ == "__main__":
    try:
        with connect_api():
            sync_dataset(VersionStore(*sys.argv[1:]))
    except LogitflowError as error:
        sys.exit(str(error))
    os._exit(0)  # everything is sent, and finalization would delay the command by 0.4 s
