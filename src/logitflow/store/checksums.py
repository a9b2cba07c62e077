"""A directory that is written once: its files, and a manifest with their format and checksums."""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

from logitflow.errors import CorruptFileError
from logitflow.store.migrations import CURRENT_FORMAT, Json, check_format, migrate_document
from logitflow.store.serialization import format_json

MANIFEST_NAME = "manifest.json"


def add_manifest(files: Mapping[str, bytes], metadata: Json) -> dict[str, bytes]:
    """Return `files` and a manifest that holds `metadata`, their checksums and its own."""
    checksums = {name: _compute_sha256(content) for name, content in files.items()}
    # Through JSON, so that the checksum is of the values that a reader will parse.
    manifest = json.loads(format_json({"format": CURRENT_FORMAT, **metadata, "files": checksums}))
    manifest["sha256"] = _compute_manifest_checksum(manifest)
    return {**files, MANIFEST_NAME: format_json(manifest)}


class ChecksummedDirectory:
    """Reads files, each checked against the manifest. Any mismatch is a `CorruptFileError`."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.id = directory, directory.name

    @property
    def file_names(self) -> list[str]:
        return list(self._manifest["files"])

    def read_file(self, name: str) -> bytes:
        expected_checksum = self._manifest["files"][name]
        try:
            content = (self.directory / name).read_bytes()
        except OSError as error:
            raise self._build_checksum_error(name) from error
        if _compute_sha256(content) != expected_checksum:
            raise self._build_checksum_error(name)
        return content

    def read_json(self, name: str) -> Json:
        """Return a document in the current format, without the keys that describe its storage."""
        document = self._manifest if name == MANIFEST_NAME else json.loads(self.read_file(name))
        content = {key: value for key, value in document.items() if key not in ("format", "files")}
        return migrate_document(name, content, self._manifest["format"])

    def read_record[Record](self, name: str, decode: Callable[[Json], Record]) -> Record:
        document = self.read_json(name)
        try:
            return decode(document)
        except ValueError as error:
            raise CorruptFileError(
                f"{self.directory / name} does not match store format {CURRENT_FORMAT}: {error}"
            ) from error

    def verify(self) -> None:
        for name in self.file_names:
            self.read_file(name)

    @cached_property
    def _manifest(self) -> Json:
        try:
            manifest = json.loads((self.directory / MANIFEST_NAME).read_bytes())
            check_format(self.directory, manifest["format"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._build_checksum_error(MANIFEST_NAME) from error
        if manifest.pop("sha256", None) != _compute_manifest_checksum(manifest):
            raise self._build_checksum_error(MANIFEST_NAME)
        return manifest

    def _build_checksum_error(self, name: str) -> CorruptFileError:
        return CorruptFileError(
            f"{self.directory / name} is corrupt: it is missing or does not match its checksum. "
            "Restore it from a backup, or use `logitflow rollback` or `logitflow train --force`."
        )


def _compute_manifest_checksum(manifest: Json) -> str:
    return _compute_sha256(json.dumps(manifest, sort_keys=True).encode())


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
