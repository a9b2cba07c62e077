"""Duplicate rows within one file.

Equal rows are often separate records, so they are dropped only if the whole file shows that
duplication explains them and common values do not.
"""

import math
from itertools import chain

import numpy as np
import pandas as pd

from logitflow.data.linkage.comparison import MIN_PAIR_COUNT, LinkageTable, find_reexported_pairs
from logitflow.data.linkage.fingerprints import (
    MISSING_ID,
    combine_hashes,
    hash_windows,
    quantize_floats,
)
from logitflow.data.linkage.matching import RecordPairs, number_occurrences
from logitflow.stats.arrays import BoolArray, FloatArray, HashArray, IntArray

_MIN_RUN_LENGTH = 32
_MIN_KEY_COUNT_FOR_GCD = 16  # fewer counts can have a common factor by chance
_MIN_DUPLICATED_KEY_COUNT = 8
_MIN_DUPLICATE_FRACTION = 0.2  # of one class, unless the duplicates preserve the row order


def drop_duplicates(records: LinkageTable, row_indices: IntArray) -> IntArray:
    """Return the `row_indices` that do not duplicate another row of the same file."""
    fingerprints, ids = records.fingerprints, records.id_hashes
    if records.has_id:
        superseded = _find_superseded_rows(records, row_indices[ids[row_indices] != MISSING_ID])
        row_indices = np.setdiff1d(row_indices, superseded, assume_unique=True)
    keys = combine_hashes(records.file_indices, fingerprints.feature_hashes, fingerprints.outcome)
    if pd.Index(keys[row_indices]).is_unique:
        return row_indices
    keys = combine_hashes(keys, *records.metadata_codes)
    if records.has_id:
        is_duplicate = pd.Index(combine_hashes(keys, ids)[row_indices]).duplicated()
        row_indices = row_indices[~is_duplicate | (ids[row_indices] == MISSING_ID)]
    file_starts = np.flatnonzero(np.diff(records.file_indices[row_indices])) + 1
    kept_indices = []
    for indices in np.split(row_indices, file_starts):
        indices = indices[~_find_repeated_runs(keys[indices], fingerprints.outcome[indices])]
        indices = indices[~_find_replicated_rows(keys[indices], fingerprints.outcome[indices])]
        kept_indices.append(indices[~_find_oversampled_rows(records, indices, keys[indices])])
    return np.concatenate(kept_indices)


def _find_superseded_rows(records: LinkageTable, row_indices: IntArray) -> IntArray:
    """Return the rows whose record recurs later in the file, as when exports are appended."""
    keys = combine_hashes(records.file_indices[row_indices], records.id_hashes[row_indices])
    order = np.argsort(keys, kind="stable")
    pairs = RecordPairs(row_indices[order[:-1]], row_indices[order[1:]])
    pairs = pairs[keys[order[1:]] == keys[order[:-1]]]
    if len(pairs) < MIN_PAIR_COUNT:
        return row_indices[:0]
    # A different admission date means another record. An export date has few distinct values.
    for codes in records.metadata_codes:
        if codes.max() > max(MIN_PAIR_COUNT, len(codes) / 50):
            pairs = pairs[codes[pairs.old] == codes[pairs.new]]
    match_mask = find_reexported_pairs(records, pairs) if len(pairs) >= MIN_PAIR_COUNT else None
    return row_indices[:0] if match_mask is None else pairs.old[match_mask]


def _find_repeated_runs(keys: HashArray, labels: IntArray) -> BoolArray:
    """Return a mask of the runs that repeat earlier rows in order, as in a file appended twice."""
    is_duplicate = np.zeros(len(keys), dtype=bool)
    if len(keys) < 2 * _MIN_RUN_LENGTH:
        return is_duplicate
    first_indices = _find_first_occurrences(hash_windows(keys, _MIN_RUN_LENGTH))
    lags = np.arange(len(first_indices)) - first_indices
    starts = np.flatnonzero(np.diff(lags, prepend=-1))
    stops = np.append(starts[1:], len(lags)) + _MIN_RUN_LENGTH - 1
    # Features can repeat by design, and sorted rows do. So the only evidence is the information
    # in the labels of rows that differ from their predecessor.
    label_bits = -np.log2(np.bincount(labels)[labels] / len(labels))
    cumulative_bits = np.append(0, np.cumsum(label_bits * np.append(True, keys[1:] != keys[:-1])))
    min_bits = 2 * math.log2(len(keys)) + 10
    is_repeated = (lags[starts] > 0) & (cumulative_bits[stops] - cumulative_bits[starts] > min_bits)
    for start, stop in zip(starts[is_repeated], stops[is_repeated], strict=True):
        is_duplicate[start:stop] = True
    return is_duplicate


def _find_replicated_rows(keys: HashArray, labels: IntArray) -> BoolArray:
    """Return a mask of the replicas if all row counts, or one class's, have a common factor."""
    for row_mask in (labels >= 0, labels == 0, labels == 1):
        counts = np.unique(keys[row_mask], return_counts=True)[1]
        factor = np.gcd.reduce(counts)
        if len(counts) >= _MIN_KEY_COUNT_FOR_GCD and factor > 1:
            return row_mask & (number_occurrences(keys) % factor > 0)
    return np.zeros(len(keys), dtype=bool)


def _find_oversampled_rows(
    records: LinkageTable, row_indices: IntArray, keys: HashArray
) -> BoolArray:
    """Return a mask of the repeated rows if rows are too distinctive to be equal by chance."""
    labels = records.fingerprints.outcome[row_indices]
    is_first = ~pd.Index(keys).duplicated()
    is_repeat = ~is_first
    is_repeat[is_repeat] = np.isnan(records.values[row_indices[is_repeat]]).mean(axis=1) <= 0.5
    fractions = [
        is_repeat[labels == label].sum() / max((labels == label).sum(), 1) for label in (0, 1)
    ]
    duplicated_key_count = len(np.unique(keys[is_repeat]))
    if duplicated_key_count < _MIN_DUPLICATED_KEY_COUNT:
        return np.zeros_like(is_repeat)
    if max(fractions) < _MIN_DUPLICATE_FRACTION and not _preserves_row_order(keys):
        return np.zeros_like(is_repeat)

    unique_indices = row_indices[is_first]
    # Correlated low-cardinality features repeat more than independence predicts, in both classes.
    min_cardinality = min(100, len(unique_indices) / 2)
    if min(fractions) > max(fractions) / 10 and not any(
        len(pd.unique(column[unique_indices])) >= min_cardinality for column in records.values.T
    ):
        return np.zeros_like(is_repeat)

    metadata_codes = [codes[unique_indices] for codes in records.metadata_codes]
    expected_count = _simulate_repeat_count(
        records.values, unique_indices, metadata_codes, labels[is_first]
    )
    # Separate records with equal features sometimes have different labels. Duplicates never do.
    is_labeled = ~np.isnan(records.outcome[unique_indices])
    feature_hashes = combine_hashes(
        records.fingerprints.feature_hashes[unique_indices], *metadata_codes
    )
    discordant_count = pd.Index(feature_hashes[is_labeled]).duplicated().sum()
    is_oversampled = (
        expected_count <= min(0.1 * is_repeat.sum(), 0.02 * len(unique_indices))
        and discordant_count <= 2 * expected_count + 0.005 * duplicated_key_count
    )
    return is_repeat & is_oversampled


def _preserves_row_order(keys: HashArray) -> bool:
    """Return True if over 80% of repeats have the same predecessor as their first occurrence."""
    repeat_indices = np.flatnonzero(pd.Index(keys).duplicated())
    first_indices = _find_first_occurrences(keys)[repeat_indices]
    is_in_order = (np.diff(first_indices) == 1) & (np.diff(repeat_indices) == 1)
    return bool(is_in_order.sum() > 0.8 * len(repeat_indices))


def _find_first_occurrences(keys: HashArray) -> IntArray:
    """Return, for each key, the index at which it first occurs."""
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_indices[inverse]


def _simulate_repeat_count(
    values: FloatArray, row_indices: IntArray, metadata_codes: list[IntArray], labels: IntArray
) -> int:
    """Count the repeated rows after resampling each column independently within each class."""
    rng = np.random.default_rng(0)
    hashes = np.sort(labels).astype(np.uint64)
    class_indices = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    feature_codes = (quantize_floats(column[row_indices]) for column in values.T)
    for codes in chain(feature_codes, metadata_codes):
        sample = np.concatenate([rng.choice(indices, len(indices)) for indices in class_indices])
        hashes = combine_hashes(hashes, codes[sample])
    return int(pd.Index(hashes).duplicated().sum())
