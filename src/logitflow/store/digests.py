"""Keyed digests of training rows: enough to recognize a row again, and useless without the key."""

import hashlib
import io
import secrets
from pathlib import Path
from typing import Any

import numpy as np

from logitflow.data.linkage.fingerprints import (
    FingerprintArray,
    RecordFingerprints,
    mix_hashes,
    truncate_hashes,
)
from logitflow.stats.arrays import HashArray
from logitflow.store.transaction import PRIVATE_DIRECTORY
from logitflow.store.version import Version

_KEY_NAME = f"{PRIVATE_DIRECTORY}/key"
# By stored key, the attributes of RecordFingerprints.
_ATTRIBUTES = {
    "outcome": "outcome",
    "tags": "id_hashes",
    "readings": "feature_hashes",
    "views": "feature_subset_hashes",
}
_EXPORT_PREFIX = "export_"


def compute_keyed_digests(key: bytes, hashes: HashArray) -> HashArray:
    """Return the keyed 64-bit BLAKE2b digest of each hash."""
    keyed_hasher = hashlib.blake2b(key=key[:64], digest_size=8)
    digests = bytearray()
    for hash_bytes in hashes.astype("<u8").view("V8").tolist():
        hasher = keyed_hasher.copy()
        hasher.update(hash_bytes)
        digests += hasher.digest()
    return np.frombuffer(digests, dtype="<u8")


class Digester:
    """Hashes with the key of one dataset's `directory`, or with a new key if it has none."""

    def __init__(self, directory: Path) -> None:
        self._directory, key_path = directory, directory / _KEY_NAME
        self._key = key_path.read_bytes() if key_path.exists() else secrets.token_bytes(32)

    def compute_digests(self, row_hashes: HashArray) -> HashArray:
        return compute_keyed_digests(self._key, row_hashes)

    def compute_data_checksum(self, digests: HashArray) -> str:
        """Return a checksum that is equal for the same rows in any order."""
        return self.compute_checksum(np.sort(digests).tobytes())

    def compute_checksum(self, content: bytes) -> str:
        return hashlib.sha256(self._key + content).hexdigest()

    def salt_fingerprints(self, fingerprints: RecordFingerprints) -> RecordFingerprints:
        """Mix the key into each hash. An absent id stays 0."""
        salt = np.uint64(int(self.compute_checksum(b"roster")[:16], 16))

        def add_salt(hashes: FingerprintArray) -> FingerprintArray:
            return truncate_hashes(mix_hashes(salt, hashes.astype(np.uint64)))

        return RecordFingerprints(
            outcome=fingerprints.outcome,
            id_hashes=add_salt(fingerprints.id_hashes) * (fingerprints.id_hashes != 0),
            feature_hashes=add_salt(fingerprints.feature_hashes),
            feature_subset_hashes=np.array(list(map(add_salt, fingerprints.feature_subset_hashes))),
        )

    def serialize_fingerprints(
        self, fingerprints: RecordFingerprints, export: RecordFingerprints | None = None
    ) -> bytes:
        """Return a version's private file. `export` also has the rows that were immature."""
        arrays: dict[str, Any] = {}
        has_immature_rows = export is not None and len(export) > len(fingerprints)
        for prefix, records in (
            ("", fingerprints),
            (_EXPORT_PREFIX, export if has_immature_rows else None),
        ):
            if records is not None:
                salted = self.salt_fingerprints(records)
                arrays |= {prefix + key: getattr(salted, name) for key, name in _ATTRIBUTES.items()}
        file = io.BytesIO()
        np.savez(file, **arrays)
        return file.getvalue()

    def build_private_files(self, version_id: str, fingerprints: bytes) -> dict[str, bytes]:
        """Return the files for private/, which include the secret key."""
        return {_KEY_NAME: self._key, _format_digest_file_name(version_id): fingerprints}

    def load_fingerprints(
        self, version: Version, whole_export: bool = False
    ) -> RecordFingerprints | HashArray | None:
        """Return the version's keyed fingerprints or, from format 1, its rows' sorted digests.

        Return None if the file is lost or corrupt, or was written with another key.
        """
        path, manifest = self._directory / _format_digest_file_name(version.id), version.manifest
        content = path.read_bytes() if path.is_file() else b""
        expected_checksum = manifest.fingerprints_checksum or manifest.data_checksum
        if self.compute_checksum(content) != expected_checksum:
            return None
        if not manifest.fingerprints_checksum:
            return np.frombuffer(content, dtype="<u8")
        arrays = np.load(io.BytesIO(content))
        prefix = _EXPORT_PREFIX if whole_export and f"{_EXPORT_PREFIX}outcome" in arrays else ""
        return RecordFingerprints(
            **{name: arrays[prefix + key] for key, name in _ATTRIBUTES.items()}
        )


def _format_digest_file_name(version_id: str) -> str:
    return f"{PRIVATE_DIRECTORY}/{version_id}.digests"
