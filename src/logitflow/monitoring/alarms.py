"""Deciding which of a batch's shifts are significant and large enough for an alarm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from logitflow.evaluation.shifts import Shift

FALSE_ALARM_RATE = 0.05  # family-wise, for the whole batch
MAX_COUNTED_BATCH_COUNT = 30  # in `compute_scheduled_rate`
MIN_ROW_COUNT = 20
MIN_RATE_CHANGE = 0.2  # as a fraction of the minority class's rate
MIN_LOCATION_SHIFT = 0.07  # a quarter of a standard deviation


class AlarmKind(Enum):
    FEATURE_DRIFT = auto()
    PREDICTION_DRIFT = auto()
    REJECTED_ROWS = auto()
    UNKNOWN_LABELS = auto()
    EVENT_RATE = auto()
    AUC = auto()


@dataclass(frozen=True)
class ShiftCheck:
    """The tests of one column, or of the predictions or labels."""

    kind: AlarmKind
    shifts: list[Shift]
    column: str = ""  # for FEATURE_DRIFT and UNKNOWN_LABELS
    invalid_count: int = 0
    influence: float = math.nan  # the mean absolute change in probability that the drift causes
    psi: float = math.nan


@dataclass(frozen=True)
class ShiftResult:
    check: ShiftCheck
    shift: Shift  # the most significant one, preferring those that raise an alarm
    p_value: float  # Bonferroni-adjusted
    is_alarm: bool


def compute_scheduled_rate(earlier_batch_count: int) -> float:
    """Return the false alarm rate of a scheduled batch, by alpha spending over the past year's.

    The rates of 365 batches sum to under 4%, and the first few get half of that.
    """
    number = earlier_batch_count + 1
    return 5e-5 + (0.02 / (number * (number + 1)) if number <= MAX_COUNTED_BATCH_COUNT else 0)


def evaluate_alarms(
    checks: Sequence[ShiftCheck], row_count: int, false_alarm_rate: float
) -> list[ShiftResult]:
    """Return each check's result, ordered by alarm, then invalid count, then influence."""

    def get_priority(result: ShiftResult) -> tuple[bool, int, float]:
        influence = -math.inf if math.isnan(result.check.influence) else result.check.influence
        return result.is_alarm, result.check.invalid_count, influence

    results = [_evaluate_check(check, len(checks), row_count, false_alarm_rate) for check in checks]
    return sorted(results, key=get_priority, reverse=True)


def _evaluate_check(
    check: ShiftCheck, check_count: int, row_count: int, false_alarm_rate: float
) -> ShiftResult:
    """Apply the Bonferroni correction over the batch's tests, then the minimum effect size."""
    test_count = check_count * len(check.shifts)

    def is_alarm(shift: Shift) -> bool:
        is_significant = shift.p_value * test_count < false_alarm_rate
        return is_significant and row_count >= MIN_ROW_COUNT and shift.size >= _get_min_size(shift)

    shift = min(check.shifts, key=lambda shift: (not is_alarm(shift), shift.p_value, -shift.size))
    return ShiftResult(check, shift, min(1.0, shift.p_value * test_count), bool(is_alarm(shift)))


def _get_min_size(shift: Shift) -> float:
    minority_fraction = min(shift.before, 1 - shift.before)
    match shift.aspect:
        case "location":
            return MIN_LOCATION_SHIFT
        case "auc" | "range" | "unknown" | "refused":
            return 0.05
        case "rate":
            return MIN_RATE_CHANGE * minority_fraction
        case "missing" if shift.after < shift.before:
            return 0.2  # fewer missing values are harmless, unless the encoding has changed
        case _:
            return float(np.clip(minority_fraction, 0.05, 0.1))
