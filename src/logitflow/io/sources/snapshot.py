"""Private copies of sources, so that an export that is written during a run cannot alter it."""

import hashlib
import tempfile
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import IO

import pyarrow as pa

from logitflow.io.spool import translate_spool_errors
from logitflow.schemas.limits import check_shape, check_size
lazy from logitflow.io.readers.parquet import read_parquet_parts

CHUNK_SIZE = 2**20

# While True, a copy has no size limit, since it will not be loaded whole.
is_copy_streamed = ContextVar("is_copy_streamed", default=False)


@dataclass(frozen=True)
class SourceSnapshot:
    name: str  # without secrets, so it can be shown and stored
    sha256: str
    size: int  # in bytes
    file: IO[bytes]  # has no name on disk, so a killed run leaves nothing behind
    sas_catalog: bytes = b""  # the separate file that holds a SAS file's value labels
    encoding: str = ""  # the code page that the server declared
    export_timestamp: float | None = None  # Unix time of the last write; None for a live source


class _SnapshotWriter:
    closed = False  # Arrow's writer requires this attribute

    def __init__(self, name: str) -> None:
        self._name = name
        self._digest = hashlib.sha256()
        self._size = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - the snapshot owns it

    def write(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if not is_copy_streamed.get():
            check_size(self._name, self._size)
        self._digest.update(chunk)
        with translate_spool_errors(self._name):
            self._file.write(chunk)
            self._file.flush()

    def build_snapshot(self) -> SourceSnapshot:
        return SourceSnapshot(self._name, self._digest.hexdigest(), self._size, self._file)


def check_copied_shape(name: str, row_count: int, column_count: int) -> None:
    check_shape(name, 0 if is_copy_streamed.get() else row_count, column_count)


def copy_bytes(name: str, chunks: Iterable[bytes]) -> SourceSnapshot:
    writer = _SnapshotWriter(name)
    for chunk in chunks:
        writer.write(chunk)
    return writer.build_snapshot()


def copy_batches(name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> SourceSnapshot:
    """Copy `batches` to an Arrow file, in which the values keep their types."""
    writer = _SnapshotWriter(name)
    row_count = 0
    with pa.ipc.new_file(writer, schema) as arrow_writer:
        for batch in batches:
            row_count += len(batch)
            check_copied_shape(name, row_count, len(schema))
            arrow_writer.write_batch(batch)
    return writer.build_snapshot()


def copy_table(name: str, table: pa.Table) -> SourceSnapshot:
    return copy_batches(name, table.schema, table.unify_dictionaries().to_batches())


def copy_parts(name: str, parts: Iterable[tuple[str, bytes]]) -> SourceSnapshot:
    """Copy the Parquet parts of a directory as one table."""
    return copy_table(name, read_parquet_parts(name, parts))
