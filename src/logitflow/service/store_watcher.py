"""Showing in Prefect each change to a store, whichever command, page or program made it."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from logitflow.errors import LogitflowError
from logitflow.orchestration.sync import sync_dataset
from logitflow.store.history import HISTORY_NAME
from logitflow.store.versions import VersionStore

_WATCHED_NAMES = (HISTORY_NAME, "live", "versions", "monitor")


class StoreWatcher:
    def __init__(self) -> None:
        self._signatures: dict[Path, list[tuple[int, int]]] = {}  # as of the last synchronization

    def sync_changed(self, directories: Iterable[Path]) -> None:
        """Synchronize each dataset directory that has changed. A server's error is raised."""
        for directory in directories:
            signature = _read_signature(directory)
            if signature != self._signatures.get(directory, []):
                with suppress(LogitflowError, OSError):  # one store must not block the others
                    sync_dataset(VersionStore(directory.parent, directory.name))
                self._signatures[directory] = signature


def _read_signature(directory: Path) -> list[tuple[int, int]]:
    signature = []
    for name in _WATCHED_NAMES:
        with suppress(OSError):
            stat = (directory / name).stat()
            signature.append((stat.st_mtime_ns, stat.st_size))
    return signature
