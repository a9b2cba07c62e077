"""Copying objects from S3, or any other file system that fsspec supports."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from glob import has_magic
from pathlib import PurePosixPath
from typing import IO, Any

import fsspec
from fsspec import AbstractFileSystem

from logitflow.errors import DataError, DownloadError, LogitflowError, build_missing_extra_error
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.statistical import list_catalog_names
from logitflow.io.readers.typed_stream import ParquetStream
from logitflow.io.sources.listing import select_matches, select_parts
from logitflow.io.sources.locations import redact_location
from logitflow.io.sources.snapshot import (
    CHUNK_SIZE,
    SourceSnapshot,
    copy_bytes,
    copy_parts,
    is_copy_streamed,
)
from logitflow.io.table_stream import TableStream
from logitflow.schemas.limits import check_size

_BLOCK_SIZE = 32 * CHUNK_SIZE
# The providers' packages are optional, so their exception classes are identified by name.
_CREDENTIAL_ERROR_CLASSES = {
    "ClientAuthenticationError",  # azure
    "CredentialRetrievalError",  # botocore
    "GoogleAuthError",
    "NoCredentialsError",  # botocore
    "PartialCredentialsError",  # botocore
    "PermissionError",
    "ProfileNotFound",  # botocore
    "TokenRetrievalError",  # botocore
}
_TRANSIENT_ERROR_CLASSES = {
    "ClientConnectionError",  # aiohttp
    "ClientPayloadError",  # aiohttp
    "ConnectionError",  # botocore's is no OSError
    "HTTPClientError",  # botocore
    "IncompleteReadError",  # botocore
    "OSError",
    "ServiceRequestError",  # azure
    "ServiceResponseError",  # azure
}


def copy_objects(url: str) -> list[tuple[str, SourceSnapshot]]:
    """Return the URL and a copy of each object or table directory that `url` matches."""
    return _map_objects(url, _copy_path)


def open_objects(url: str, options: ReadOptions) -> list[tuple[str, SourceSnapshot | TableStream]]:
    """Like `copy_objects`, but return a stream for Parquet, which is read in place."""
    return _map_objects(url, partial(_open_path, options=options))


@contextmanager
def translate_provider_errors(name: str, action: str = "read") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, LogitflowError) or not _is_provider_error(error):
            raise
        raise _build_download_error(error, name, action) from error


@dataclass(frozen=True)
class _BucketObject:
    """An object, and the metadata that it must keep."""

    file_system: AbstractFileSystem
    path: str
    name: str
    metadata: dict[str, Any]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with translate_provider_errors(self.name):
            try:
                with self.file_system.open(self.path, "rb", cache_type="none") as file:
                    yield file
            except DataError as error:  # the reader takes any OSError for a corrupt file
                cause = error.__cause__
                self.verify_unchanged()
                if isinstance(cause, OSError) and (cause.errno or type(cause) is not OSError):
                    raise cause from None
                raise

    def verify_unchanged(self) -> None:
        with translate_provider_errors(self.name):
            if self.file_system.info(self.path) != self.metadata:
                raise DownloadError(f"{self.name} changed while it was read.", transient=True)


def _map_objects[Source](
    url: str, open_path: Callable[[AbstractFileSystem, str, str], Source]
) -> list[tuple[str, Source]]:
    scheme, name = url.partition(":")[0], redact_location(url)
    with translate_provider_errors(name):
        file_system, pattern = open_file_system(url)
        paths = _expand_pattern(file_system, pattern, name)
        return [(f"{scheme}://{path}", open_path(file_system, path, scheme)) for path in paths]


def _open_path(
    file_system: AbstractFileSystem, path: str, scheme: str, options: ReadOptions
) -> SourceSnapshot | TableStream:
    name, metadata = redact_location(f"{scheme}://{path}"), file_system.info(path)
    if metadata["type"] == "file":
        file = _BucketObject(file_system, path, name, metadata)
        return ParquetStream.from_file(name, file, options) or _copy_path(file_system, path, scheme)

    list_parts = partial(_list_parts, file_system, path, name)
    paths = {part: f"{path.rstrip('/')}/{part}" for part in list_parts()}
    parts = {
        part: _BucketObject(file_system, part_path, name, file_system.info(part_path))
        for part, part_path in paths.items()
    }
    return ParquetStream.from_directory(name, parts, list_parts, options)


def _list_parts(file_system: AbstractFileSystem, path: str, name: str) -> list[str]:
    with translate_provider_errors(name):
        return select_parts(name, path, file_system.find)


def open_file_system(url: str) -> tuple[AbstractFileSystem, str]:
    try:
        # A listing that was cached by an earlier run would hide today's export.
        return fsspec.url_to_fs(url, skip_instance_cache=True, use_listings_cache=False)
    except ImportError as error:
        if url.startswith("s3"):
            raise build_missing_extra_error("S3", "s3") from error
        raise DownloadError(f"{redact_location(url)} needs a library. {error}") from error


def _expand_pattern(file_system: AbstractFileSystem, pattern: str, name: str) -> list[str]:
    if not has_magic(pattern) or ("*" not in pattern and file_system.exists(pattern)):
        return [pattern]
    entries = file_system.glob(pattern, detail=True)
    paths = select_matches(name, pattern, entries, file_system.find)
    if not paths:
        raise FileNotFoundError
    return [path for path in paths if entries[path]["type"] == "file"] or paths


def _copy_path(file_system: AbstractFileSystem, path: str, scheme: str) -> SourceSnapshot:
    name = redact_location(f"{scheme}://{path}")
    if file_system.info(path)["type"] == "file":
        snapshot = copy_bytes(name, _read_chunks(file_system, path, name))
        return replace(
            snapshot,
            sas_catalog=_read_catalog(file_system, path),
            export_timestamp=_read_modification_time(file_system, [path]),
        )
    parts, prefix = select_parts(name, path, file_system.find), path.rstrip("/") + "/"
    contents = ((part, b"".join(_read_chunks(file_system, prefix + part, name))) for part in parts)
    snapshot = copy_parts(name, contents)
    if select_parts(name, path, file_system.find) != parts:
        raise DownloadError(f"{name} changed while it was read.", transient=True)
    timestamp = _read_modification_time(file_system, [prefix + part for part in parts])
    return replace(snapshot, export_timestamp=timestamp)


def _read_modification_time(file_system: AbstractFileSystem, paths: list[str]) -> float | None:
    try:
        return max(file_system.modified(path).timestamp() for path in paths)
    except NotImplementedError:
        return None


def _read_catalog(file_system: AbstractFileSystem, path: str) -> bytes:
    for catalog_name in list_catalog_names(path):
        catalog_path = str(PurePosixPath(path).with_name(catalog_name))
        if file_system.exists(catalog_path):
            return file_system.cat_file(catalog_path)
    return b""


def _read_chunks(file_system: AbstractFileSystem, path: str, name: str) -> Iterator[bytes]:
    metadata = file_system.info(path)
    if not is_copy_streamed.get():
        check_size(name, metadata["size"] or 0)
    with file_system.open(path, "rb", block_size=_BLOCK_SIZE) as file:
        yield from iter(lambda: file.read(_BLOCK_SIZE), b"")
    if file_system.info(path) != metadata:
        raise DownloadError(f"{name} changed while it was read.", transient=True)


def _is_provider_error(error: Exception) -> bool:
    """Return False for a programming error, such as a TypeError or a KeyError."""
    return isinstance(error, OSError | ValueError) or type(error).__module__ != "builtins"


def _build_download_error(error: Exception, name: str, action: str) -> DownloadError:
    class_names = {base.__name__ for base in type(error).__mro__}
    if isinstance(error, FileNotFoundError):
        return DownloadError(f"No file matches {name}. Check the bucket and the path.")
    if class_names & _CREDENTIAL_ERROR_CLASSES:
        return DownloadError(f"{name}: access was refused. Check the provider's credentials.")
    is_invalid_request = isinstance(error, OSError) and error.errno == errno.EINVAL
    return DownloadError(
        f"{name} could not be {action} ({type(error).__name__}). Check its address and endpoint.",
        transient=bool(class_names & _TRANSIENT_ERROR_CLASSES) and not is_invalid_request,
    )
