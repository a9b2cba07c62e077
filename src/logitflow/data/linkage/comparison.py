"""Comparing the values of candidate pairs, to decide whether each pair is one record."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitflow.data.linkage.fingerprints import RecordFingerprints
from logitflow.data.linkage.matching import RecordPairs
from logitflow.stats.arrays import BoolArray, FloatArray, HashArray, IntArray

MIN_PAIR_COUNT = 10  # to show that records were exported again

_MAX_SAMPLED_PAIR_COUNT = 5_000
_RANDOM_PAIR_COUNT = 2_000


@dataclass(frozen=True)
class LinkageTable:
    """The rows of all source files, in file order, as deduplication needs them."""

    values: FloatArray  # (row_count, feature_count)
    is_numeric: list[bool]  # for each feature
    outcome: FloatArray  # NaN for an unlabeled row
    fingerprints: RecordFingerprints
    has_id: bool
    id_hashes: HashArray
    group_hashes: HashArray
    file_names: list[str]
    file_indices: IntArray
    line_numbers: IntArray
    encode_metadata: Callable[[], list[IntArray]]  # deferred, because most tables never need it

    @cached_property
    def metadata_codes(self) -> list[IntArray]:
        """Integer codes of each column that is neither a feature nor the target."""
        return self.encode_metadata()


def find_reexported_pairs(records: LinkageTable, pairs: RecordPairs) -> BoolArray | None:
    """Return a mask of the pairs that are one record, or None if `pairs` are not a re-export.

    In a re-export most pairs agree far beyond chance, except in recomputed features such as age,
    which all move in one direction. A correction changes few values; a readmission changes more.
    """
    sample = _subsample_pairs(pairs)
    old_values, new_values = records.values[sample.old], records.values[sample.new]
    increase_counts = (new_values > old_values).sum(axis=0)
    decrease_counts = (new_values < old_values).sum(axis=0)
    change_counts = increase_counts + decrease_counts
    is_monotonic = np.minimum(increase_counts, decrease_counts) <= 0.05 * change_counts
    is_stable = ~(records.is_numeric & (change_counts >= 5) & is_monotonic)

    def compute_agreement(other_values: FloatArray) -> float:
        return (~_find_changes(old_values, other_values)[:, is_stable].any(axis=1)).mean()

    # Adjacent rows are the baseline, so that two files with the same sort order are no evidence.
    baseline = compute_agreement(np.roll(new_values, 1, axis=0))
    if baseline >= 0.75 or compute_agreement(new_values) <= (1 + baseline) / 2:
        return None
    if not has_consistent_labels(records, sample):
        return None

    feature_changes = np.zeros(len(pairs), dtype=int)
    for index in np.flatnonzero(is_stable):
        column = records.values[:, index]
        feature_changes += _find_changes(column[pairs.old], column[pairs.new])
    total_changes = feature_changes + find_label_changes(records, pairs)
    for codes in records.metadata_codes:
        is_changed = codes[pairs.old] != codes[pairs.new]
        if is_changed.mean() < 0.5:
            total_changes += is_changed
    max_changes = max(1, int(is_stable.sum()) // 5)
    return (feature_changes <= max_changes) & (total_changes <= max_changes + 1)


def find_corrections(records: LinkageTable, pairs: RecordPairs) -> BoolArray:
    """Return a mask of the pairs that differ in one value at most, if random pairs rarely do."""

    def count_feature_changes(compared: RecordPairs) -> IntArray:
        return _find_changes(records.values[compared.old], records.values[compared.new]).sum(axis=1)

    rng = np.random.default_rng(0)
    random_pairs = RecordPairs(*rng.integers(len(records.outcome), size=(2, _RANDOM_PAIR_COUNT)))
    ids = records.id_hashes
    random_pairs = random_pairs[ids[random_pairs.old] != ids[random_pairs.new]]
    is_distinctive = (count_feature_changes(random_pairs) <= 1).sum() <= 0.005 * len(random_pairs)
    change_counts = count_feature_changes(pairs) + find_label_changes(records, pairs)
    change_counts += sum(codes[pairs.old] != codes[pairs.new] for codes in records.metadata_codes)
    return (change_counts <= 1) & is_distinctive


def estimate_tolerances(records: LinkageTable, pairs: RecordPairs) -> FloatArray:
    """Return 3.5 times each feature's median nonzero difference, or infinity if it has none."""
    sample = _subsample_pairs(pairs)
    differences = np.abs(records.values[sample.new] - records.values[sample.old])
    nonzero_differences = [column[column > 0] for column in differences.T]
    return np.array(
        [3.5 * np.median(column) if len(column) else np.inf for column in nonzero_differences]
    )


def find_close_pairs(
    records: LinkageTable, pairs: RecordPairs, tolerances: FloatArray
) -> BoolArray:
    """Return a mask of the pairs in which no feature differs by more than its tolerance."""
    is_close = np.ones(len(pairs), dtype=bool)
    for column, tolerance in zip(records.values.T, tolerances, strict=True):
        is_close &= ~(np.abs(column[pairs.new] - column[pairs.old]) > tolerance)
    return is_close


def find_label_changes(records: LinkageTable, pairs: RecordPairs) -> BoolArray:
    return _find_changes(records.outcome[pairs.old], records.outcome[pairs.new])


def has_consistent_labels(records: LinkageTable, pairs: RecordPairs) -> bool:
    """Return True if paired labels disagree far less often than independent labels would.

    Otherwise the pairs are the same subjects in another period, and each row is a separate record.
    """
    old_labels, new_labels = records.outcome[pairs.old], records.outcome[pairs.new]
    is_labeled = ~np.isnan(old_labels + new_labels)
    old_labels, new_labels = old_labels[is_labeled], new_labels[is_labeled]
    discordant_count = old_labels.sum() * (1 - new_labels).sum()
    discordant_count += new_labels.sum() * (1 - old_labels).sum()
    max_mismatch_count = 1 + 0.4 * discordant_count / max(len(old_labels), 1)
    return bool((old_labels != new_labels).sum() <= max_mismatch_count)


def _subsample_pairs(pairs: RecordPairs) -> RecordPairs:
    return pairs[:: len(pairs) // _MAX_SAMPLED_PAIR_COUNT + 1]


def _find_changes(old: FloatArray, new: FloatArray) -> BoolArray:
    """Return a mask of changed values. Filling a missing value is no change; removing one is."""
    return ~(np.abs(old - new) <= 1e-9 * np.abs(old)) & ~np.isnan(old)
