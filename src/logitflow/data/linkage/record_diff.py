"""Matching the current records with a stored version's fingerprints, and counting the changes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from scipy.special import pdtrc

from logitflow.data.linkage.fingerprints import UNLABELED, RecordFingerprints, combine_hashes
from logitflow.data.linkage.matching import (
    NO_MATCH,
    RecordPairs,
    align_sequences,
    count_equal_pairs,
    match_records,
)
from logitflow.stats.arrays import BoolArray, HashArray, IntArray

NEW_RECORD = -1  # the previous outcome code of a new record

_MAX_COLLISION_FRACTION = 0.2  # from this fraction of repeats, equal keys do not identify a record
_MIN_SHARED_ID_COUNT = 10


@dataclass(frozen=True)
class RecordDiff:
    """Counts of how the labeled records differ from those of an earlier version."""

    kept_count: int  # labeled in both
    added_count: int
    newly_labeled_count: int  # previously unlabeled
    corrected_count: int  # kept, with a changed feature or label
    to_event_count: int  # corrected from 0 to 1
    to_non_event_count: int
    removed_count: int
    removed_event_count: int
    label_removed_count: int  # removed from the labeled records, but still present without a label
    added_unlabeled_count: int  # new and unlabeled
    is_id_reused: bool

    @property
    def unseen_count(self) -> int:
        """The number of labels that the earlier version was not trained on."""
        return self.added_count + self.newly_labeled_count


@dataclass(frozen=True)
class VersionMatch:
    """The state of each current record in an earlier version."""

    previous_outcome: IntArray  # the previous outcome code: 0, 1, UNLABELED or NEW_RECORD
    current_outcome: IntArray
    is_edited: BoolArray  # a feature value has changed
    previous_row_count: int
    previous_event_count: int
    is_distinctive: bool  # a new record cannot be mistaken for a removed one
    is_id_reused: bool = False

    @property
    def is_unseen(self) -> BoolArray:
        """A mask over the labeled records: True if the earlier version lacked the label."""
        return np.isin(
            self.previous_outcome[self.current_outcome != UNLABELED], (NEW_RECORD, UNLABELED)
        )

    def compute_diff(self) -> RecordDiff:
        previous, current = self.previous_outcome, self.current_outcome
        was_labeled = (previous == 0) | (previous == 1)
        is_labeled = current != UNLABELED
        is_kept = was_labeled & is_labeled
        return RecordDiff(
            kept_count=int(is_kept.sum()),
            added_count=int((is_labeled & (previous == NEW_RECORD)).sum()),
            newly_labeled_count=int((is_labeled & (previous == UNLABELED)).sum()),
            corrected_count=int((is_kept & (self.is_edited | (previous != current))).sum()),
            to_event_count=int((is_kept & (previous < current)).sum()),
            to_non_event_count=int((is_kept & (previous > current)).sum()),
            removed_count=max(self.previous_row_count - int(is_kept.sum()), 0),
            removed_event_count=max(self.previous_event_count - int(previous[is_kept].sum()), 0),
            label_removed_count=int((was_labeled & ~is_labeled).sum()),
            added_unlabeled_count=int((~is_labeled & (previous == NEW_RECORD)).sum()),
            is_id_reused=self.is_id_reused,
        )

    def describe_ambiguity(self) -> str:
        """Return why the new records cannot be identified, or "" if they can."""
        diff = self.compute_diff()
        smaller_count, larger_count = sorted([diff.unseen_count, diff.removed_count])
        # The identifiable new records would be selected by their label, and so be a biased sample.
        if not self.is_distinctive and smaller_count > max(2, 0.02 * larger_count):
            return "old cases have left, and new ones look like them"
        return ""


def match_fingerprints(
    old: RecordFingerprints, new: RecordFingerprints, has_id: bool
) -> VersionMatch:
    """Match by ID, then by row position, then by feature values.

    `has_id` is False if the `id_hashes` identify groups and not records.
    """
    matcher = _IncrementalMatcher(len(old), len(new))
    feature_keys = list(zip(old.feature_keys, new.feature_keys, strict=True))
    old_row_keys = combine_hashes(old.feature_hashes, old.outcome)
    new_row_keys = combine_hashes(new.feature_hashes, new.outcome)
    has_shared_ids, has_stable_ids = _assess_ids(old, new)

    # A record with a new ID or position is new, even if its features equal an old record's.
    is_eligible = np.ones(len(old), dtype=bool)
    if has_stable_ids:
        is_identified = old.id_hashes != 0
        for old_keys, new_keys in [(old_row_keys, new_row_keys), *feature_keys]:
            matcher.match_keys(
                combine_hashes(old.id_hashes, old_keys),
                combine_hashes(new.id_hashes, new_keys),
                is_identified,
            )
        if has_id:
            matcher.match_keys(old.id_hashes, new.id_hashes, is_identified)
        is_eligible = ~is_identified

    is_distinctive = _is_distinctive(
        combine_hashes(old.id_hashes * has_stable_ids, old.feature_hashes)
    )
    features_suffice = (
        is_distinctive and pd.Index(old.feature_hashes).isin(new.feature_hashes).mean() > 0.5
    )
    needs_positions = not (has_stable_ids or features_suffice)
    if needs_positions and any(matcher.match_positions(*keys) for keys in feature_keys):
        is_eligible &= is_distinctive
        is_distinctive = True

    matcher.match_keys(old_row_keys, new_row_keys, is_eligible)
    matcher.match_keys(
        old.feature_hashes, new.feature_hashes, is_eligible & (old.outcome == UNLABELED)
    )
    if matcher.has_candidates(is_eligible):
        for old_keys, new_keys in feature_keys:
            matcher.match_keys_if_significant(
                combine_hashes(old_keys, old.outcome),
                combine_hashes(new_keys, new.outcome),
                is_eligible,
            )
            matcher.match_keys_if_significant(old_keys, new_keys, is_eligible)

    if matcher.is_matched.sum() < 0.1 * len(old):  # every feature may have been rewritten
        label_matcher = _IncrementalMatcher(len(old), len(new))
        if label_matcher.match_positions(old.outcome, new.outcome):
            matcher = label_matcher
    return VersionMatch(
        previous_outcome=np.where(matcher.is_matched, old.outcome[matcher.old_indices], NEW_RECORD),
        current_outcome=new.outcome,
        is_edited=matcher.is_matched
        & (old.feature_hashes[matcher.old_indices] != new.feature_hashes),
        previous_row_count=int((old.outcome != UNLABELED).sum()),
        previous_event_count=int((old.outcome == 1).sum()),
        is_distinctive=is_distinctive,
        is_id_reused=has_id and has_shared_ids and not has_stable_ids,
    )


def match_digests(
    old_digests: HashArray,
    new_digests: HashArray,
    flipped_digests: HashArray,
    outcome: IntArray,
    old_row_count: int,
    old_event_count: int,
) -> VersionMatch:
    """Match with a format-1 version, which stores one digest of each labeled row.

    `flipped_digests` are `new_digests` computed with the opposite label.
    """
    if _is_distinctive(new_digests) and not _is_distinctive(old_digests):  # it had duplicates
        old_digests = np.unique(old_digests)
        old_event_count = round(old_event_count * len(old_digests) / old_row_count)
        old_row_count = len(old_digests)
    matcher = _IncrementalMatcher(len(old_digests), len(new_digests))
    is_eligible = np.ones(len(old_digests), dtype=bool)
    matcher.match_keys(old_digests, new_digests, is_eligible)
    is_unchanged = matcher.is_matched
    is_distinctive = _is_distinctive(old_digests)
    if is_distinctive:
        matcher.match_keys(old_digests, flipped_digests, is_eligible)
    is_labeled = outcome != UNLABELED
    old_labels = np.where(is_unchanged, outcome[is_labeled], 1 - outcome[is_labeled])
    previous = np.full(len(outcome), NEW_RECORD)
    previous[is_labeled] = np.where(matcher.is_matched, old_labels, NEW_RECORD)
    is_edited = np.zeros_like(is_labeled)
    return VersionMatch(
        previous, outcome, is_edited, old_row_count, old_event_count, is_distinctive
    )


class _IncrementalMatcher:
    """Matches each new row with at most one old row, over several passes.

    A pass considers the unmatched new rows, and the unmatched old rows in `is_eligible`.
    """

    def __init__(self, old_row_count: int, new_row_count: int) -> None:
        self.old_indices = np.full(new_row_count, NO_MATCH)
        self._is_available = np.ones(old_row_count, dtype=bool)

    @property
    def is_matched(self) -> BoolArray:
        return self.old_indices != NO_MATCH

    def has_candidates(self, is_eligible: BoolArray) -> bool:
        return bool((self._is_available & is_eligible).any() and not self.is_matched.all())

    def match_keys(
        self, old_keys: NDArray[Any], new_keys: NDArray[Any], is_eligible: BoolArray
    ) -> None:
        self._accept_pairs(self._find_pairs(old_keys, new_keys, is_eligible))

    def match_keys_if_significant(
        self, old_keys: NDArray[Any], new_keys: NDArray[Any], is_eligible: BoolArray
    ) -> None:
        """Match equal keys if a Poisson test rejects that they are all chance collisions."""
        pairs = self._find_pairs(old_keys, new_keys, is_eligible)
        if not (len(pairs) and _is_distinctive(old_keys)):
            return
        collision_rate = (2 * count_equal_pairs(old_keys) + 1) / len(old_keys) ** 2
        old_count = (self._is_available & is_eligible).sum()
        expected_count = collision_rate * old_count * (~self.is_matched).sum()
        if len(pairs) > len(old_keys) / 4 or pdtrc(len(pairs) - 1, expected_count) < 0.01:
            self._accept_pairs(pairs)

    def match_positions(self, old_keys: NDArray[Any], new_keys: NDArray[Any]) -> bool:
        """Match equal keys at aligned positions, and return whether an alignment exists."""
        pairs = align_sequences(old_keys, new_keys)
        if pairs is not None:
            self._accept_pairs(pairs[old_keys[pairs.old] == new_keys[pairs.new]])
        return pairs is not None

    def _find_pairs(
        self, old_keys: NDArray[Any], new_keys: NDArray[Any], is_eligible: BoolArray
    ) -> RecordPairs:
        old_indices = np.flatnonzero(self._is_available & is_eligible)
        new_indices = np.flatnonzero(~self.is_matched)
        if not (len(old_indices) and len(new_indices)):
            return RecordPairs(old_indices[:0], new_indices[:0])
        keys = np.concatenate([old_keys[old_indices], new_keys[new_indices]])
        pairs = match_records(keys, np.repeat([0, 1], [len(old_indices), len(new_indices)]))
        return RecordPairs(old_indices[pairs.old], new_indices[pairs.new - len(old_indices)])

    def _accept_pairs(self, pairs: RecordPairs) -> None:
        self.old_indices[pairs.new] = pairs.old
        self._is_available[pairs.old] = False


def _is_distinctive(keys: NDArray[Any]) -> bool:
    return bool(pd.Index(keys).duplicated().mean() < _MAX_COLLISION_FRACTION)


def _assess_ids(old: RecordFingerprints, new: RecordFingerprints) -> tuple[bool, bool]:
    """Return whether the datasets share IDs, and whether those identify the same records in both.

    A row number does not: the rows that it pairs agree no more than adjacent rows do.
    """
    matcher = _IncrementalMatcher(len(old), len(new))
    matcher.match_keys(old.id_hashes, new.id_hashes, old.id_hashes != 0)
    new_indices = np.flatnonzero(matcher.is_matched)
    if len(new_indices) < _MIN_SHARED_ID_COUNT:
        return False, False
    old_matched, new_matched = old.take(matcher.old_indices[new_indices]), new.take(new_indices)
    is_labeled = (old_matched.outcome != UNLABELED) & (new_matched.outcome != UNLABELED)
    compared_keys = [
        *zip(old_matched.feature_keys, new_matched.feature_keys, strict=True),
        # Every feature may have been rewritten.
        (old_matched.outcome[is_labeled], new_matched.outcome[is_labeled]),
    ]
    for old_keys, new_keys in compared_keys:
        baseline_count = np.count_nonzero(old_keys != np.roll(new_keys, 1))
        if np.count_nonzero(old_keys != new_keys) < baseline_count / 4 - 2:
            return True, True
    # The rows of a group may have been reordered.
    is_present = np.isin(
        combine_hashes(old_matched.id_hashes, old_matched.feature_hashes),
        combine_hashes(new_matched.id_hashes, new_matched.feature_hashes),
    )
    return True, _is_distinctive(old.feature_hashes) and bool(is_present.mean() > 0.5)
