"""Output that appears whole or not at all, also if the process is killed."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from logitflow.errors import DataError
from logitflow.io.file_lock import acquire_file_lock

_PARTIAL_PREFIX = ".logitflow-partial-"
_MAX_BUFFERED_BYTES = 2**24


@contextmanager
def open_output(path: Path, is_durable: bool = False) -> Iterator[IO[bytes]]:
    """Open a user's output file, or a device or pipe, which gets its content on success."""
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as device, open_deferred(device) as file:
                yield file
        else:
            delete_abandoned_files(path.parent)
            with replace_file(path.resolve(), is_durable=is_durable) as file:
                yield file
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror}.") from None


@contextmanager
def open_deferred(target: IO[bytes]) -> Iterator[IO[bytes]]:
    """Yield a temporary file, and copy it to `target` on success."""
    with tempfile.SpooledTemporaryFile(_MAX_BUFFERED_BYTES) as file:
        yield file
        file.seek(0)
        shutil.copyfileobj(file, target)


@contextmanager
def replace_file(path: Path, mode: int = 0o666, is_durable: bool = True) -> Iterator[IO[bytes]]:
    """Yield a hidden file beside `path`, and rename it on success. It is locked until then."""
    partial_path = path.with_name(_PARTIAL_PREFIX + secrets.token_hex(8))
    descriptor = os.open(partial_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with os.fdopen(descriptor, "wb") as file:
            with suppress(OSError):  # a new file, or a file system without modes
                os.fchmod(descriptor, path.stat().st_mode & 0o777)
            with suppress(OSError):  # some network file systems have no locks
                acquire_file_lock(descriptor)
            yield file
            file.flush()
            if is_durable:
                os.fsync(descriptor)
            partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def delete_abandoned_files(directory: Path) -> None:
    """Delete what killed writers left: the partial files that no process has locked."""
    for path in directory.glob(f"{_PARTIAL_PREFIX}*"):
        with suppress(OSError), path.open("rb") as file:
            # An empty file may be one whose writer is about to lock it.
            if path.stat().st_size and acquire_file_lock(file.fileno(), blocking=False):
                path.unlink()
