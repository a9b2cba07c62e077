"""Judging whether an outcome is mature, against the time at which its source was exported."""

import time
from collections.abc import Sequence

import numpy as np

from logitflow.data.parsed_rows import ParsedRows
from logitflow.data.timeline import Timeline, clip_outlying_times, find_immature_labels
from logitflow.io.raw_table import RawTable
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray

SECONDS_PER_DAY = 86_400


def list_export_times(raw_tables: Sequence[RawTable]) -> FloatArray:
    """Return when each table was written, in days since 1970. A query or a frame is current."""
    now = time.time()
    timestamps = [now if t.export_timestamp is None else t.export_timestamp for t in raw_tables]
    return np.array(timestamps) / SECONDS_PER_DAY


def find_immature_rows(
    parsed: ParsedRows, row_indices: IntArray, timeline: Timeline, unlabeled_fraction: float | None
) -> BoolArray:
    """Return a mask over `row_indices`, of events too: counting those first would bias the rate.

    `timeline` is of all parsed rows. `unlabeled_fraction` is the fraction that is never labeled.
    """
    spec, times = parsed.spec, timeline.times[row_indices]
    clipped = Timeline(clip_outlying_times(timeline.times)[row_indices], timeline.scale)
    is_unlabeled = np.isnan(parsed.outcome[row_indices])
    is_latest = find_immature_labels(clipped, is_unlabeled, spec, unlabeled_fraction)
    if not (spec.label_delay[0] and is_latest.any()):
        return is_latest
    # No source was exported before its newest row, whatever its modification time says.
    file_indices = parsed.file_indices[row_indices]
    export_times = timeline.convert_dates(list_export_times(parsed.raw_tables))
    if np.isnan(export_times).all():
        return is_latest
    np.fmax.at(export_times, file_indices, clipped.times)
    cutoff_times = np.array([timeline.subtract_label_delay(t, spec) for t in export_times])
    # A copy of an old export has a new modification time, but its latest labels are still missing.
    undeclared_spec = spec.model_copy(update={"outcome_after": ""})
    is_pending = find_immature_labels(clipped, is_unlabeled, undeclared_spec, unlabeled_fraction)
    return (times > cutoff_times[file_indices]) | (is_latest & is_pending)
