"""Records that occur in several files, as in cumulative exports. The newest file's row is kept."""

import re
from itertools import pairwise
from pathlib import PurePath

import numpy as np
import pandas as pd

from logitflow.data.linkage.comparison import (
    MIN_PAIR_COUNT,
    LinkageTable,
    estimate_tolerances,
    find_close_pairs,
    find_corrections,
    find_label_changes,
    find_reexported_pairs,
    has_consistent_labels,
)
from logitflow.data.linkage.fingerprints import MISSING_ID, combine_hashes, quantize_floats
from logitflow.data.linkage.matching import (
    RecordPairs,
    align_sequences,
    count_equal_pairs,
    match_records,
)
from logitflow.errors import DataError
from logitflow.stats.arrays import BoolArray, FloatArray, HashArray, IntArray

_MAX_MATCH_ATTEMPTS = 8
_MAX_SEQUENCE_NUMBER = 99_999  # a larger number in a file name is a date with the year last
# Does not match 28-02-2026_1800 or 20122026.
_YEAR_FIRST_DATE = re.compile(
    r"(?<!\d)(?<!\d[-_.])((?:19|20)\d\d)[-_./]?(1[0-2]|0?[1-9])(?:[-_./]?(3[01]|[0-2]\d))?(?!\d{1,3}\b)"
)


def merge_overlapping_files(records: LinkageTable, row_indices: IntArray) -> tuple[IntArray, bool]:
    """Return the rows that no newer file supersedes, and whether files reuse IDs for other records.

    Records are matched by ID, then by position, then by feature values. Raises DataError if matched
    rows conflict and the order of their files is unknown.
    """
    if len(records.file_names) == 1:
        return row_indices, False
    merger = _FileMerger(records, row_indices)
    if records.has_id:
        merger.merge_by_id()
    merger.merge_by_position()
    merger.merge_by_features()
    merger.check_conflicts()
    return merger.row_indices, merger.is_id_reused


class _FileMerger:
    """Removes superseded rows from `row_indices`, with one kind of key at a time."""

    def __init__(self, records: LinkageTable, row_indices: IntArray) -> None:
        self.row_indices = row_indices
        self.is_id_reused = False
        self._records = records
        self._file_count = len(records.file_names)
        self._initial_row_counts = self._count_rows_by_file(row_indices)
        labeled_indices = row_indices[~np.isnan(records.outcome[row_indices])]
        # Labeled rows count twice, because a later export also has more labels.
        self._file_sizes = self._initial_row_counts + self._count_rows_by_file(labeled_indices)
        self._name_ranks = _rank_file_names(records.file_names)
        self._oldest_first = np.argsort(self._name_ranks or self._file_sizes, kind="stable")
        self._file_ranks = np.argsort(self._oldest_first)
        self._conflicts: list[tuple[RecordPairs, bool]] = []  # (pairs, is_reexport)

    def merge_by_id(self) -> None:
        """Drop each row that a newer file repeats or corrects under the same ID.

        Set `is_id_reused` if two files give their IDs to unrelated records.
        """
        records, file_indices = self._records, self._records.file_indices
        row_counts = self._count_rows_by_file(self.row_indices)
        has_reexport = False
        has_unrelated_ids = np.zeros((self._file_count, self._file_count), dtype=bool)
        id_pairs = self._match_rows_with_id(records.id_hashes)
        for pairs in self._split_by_files(id_pairs, MIN_PAIR_COUNT):
            old_file, new_file = file_indices[[pairs.old[0], pairs.new[0]]]
            smaller_count, larger_count = sorted(row_counts[[old_file, new_file]])
            if self._drop_reexported_rows(pairs):
                has_reexport = True
            elif len(pairs) > larger_count / 2 or find_corrections(records, pairs).mean() < 0.5:
                has_unrelated_ids[old_file, new_file] = True
                self.is_id_reused |= bool(len(pairs) > smaller_count / 2)

        # Rows with one ID may be reordered, and a file may hold only a few corrected records.
        for keys in (
            combine_hashes(records.id_hashes, records.fingerprints.feature_hashes),
            records.id_hashes,
        ):
            pairs = self._match_rows_with_id(keys)
            pairs = pairs[~has_unrelated_ids[file_indices[pairs.old], file_indices[pairs.new]]]
            match_mask = find_corrections(records, pairs)
            if has_reexport:
                match_mask |= ~self._compute_conflict_mask(pairs)
            self._drop_old_rows(pairs[match_mask], is_reexport=False)

    def merge_by_position(self) -> None:
        """Match by row position, which identifies a record if a file changes only at its ends."""
        fingerprints = self._records.fingerprints
        file_ends = np.cumsum(self._count_rows_by_file(self.row_indices))
        indices_by_file = np.split(self.row_indices, file_ends[:-1])
        for old_file, new_file in pairwise(self._oldest_first):
            old_indices, new_indices = indices_by_file[old_file], indices_by_file[new_file]
            for keys in (*fingerprints.feature_keys, fingerprints.outcome):
                alignment = align_sequences(keys[old_indices], keys[new_indices])
                if alignment is not None:
                    pairs = RecordPairs(old_indices[alignment.old], new_indices[alignment.new])
                    self._drop_reexported_rows(pairs)
                    break

    def merge_by_features(self) -> None:
        """Drop the older rows whose features match across files more often than by chance."""
        records, fingerprints = self._records, self._records.fingerprints
        groups = np.zeros_like(records.group_hashes) if self.is_id_reused else records.group_hashes
        candidate_keys = [combine_hashes(groups, hashes) for hashes in fingerprints.feature_keys]
        candidate_keys.insert(
            1, combine_hashes(fingerprints.feature_hashes, *records.metadata_codes)
        )
        if groups.any():  # an export may have replaced the pseudonyms
            candidate_keys.append(combine_hashes(fingerprints.feature_hashes))
        sample = records.values[:: len(records.values) // 2000 + 1]
        collision_rates = sorted(
            count_equal_pairs(quantize_floats(column)) * 2 / len(sample) ** 2 for column in sample.T
        )
        for index, keys in enumerate(candidate_keys):
            # Features are taken as independent, and a subset as lacking the most distinctive one.
            collision_rate = float(np.prod(collision_rates[1:] if index else collision_rates))
            if self._has_excess_cross_file_matches(keys[self.row_indices], collision_rate):
                pairs = self._match_rows(self.row_indices, keys)
                if has_consistent_labels(records, pairs):
                    self._drop_close_matches(keys, estimate_tolerances(records, pairs))

    def check_conflicts(self) -> None:
        """Require the newer file of each conflict to be known: by its name, or as a superset."""
        records, sizes = self._records, self._file_sizes
        remaining_counts = self._count_rows_by_file(self.row_indices)
        for pairs, is_reexport in self._conflicts:
            old_row, new_row = pairs.old[0], pairs.new[0]
            old_file, new_file = records.file_indices[[old_row, new_row]]
            old_name, new_name = records.file_names[old_file], records.file_names[new_file]
            has_shrunk = sizes[new_file] < 0.98 * sizes[old_file]
            if self._name_ranks and (_YEAR_FIRST_DATE.search(old_name) or not has_shrunk):
                continue
            is_subset = remaining_counts[old_file] <= 0.02 * self._initial_row_counts[old_file]
            if is_reexport and is_subset and sizes[new_file] > sizes[old_file]:
                continue
            raise DataError(
                f"{old_name}, line {records.line_numbers[old_row]}, and {new_name}, line "
                f"{records.line_numbers[new_row]}, are the same case with different values, and it "
                "cannot be told which file is newer. Put each export's date in its name, as in "
                "cases-2027-01-31.csv, or name only the newest as the source."
            )

    def _has_excess_cross_file_matches(self, keys: HashArray, collision_rate: float) -> bool:
        """Return True if equal `keys` span files 5 times as often as the within-file rate predicts.

        Chance collisions are as likely within a file as across files; re-exported records are not.
        """
        file_indices = self._records.file_indices[self.row_indices]
        key_codes = pd.factorize(keys)[0]
        is_rare = np.bincount(key_codes)[key_codes] <= self._file_count
        within_count = count_equal_pairs(combine_hashes(keys, file_indices)[is_rare])
        across_count = count_equal_pairs(keys[is_rare]) - within_count
        possible_within = max(count_equal_pairs(file_indices), 1)
        possible_across = len(keys) * (len(keys) - 1) / 2 - possible_within
        # The within-file count can be 0 by chance, unless collisions are very improbable.
        pseudocount = min(2.0, 30 * possible_within * collision_rate)
        excess_count = 5 * (within_count + pseudocount) * possible_across / possible_within
        return across_count >= 3 and across_count >= 3 + excess_count

    def _drop_close_matches(self, keys: HashArray, tolerances: FloatArray) -> None:
        """Drop the matches within `tolerances`, and retry the others in a random order.

        Different records can share a subset key while the omitted feature is far apart.
        """
        rng = np.random.default_rng(0)
        used_slots = np.arange(0)
        for attempt in range(_MAX_MATCH_ATTEMPTS):
            row_indices = rng.permutation(self.row_indices) if attempt else self.row_indices
            pairs = self._match_rows(row_indices, keys)
            is_close = find_close_pairs(self._records, pairs, tolerances)
            # A new row supersedes at most one row of each older file.
            slots = pairs.new * self._file_count + self._records.file_indices[pairs.old]
            match_mask = is_close & ~np.isin(slots, used_slots)
            self._drop_old_rows(pairs[match_mask], is_reexport=True)
            if is_close.all():
                break
            used_slots = np.append(used_slots, slots[match_mask])

    def _drop_reexported_rows(self, pairs: RecordPairs) -> bool:
        """Drop the old rows and return True if `pairs` are a re-export."""
        match_mask = find_reexported_pairs(self._records, pairs)
        if match_mask is not None:
            self._drop_old_rows(pairs[match_mask], is_reexport=True)
        return match_mask is not None

    def _drop_old_rows(self, pairs: RecordPairs, is_reexport: bool) -> None:
        for conflicts in self._split_by_files(pairs[self._compute_conflict_mask(pairs)], 1):
            self._conflicts.append((conflicts, is_reexport))
        self.row_indices = self.row_indices[~np.isin(self.row_indices, pairs.old)]

    def _compute_conflict_mask(self, pairs: RecordPairs) -> BoolArray:
        hashes = self._records.fingerprints.feature_hashes
        return (hashes[pairs.old] != hashes[pairs.new]) | find_label_changes(self._records, pairs)

    def _match_rows_with_id(self, keys: HashArray) -> RecordPairs:
        has_id = self._records.id_hashes[self.row_indices] != MISSING_ID
        return self._match_rows(self.row_indices[has_id], keys)

    def _match_rows(self, row_indices: IntArray, keys: HashArray) -> RecordPairs:
        file_ranks = self._file_ranks[self._records.file_indices[row_indices]]
        matches = match_records(keys[row_indices], file_ranks)
        pairs = RecordPairs(row_indices[matches.old], row_indices[matches.new])
        return pairs[np.argsort(pairs.old)]

    def _split_by_files(self, pairs: RecordPairs, min_pair_count: int) -> list[RecordPairs]:
        file_indices = self._records.file_indices
        files = pd.DataFrame({"old": file_indices[pairs.old], "new": file_indices[pairs.new]})
        groups = files.groupby(["old", "new"]).indices.values()
        return [pairs[indices] for indices in groups if len(indices) >= min_pair_count]

    def _count_rows_by_file(self, row_indices: IntArray) -> IntArray:
        return np.bincount(self._records.file_indices[row_indices], minlength=self._file_count)


def _rank_file_names(names: list[str]) -> list[int]:
    """Rank names that all hold a year-first date or differ in one number; otherwise return []."""
    dates = [date for date in map(_YEAR_FIRST_DATE.search, names) if date]
    numbers = [tuple(map(int, re.findall(r"\d+", name))) for name in names]
    if len(dates) == len(names):
        sort_keys = [
            (*map(int, date.groups("0")), *name_numbers)
            for date, name_numbers in zip(dates, numbers, strict=True)
        ]
    else:
        templates = {re.sub(r"\d+", "0", str(PurePath(name).with_suffix(""))) for name in names}
        varying_count = sum(len(set(field)) > 1 for field in zip(*numbers, strict=False))
        if len(templates) != 1 or varying_count != 1:
            return []
        if max(map(max, numbers)) > _MAX_SEQUENCE_NUMBER:
            return []
        sort_keys = numbers
    return [sorted(sort_keys).index(sort_key) for sort_key in sort_keys]
