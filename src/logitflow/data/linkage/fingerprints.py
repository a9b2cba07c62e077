"""Hashes that identify records. Stored digests depend on them, so they must not change."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from logitflow.io.raw_table import factorize_texts
from logitflow.schemas.missing_tokens import NORMALIZED_MISSING_TOKENS
from logitflow.stats.arrays import FloatArray, HashArray, IntArray
from logitflow.stats.parallel import map_in_threads
from logitflow.text import normalize_label

MISSING_ID = np.uint64(0)
UNLABELED = 2  # the outcome code, besides 0 and 1, of a record that has no label yet

FingerprintArray = NDArray[np.uint32]

_MIN_WIDE_FEATURE_COUNT = 20  # half of so many features still distinguish records


@dataclass(frozen=True)
class RecordFingerprints:
    """32-bit fingerprints of one dataset's records in row order, unlabeled records included."""

    outcome: NDArray[np.int8]  # 0, 1 or UNLABELED
    id_hashes: FingerprintArray  # hash of the ID, or else of the group; 0 if there is neither
    feature_hashes: FingerprintArray  # hash of all feature values
    # Shape (subset_count, row_count). Each subset omits some features, so that a record still
    # matches after a feature such as age is recomputed.
    feature_subset_hashes: FingerprintArray

    @classmethod
    def from_values(
        cls,
        values: FloatArray,
        outcome: FloatArray,
        id_hashes: HashArray,
        feature_names: Sequence[str],
    ) -> RecordFingerprints:
        """Fingerprint `values` (row_count, feature_count), independently of the column order."""
        feature_order = sorted(
            range(len(feature_names)),
            key=lambda index: (normalize_label(feature_names[index]), feature_names[index]),
        )
        is_wide = len(feature_order) >= _MIN_WIDE_FEATURE_COUNT
        block_count = 4 if is_wide else min(len(feature_order), 8)

        def hash_block(block_index: int) -> HashArray:
            total = np.zeros(len(values), dtype=np.uint64)
            for rank in range(block_index, len(feature_order), block_count):
                total += mix_hashes(
                    np.uint64(rank + 1), quantize_floats(values[:, feature_order[rank]])
                )
            return total

        block_hashes = map_in_threads(hash_block, range(block_count), values.size)
        full_hashes = sum(block_hashes[1:], block_hashes[0])
        subset_hashes = [
            truncate_hashes(full_hashes - sum(omitted[1:], omitted[0]))
            for omitted in combinations(block_hashes, 2 if is_wide else 1)
        ]
        return cls(
            outcome=np.nan_to_num(outcome, nan=UNLABELED).astype(np.int8),
            id_hashes=truncate_hashes(id_hashes),
            feature_hashes=truncate_hashes(full_hashes),
            feature_subset_hashes=np.array(subset_hashes),
        )

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def feature_keys(self) -> list[NDArray[Any]]:
        """The hashes of all features, followed by those of each feature subset."""
        return [self.feature_hashes, *self.feature_subset_hashes]

    def take(self, indices: IntArray) -> RecordFingerprints:
        return RecordFingerprints(
            self.outcome[indices],
            self.id_hashes[indices],
            self.feature_hashes[indices],
            self.feature_subset_hashes[:, indices],
        )


def hash_identifiers(raw_values: pa.ChunkedArray, missing_tokens: Sequence[str] = ()) -> HashArray:
    """Return the BLAKE2b hash of each normalized identifier, or MISSING_ID for a missing one."""
    texts, text_indices = factorize_texts(raw_values)
    missing_keys = NORMALIZED_MISSING_TOKENS | set(map(normalize_label, missing_tokens))
    keys = texts if pa.types.is_integer(raw_values.type) else map(normalize_label, texts)
    digests = b"".join(
        bytes(8) if key in missing_keys else blake2b(key.encode(), digest_size=8).digest()
        for key in keys
    )
    return np.frombuffer(digests, dtype="<u8")[text_indices]


def combine_identifiers(id_columns: Sequence[HashArray]) -> HashArray:
    """Return the hash of a composite key, or MISSING_ID where any of its columns is missing."""
    is_complete = np.all([column != MISSING_ID for column in id_columns], axis=0)
    return np.where(is_complete, combine_hashes(*id_columns), MISSING_ID)


def hash_rows(
    values: FloatArray, outcome: FloatArray, group_hashes: HashArray, feature_names: Sequence[str]
) -> HashArray:
    """Return a 64-bit hash of each row's group, outcome and feature values."""
    hashes = mix_hashes(group_hashes, quantize_floats(outcome))
    for name in sorted(feature_names, key=normalize_label):
        hashes = mix_hashes(hashes, quantize_floats(values[:, feature_names.index(name)]))
    return hashes


def encode_groups(group_hashes: HashArray) -> IntArray:
    """Return zero-based group indices. A row with MISSING_ID forms a group by itself."""
    row_indices = np.arange(len(group_hashes), dtype=np.uint64)
    return pd.factorize(np.where(group_hashes == MISSING_ID, row_indices, group_hashes))[0]


def hash_windows(keys: NDArray[Any], width: int) -> HashArray:
    """Return a hash of each sliding window of `width` keys; `width` must be a power of 2."""
    hashes = keys.astype(np.uint64)
    span = 1
    while span < width:
        hashes = mix_hashes(hashes[:-span], hashes[span:])
        span *= 2
    return hashes


def quantize_floats(values: FloatArray) -> HashArray:
    """Return each float's bits rounded to ten digits, since spreadsheets save fewer than Python."""
    bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)  # -0.0 + 0.0 is 0.0
    return (bits + np.uint64(2**18)) >> np.uint64(19)


def combine_hashes(first: NDArray[Any], *others: NDArray[Any]) -> HashArray:
    """Return the elementwise hash of several integer arrays."""
    hashes = first.astype(np.uint64)
    for other in others:
        hashes = mix_hashes(hashes, other.astype(np.uint64))
    return hashes


def truncate_hashes(hashes: HashArray) -> FingerprintArray:
    """Return the upper 32 bits of each hash."""
    return (hashes >> np.uint64(32)).astype(np.uint32)


def mix_hashes(first: HashArray | np.uint64, second: HashArray) -> HashArray:
    """Mix two hashes with the SplitMix64 finalizer.

    It is implemented here so that no library upgrade can alter stored digests.
    """
    hashes = np.multiply(first, np.uint64(0x9E3779B97F4A7C15)) + second
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes ^= hashes >> np.uint64(shift)
        hashes *= np.uint64(factor)
    return hashes ^ (hashes >> np.uint64(31))
