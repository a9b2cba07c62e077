"""Changing several files atomically, even under `kill -9` or a full disk.

New files are written under `.staging`. Renaming that to `.pending` is the commit point: before it
nothing has changed, and after it only renames remain, which any later process can finish.
"""

import logging
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from logitflow.errors import StoreError
from logitflow.io.file_lock import acquire_file_lock

PRIVATE_DIRECTORY = "private"

# An entry that refers to another is moved into place after it.
_APPLY_ORDER = (
    PRIVATE_DIRECTORY, "versions", "pruned", "monitor", "history.jsonl", "history.backup.jsonl",
    "live",
)  # fmt: skip

_LOCK_POLL_INTERVAL_SECONDS = 0.05

_logger = logging.getLogger("logitflow")


@contextmanager
def lock_directory(directory: Path, timeout_seconds: float | None = None) -> Iterator[None]:
    """Hold an exclusive lock, which the kernel releases however the process ends.

    Raises:
        BlockingIOError: Another writer still holds it after `timeout_seconds`.
    """
    start_time = time.monotonic()
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        while not acquire_file_lock(descriptor, blocking=False):
            if timeout_seconds is None:
                _logger.info("Waiting for another run on %s", directory.name)
                acquire_file_lock(descriptor)
                break
            if time.monotonic() - start_time >= timeout_seconds:
                raise BlockingIOError
            time.sleep(_LOCK_POLL_INTERVAL_SECONDS)
        _apply_pending(directory)
        yield
    finally:
        os.close(descriptor)


def recover_pending(directory: Path) -> None:
    """Finish an interrupted commit if possible. Until then, the earlier state is consistent."""
    if (directory / ".pending").exists():
        with suppress(OSError), lock_directory(directory, timeout_seconds=0):
            pass


def commit_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Add or replace `files`, all or none. The caller holds the lock."""
    staging_directory = directory / ".staging"
    try:
        shutil.rmtree(staging_directory, ignore_errors=True)
        _stage_files(staging_directory, files)
        for top_name in {name.partition("/")[0] for name in files if "/" in name}:
            (directory / top_name).mkdir(_get_directory_mode(top_name), exist_ok=True)
        staging_directory.rename(directory / ".pending")
    except OSError as error:
        shutil.rmtree(staging_directory, ignore_errors=True)
        raise StoreError(
            f"{directory} cannot be written: {error.strerror}. Nothing was changed."
        ) from error
    try:
        _sync_directory(directory)
        _apply_pending(directory)
    except OSError as error:
        raise StoreError(
            f"{directory} cannot be written: {error.strerror}. The change is saved, and the next "
            "command will complete it."
        ) from error


def _stage_files(staging_directory: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        top_name, is_nested, _ = name.partition("/")
        path = staging_directory / name
        path.parent.mkdir(_get_directory_mode(top_name), parents=True, exist_ok=True)
        public_mode = 0o444 if is_nested else 0o666  # only the top-level files are ever replaced
        _write_durably(path, content, 0o600 if top_name == PRIVATE_DIRECTORY else public_mode)
    for parent, _, _ in staging_directory.walk():
        _sync_directory(parent)


def _get_directory_mode(top_name: str) -> int:
    return 0o700 if top_name == PRIVATE_DIRECTORY else 0o777


def _apply_pending(directory: Path) -> None:
    pending_directory = directory / ".pending"
    if not pending_directory.exists():
        return
    for name in _APPLY_ORDER:
        path = pending_directory / name
        if path.is_dir():
            for entry in sorted(path.iterdir()):
                entry.replace(directory / name / entry.name)
            _sync_directory(directory / name)
        elif path.exists():
            path.replace(directory / name)
    _sync_directory(directory)
    shutil.rmtree(pending_directory)


def _write_durably(path: Path, content: bytes, mode: int) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
