"""The outcomes in the training sources, by id and time, and when each of them became known."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from logitflow.data.design_weights import compute_relative_weights
from logitflow.data.frequencies import ExpandedRows
from logitflow.data.linkage.case_keys import has_timestamps, hash_table_ids
from logitflow.data.linkage.fingerprints import (
    MISSING_ID,
    UNLABELED,
    RecordFingerprints,
    encode_groups,
    truncate_hashes,
)
from logitflow.data.linkage.matching import number_occurrences
from logitflow.data.parsed_rows import add_timeline, parse_rows
from logitflow.data.subgroups import Partition, partition_rows
from logitflow.data.timeline import Timeline
from logitflow.data.weight_column import add_weights
from logitflow.io.raw_table import RawTable
from logitflow.monitoring.maturity import SECONDS_PER_DAY, find_immature_rows, list_export_times
from logitflow.schemas.spec import Spec
from logitflow.stats.arrays import BoolArray, FloatArray, HashArray, IntArray
from logitflow.store.digests import Digester
from logitflow.store.version import Version


@dataclass(frozen=True)
class Outcomes:
    """One row for each id and time, sorted by both. Each array has shape (row_count,)."""

    spec: Spec
    id_hashes: HashArray  # as in the prediction log
    record_hashes: HashArray  # of the same ids, as in the fingerprints that a version stores
    timeline: Timeline  # all NaN if the spec has no `time`
    labels: FloatArray  # NaN if missing, invalid or immature
    export_times: FloatArray  # of each row's source, in days since 1970
    groups: IntArray
    design_weight: FloatArray | None
    partitions: list[Partition]

    @cached_property
    def id_starts(self) -> IntArray:
        """The index of each id's first row, followed by the row count."""
        is_first = np.append(True, self.id_hashes[1:] != self.id_hashes[:-1])[: len(self.labels)]
        return np.append(np.flatnonzero(is_first), len(self.labels))

    @cached_property
    def label_delay(self) -> float:
        """`outcome_after` in the units of `timeline`, or 0."""
        if np.isnan(self.timeline.times).all():
            return 0.0
        time = float(np.nanmedian(self.timeline.times))
        return time - self.timeline.subtract_label_delay(time, self.spec)


def parse_outcomes(tables: Iterable[RawTable], spec: Spec) -> Outcomes:
    """Parse all but the features. Of a case's repeated rows, the latest labeled one is kept."""
    ignored = {n: c.model_copy(update={"ignore": "not needed"}) for n, c in spec.features.items()}
    label_spec = spec.replace_columns(ignored)
    raw_tables = [_select_columns(table, label_spec.required_columns) for table in tables]
    pa.default_memory_pool().release_unused()
    parsed = add_weights(add_timeline(parse_rows(raw_tables, label_spec)))
    row_count = len(parsed.outcome)
    timeline = parsed.timeline or Timeline(np.full(row_count, np.nan), "row")
    export_times = list_export_times(raw_tables)[parsed.file_indices]

    labels, is_unlabeled = parsed.outcome.copy(), np.isnan(parsed.outcome)
    labels[find_immature_rows(parsed, np.arange(row_count), timeline, None)] = np.nan
    if parsed.weights is not None:
        labels[np.isnan(parsed.weights)] = np.nan
    times = np.nan_to_num(timeline.times, nan=np.inf)
    id_hashes = parsed.id_hashes
    if any(has_timestamps(table.find_column(name)) for table in raw_tables for name in spec.id):
        id_hashes = np.concatenate([hash_table_ids(table, spec) for table in raw_tables])
    order = np.lexsort((export_times, ~is_unlabeled, times, id_hashes))
    order = order[id_hashes[order] != MISSING_ID]
    ids, times = id_hashes[order], times[order]
    is_last = np.append((ids[1:] != ids[:-1]) | (times[1:] != times[:-1]), True)
    indices = order[is_last[: len(order)]]

    groups = encode_groups(parsed.group_hashes[indices])
    design_weight = None
    if parsed.weights is not None:
        design_weight = compute_relative_weights(np.nan_to_num(parsed.weights[indices]))
    return Outcomes(
        spec=spec,
        id_hashes=id_hashes[indices],
        record_hashes=parsed.id_hashes[indices],
        timeline=timeline.take(indices),
        labels=labels[indices],
        export_times=export_times[indices],
        groups=groups,
        design_weight=design_weight,
        partitions=partition_rows(parsed, ExpandedRows(indices, groups, groups, None)),
    )


def _select_columns(table: RawTable, names: list[str]) -> RawTable:
    table.require_columns(names)
    headers = set(map(table.find_header, names))
    columns = {header: values for header, values in table.columns.items() if header in headers}
    headers_by_name = {name: table.find_header(name) for name in names}
    return replace(table, columns=columns, headers_by_name=headers_by_name)


class ExportMatcher:
    """Finds the outcomes that the export behind a version already had.

    Exports grow at their end, so if one had k rows of an id, they are that id's k earliest.
    """

    def __init__(self, outcomes: Outcomes, digester: Digester) -> None:
        self._outcomes, self._digester = outcomes, digester
        hashes = truncate_hashes(outcomes.record_hashes)
        fingerprints = RecordFingerprints(np.empty(0, np.int8), hashes, hashes[:0], hashes[:0])
        self._id_codes, id_hashes = pd.factorize(digester.salt_fingerprints(fingerprints).id_hashes)
        self._id_index = pd.Index(id_hashes)
        self._is_event = outcomes.labels == 1
        self._ranks = number_occurrences(self._id_codes)
        self._event_ranks = number_occurrences(np.where(self._is_event, self._id_codes, -1))

    def find_known_rows(self, version: Version, export_timestamp: float) -> BoolArray:
        """Return a mask of the rows that were events in the export, or were labeled and mature."""
        outcomes, times = self._outcomes, self._outcomes.timeline.times
        export = self._digester.load_fingerprints(version, whole_export=True)
        if not isinstance(export, RecordFingerprints):
            return np.zeros(len(times), dtype=bool)
        is_known_event = self._is_event & (self._event_ranks < self._count_rows(export, 1))
        if outcomes.timeline.scale == "date" and outcomes.spec.outcome_after:
            export_time = export_timestamp / SECONDS_PER_DAY
            is_mature = ~(times > export_time - outcomes.label_delay)
            is_known = is_mature & (self._ranks < self._count_rows(export))
            return is_known | (is_known_event & ~(times > export_time))
        training = self._digester.load_fingerprints(version) if outcomes.spec.time else export
        assert isinstance(training, RecordFingerprints)
        is_known = is_known_event | (self._ranks < self._count_rows(training))
        if outcomes.timeline.scale == "date":
            is_known &= ~(times > export_timestamp / SECONDS_PER_DAY)
        return is_known

    def _count_rows(self, stored: RecordFingerprints, label: int | None = None) -> IntArray:
        """Return how many stored rows have each row's id, and `label` or by default any label."""
        mask = stored.outcome != UNLABELED if label is None else stored.outcome == label
        codes = self._id_index.get_indexer(stored.id_hashes[mask])
        return np.bincount(codes[codes >= 0], minlength=len(self._id_index))[self._id_codes]
