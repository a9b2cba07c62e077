"""Temporary files that keep a large table out of memory. They have no name on disk."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from logitflow.errors import DataError

_BLOCK_BYTES = 2**20


class TableSpool:
    """A list of tables on disk. Their schemas may differ, and any thread may load one."""

    def __init__(self, name: str) -> None:
        self._name, self._offsets = name, [0]
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it is closed with the spool

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def append(self, table: pa.Table) -> None:
        with translate_spool_errors(self._name):
            with pa.ipc.new_stream(self._file, table.schema) as writer:
                writer.write_table(table)
            self._file.flush()
        self._offsets.append(self._file.tell())

    def load(self, index: int) -> pa.Table:
        start, stop = self._offsets[index : index + 2]
        return pa.ipc.open_stream(os.pread(self._file.fileno(), stop - start, start)).read_all()


class _PositionalReader(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._position = descriptor, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = 0, self._position, os.fstat(self._descriptor).st_size
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        byte_count = os.preadv(self._descriptor, [buffer], self._position)
        self._position += byte_count
        return byte_count


def spool_blocks(name: str, blocks: Iterable[bytes]) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115 - the caller owns it
    for block in blocks:
        with translate_spool_errors(name):
            file.write(block)
            file.flush()
    file.seek(0)
    return file


def iterate_blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the content of `file`, from its start if it is seekable."""
    if file.seekable():
        file.seek(0)
    while block := file.read(_BLOCK_BYTES):
        yield block


def open_independently(file: IO[bytes]) -> IO[bytes]:
    """Return a reader of `file` with a position of its own, for use in another thread."""
    return io.BufferedReader(_PositionalReader(file.fileno()))


def read_head(file: IO[bytes], byte_count: int) -> bytes:
    """Return the first bytes of `file`, and rewind it."""
    file.seek(0)
    head = file.read(byte_count)
    file.seek(0)
    return head


@contextmanager
def translate_spool_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"{name} cannot be copied to {tempfile.gettempdir()}: {error.strerror}. "
            "Free disk space there, or set TMPDIR."
        ) from None
