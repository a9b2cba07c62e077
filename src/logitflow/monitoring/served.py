"""The quality of the logged predictions whose outcomes are known, and the alarms that it raises."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from logitflow.errors import StoreError
from logitflow.evaluation.metrics import Interval
from logitflow.evaluation.performance import Performance, evaluate_performance
from logitflow.evaluation.segments import HeldOutPredictions
from logitflow.evaluation.subgroups import Subgroup, SubgroupLevel, evaluate_subgroups
from logitflow.monitoring.alarms import MIN_ROW_COUNT
from logitflow.monitoring.baseline import Baseline, compute_standard_error
from logitflow.monitoring.log_join import FirstPredictions, join_log
from logitflow.monitoring.maturity import SECONDS_PER_DAY
from logitflow.monitoring.outcomes import Outcomes
from logitflow.monitoring.shortfalls import ServedCases, evaluate_cases
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import logit
from logitflow.stats.weighting import take_weight
from logitflow.store.prediction_log import PredictionLog
from logitflow.store.quality_records import (
    ServedAlarm,
    ServedMetric,
    ServedMetrics,
    ServedQuality,
)
from logitflow.store.version import Version
from logitflow.store.versions import VersionStore

_WINDOW_DAY_COUNTS = (90, 30, 7, 1)
_CURRENT_DAY_COUNT = 30  # a version that has no cases this recent raises no alarm
_MAX_OUTCOME_GAP_DAY_COUNT = 35  # cases may be recorded monthly
_MAX_PERIOD_COUNT = 24
_MAX_TIMELY_FRACTION = 0.1  # of `outcome_after`, from a case's time to its prediction
_RECOVERY_Z_SCORE = 2.5
_SUBGROUP_SIGNIFICANCE_LEVEL = 2e-5  # family-wise, for one check
_SUBGROUP_Z_SCORE = 3.3  # against the same level in validation
_MIN_PROBABILITY = 1e-15


@dataclass(frozen=True)
class ServedResult:
    quality: ServedQuality
    performance: Performance | None  # for the report's curves


def evaluate_log(
    store: VersionStore,
    version: Version,
    version_ids: Sequence[str],
    outcomes: Outcomes,
) -> ServedResult:
    """Evaluate the predictions of `version_ids`, oldest first, on `outcomes`.

    `version` supplies the decision threshold, and the subgroups' results in validation.
    """
    versions = store.list_versions()
    joined, prediction_count = join_log(
        store.directory, versions, version_ids, outcomes, version.model.unlabeled_fraction
    )
    known_count, immature_count = _count_exclusions(joined, outcomes)
    is_backtest = _keep_countable_predictions(joined, outcomes)
    baselines = [_read_baseline(store, version_id) for version_id in version_ids]

    version_metrics, latest_times = [], []
    for index, (version_id, first) in enumerate(zip(version_ids, joined, strict=True)):
        if len(first.row_indices):
            cases = _build_cases(first, np.full(len(first.row_indices), index), outcomes)
            version_metrics.append(evaluate_cases(version_id, cases, baselines))
            latest_times.append(cases.times.max())
    earliest, version_indices = _select_earliest(joined, len(outcomes.labels))
    del joined
    cases = _build_cases(earliest, version_indices, outcomes)
    overall, windows, alarms = evaluate_windows(cases, baselines)
    for metrics, latest_time in zip(version_metrics, latest_times, strict=True):
        if len(version_metrics) > 1 and latest_time > max(latest_times) - _CURRENT_DAY_COUNT:
            alarms += [ServedAlarm(m, "version", metrics.name) for m in metrics.shortfalls]

    performance, subgroups = None, []
    if cases.predictions.has_both_classes:
        performance = evaluate_performance(outcomes.spec, cases.predictions)
        subgroups = evaluate_subgroups(
            version.model,
            outcomes.partitions,
            earliest.row_indices,
            cases.predictions,
            _SUBGROUP_SIGNIFICANCE_LEVEL,
        )
        alarms += find_subgroup_alarms(subgroups, version.metrics.subgroups)
    quality = ServedQuality(
        **vars(overall),
        alarms=alarms,
        windows=windows,
        periods=[evaluate_cases(n, cases.take(i), baselines) for n, i in _split_periods(cases)],
        versions=version_metrics,
        subgroups=subgroups,
        calibration_slope=performance.slope if performance else None,
        prediction_count=prediction_count,
        known_count=known_count,
        immature_count=immature_count,
        is_backtest=is_backtest,
        stale_since=_find_stale_date(store, version_ids, earliest, outcomes),
        is_excess_risk_tested=bool(cases.is_timely.sum() >= MIN_ROW_COUNT),
    )
    return ServedResult(quality, performance)


def evaluate_windows(
    cases: ServedCases, baselines: Sequence[Baseline | None]
) -> tuple[ServedMetrics, list[ServedMetrics], list[ServedAlarm]]:
    """Return the metrics of all cases and of the latest days, which old cases cannot dilute.

    A shortfall is an alarm unless a shorter window shows that it has ended.
    """
    scopes = [evaluate_cases("all", cases, baselines, is_sequential=True)]
    for day_count in _WINDOW_DAY_COUNTS:
        indices = np.flatnonzero(cases.times > cases.times.max(initial=-np.inf) - day_count)
        if len(indices) < len(cases.times):
            cases = cases.take(indices)
            scopes.append(evaluate_cases(str(day_count), cases, baselines))
    alarms = [
        ServedAlarm(metric, "window" if index else "all", scope.name)
        for index, scope in enumerate(scopes)
        for metric in scope.shortfalls
        if not any(_has_recovered(metric, scope, later) for later in scopes[index + 1 :])
    ]
    return scopes[0], scopes[1:], alarms


def find_subgroup_alarms(
    subgroups: Sequence[Subgroup], validation_subgroups: Sequence[Subgroup]
) -> Iterator[ServedAlarm]:
    """Yield the miscalibrated levels that are also significantly worse than in validation."""
    validated = {(s.column, level.name): level for s in validation_subgroups for level in s.levels}
    for subgroup in subgroups:
        for level in subgroup.levels:
            before = validated.get((subgroup.column, level.name))
            if level.miscalibration and (not before or _is_level_worse(level, before)):
                yield ServedAlarm("subgroup", "all", f"{subgroup.column} = {level.name}")


def _is_level_worse(level: SubgroupLevel, before: SubgroupLevel) -> bool:
    if level.miscalibration == "ranks poorly":
        if not (level.auc and before.auc):
            return True
        change = before.auc.value - level.auc.value
        errors = [compute_standard_error(level.auc), compute_standard_error(before.auc)]
    else:
        new, old = (each.observed_rate.value / each.expected_rate for each in (level, before))
        change = new - old if level.miscalibration == "too low" else old - new
        errors = [
            compute_standard_error(each.observed_rate) / each.expected_rate
            for each in (level, before)
        ]
    return change > _SUBGROUP_Z_SCORE * math.hypot(*errors)


def _has_recovered(metric: ServedMetric, earlier: ServedMetrics, later: ServedMetrics) -> bool:
    """Return True if `later` differs significantly from `earlier`, and is nearer the baseline."""
    interval: Interval | None = getattr(later, metric)
    if not interval or metric in later.shortfalls:
        return False
    targets = {"auc": later.validation_auc, "log_loss": later.validation_log_loss}
    earlier_value = getattr(earlier, metric).value
    shortfall = targets.get(metric, 1.0) - earlier_value
    improvement = (interval.value - earlier_value) * math.copysign(1, shortfall)
    min_improvement = _RECOVERY_Z_SCORE * compute_standard_error(interval)
    return improvement > max(min_improvement, abs(shortfall) / 2)


def _count_exclusions(joined: Sequence[FirstPredictions], outcomes: Outcomes) -> tuple[int, int]:
    """Return the cases whose outcomes were known at every prediction, and the immature ones."""
    is_predicted, was_unknown = np.zeros((2, len(outcomes.labels)), dtype=bool)
    for first in joined:
        is_predicted[first.row_indices] = True
        was_unknown[first.row_indices[~first.is_known]] = True
    is_immature = was_unknown & np.isnan(outcomes.labels)
    return int((is_predicted & ~was_unknown).sum()), int(is_immature.sum())


def _find_stale_date(
    store: VersionStore, version_ids: Sequence[str], counted: FirstPredictions, outcomes: Outcomes
) -> str | None:
    """Return the date of the last counted prediction, if much later ones are due an outcome."""
    if outcomes.timeline.scale != "date" or not (outcomes.label_delay and len(counted.row_indices)):
        return None
    last_counted_time = counted.scoring_times.max()
    latest_due_time = time.time() / SECONDS_PER_DAY - outcomes.label_delay
    for file in PredictionLog(store.directory).list_files():
        scoring_time = file.start_time.timestamp() / SECONDS_PER_DAY
        is_overdue = last_counted_time + _MAX_OUTCOME_GAP_DAY_COUNT < scoring_time < latest_due_time
        if is_overdue and file.version_id in version_ids:
            return str(np.datetime64(int(last_counted_time), "D"))
    return None


def _keep_countable_predictions(joined: list[FirstPredictions], outcomes: Outcomes) -> bool:
    """Filter and sort `joined` in place, and return True if what remains is a backtest.

    A prediction made after its case's outcome window counts only if no other prediction does.
    """
    for index, first in enumerate(joined):
        indices = np.flatnonzero(~first.is_known & ~np.isnan(outcomes.labels[first.row_indices]))
        joined[index] = first.take(indices[np.argsort(first.probabilities[indices])])
    timely_masks = [_compute_elapsed_fractions(first, outcomes) < 1 for first in joined]
    if not any(mask.any() for mask in timely_masks):
        return any(map(len, timely_masks))
    for index, mask in enumerate(timely_masks):
        joined[index] = joined[index].take(mask)
    return False


def _compute_elapsed_fractions(first: FirstPredictions, outcomes: Outcomes) -> FloatArray:
    """Return how much of each case's outcome window had passed when it was scored, or 0."""
    if outcomes.timeline.scale != "date" or not outcomes.label_delay:
        return np.zeros(len(first.row_indices))
    times = outcomes.timeline.times[first.row_indices]
    scoring_times = np.where(times % 1 == 0, np.floor(first.scoring_times), first.scoring_times)
    return np.nan_to_num(scoring_times - times) / outcomes.label_delay


def _select_earliest(
    joined: Sequence[FirstPredictions], row_count: int
) -> tuple[FirstPredictions, IntArray]:
    """Return each case's earliest prediction by any version, and the index of that version."""
    earliest_times, winners = np.full(row_count, np.inf), np.zeros(row_count, dtype=np.int32)
    for index, first in enumerate(joined):
        is_earlier: BoolArray = first.scoring_times < earliest_times[first.row_indices]
        rows = first.row_indices[is_earlier]
        earliest_times[rows], winners[rows] = first.scoring_times[is_earlier], index
    parts = [first.take(winners[first.row_indices] == index) for index, first in enumerate(joined)]
    arrays = zip(*(vars(part).values() for part in parts), strict=True)
    earliest = FirstPredictions(*map(np.concatenate, arrays))
    earliest = earliest.take(np.argsort(earliest.probabilities))
    return earliest, winners[earliest.row_indices]


def _build_cases(
    first: FirstPredictions, version_indices: IntArray, outcomes: Outcomes
) -> ServedCases:
    """Return the cases in the order of `first`. The AUC is far faster if that is by probability."""
    rows, times = first.row_indices, first.scoring_times
    if outcomes.timeline.scale == "date":
        times = np.fmin(outcomes.timeline.times[rows], times)
    logits = logit(first.probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    weights = take_weight(outcomes.design_weight, rows)
    elapsed_fractions = _compute_elapsed_fractions(first, outcomes)
    max_timely_fraction = _MAX_TIMELY_FRACTION
    if outcomes.label_delay > 1:  # a nightly run scores a case on the next day
        max_timely_fraction = max(max_timely_fraction, 1 / outcomes.label_delay)
    return ServedCases(
        HeldOutPredictions(outcomes.labels[rows], logits, outcomes.groups[rows], None, weights),
        times,
        version_indices,
        (elapsed_fractions <= max_timely_fraction) | (elapsed_fractions >= 1),
        first.pending_counts.astype(float),
    )


def _split_periods(cases: ServedCases) -> Iterator[tuple[str, IntArray]]:
    """Yield the latest days, weeks or months, each with the indices of its cases."""
    if not len(cases.times):
        return
    days = np.floor(cases.times).astype(np.int64)
    span = days.max() - np.quantile(days, 0.01)
    if span > 90:
        starts = days.astype("M8[D]").astype("M8[M]")
    else:
        starts = (days - (days + 3) % 7 if span > 14 else days).astype("M8[D]")  # Mondays
    for start in np.unique(starts)[-_MAX_PERIOD_COUNT:]:
        yield str(start), np.flatnonzero(starts == start)


def _read_baseline(store: VersionStore, version_id: str) -> Baseline | None:
    with suppress(StoreError):
        return Baseline.from_metrics(Version(store.directory / "versions" / version_id).metrics)
    return None
