"""The prediction log: what each case was told, when, and by which version. It has no features.

It is a directory of Parquet files, each of one version: one for each scoring run, and about one a
day for API requests. A file is only ever replaced by a rename, so readers need no lock.
"""

import logging
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from logitflow.data.linkage.fingerprints import MISSING_ID
from logitflow.errors import CorruptFileError, StoreError
from logitflow.io.file_lock import acquire_file_lock
from logitflow.io.writers.atomic import delete_abandoned_files, replace_file
from logitflow.stats.arrays import FloatArray, HashArray
from logitflow.store.digests import compute_keyed_digests
from logitflow.store.transaction import PRIVATE_DIRECTORY

LOG_SCHEMA = pa.schema(
    [
        ("key", pa.uint64()),  # `PredictionLog.compute_keys` of the id's hash
        ("scored_at", pa.timestamp("us", "UTC")),
        ("version", pa.string()),
        ("probability", pa.float64()),  # null for a row that was not scored
        ("case_time", pa.float64()),  # the spec's `time`, as in a `Timeline`, or null
        ("source_label", pa.int8()),  # 1 or 0 if the scoring source showed an outcome, or null
        ("run_id", pa.string()),  # null for an API request
    ]
)

_TIME_FORMAT = "%Y%m%dT%H%M%SZ"
_REQUEST_PREFIX = "requests-"
_MAX_REQUEST_FILE_ROW_COUNT = 200_000  # each append rewrites the file
_BATCH_ROW_COUNT = 2**18

_logger = logging.getLogger("logitflow")


@dataclass(frozen=True)
class LogEntries:
    """Predictions to log. The arrays have shape (row_count,), and NaN for an unknown value."""

    id_hashes: HashArray  # from `hash_case_ids`; a row with MISSING_ID is not logged
    probabilities: FloatArray
    scored_at: datetime
    case_times: FloatArray | None = None
    source_labels: FloatArray | None = None


@dataclass(frozen=True)
class LogFile:
    path: Path
    start_time: datetime  # of its first entry, to the second
    version_id: str
    run_id: str

    @classmethod
    def from_path(cls, path: Path) -> LogFile:
        time, version_id, run_id = path.stem.split("_", 2)
        start_time = datetime.strptime(time, _TIME_FORMAT).replace(tzinfo=UTC)
        return cls(path, start_time, version_id, run_id)


class PredictionLog:
    """The log in one dataset's directory of the store."""

    def __init__(self, dataset_directory: Path) -> None:
        self.directory = dataset_directory / PRIVATE_DIRECTORY / "predictions"

    def compute_keys(self, id_hashes: HashArray) -> HashArray:
        """Return the log's `key` for each id hash. MISSING_ID stays, and is in no entry."""
        key_path = self.directory / "key"
        if not key_path.exists() and self.list_files():
            raise CorruptFileError(
                f"{key_path} is missing, so no id can be found in the prediction log. Restore it, "
                "or delete that directory."
            )
        secret = key_path.read_bytes() if key_path.exists() else b""
        keys = compute_keyed_digests(secret, id_hashes)
        return np.where(id_hashes == MISSING_ID, MISSING_ID, keys)

    def list_files(self, suffix: str = ".parquet") -> list[LogFile]:
        """Return the files, oldest first."""
        return list(map(LogFile.from_path, sorted(self.directory.glob(f"[0-9]*_*_*{suffix}"))))

    def list_version_ids(self) -> set[str]:
        return {file.version_id for file in (*self.list_files(), *self.list_files(".pending"))}

    def iterate_batches(
        self, columns: Sequence[str] | None = None, version_id: str | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the entries in batches of bounded size, by file and oldest first.

        A file of requests spans up to a day, so `scored_at` is not sorted across files.
        """
        for file in self.list_files():
            if version_id in (None, file.version_id):
                yield from _read_batches(file.path, columns)

    def append(self, version_id: str, run_id: str, entries: Iterable[LogEntries]) -> None:
        """Add a run's entries, all or none. A `run_id` that the log already has adds nothing."""
        remaining_entries = iter(entries)
        if first := next(remaining_entries, None):
            with self.stage_run(version_id, run_id, first.scored_at) as add_entries:
                for item in chain([first], remaining_entries):
                    add_entries(item)
            self.resolve_pending_run(run_id, is_committed=True)

    @contextmanager
    def lock_runs(self) -> Iterator[None]:
        """Serialize the scoring runs, so that a pending run that one finds is not a live one."""
        with ExitStack() as stack:
            with self._lock(), _translate_write_errors(self.directory):
                descriptor = os.open(self.directory / "runs.lock", os.O_RDONLY | os.O_CREAT, 0o600)
                stack.callback(os.close, descriptor)
            if not acquire_file_lock(descriptor, blocking=False):
                _logger.info("Waiting for another scoring run")
                acquire_file_lock(descriptor)
            yield

    @contextmanager
    def stage_run(
        self, version_id: str, run_id: str, start_time: datetime
    ) -> Iterator[Callable[[LogEntries], None]]:
        """Yield a function that adds entries. On success they are pending, and not yet visible."""
        with self._lock():
            self._create_key()
        name = f"{start_time.astimezone(UTC):{_TIME_FORMAT}}_{version_id}_{run_id}.pending"
        with _open_writer(self.directory / name) as write_table:
            yield lambda entries: write_table(self._build_table(entries, version_id, run_id))

    def resolve_pending_run(self, run_id: str, is_committed: bool) -> None:
        """Publish the pending entries of a run whose destination committed, or else delete them."""
        with self._lock():
            for file in self.list_files(".pending"):
                if file.run_id != run_id:
                    continue
                if is_committed and all(other.run_id != run_id for other in self.list_files()):
                    file.path.rename(file.path.with_suffix(".parquet"))
                else:
                    file.path.unlink()

    def append_requests(self, version_id: str, entries: Sequence[LogEntries]) -> None:
        """Add API predictions to the day's file, so that frequent appends leave few files."""
        start_time = entries[0].scored_at.astimezone(UTC)
        with self._lock():
            self._create_key()
            tables = [self._build_table(item, version_id, None) for item in entries]
            pattern = f"{start_time:%Y%m%d}T*_{version_id}_{_REQUEST_PREFIX}*.parquet"
            run_id = _REQUEST_PREFIX + secrets.token_hex(4)
            path = self.directory / f"{start_time:{_TIME_FORMAT}}_{version_id}_{run_id}.parquet"
            for existing_path in sorted(self.directory.glob(pattern))[-1:]:
                with suppress(CorruptFileError):  # which must not stop the logging
                    batches = list(_read_batches(existing_path))
                    if sum(map(len, batches)) < _MAX_REQUEST_FILE_ROW_COUNT:
                        tables.insert(0, pa.Table.from_batches(batches, LOG_SCHEMA))
                        path = existing_path
            _write_tables(path, [pa.concat_tables(tables).combine_chunks()])

    def find_entries(self, id_hash: np.uint64) -> pa.Table:
        """Return the entries of one id, oldest first."""
        is_match = self._build_id_filter(id_hash)
        batches = [batch.filter(is_match) for batch in self.iterate_batches()]
        return pa.Table.from_batches(batches, LOG_SCHEMA).sort_by("scored_at")

    def erase_id(self, id_hash: np.uint64) -> int:
        """Rewrite the files that have entries of one id without them, and return their count."""
        if not self.directory.is_dir():
            return 0
        erased_count = 0
        with self.lock_runs(), self._lock():  # a run in progress may be about to log the id
            is_match = self._build_id_filter(id_hash)
            for file in (*self.list_files(), *self.list_files(".pending")):
                key_batches = _read_batches(file.path, ["key"])
                match_count = sum(len(batch.filter(is_match)) for batch in key_batches)
                if match_count:
                    batches = _read_batches(file.path)
                    _write_tables(file.path, (batch.filter(~is_match) for batch in batches))
                erased_count += match_count
        return erased_count

    def delete_expired(self, retention_days: float) -> None:
        """Delete each file whose first entry is older than `retention_days`."""
        if not self.directory.is_dir():
            return
        now = datetime.now(UTC)
        with self._lock():
            for file in (*self.list_files(), *self.list_files(".pending")):
                if (now - file.start_time) / timedelta(days=1) > retention_days:
                    file.path.unlink()

    def write_file(self, name: str, content: bytes) -> None:
        with self._lock(), _replace_file(self.directory / name) as file:
            file.write(content)

    def _build_id_filter(self, id_hash: np.uint64) -> pc.Expression:
        [key] = self.compute_keys(np.array([id_hash], dtype=np.uint64))
        return pc.field("key") == pa.scalar(key, pa.uint64())

    def _build_table(self, entries: LogEntries, version_id: str, run_id: str | None) -> pa.Table:
        row_count = len(entries.id_hashes)

        def convert_floats(values: FloatArray | None) -> pa.Array:
            return pa.nulls(row_count) if values is None else pa.array(values, from_pandas=True)

        columns = [
            self.compute_keys(entries.id_hashes),
            pa.repeat(pa.scalar(entries.scored_at, LOG_SCHEMA.field("scored_at").type), row_count),
            pa.repeat(version_id, row_count),
            convert_floats(entries.probabilities),
            convert_floats(entries.case_times),
            convert_floats(entries.source_labels),
            pa.repeat(pa.scalar(run_id, pa.string()), row_count),
        ]
        table = pa.table(columns, LOG_SCHEMA.names).cast(LOG_SCHEMA)
        return table.filter(entries.id_hashes != MISSING_ID)

    def _create_key(self) -> None:
        key_path = self.directory / "key"
        if not key_path.exists() and not self.list_files():
            with _replace_file(key_path) as file:
                file.write(secrets.token_bytes(32))

    @contextmanager
    def _lock(self) -> Iterator[None]:
        """Serialize the changes to published files, and delete what a killed writer left."""
        with ExitStack() as stack:
            with _translate_write_errors(self.directory):
                self.directory.parent.mkdir(0o700, parents=True, exist_ok=True)
                self.directory.mkdir(0o700, exist_ok=True)
                descriptor = os.open(self.directory, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                acquire_file_lock(descriptor)
                delete_abandoned_files(self.directory)
            yield


def _read_batches(path: Path, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
            yield from file.iter_batches(_BATCH_ROW_COUNT, columns=columns)
    except FileNotFoundError:  # it expired after it was listed
        return
    except (pa.ArrowException, OSError) as error:
        raise CorruptFileError(f"{path} cannot be read. Restore it, or delete it.") from error


def _write_tables(path: Path, tables: Iterable[pa.Table | pa.RecordBatch]) -> None:
    with _open_writer(path) as write_table:
        for table in tables:
            write_table(table)


@contextmanager
def _open_writer(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that appends a table. Small ones are combined into larger row groups."""
    options = {"use_dictionary": ["scored_at", "version", "run_id"], "write_page_checksum": True}
    with _replace_file(path) as file, pq.ParquetWriter(file, LOG_SCHEMA, **options) as writer:
        row_group = [LOG_SCHEMA.empty_table()]

        def write_table(table: pa.Table) -> None:
            if sum(map(len, row_group)) >= _BATCH_ROW_COUNT // 2:
                writer.write_table(pa.concat_tables(row_group), _BATCH_ROW_COUNT)
                row_group.clear()
            row_group.append(pa.table(table))

        yield write_table
        writer.write_table(pa.concat_tables(row_group), _BATCH_ROW_COUNT)


@contextmanager
def _replace_file(path: Path) -> Iterator[IO[bytes]]:
    with _translate_write_errors(path.parent), replace_file(path, 0o600) as file:
        yield file


@contextmanager
def _translate_write_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"{directory} cannot be written: {error.strerror}.") from error
