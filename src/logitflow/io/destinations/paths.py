"""Destinations on disk or in a bucket: one file, or a directory with a directory for each run."""

import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any, ClassVar

import pyarrow as pa

from logitflow.errors import DataError, DownloadError, LogitflowError
from logitflow.io.destinations.base import RUN_ID_COLUMN
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.dispatch import open_file_stream
from logitflow.io.sources.redaction import build_url_redactor, redact_exceptions
from logitflow.io.spool import iterate_blocks, spool_blocks, translate_spool_errors
from logitflow.io.writers.atomic import open_output
from logitflow.io.writers.files import StreamWriter, stream_parquet
lazy from logitflow.io.sources.buckets import open_file_system, translate_provider_errors

COMMIT_MARKER = "_SUCCESS"

_PART_ROW_COUNT = 2_000_000
_PART_NAME = re.compile(r"part-\d{5,}\.parquet")
_UPLOAD_PART_BYTES = 2**25
_ABANDONED_SECONDS = 24 * 3600


@dataclass(frozen=True)
class LocalRoot:
    """A path on disk. Its methods take a path relative to it, or "" for itself."""

    name: str
    path: Path
    is_durable: bool  # whether a file must survive a power failure once it is committed

    def open_for_writing(self, relative_path: str) -> AbstractContextManager[IO[bytes]]:
        return open_output(self.path / relative_path, self.is_durable)

    def open_if_exists(self, relative_path: str) -> IO[bytes] | None:
        path = self.path / relative_path
        return path.open("rb") if path.is_file() else None

    def list_names(self, relative_path: str) -> list[str]:
        return [path.name for path in (self.path / relative_path).iterdir()]

    def get_staging_name(self, run_id: str) -> str:
        return f"_{run_id}.partial"  # readers of Parquet datasets skip a leading underscore

    def prepare_directory(self, staging_name: str) -> None:
        for path in self.path.glob(self.get_staging_name("*")):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(path)
        self.delete_directory(staging_name)
        with self._translate_errors():
            (self.path / staging_name).mkdir(parents=True)

    def publish_directory(self, staging_name: str, run_id: str) -> None:
        with self._translate_errors():
            (self.path / staging_name).rename(self.path / run_id)

    def delete_directory(self, staging_name: str) -> None:
        shutil.rmtree(self.path / staging_name, ignore_errors=True)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DataError(f"{self.path} cannot be written: {error.strerror}.") from None


@dataclass(frozen=True)
class BucketRoot:
    """A bucket's URL, with the methods of `LocalRoot`. An object appears when its upload ends."""

    name: str
    url: str

    @contextmanager
    def open_for_writing(self, relative_path: str) -> Iterator[IO[bytes]]:
        # fsspec would commit a file that is closed after an error, so it is uploaded once whole.
        # The copy has no name on disk, so a killed run leaves nothing behind.
        with tempfile.TemporaryFile() as file:
            with translate_spool_errors(self.name):
                yield file
                file.flush()
            file.seek(0)
            with self._connect(relative_path) as (file_system, path):
                options = {"chunksize": _UPLOAD_PART_BYTES, "max_concurrency": 2}
                is_s3 = "s3" in file_system.protocol
                local_path = f"/dev/fd/{file.fileno()}"
                file_system.put_file(local_path, path, **(options if is_s3 else {}))

    def open_if_exists(self, relative_path: str) -> IO[bytes] | None:
        with self._connect(relative_path) as (file_system, path):
            try:
                with file_system.open(path, "rb") as file:
                    return spool_blocks(self.name, iterate_blocks(file))
            except FileNotFoundError:
                return None

    def list_names(self, relative_path: str) -> list[str]:
        with self._connect(relative_path) as (file_system, path):
            return [name.rpartition("/")[2] for name in file_system.find(path)]

    def get_staging_name(self, run_id: str) -> str:
        return run_id  # a bucket has no atomic rename, so only the marker commits

    def prepare_directory(self, staging_name: str) -> None:
        if not all(map(_PART_NAME.fullmatch, self.list_names(staging_name))):
            raise DataError(
                f"{self.name} has other files under {staging_name}/. Choose another run id or "
                "destination. Nothing was written."
            )
        self.delete_directory(staging_name)

    def publish_directory(self, staging_name: str, run_id: str) -> None:
        pass

    def delete_directory(self, staging_name: str) -> None:
        with self._connect(staging_name) as (file_system, path):
            for object_path in file_system.find(path):
                file_system.rm_file(object_path)

    @contextmanager
    def _connect(self, relative_path: str) -> Iterator[tuple[Any, str]]:
        with (
            redact_exceptions(build_url_redactor(self.url)),
            translate_provider_errors(self.name, "written"),
        ):
            file_system, path = open_file_system(self.url)
            yield file_system, f"{path.rstrip('/')}/{relative_path}".rstrip("/")


@dataclass(frozen=True)
class FileDestination:
    """One file, which each run replaces."""

    root: LocalRoot | BucketRoot
    write_tables: StreamWriter
    accumulates_runs: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return self.root.name

    def write_run(self, run_id: str, tables: Iterator[pa.Table]) -> None:
        with self.root.open_for_writing("") as file:
            self.write_tables(tables, file)

    def has_run(self, run_id: str) -> bool:
        file = self.root.open_if_exists("")
        if file is None:
            return False
        with file, suppress(DataError):  # it is another program's file
            head = open_file_stream(self.name, file, ReadOptions({RUN_ID_COLUMN: [RUN_ID_COLUMN]}))
            run_ids = head.read_head(1).find_column(RUN_ID_COLUMN)
            return run_ids is not None and run_ids[:1].to_pylist() == [run_id]
        return False


@dataclass(frozen=True)
class PartitionedDestination:
    """A directory of Parquet parts for each run, which COMMIT_MARKER commits."""

    root: LocalRoot | BucketRoot
    accumulates_runs: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.root.name

    def write_run(self, run_id: str, tables: Iterator[pa.Table]) -> None:
        def write_parts() -> Iterator[str]:
            for index, first_table in enumerate(tables):
                part_tables = _take_rows(chain([first_table], tables), _PART_ROW_COUNT)
                yield self.write_part(run_id, index, part_tables)

        self.commit_parts(run_id, write_parts())

    def write_part(self, run_id: str, index: int, tables: Iterable[pa.Table]) -> str:
        """Write or replace one part, from any process, and return its name."""
        part_name = f"part-{index:05}.parquet"
        relative_path = f"{self.root.get_staging_name(run_id)}/{part_name}"
        with self.root.open_for_writing(relative_path) as file:
            stream_parquet(tables, file)
        return part_name

    def commit_parts(self, run_id: str, part_names: Iterator[str]) -> None:
        """Commit after the last of `part_names`. Iterating them must call `write_part`."""
        if self.has_run(run_id):
            return
        staging_name = self.root.get_staging_name(run_id)
        self.root.prepare_directory(staging_name)
        try:
            expected_names = set(part_names)
            if not expected_names.issubset(self.root.list_names(staging_name)):
                raise DownloadError(
                    f"{self.name} lacks parts that were written. Every Dask worker must share "
                    "that directory; otherwise use a bucket."
                )
        except BaseException:
            with suppress(LogitflowError):
                self.root.delete_directory(staging_name)
            raise
        with self.root.open_for_writing(f"{staging_name}/{COMMIT_MARKER}"):
            pass
        self.root.publish_directory(staging_name, run_id)

    def has_run(self, run_id: str) -> bool:
        marker = self.root.open_if_exists(f"{run_id}/{COMMIT_MARKER}")
        if marker:
            marker.close()
        return marker is not None


def _take_rows(tables: Iterable[pa.Table], min_row_count: int) -> Iterator[pa.Table]:
    for table in tables:
        yield table
        min_row_count -= len(table)
        if min_row_count <= 0:
            return
