"""Matching records across sources by key or by row position.

Deduplication, the gate and monitoring all match with these functions. They differ in the keys that
they try, and in the evidence that they require to accept the matches.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from logitflow.data.linkage.fingerprints import combine_hashes, hash_windows
from logitflow.stats.arrays import BoolArray, HashArray, IntArray

NO_MATCH = -1

_MAX_ALIGNMENT_MISMATCH_RATIO = 0.06  # relative to the mismatches between adjacent rows


@dataclass(frozen=True)
class RecordPairs:
    """Row indices of matched records: `old[i]` matches `new[i]`."""

    old: IntArray
    new: IntArray

    def __len__(self) -> int:
        return len(self.old)

    def __getitem__(self, selection: BoolArray | IntArray | slice) -> RecordPairs:
        return RecordPairs(self.old[selection], self.new[selection])


def match_records(keys: NDArray[Any], source_ranks: IntArray) -> RecordPairs:
    """Match each record one-to-one with a record of equal key in the nearest older source.

    The k-th occurrence of a key in one source matches its k-th occurrence in another, so five
    equal records against three give three pairs. Both arguments have shape (record_count,), and
    rank 0 is the oldest source. The pairs hold indices into `keys`.
    """
    source_ends = np.cumsum(np.bincount(source_ranks))
    indices_by_source = np.split(np.argsort(source_ranks, kind="stable"), source_ends[:-1])
    record_codes = _encode_occurrences(keys, indices_by_source)
    latest_indices = np.full(record_codes.max(initial=0) + 1, NO_MATCH)
    old_indices = np.full(len(keys), NO_MATCH)
    for indices in indices_by_source:
        old_indices[indices] = latest_indices[record_codes[indices]]
        latest_indices[record_codes[indices]] = indices
    new_indices = np.flatnonzero(old_indices != NO_MATCH)
    return RecordPairs(old_indices[new_indices], new_indices)


def align_sequences(old_keys: NDArray[Any], new_keys: NDArray[Any]) -> RecordPairs | None:
    """Match rows by position if one offset makes the sequences nearly equal; else return None."""
    width = 32 if old_keys.itemsize > 1 else 64  # a label holds less information than a hash
    if min(len(old_keys), len(new_keys)) < 2 * width:
        return None
    stride = len(old_keys) // 200 + 1
    _, old_starts, new_starts = np.intersect1d(
        hash_windows(old_keys, width)[::stride], hash_windows(new_keys, width), return_indices=True
    )
    if not len(old_starts):
        return None
    offset = pd.Series(new_starts - old_starts * stride).mode()[0]
    indices = np.arange(max(0, -offset), min(len(old_keys), len(new_keys) - offset))
    # Adjacent rows are the baseline, because they rarely differ in a sorted file.
    baseline_count = (old_keys[indices[1:]] != old_keys[indices[:-1]]).sum()
    mismatch_count = (old_keys[indices] != new_keys[indices + offset]).sum()
    if (
        baseline_count < width / 2
        or mismatch_count > _MAX_ALIGNMENT_MISMATCH_RATIO * baseline_count
    ):
        return None
    return RecordPairs(indices, indices + offset)


def find_known_records(old_keys: HashArray, new_keys: HashArray) -> BoolArray:
    """Return a mask of the new records that are old ones; several may match one old record.

    Equal keys count only if they exceed the collision rate of `old_keys` by three standard errors,
    or if both arrays hold the same keys. Otherwise only a positional alignment counts.
    """
    is_known = pd.Index(new_keys).isin(old_keys)
    collision_rate = pd.Index(old_keys).duplicated(keep=False).mean()
    expected_count = len(new_keys) * collision_rate
    standard_error = math.sqrt(expected_count * (1 - collision_rate))
    if collision_rate < 0.5 and is_known.sum() > expected_count + 3 * standard_error:
        return is_known
    if len(old_keys) == len(new_keys) and np.array_equal(np.unique(old_keys), np.unique(new_keys)):
        return is_known
    is_aligned = np.zeros_like(is_known)
    pairs = align_sequences(old_keys, new_keys)
    if pairs is not None:
        is_aligned[pairs.new] = True
    return is_aligned


def number_occurrences(keys: NDArray[Any]) -> IntArray:
    """Return 0 for the first row with each key, 1 for the second, and so on."""
    return pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy()


def count_equal_pairs(keys: NDArray[Any]) -> float:
    """Return the number of unordered pairs of equal keys."""
    counts = pd.Series(keys).value_counts(sort=False).to_numpy(dtype=float)
    return float(counts @ (counts - 1) / 2)


def _encode_occurrences(keys: NDArray[Any], indices_by_source: Sequence[IntArray]) -> IntArray:
    """Return an integer code for each distinct (key, occurrence number within its source)."""
    codes, unique_keys = pd.factorize(keys)
    occurrences = np.zeros_like(codes)
    for indices in indices_by_source:
        # Numbering is slow, so it is limited to the keys that repeat.
        source_codes = codes[indices]
        repeated_indices = indices[np.bincount(source_codes)[source_codes] > 1]
        occurrences[repeated_indices] = number_occurrences(codes[repeated_indices])
    is_repeat = occurrences > 0
    repeat_codes = pd.factorize(combine_hashes(codes[is_repeat], occurrences[is_repeat]))[0]
    codes[is_repeat] = len(unique_keys) + repeat_codes
    return codes
