"""Learning how late one class is recorded, from the labels that change between exports.

Until a late label arrives, its row has the other label, has none, or is absent. Rows that are too
recent for their labels are left out, as `outcome_after` would leave them out.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from logitflow.data.linkage.fingerprints import UNLABELED, RecordFingerprints
from logitflow.data.linkage.record_diff import NEW_RECORD, match_fingerprints
from logitflow.data.training_data import ExportRecords, TrainingData, load_training_data
from logitflow.errors import StoreError
from logitflow.gate.candidate import Candidate
from logitflow.gate.checks.label_delay import compare_decline_curves
from logitflow.schemas.spec import Spec
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.significance import compute_log_likelihood_ratios
from logitflow.store.version import Version

_VERSION_LAGS = (1, 4, 16, 64)  # with frequent exports, few labels change from one to the next
_MAX_DELAY_FRACTION = 0.5  # of the export's time span
_MIN_LOG_LIKELIHOOD_RATIO = 7
# This multiple of this quantile of the late labels' ages covers 93% of an exponential delay, and
# all of a fixed one.
_DELAY_FACTOR, _DELAY_QUANTILE = 1.15, 0.9
# A class is on time if so many of its rows have arrived since an export, and so few were late.
_MIN_ARRIVAL_COUNT, _MAX_ON_TIME_LATE_COUNT = 10, 2
_MIN_SUSPECT_DECLINE_RATIO = 3


@dataclass(frozen=True)
class DelayEstimate:
    """What one earlier export shows about one class."""

    duration: float | None  # None if the class is not significantly late
    late_count: float
    arrival_count: int  # the class's rows that are later than that export

    @property
    def is_on_time(self) -> bool:
        has_power = self.arrival_count >= _MIN_ARRIVAL_COUNT
        return has_power and self.duration is None and self.late_count <= _MAX_ON_TIME_LATE_COUNT


def allow_for_label_delay(candidate: Candidate, declared_spec: Spec) -> TrainingData:
    """Return the candidate's data without immature rows, and with the classes that may be late."""
    data, export = candidate.data, candidate.data.export
    if export is None or data.spec.outcome_after:
        return data
    labels = export.fingerprints.outcome
    previous_labels = list(_match_earlier_exports(candidate, export))
    delays, suspect_classes = {}, set()
    for label in (0, 1):
        estimates = [estimate_delay(export.times, labels, old, label) for old in previous_labels]
        if late := [estimate for estimate in estimates if estimate.duration is not None]:
            delays[label] = max(late, key=lambda estimate: estimate.late_count)
        elif not any(estimate.is_on_time for estimate in estimates) and (
            label in data.delayed_classes or _has_suspect_decline(data, label)
        ):
            suspect_classes.add(label)
    if delays:
        duration = max(delay.duration or 0 for delay in delays.values())
        start, end = np.nanmin(export.times), np.nanmax(export.times)
        # Leaving out rows that the live version has would look like their removal to the gate.
        trained_until = _find_latest_trained_time(candidate, export)
        cutoff = max(end - duration, trained_until)
        data = load_training_data(candidate.sources, declared_spec, cutoff)
        # A few exports miss the delay's tail, which shows as a decline in the remaining rows.
        longer_duration = min(2 * duration, _MAX_DELAY_FRACTION * (end - start))
        earlier_cutoff = max(end - longer_duration, trained_until)
        if earlier_cutoff < cutoff and any(_has_significant_decline(data, c) for c in delays):
            data = load_training_data(candidate.sources, declared_spec, earlier_cutoff)
        suspect_classes = set(delays)
    return replace(data, delayed_classes=tuple(sorted(suspect_classes)))


def estimate_delay(
    times: FloatArray, labels: IntArray, previous_labels: IntArray, class_label: int
) -> DelayEstimate:
    """Test whether `class_label` reached an earlier export late, in that export's newest rows.

    The rate of late labels there must exceed both that of the other class, which late data entry
    raises too, and that of older rows, which corrections raise too.

    Args:
        times: Each row's time, or NaN.
        labels: Each row's label now: 0, 1 or UNLABELED.
        previous_labels: Each row's label in the earlier export, which may also be NEW_RECORD.
        class_label: The class to test.
    """
    previous_times = times[(previous_labels != NEW_RECORD) & ~np.isnan(times)]
    if not len(previous_times):
        return DelayEstimate(None, 0, 0)
    ages = previous_times.max() - times
    arrival_count = int(((ages < 0) & (labels == class_label)).sum())
    row_mask = (ages >= 0) & (labels != UNLABELED)
    distinct_ages, age_indices = np.unique(ages[row_mask], return_inverse=True)
    is_late, is_member = (previous_labels != labels)[row_mask], labels[row_mask] == class_label
    window_count = distinct_ages.searchsorted(_MAX_DELAY_FRACTION * np.ptp(previous_times), "right")
    if not 0 < window_count < len(distinct_ages):
        return DelayEstimate(None, 0, 0)

    def count_rows(mask: BoolArray) -> FloatArray:
        """Count the rows up to each age."""
        return np.bincount(age_indices, mask, len(distinct_ages)).cumsum()

    late, on_time = count_rows(is_member & is_late), count_rows(is_member & ~is_late)
    ratios = np.minimum(
        _test_excess(
            late, on_time, count_rows(~is_member & is_late), count_rows(~is_member & ~is_late)
        ),
        _test_excess(late, on_time, late[-1] - late, on_time[-1] - on_time),
    )[:window_count]
    totals, last = late + on_time, window_count - 1
    correction_rate = (late[-1] - late[last]) / max(totals[-1] - totals[last], 1)
    excess_counts = (late - correction_rate * totals)[:window_count]
    late_count = float(excess_counts.max())
    if ratios.max() < _MIN_LOG_LIKELIHOOD_RATIO:
        # Chance moves the excess by about the root of the corrections' number.
        return DelayEstimate(
            None, late_count - 2 * (correction_rate * totals[last]) ** 0.5, arrival_count
        )
    # The next age bounds the delay, since times may be as coarse as months.
    index = int(np.argmax(excess_counts >= _DELAY_QUANTILE * late_count))
    duration = max(_DELAY_FACTOR * distinct_ages[index], distinct_ages[index + 1] * (1 - 1e-9))
    return DelayEstimate(float(duration), late_count, arrival_count)


def _test_excess(
    late: FloatArray, on_time: FloatArray, other_late: FloatArray, other_on_time: FloatArray
) -> FloatArray:
    """Return the one-sided log-likelihood ratio that the first rows are late more often."""
    is_higher = late * other_on_time > other_late * on_time
    return is_higher * compute_log_likelihood_ratios(late, on_time, other_late, other_on_time)


def _has_suspect_decline(data: TrainingData, class_label: int) -> bool:
    decline = compare_decline_curves(data, class_label)
    return bool(
        decline and decline.delay_ratio >= max(_MIN_SUSPECT_DECLINE_RATIO, decline.drift_ratio)
    )


def _has_significant_decline(data: TrainingData, class_label: int) -> bool:
    decline = compare_decline_curves(data, class_label)
    return bool(decline and decline.drift_ratio >= _MIN_SUSPECT_DECLINE_RATIO)


def _match_earlier_exports(candidate: Candidate, export: ExportRecords) -> Iterator[IntArray]:
    """Yield the records' labels in the exports of some earlier versions, held ones too."""
    versions = candidate.store.list_versions()
    for lag in {min(lag, len(versions)) for lag in _VERSION_LAGS} - {0}:
        labels = _match_version(candidate, export, versions[-lag], whole_export=True)
        if labels is not None:
            yield labels


def _find_latest_trained_time(candidate: Candidate, export: ExportRecords) -> float:
    with suppress(StoreError):
        labels = _match_version(
            candidate, export, candidate.store.get_version(), whole_export=False
        )
        if labels is not None:
            return float(np.nanmax(export.times[labels != NEW_RECORD], initial=-np.inf))
    return -np.inf


def _match_version(
    candidate: Candidate, export: ExportRecords, version: Version, whole_export: bool
) -> IntArray | None:
    """Return each record's label in `version`, or None if they cannot be matched reliably."""
    spec, digester = candidate.data.spec, candidate.digester
    with suppress(StoreError):
        stored = digester.load_fingerprints(version, whole_export)
        if isinstance(stored, RecordFingerprints) and version.manifest.spec.target == spec.target:
            match = match_fingerprints(
                stored, digester.salt_fingerprints(export.fingerprints), bool(spec.id)
            )
            is_matched = (match.previous_outcome != NEW_RECORD).sum() >= len(stored) / 10
            if is_matched and not match.describe_ambiguity():
                return match.previous_outcome
    return None
