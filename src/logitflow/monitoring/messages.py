"""All the text of a monitoring result, formatted from typed values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from logitflow.evaluation.performance import Performance
from logitflow.evaluation.shifts import Shift
from logitflow.evaluation.subgroups import Subgroup, describe_miscalibration
from logitflow.monitoring.alarms import (
    MIN_LOCATION_SHIFT,
    MIN_ROW_COUNT,
    AlarmKind,
    ShiftCheck,
    ShiftResult,
)
from logitflow.schemas.spec import Spec
from logitflow.text import format_count, format_list, format_percent
lazy from logitflow.monitoring.label_checks import ExclusionCounts

CHECK_LABELS = {
    AlarmKind.PREDICTION_DRIFT: "the predicted risk",
    AlarmKind.REJECTED_ROWS: "the scoring",
    AlarmKind.EVENT_RATE: "the event rate",
    AlarmKind.AUC: "the AUC",
}

# The other kinds each have a dedicated sentence.
_LISTED_KINDS = (AlarmKind.FEATURE_DRIFT, AlarmKind.PREDICTION_DRIFT, AlarmKind.UNKNOWN_LABELS)
_NET_BENEFIT_TOLERANCE = 0.005


def format_reason(
    results: Sequence[ShiftResult],
    *,
    has_alarm: bool,
    is_conclusive: bool,
    has_tested_features: bool,
    row_count: int,
    rejected_count: int,
    spec: Spec,
    performance: Performance | None,
    subgroups: list[Subgroup],
    exclusions: ExclusionCounts,
) -> str:
    """Summarize a monitoring run, with the most harmful finding first."""
    alarms = {result.check.kind: result.shift for result in results if result.is_alarm}
    labels = {name: column.label for name, column in spec.columns.items() if column.label}
    subgroups = [replace(s, column=labels.get(s.column, s.column)) for s in subgroups]
    event_name = spec.target.format_class()
    sentences = []
    if AlarmKind.REJECTED_ROWS in alarms:
        names = [get_check_label(r.check, labels) for r in results if r.check.invalid_count]
        sentences.append(
            f"{rejected_count:,} of {row_count:,} cases cannot be scored, because the spec "
            f"does not allow their {format_list(names, max_count=3)}."
        )
    if AlarmKind.EVENT_RATE in alarms:
        sentences.append(_describe_event_rate(alarms[AlarmKind.EVENT_RATE], event_name))
    if performance and AlarmKind.AUC in alarms:
        sentences.append(_describe_auc(alarms[AlarmKind.AUC], performance))
    if performance and alarms.keys() & {AlarmKind.EVENT_RATE, AlarmKind.AUC}:
        sentences += describe_net_harm(performance)
    sentences.append(describe_miscalibration(subgroups))
    if row_count < MIN_ROW_COUNT:
        count_text = format_count(row_count, "case")
        sentences.append(f"Too few to tell: {count_text}, and a check needs {MIN_ROW_COUNT}.")
    elif not (has_alarm or is_conclusive or has_tested_features):
        sentences.append(f"Nothing could be tested in {row_count:,} cases.")
    elif not is_conclusive:
        sentences += ["The outcomes could not be tested.", describe_stable_features(row_count)]
    elif not has_alarm:
        sentences.append(f"No drift that matters in {row_count:,} cases.")
    sentences += _describe_drift(results, row_count, labels)
    sentences += _describe_exclusions(exclusions)
    return " ".join(filter(None, sentences))


def describe_stable_features(row_count: int) -> str:
    return f"The features of {row_count:,} cases are distributed about as in training."


def get_check_label(check: ShiftCheck, labels: Mapping[str, str] | None = None) -> str:
    """Return the check's name. `labels` replace the names of columns."""
    return CHECK_LABELS.get(check.kind) or (labels or {}).get(check.column, check.column)


def describe_shift(result: ShiftResult) -> str:
    shift = result.shift
    change = f"{shift.before:.0%} to {shift.after:.0%}"
    missing = "missing or unusable" if result.check.invalid_count else "missing"
    direction = "higher" if shift.after >= 0.5 else "lower"
    if shift.size < MIN_LOCATION_SHIFT:
        direction = f"a little {direction}"
    elif shift.size > 0.2:
        direction = f"much {direction}"
    return {
        "location": f"{direction} than in training",
        "spread": f"values outside the usual middle went from {change}",
        "range": f"{shift.after:.0%} of values are outside the training range",
        "unknown": f"{shift.after:.0%} of values are not outcomes that the spec knows",
        "refused": f"{shift.after:.0%} of cases cannot be scored",
        "level": f"{shift.level} went from {change}",
        "new": f"{shift.after:.0%} of values are new levels, against {shift.before:.0%} expected",
        "special": f"the special value {shift.level} went from {change}",
        "missing": f"{missing} values went from {change}",
        "auc": f"it went from {shift.before:.2f} to {shift.after:.2f}",
        "rate": f"{shift.before:.1%} was predicted and {shift.after:.1%} observed",
    }[shift.aspect]


def describe_net_harm(performance: Performance) -> Iterator[str]:
    """Describe the thresholds at which treating all or none has a higher net benefit."""
    upper_bounds = np.array(performance.net_benefit.high)
    prefers_all = performance.treat_all_benefit > 0
    for policy, benefit, is_best_default in (
        ("everyone", performance.treat_all_benefit, prefers_all),
        ("no one", 0, ~prefers_all),
    ):
        is_worse = is_best_default & (upper_bounds < benefit - _NET_BENEFIT_TOLERANCE)
        thresholds = performance.format_longest_range(is_worse)
        if thresholds:
            yield f"If you act at a risk of {thresholds}, it does worse than acting on {policy}."


def _describe_event_rate(shift: Shift, event_name: str) -> str:
    direction = "low" if shift.after > shift.before else "high"
    return (
        f"Its risks are too {direction}: it predicted “{event_name}” for "
        f"{format_percent(shift.before)} of cases, and {format_percent(shift.after)} were."
    )


def _describe_auc(shift: Shift, performance: Performance) -> str:
    if performance.auc.low > 0.5:
        quality = "worse than it did"
    elif performance.auc.high < 0.5:
        quality = "backwards"
    else:
        quality = "no better than chance"
    return (
        f"It ranks these cases {quality}: its AUC is {shift.after:.2f}, and was {shift.before:.2f}."
    )


def _describe_drift(
    results: Sequence[ShiftResult], row_count: int, labels: Mapping[str, str]
) -> Iterator[str]:
    descriptions = [
        f"{get_check_label(result.check, labels)} ({describe_shift(result)})"
        for result in results
        if result.is_alarm and result.check.kind in _LISTED_KINDS
    ]
    if descriptions:
        yield f"Drift in {row_count:,} cases: {format_list(descriptions, max_count=3)}."


def _describe_exclusions(exclusions: ExclusionCounts) -> Iterator[str]:
    if exclusions.trained_on:
        yield f"It was trained on {exclusions.trained_on:,} of them, which are no test of it."
    if exclusions.unsettled:
        yield f"{_format_outcome_count(exclusions.unsettled)} left out as immature."
    if exclusions.waiting:
        yield f"About {_format_outcome_count(exclusions.waiting)} still to come."


def _format_outcome_count(count: int) -> str:
    return f"{format_count(count, 'outcome')} {'is' if count == 1 else 'are'}"
