"""Joining the prediction log to outcomes, one batch at a time, in time linear in the log."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from logitflow.data.linkage.matching import NO_MATCH
from logitflow.errors import StoreError
from logitflow.monitoring.maturity import SECONDS_PER_DAY
from logitflow.monitoring.outcomes import ExportMatcher, Outcomes
from logitflow.stats.arrays import BoolArray, FloatArray, HashArray, IntArray, RealArray
from logitflow.store.digests import Digester
from logitflow.store.prediction_log import PredictionLog
from logitflow.store.version import Version

_COLUMNS = ["key", "scored_at", "probability", "case_time", "source_label"]
_TIME_TOLERANCE = 1e-6
_INEXACT_PRIORITY = 1e5  # added to a scoring time in days, so that any exact match precedes it


@dataclass(frozen=True)
class FirstPredictions:
    """One version's first prediction of each case. Each array has shape (case_count,)."""

    row_indices: IntArray  # of the `Outcomes`
    probabilities: FloatArray
    scoring_times: FloatArray  # in days since 1970
    is_inexact: BoolArray  # the log has the case's time, and it differs from the row's
    is_known: BoolArray  # the outcome was known before the prediction
    pending_counts: RealArray  # as in `ServedCases`

    def take(self, selection: BoolArray | IntArray) -> FirstPredictions:
        return FirstPredictions(*(getattr(self, field.name)[selection] for field in fields(self)))


def join_log(
    dataset_directory: Path,
    versions: Sequence[Version],
    version_ids: Sequence[str],
    outcomes: Outcomes,
    unlabeled_fraction: float,
) -> tuple[list[FirstPredictions], int]:
    """Return the predictions of each of `version_ids` that have a row, and the log's entry count.

    `versions` are all that the store has, oldest first. Their exports show what was known when.
    """
    log = PredictionLog(dataset_directory)
    id_hashes = outcomes.id_hashes[outcomes.id_starts[:-1]]
    joiner = _LogJoiner(outcomes, log.compute_keys(id_hashes), unlabeled_fraction)
    joined = [joiner.join(log.iterate_batches(_COLUMNS, version_id)) for version_id in version_ids]
    for other_id in {file.version_id for file in log.list_files()}.difference(version_ids):
        joiner.mark_exact_matches(log.iterate_batches(_COLUMNS, other_id))
    # If a row was predicted under its own time, a prediction under another is of another case.
    joined = [f.take(~(f.is_inexact & joiner.has_exact_match[f.row_indices])) for f in joined]
    _mark_known_outcomes(Digester(dataset_directory), versions, version_ids, joined, outcomes)
    return joined, joiner.entry_count


class _LogJoiner:
    def __init__(self, outcomes: Outcomes, keys: HashArray, unlabeled_fraction: float) -> None:
        self.entry_count = 0
        self.has_exact_match = np.zeros(len(outcomes.labels), dtype=bool)
        self._outcomes, self._unlabeled_fraction = outcomes, unlabeled_fraction
        self._key_index = pd.Index(keys)
        self._times = times = outcomes.timeline.times
        self._has_dates = outcomes.timeline.scale == "date"
        self._has_whole_days = not (times % 1 > 0).any()
        self._window = outcomes.label_delay or np.inf
        # The rows are sorted by id and time, so these keys are sorted.
        self._unique_times, time_ranks = np.unique(times, return_inverse=True)
        id_codes = np.repeat(np.arange(len(keys)), np.diff(outcomes.id_starts))
        self._sort_keys = id_codes * (len(self._unique_times) + 1) + time_ranks

    def join(self, batches: Iterable[pa.RecordBatch]) -> FirstPredictions:
        """Return the earliest match of each row among one version's `batches`."""
        row_count = len(self._times)
        priorities = np.full(row_count, np.inf)
        first = FirstPredictions(
            row_indices=np.arange(row_count, dtype=np.int32),
            probabilities=np.empty(row_count),
            scoring_times=np.empty(row_count),
            is_inexact=np.empty(row_count, dtype=bool),
            is_known=np.empty(row_count, dtype=bool),
            pending_counts=np.empty(row_count, dtype=np.float32),
        )
        for batch in batches:
            self.entry_count += len(batch)
            matches = self._match_batch(batch)
            match_priorities = matches.scoring_times + _INEXACT_PRIORITY * matches.is_inexact
            is_earlier = match_priorities < priorities[matches.row_indices]
            np.minimum.at(priorities, matches.row_indices, match_priorities)
            matches = matches.take(
                is_earlier & (match_priorities == priorities[matches.row_indices])
            )
            for field in fields(first):
                getattr(first, field.name)[matches.row_indices] = getattr(matches, field.name)
        return first.take(np.isfinite(priorities))

    def mark_exact_matches(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Update `has_exact_match` from a version that is not evaluated."""
        for batch in batches:
            self._match_batch(batch)

    def _match_batch(self, batch: pa.RecordBatch) -> FirstPredictions:
        outcomes = self._outcomes
        probabilities, case_times, source_labels = (
            batch[name].cast(pa.float64()).to_numpy(zero_copy_only=False) for name in _COLUMNS[2:]
        )
        is_scored = ~np.isnan(probabilities)
        id_codes = self._key_index.get_indexer(batch["key"].to_numpy())
        indices = np.flatnonzero((id_codes != NO_MATCH) & is_scored)
        scoring_times = read_scoring_times(batch)[indices]
        clock_times = np.floor(scoring_times) if self._has_whole_days else scoring_times
        if not self._has_dates:
            clock_times = np.full(len(indices), np.nan)
        case_times, source_labels = case_times[indices], source_labels[indices]
        rows = self._find_rows(id_codes[indices], case_times, clock_times)

        times, is_match = self._times[rows], rows != NO_MATCH
        time_errors = np.abs(case_times - times)
        self.has_exact_match[rows[is_match & (time_errors <= _TIME_TOLERANCE)]] = True
        is_known = ~np.isnan(source_labels)
        if outcomes.label_delay:  # an immature non-event is not a known outcome
            is_known &= (source_labels == 1) | (clock_times >= times + outcomes.label_delay)
        pending_count = 0.0
        arrived_count = np.count_nonzero(is_match & ~np.isnan(outcomes.labels[rows]))
        if arrived_count and not outcomes.spec.outcome_after:
            expected_count = np.count_nonzero(is_scored) * (1 - self._unlabeled_fraction)
            pending_count = max(expected_count / arrived_count - 1, 0)
        return FirstPredictions(
            row_indices=rows,
            probabilities=probabilities[indices],
            scoring_times=scoring_times,
            is_inexact=time_errors > _TIME_TOLERANCE,
            is_known=is_known,
            pending_counts=np.full(len(rows), pending_count),
        ).take(is_match)

    def _find_rows(
        self, id_codes: IntArray, case_times: FloatArray, clock_times: FloatArray
    ) -> IntArray:
        """Return the row of each prediction, or NO_MATCH if none is within `outcome_after`.

        If an id recurs, it is the row nearest to the logged time. Without one, it is the nearest
        row within a day of the scoring, or else the last row before it.
        """
        starts, stops = self._outcomes.id_starts[id_codes], self._outcomes.id_starts[id_codes + 1]
        has_case_time = ~np.isnan(case_times)
        times = np.where(has_case_time, case_times, clock_times)
        rows = starts.copy()
        recurring = np.flatnonzero(stops - starts > 1)
        if len(recurring):
            targets = times[recurring]
            keys = id_codes[recurring] * (len(self._unique_times) + 1)
            keys += np.searchsorted(self._unique_times, targets, "right")
            following = np.searchsorted(self._sort_keys, keys)
            before = np.maximum(following - 1, starts[recurring])
            after = np.minimum(following, stops[recurring] - 1)
            is_after_nearer = self._times[after] - targets < targets - self._times[before]
            nearest = np.where(is_after_nearer, after, before)
            tolerances = np.where(has_case_time[recurring], np.inf, 1 - _TIME_TOLERANCE)
            is_open = ~has_case_time[recurring] & (self._times[before] <= targets)
            rows[recurring] = np.select(
                [np.abs(self._times[nearest] - targets) <= tolerances, is_open],
                [nearest, before],
                NO_MATCH,
            )
        is_excluded = np.abs(self._times[rows] - times) >= self._window
        if self._outcomes.label_delay:  # an undated row may not be mature
            is_excluded |= np.isnan(self._times[rows])
        return np.where(is_excluded, NO_MATCH, rows)


def read_scoring_times(batch: pa.RecordBatch) -> FloatArray:
    """Return `scored_at` in days since 1970."""
    return batch["scored_at"].cast(pa.int64()).to_numpy() / (1e6 * SECONDS_PER_DAY)


def _mark_known_outcomes(
    digester: Digester,
    versions: Sequence[Version],
    version_ids: Sequence[str],
    joined: Sequence[FirstPredictions],
    outcomes: Outcomes,
) -> None:
    """Set `is_known` where the version's own export, or the last one before scoring, had it."""
    matcher = ExportMatcher(outcomes, digester)
    stored_ids = [version.id for version in versions]
    timestamps = np.array([datetime.fromisoformat(id_).timestamp() for id_ in stored_ids])

    @lru_cache(maxsize=4)
    def find_known_rows(index: int) -> BoolArray:
        with suppress(StoreError):
            return matcher.find_known_rows(versions[index], timestamps[index])
        return np.zeros(len(outcomes.labels), dtype=bool)

    for version_id, first in zip(version_ids, joined, strict=True):
        rows, is_known = first.row_indices, first.is_known
        if len(rows) and version_id in stored_ids:
            is_known |= find_known_rows(stored_ids.index(version_id))[rows]
        latest_indices = np.searchsorted(timestamps, first.scoring_times * SECONDS_PER_DAY) - 1
        for index in pd.unique(latest_indices[latest_indices >= 0]).tolist():
            is_known |= (latest_indices == index) & find_known_rows(index)[rows]
        # A source that was written after the training, and before the scoring, has no fingerprints.
        export_times = outcomes.export_times[rows]
        training_time = datetime.fromisoformat(version_id).timestamp() / SECONDS_PER_DAY
        is_known |= (
            (training_time < export_times)
            & (export_times < first.scoring_times)
            & ~np.isnan(outcomes.labels[rows])
        )
