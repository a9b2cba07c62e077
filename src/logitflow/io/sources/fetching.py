"""Fetching and reading the sources that a spec names: paths, globs, URLs, buckets and queries."""

import logging
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from logitflow.errors import DataError, DownloadError
from logitflow.io.raw_table import RawTable, concatenate_tables
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.dispatch import open_file_stream, read_content
from logitflow.io.sources.locations import (
    DATABASE_SCHEMES,
    URL_PATTERN,
    SourceLocation,
    expand_variables,
    is_connection_string,
    redact_location,
)
from logitflow.io.sources.redaction import build_url_redactor, redact_exceptions
from logitflow.io.sources.snapshot import SourceSnapshot, is_copy_streamed
from logitflow.io.table_stream import ConcatenatedStream, TableStream
from logitflow.schemas.spec import Query
from logitflow.text import format_list
lazy from logitflow.io.sources.buckets import copy_objects, open_objects
lazy from logitflow.io.sources.files import copy_files, open_files, read_file
lazy from logitflow.io.sources.http import download_file
lazy from logitflow.io.sources.sql import run_query

RETRY_DELAYS_SECONDS = [1.0, 3.0, 9.0]

_logger = logging.getLogger("logitflow")


def fetch_sources(
    locations: Sequence[SourceLocation],
    base_directory: Path,
    checksums: Mapping[str, str],
    min_age_seconds: float = 0,
) -> list[SourceSnapshot]:
    """Return one snapshot of each distinct source that `locations` match.

    Relative paths start from `base_directory`. `checksums` are SHA-256 digests by file name. A
    local file must stay unmodified for `min_age_seconds`.
    """
    if not locations:
        raise DataError("No source is named. Set `sources` in the spec, or pass --source.")
    snapshots_by_key: dict[Hashable, SourceSnapshot] = {}
    for location in locations:
        for key, snapshot in _copy_location(location, base_directory, min_age_seconds):
            snapshots_by_key.setdefault(key, snapshot)
    snapshots = list(snapshots_by_key.values())
    _verify_checksums(snapshots, checksums)
    return snapshots


def fetch_with_retries(
    locations: Sequence[SourceLocation], base_directory: Path, checksums: Mapping[str, str]
) -> list[SourceSnapshot]:
    return call_with_retries(partial(fetch_sources, locations, base_directory, checksums))


def call_with_retries[Result](function: Callable[[], Result]) -> Result:
    """Call `function`, and retry a transient error as the flow's download task does."""
    for delay_seconds in RETRY_DELAYS_SECONDS:
        try:
            return function()
        except DownloadError as error:
            if not error.transient:
                raise
            _logger.info("An attempt failed: %s", error)
            time.sleep(max(delay_seconds, error.retry_after_seconds))
    return function()


def read_snapshot(snapshot: SourceSnapshot, options: ReadOptions) -> RawTable:
    snapshot.file.seek(0)
    options = _add_snapshot_options(options, snapshot)
    table = read_content(snapshot.name, snapshot.file.read(), options)
    return replace(table, export_timestamp=snapshot.export_timestamp)


def read_location(location: SourceLocation | Path, options: ReadOptions) -> RawTable:
    """Read all that `location` matches as one table. A single local file needs no snapshot."""
    if not isinstance(location, Query):
        location = str(location)
        path = Path(location).expanduser()
        if not URL_PATTERN.fullmatch(location) and path.exists() and not path.is_dir():
            return read_file(path, options)
    snapshots = fetch_with_retries([location], Path.cwd(), {})
    tables = [read_snapshot(snapshot, options) for snapshot in snapshots]
    return concatenate_tables(tables, redact_location(location))


def open_stream(
    locations: Sequence[SourceLocation],
    base_directory: Path,
    options: ReadOptions,
    min_age_seconds: float = 0,
) -> TableStream:
    """Open all that `locations` match as one table, which is what `read_location` would give.

    Local files, and Parquet in a bucket, are read in place. Other sources are copied to disk.
    """
    streams_by_key: dict[Hashable, TableStream] = {}
    with is_copy_streamed.set(True):
        for location in locations:
            for key, source in _open_location(location, base_directory, min_age_seconds, options):
                if isinstance(source, SourceSnapshot):
                    source_options = _add_snapshot_options(options, source)
                    source = open_file_stream(source.name, source.file, source_options)
                streams_by_key.setdefault(key, source)
    first, *others = streams_by_key.values()
    name = format_list(map(redact_location, locations))
    return ConcatenatedStream(name, [first, *others]) if others else first


def _add_snapshot_options(options: ReadOptions, snapshot: SourceSnapshot) -> ReadOptions:
    return replace(options, http_encoding=snapshot.encoding, sas_catalog=snapshot.sas_catalog)


def _open_location(
    location: SourceLocation, base_directory: Path, min_age_seconds: float, options: ReadOptions
) -> Iterable[tuple[Hashable, SourceSnapshot | TableStream]]:
    return _dispatch_location(
        location,
        base_directory,
        lambda pattern: open_files(pattern, base_directory, min_age_seconds, options),
        lambda url: open_objects(url, options),
    )


def _copy_location(
    location: SourceLocation, base_directory: Path, min_age_seconds: float
) -> Iterable[tuple[Hashable, SourceSnapshot]]:
    return _dispatch_location(
        location,
        base_directory,
        lambda pattern: copy_files(pattern, base_directory, min_age_seconds),
        lambda url: copy_objects(url),
    )


def _dispatch_location[Source](
    location: SourceLocation,
    base_directory: Path,
    open_paths: Callable[[str], Iterable[tuple[Hashable, Source]]],
    open_bucket: Callable[[str], Iterable[tuple[Hashable, Source]]],
) -> Iterable[tuple[Hashable, Source | SourceSnapshot]]:
    """Return each source that `location` matches, with a key that identifies it."""
    if isinstance(location, Query):
        return [(location, run_query(location, base_directory))]
    address = expand_variables(location)
    url = URL_PATTERN.fullmatch(address)
    if not url:
        if is_connection_string(address) and not (base_directory / address).exists():
            raise DataError(
                "Write a database's address like postgresql://user:password@host/database."
            )
        return open_paths(address)
    scheme = url[1].lower()
    if scheme.startswith(DATABASE_SCHEMES):
        raise DataError(
            f"{redact_location(address)} is a database, so it needs a query. Pass --query, or "
            'write the source as { url = "…", query = "select …" }.'
        )
    with redact_exceptions(build_url_redactor(location)):
        if scheme not in ("http", "https"):
            return open_bucket(address.strip())
        name = redact_location(location if URL_PATTERN.fullmatch(location) else address)
        return [(address, download_file(address.strip(), name))]


def _verify_checksums(snapshots: list[SourceSnapshot], checksums: Mapping[str, str]) -> None:
    for file_name, expected in checksums.items():
        matches = [s for s in snapshots if unquote(Path(s.name).name) == file_name]
        if not matches:
            raise DownloadError(
                f"The spec has a checksum for {file_name}, but no source has that name."
            )
        for snapshot in matches:
            if snapshot.sha256 != expected.lower():
                raise DownloadError(
                    f"{snapshot.name}: its SHA-256 is {snapshot.sha256}, not the spec's "
                    f"{expected}. If the file was meant to change, update the checksum."
                )
