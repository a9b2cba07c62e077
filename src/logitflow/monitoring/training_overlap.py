"""Finding the rows of a batch that a version was trained on, which cannot evaluate it."""

import math
from itertools import product

import numpy as np
import pandas as pd

from logitflow.data.linkage.fingerprints import UNLABELED, combine_hashes, hash_rows
from logitflow.data.linkage.matching import find_known_records, number_occurrences
from logitflow.data.parsed_rows import ParsedRows, parse_rows
from logitflow.stats.arrays import BoolArray, HashArray, IntArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT
from logitflow.store.digests import Digester
from logitflow.store.version import Version

_MIN_COUNTED_ROW_COUNT = 4
_MIN_EQUAL_COUNT_FRACTION = 0.9


def find_training_rows(version: Version, parsed: ParsedRows) -> BoolArray | None:
    """Return a mask of the training rows, or None if they cannot be identified."""
    try:
        digester = Digester(version.directory.parents[1])
        stored = digester.load_fingerprints(version)
    except PermissionError:
        return None
    if stored is None:
        return None
    if isinstance(stored, np.ndarray):  # format 1 stores one digest of each row
        feature_names = list(parsed.spec.features)
        hashes = hash_rows(parsed.values, parsed.outcome, parsed.group_hashes, feature_names)
        return find_known_records(stored, digester.compute_digests(hashes))
    # The digests cover the features that `max_features` left out, which a batch may lack.
    unselected_names = version.model.unselected_names
    has_features = all(t.find_column(name) for t in parsed.raw_tables for name in unselected_names)
    if unselected_names and has_features:
        parsed = parse_rows(parsed.raw_tables, version.model.spec)
    old = stored.take(np.flatnonzero(stored.outcome != UNLABELED))
    new = digester.salt_fingerprints(parsed.fingerprints)
    # A record with a new ID is new, even if its features equal an old record's.
    has_ids = old.id_hashes.any() and new.id_hashes.any()
    if not (has_ids or has_features):
        return None
    old_keys = combine_hashes(
        old.id_hashes * has_ids, old.feature_hashes * has_features, old.outcome
    )
    new_keys = combine_hashes(
        new.id_hashes * has_ids, new.feature_hashes * has_features, new.outcome
    )
    known_mask = find_known_records(old_keys, new_keys)
    if parsed.spec.count:
        known_mask |= _find_counted_rows(old_keys, new_keys, parsed.frequencies, version)
    return known_mask if has_ids else _limit_code_rows(known_mask, old_keys, new_keys, parsed)


def _find_counted_rows(
    old_keys: HashArray, new_keys: HashArray, frequencies: IntArray, version: Version
) -> BoolArray:
    """Return a mask of the rows whose keys were stored as often as their counts imply.

    Training repeats a row by its count, which looks like chance collisions. A later frequency table
    has the same cells, so the evidence is that nearly all of the counts above 1 are equal too.
    """
    stored_counts = pd.Series(old_keys).value_counts().reindex(new_keys, fill_value=0).to_numpy()
    is_stored = stored_counts > 0
    is_evidence = is_stored & (np.maximum(stored_counts, frequencies) > 1)
    if is_evidence.sum() < _MIN_COUNTED_ROW_COUNT:
        return np.zeros_like(is_stored)
    # `expand_frequencies` divides large counts by a power of 2, and keeps a minimum of repeats.
    mean_weight = version.metrics.row_count / version.model.row_count
    min_exponent = int(math.log2(mean_weight))
    exponents = range(min_exponent, min_exponent + 5) if mean_weight > 1 else [0]
    for exponent, min_repeat_count in product(exponents, (1, MIN_SUPPORT_ROW_COUNT)):
        min_repeats = np.minimum(frequencies, min_repeat_count)
        repeats = np.maximum(np.rint(frequencies / 2**exponent), min_repeats)
        totals = pd.Series(repeats).groupby(new_keys).transform("sum").to_numpy()
        if (totals == stored_counts)[is_evidence].mean() >= _MIN_EQUAL_COUNT_FRACTION:
            return is_stored
    return np.zeros_like(is_stored)


def _limit_code_rows(
    known_mask: BoolArray, old_keys: HashArray, new_keys: HashArray, parsed: ParsedRows
) -> BoolArray:
    """Return `known_mask` without the chance matches of rows that are mostly special values.

    Such rows are equal though their cases differ. So the batch is taken to hold the same fraction
    of the training rows of each such key as it holds of the other training rows.
    """
    code_counts = np.zeros(len(new_keys), dtype=int)
    for column, values in zip(parsed.spec.features.values(), parsed.values.T, strict=True):
        if column.special:
            code_counts += np.isin(values, column.special)
    code_mask = known_mask & (code_counts > parsed.values.shape[1] / 2)
    if not code_mask.any():
        return known_mask
    keys, limited_mask = new_keys[code_mask], known_mask & ~code_mask
    other_count = np.count_nonzero(~pd.Index(old_keys).isin(keys))
    overlap_fraction = min(limited_mask.sum() / other_count, 1) if other_count else 1
    old_counts = pd.Series(old_keys).value_counts().reindex(keys, fill_value=0).to_numpy()
    limited_mask[code_mask] = number_occurrences(keys) < np.rint(old_counts * overlap_fraction)
    return limited_mask
