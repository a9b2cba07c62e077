"""Bringing Prefect up to date with a store: its manual changes' events, its reports and its status.

A manual change needs no server. Each server keeps in a variable how much of the history it has
received, so whichever process next has a server sends the rest, once.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby, takewhile
from pathlib import Path

from prefect import get_client
from prefect.client.schemas.actions import VariableCreate, VariableUpdate
from prefect.client.schemas.objects import Artifact
from prefect.exceptions import ObjectAlreadyExists

from logitflow.errors import StoreError
from logitflow.io.file_lock import acquire_file_lock
from logitflow.orchestration.artifacts import sync_report_artifacts
from logitflow.orchestration.events import send_manual_event
from logitflow.orchestration.identifiers import SYNC_VARIABLE_PREFIX
from logitflow.orchestration.status_artifact import update_status_artifact
from logitflow.report.current_status import get_version_statuses
from logitflow.store.history import HistoryEntry
from logitflow.store.versions import VersionStore


@dataclass(frozen=True)
class _SyncState:
    """The value of a dataset's variable. Users' databases depend on these field names."""

    directory: str
    sent_change_count: int
    status_digest: str = ""  # of the versions' statuses that the reports show
    report_ids: dict[str, str] = field(default_factory=dict)  # artifact ids, by version


def sync_dataset(store: VersionStore, with_reports: bool = True) -> Artifact:
    """Send what Prefect lacks, and return the status artifact. A repeated call sends no event.

    Without `with_reports`, the reports, which may take seconds to rewrite, wait for a later call.
    """
    report_ids: dict[str, str] = {}
    with _lock_dataset(store):
        with suppress(StoreError):  # the status reports it
            if history := store.read_history():
                report_ids = _sync_history(store, history, with_reports).report_ids
        return update_status_artifact(store, report_ids)


def list_synced_directories() -> list[Path]:
    """Return the directory of each dataset that this server has been synchronized with."""
    with get_client(sync_client=True) as client:
        name_filter = {"variables": {"name": {"like_": SYNC_VARIABLE_PREFIX}}}
        variables = client.request("POST", "/variables/filter", json=name_filter).json()
    return [Path(variable["value"]["directory"]) for variable in variables]


def list_manual_changes(history: Sequence[HistoryEntry]) -> list[HistoryEntry]:
    """Return one entry for each command. A rollback over several versions records several.

    An entry without a user is inferred, or was written and sent by release 0.2.
    """
    groups = groupby(history, key=lambda entry: (entry.time, entry.action, entry.reason))
    changes = []
    for (_, action, _), group in groups:
        entries = [entry for entry in group if entry.is_manual and entry.user]
        changes += entries[-1:] if action == "rolled back" else entries
    return changes


def _sync_history(
    store: VersionStore, history: Sequence[HistoryEntry], with_reports: bool
) -> _SyncState:
    directory = str(store.directory.resolve())
    name = SYNC_VARIABLE_PREFIX + _compute_digest(directory)
    changes = list_manual_changes(history)
    with get_client(sync_client=True) as client:
        if variable := client.read_variable_by_name(name):
            assert isinstance(variable.value, dict)
            saved_state = _SyncState(**variable.value)
        else:  # a new server receives only the changes since the last run's decision
            recent_count = len(list(takewhile(lambda entry: entry.is_manual, reversed(history))))
            old_changes = list_manual_changes(history[: len(history) - recent_count])
            saved_state = _SyncState(directory, len(old_changes))
            with suppress(ObjectAlreadyExists):
                client.create_variable(VariableCreate(name=name, value=asdict(saved_state)))

        def save_state(state: _SyncState) -> _SyncState:
            client.update_variable(VariableUpdate(name=name, value=asdict(state)))
            return state

        state = saved_state
        for index in range(state.sent_change_count, len(changes)):
            send_manual_event(store.name, changes[index], unique_key=f"{directory} {index}")
        if state.sent_change_count != len(changes):
            state = save_state(replace(state, sent_change_count=len(changes)))
        if with_reports:
            statuses = get_version_statuses(store, history=history)
            if (digest := _compute_digest(repr(statuses))) != state.status_digest:
                report_ids = sync_report_artifacts(store, history, statuses)
                state = save_state(replace(state, status_digest=digest, report_ids=report_ids))
        return state


@contextmanager
def _lock_dataset(store: VersionStore) -> Iterator[None]:
    """Serialize the processes that synchronize `store`, whose own lock a run holds for long."""
    with ExitStack() as stack:
        with suppress(OSError):  # it has no version yet
            descriptor = os.open(store.directory / "versions", os.O_RDONLY)
            stack.callback(os.close, descriptor)
            acquire_file_lock(descriptor)
        yield


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
