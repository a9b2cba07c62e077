"""Deleting old versions. No other module deletes from a store, apart from the prediction log."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from logitflow.errors import CorruptFileError
from logitflow.store import transaction
from logitflow.store.checksums import MANIFEST_NAME
from logitflow.store.history import (
    HistoryEntry,
    derive_statuses,
    get_active_promotions,
    list_waiting_ids,
    serialize_history,
)
from logitflow.store.log_settings import delete_expired_entries
from logitflow.store.prediction_log import PredictionLog
from logitflow.store.private_levels import LEVELS_SUFFIX
from logitflow.store.version import Version
from logitflow.store.versions import VersionStore

_MIN_MONITOR_RUN_COUNT = 24  # the drift report plots this many


def prune_versions(store: VersionStore, keep_count: int) -> list[str]:
    """Delete old versions, and return their ids.

    It keeps the last `keep_count` promoted versions and the rollback target, their references, the
    newest version, the newest waiting one, and every version that the prediction log names.
    """
    with store.lock_existing():
        store.get_version().verify()
        history, versions = store.read_history(), store.list_versions()
        kept_ids = _select_kept_ids(store, history, keep_count)
        log = PredictionLog(store.directory)
        delete_expired_entries(log)
        kept_ids |= log.list_version_ids()
        old_versions = [version for version in versions if version.id not in kept_ids]

        _archive_manifests(store, history, old_versions)
        for version in old_versions:
            _delete_directory(store, version.directory)
        for path in (store.directory / transaction.PRIVATE_DIRECTORY).glob("*"):
            if path.suffix in (".digests", LEVELS_SUFFIX) and path.stem not in kept_ids:
                path.unlink()
        _prune_monitor_runs(store, max(keep_count, _MIN_MONITOR_RUN_COUNT))
    return [version.id for version in old_versions]


def _select_kept_ids(
    store: VersionStore, history: Sequence[HistoryEntry], keep_count: int
) -> set[str | None]:
    promotions = get_active_promotions(history)
    newest_first = dict.fromkeys(entry.version for entry in reversed(promotions))
    kept_ids = {store.get_live_id(), store.list_versions()[-1].id, *list_waiting_ids(history)[-1:]}
    kept_ids.update(list(newest_first)[:keep_count])
    target_index = store.find_rollback_index(promotions, len(promotions) - 1)
    if target_index is not None:
        kept_ids.add(promotions[target_index].version)
    # A rollback can restore any promotion of a kept version, and then needs its reference.
    while reference_ids := {p.reference_id for p in promotions if p.version in kept_ids} - kept_ids:
        kept_ids |= reference_ids
    return kept_ids


def _archive_manifests(
    store: VersionStore, history: Sequence[HistoryEntry], versions: Sequence[Version]
) -> None:
    """Keep the manifests by which a held or rolled-back export is recognized again."""
    statuses = derive_statuses(history)
    needed_ids = {id_ for id_, status in statuses.items() if status in ("held", "rolled back")}
    # If the history is lost, a manual change shows only in the next version's manifest.
    needed_ids |= {entry.version for previous, entry in pairwise(history) if previous.is_manual}
    needed_ids -= {version.id for version in store.list_pruned_versions()}
    files = serialize_history(history)
    for version in versions:
        if version.id in needed_ids:
            with suppress(CorruptFileError):
                version.read_json(MANIFEST_NAME)  # verifies it
                content = (version.directory / MANIFEST_NAME).read_bytes()
                files[f"pruned/{version.id}/{MANIFEST_NAME}"] = content
    transaction.commit_files(store.directory, files)


def _prune_monitor_runs(store: VersionStore, keep_count: int) -> None:
    _, status_directory = store.get_last_monitor_run() or (None, None)
    for directory in store.list_directories("monitor")[:-keep_count]:
        if directory != status_directory:
            _delete_directory(store, directory)


def _delete_directory(store: VersionStore, directory: Path) -> None:
    """Delete a directory after renaming it, so that a kill leaves it complete or absent."""
    trash_directory = store.directory / ".trash"
    shutil.rmtree(trash_directory, ignore_errors=True)
    directory.rename(trash_directory)
    shutil.rmtree(trash_directory)
