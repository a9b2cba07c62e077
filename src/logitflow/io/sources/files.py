"""Reading and copying local files, and directories of Parquet parts."""

import glob
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from logitflow.errors import DownloadError
from logitflow.io.raw_table import RawTable
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.dispatch import open_file_stream, read_content
from logitflow.io.readers.statistical import list_catalog_names
from logitflow.io.readers.typed_stream import ParquetStream
from logitflow.io.sources.listing import select_matches, select_parts
from logitflow.io.sources.snapshot import SourceSnapshot, copy_bytes, copy_parts
from logitflow.io.spool import iterate_blocks, spool_blocks
from logitflow.io.table_stream import ChunkLoader, TableStream
from logitflow.schemas.limits import check_size
from logitflow.text import sanitize_line


def read_file(path: Path, options: ReadOptions) -> RawTable:
    with _open_unmodified(path) as file:
        content = file.read()
    table = read_content(str(path), content, replace(options, sas_catalog=_read_sas_catalog(path)))
    return replace(table, export_timestamp=_read_modification_time(path))


def copy_files(
    pattern: str, base_directory: Path, min_age_seconds: float
) -> Iterator[tuple[Path, SourceSnapshot]]:
    """Yield the resolved path and a copy of each file or table directory that `pattern` matches."""
    for path in _expand_pattern(Path(pattern).expanduser(), base_directory):
        name = _format_source_name(path, base_directory)
        if path.is_dir():
            snapshot = _copy_directory(path, name, min_age_seconds)
        else:
            snapshot = copy_bytes(name, _read_chunks(path, min_age_seconds))
            snapshot = replace(snapshot, sas_catalog=_read_sas_catalog(path))
        yield path.resolve(), replace(snapshot, export_timestamp=_read_modification_time(path))


def open_files(
    pattern: str, base_directory: Path, min_age_seconds: float, options: ReadOptions
) -> Iterator[tuple[Path, TableStream]]:
    """Like `copy_files`, but yield streams that read the files in place."""
    literal_path = Path(pattern).expanduser()
    for path in _expand_pattern(literal_path, base_directory):
        name = _format_source_name(path, base_directory)
        if path.is_dir():
            yield path.resolve(), _open_directory(path, name, min_age_seconds, options)
            continue
        if path == base_directory / literal_path:
            name = str(literal_path)
        file_options = replace(options, sas_catalog=_read_sas_catalog(path))
        yield path.resolve(), _open_file(path, name, min_age_seconds, file_options)


@dataclass(frozen=True)
class _LocalFile:
    """A path, and the state that its file must keep."""

    path: Path
    state: tuple[int, int]

    @classmethod
    def from_path(cls, path: Path, min_age_seconds: float) -> _LocalFile:
        with _open_for_reading(path) as file:
            state = _get_state(file)
        _wait_for_age(path, min_age_seconds)
        return cls(path.absolute(), state)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _open_for_reading(self.path) as file:
            _check_state(self.path, file, self.state)
            yield file

    def verify_unchanged(self) -> None:
        with self.open():
            pass


@dataclass(frozen=True)
class _CheckedStream(TableStream):
    stream: TableStream
    check_source: Callable[[], None]

    def iterate_loaders(self) -> Iterator[ChunkLoader]:
        return self.stream.iterate_loaders()

    def verify_layout(self) -> None:
        self.stream.verify_layout()

    def verify_unchanged(self) -> None:
        self.check_source()


def _open_file(path: Path, name: str, min_age_seconds: float, options: ReadOptions) -> TableStream:
    if not path.is_file():  # a pipe can be read only once
        with _open_for_reading(path) as pipe:
            return open_file_stream(name, spool_blocks(name, iterate_blocks(pipe)), options)
    local_file = _LocalFile.from_path(path, min_age_seconds)
    if stream := ParquetStream.from_file(name, local_file, options):
        return stream
    # The file stays open, so an export that replaces it by a rename does not affect this run.
    file = _open_for_reading(path)
    check_source = partial(_check_state, path, file, local_file.state)
    try:
        return _CheckedStream(open_file_stream(name, file, options), check_source)
    finally:
        check_source()


def _open_directory(
    directory: Path, name: str, min_age_seconds: float, options: ReadOptions
) -> TableStream:
    list_parts = partial(select_parts, str(directory), str(directory), _list_files)
    parts = {part: _LocalFile.from_path(directory / part, min_age_seconds) for part in list_parts()}
    return ParquetStream.from_directory(name, parts, list_parts, options)


def _expand_pattern(pattern: Path, base_directory: Path) -> list[Path]:
    full_pattern = base_directory / pattern
    if full_pattern.exists():  # a literal name takes precedence, even one like "cases[1].csv"
        return [full_pattern]
    candidates = glob.glob(str(pattern), root_dir=base_directory, recursive=True)  # noqa: PTH207
    matches = select_matches(
        str(full_pattern),
        str(pattern),
        candidates,
        lambda directory: _list_files(str(base_directory / directory)),
    )
    paths = [base_directory / match for match in matches]
    if not paths:
        raise DownloadError(f"No file matches {full_pattern}. Check the source's path.")
    return [path for path in paths if not path.is_dir()] or paths


def _format_source_name(path: Path, base_directory: Path) -> str:
    if path.is_relative_to(base_directory):
        return sanitize_line(str(path.relative_to(base_directory)))
    partitions = [part for part in path.parts[:-1] if "=" in part]
    return sanitize_line("/".join([*partitions, path.name]))


def _copy_directory(directory: Path, name: str, min_age_seconds: float) -> SourceSnapshot:
    parts = select_parts(str(directory), str(directory), _list_files)
    contents = ((part, b"".join(_read_chunks(directory / part, min_age_seconds))) for part in parts)
    snapshot = copy_parts(name, contents)
    if select_parts(str(directory), str(directory), _list_files) != parts:
        raise DownloadError(f"{directory} changed while it was read.", transient=True)
    return snapshot


def _read_modification_time(path: Path) -> float:
    """Return that of a file, or the latest among a directory's Parquet parts."""
    parts = select_parts(str(path), str(path), _list_files) if path.is_dir() else [""]
    return max((path / part).stat().st_mtime for part in parts)


def _list_files(directory: str) -> list[str]:
    return [f"{parent}/{name}" for parent, _, names in os.walk(directory) for name in names]


def _read_sas_catalog(path: Path) -> bytes:
    siblings = map(path.with_name, list_catalog_names(path.name))
    return next((sibling.read_bytes() for sibling in siblings if sibling.is_file()), b"")


def _open_for_reading(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise DownloadError(f"{path} cannot be read: {error.strerror}.") from None


def _get_state(file: IO[bytes]) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def _check_state(path: Path, file: IO[bytes], expected_state: tuple[int, int]) -> None:
    if _get_state(file) != expected_state and file.seekable():
        raise DownloadError(
            f"{path} changed while it was read. Have the export write to another name, and "
            "then rename it.",
            transient=True,
        )


@contextmanager
def _open_unmodified(path: Path) -> Iterator[IO[bytes]]:
    """Open `path`, and raise DownloadError on exit if the file was modified in the meantime."""
    with _open_for_reading(path) as file:
        state = _get_state(file)
        check_size(path.name, state[0])
        yield file
        _check_state(path, file, state)


def _read_chunks(path: Path, min_age_seconds: float) -> Iterator[bytes]:
    """Yield the content, and then wait until the file is `min_age_seconds` old and unmodified."""
    with _open_unmodified(path) as file:
        yield from iterate_blocks(file)
        _wait_for_age(path, min_age_seconds)


def _wait_for_age(path: Path, min_age_seconds: float) -> None:
    # A writer may only be pausing between two rows.
    age_seconds = time.time() - path.stat().st_mtime
    if 0 <= age_seconds < min_age_seconds:
        time.sleep(min_age_seconds - age_seconds)
