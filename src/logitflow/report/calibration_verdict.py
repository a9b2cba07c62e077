"""Deciding whether a model's probabilities are calibrated, and describing the verdict."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from logitflow.evaluation.metrics import Interval
from logitflow.evaluation.performance import Performance
from logitflow.report.number_formats import format_estimate
from logitflow.text import format_list, format_percent

# The smooth curve's error counts if it reaches all three limits.
_MIN_ODDS_RATIO = 1.2
_MIN_RELATIVE_ERROR = 0.1  # as a fraction of the minority class's rate
_MIN_AFFECTED_ROW_FRACTION = 0.05
_TAIL_ROW_FRACTION = 0.02  # the curve's ends rest on too few rows to be quoted
_MIN_DEVIATION, _MAX_SLIGHT_DEVIATION = 0.1, 0.25  # of the slope or the intercept
_BONFERRONI_FACTOR = 2.39 / 1.96  # widens a 95% interval for three tests


class CalibrationStatus(StrEnum):
    NO_SKILL = "no skill"
    MISCALIBRATED = "off"
    SLIGHTLY_MISCALIBRATED = "a little off"
    UNCONFIRMED = "unconfirmed"
    CALIBRATED = "matches"


class Bias(StrEnum):
    TOO_EXTREME = "too extreme"
    TOO_CAUTIOUS = "too cautious"
    TOO_LOW = "too low"
    TOO_HIGH = "too high"


@dataclass(frozen=True)
class CalibrationVerdict:
    kind: CalibrationStatus
    biases: tuple[Bias, ...] = ()
    worst_point: tuple[float, float] | None = None  # predicted probability, observed rate


def assess_calibration(performance: Performance) -> CalibrationVerdict:
    """Test the slope and intercept, which detect a uniform error soonest, and the smooth curve."""
    if performance.auc.low <= 0.5:
        return CalibrationVerdict(CalibrationStatus.NO_SKILL)
    slope, intercept = performance.slope, performance.intercept
    biases = []
    if _deviates_from(slope, 1):
        biases.append(Bias.TOO_EXTREME if slope.value < 1 else Bias.TOO_CAUTIOUS)
    if _deviates_from(intercept, 0):
        biases.append(Bias.TOO_LOW if intercept.value > 0 else Bias.TOO_HIGH)
    worst_point = _find_worst_point(performance)
    if worst_point:
        predicted, observed = worst_point
        contradicted_bias = Bias.TOO_LOW if observed < predicted else Bias.TOO_HIGH
        biases = [bias for bias in biases if bias is not contradicted_bias]
        status = CalibrationStatus.MISCALIBRATED
    elif biases and max(abs(slope.value - 1), abs(intercept.value)) > _MAX_SLIGHT_DEVIATION:
        status = CalibrationStatus.MISCALIBRATED
    elif biases:
        status = CalibrationStatus.SLIGHTLY_MISCALIBRATED
    elif slope.low < 0.6 or slope.high > 1.6:
        status = CalibrationStatus.UNCONFIRMED
    else:
        status = CalibrationStatus.CALIBRATED
    return CalibrationVerdict(status, tuple(biases), worst_point)


def describe_calibration(performance: Performance) -> str:
    verdict = assess_calibration(performance)
    match verdict.kind:
        case CalibrationStatus.NO_SKILL if performance.auc.high < 0.5:
            return "It ranks the cases backwards: a higher probability has meant fewer events."
        case CalibrationStatus.NO_SKILL:
            return "Its probabilities say little or nothing beyond the base rate."
        case CalibrationStatus.UNCONFIRMED:
            return "These cases are too few to confirm its calibration."
        case CalibrationStatus.CALIBRATED:
            return "It is well calibrated: its probabilities match the observed event rates."
    if verdict.worst_point:
        predicted, observed = map(format_percent, verdict.worst_point)
        evidence = f"where it predicts {predicted}, about {observed} was observed"
    else:
        slope, intercept = map(format_estimate, (performance.slope, performance.intercept))
        evidence = f"calibration slope {slope}, intercept {intercept}"
    degree = "slightly " if verdict.kind is CalibrationStatus.SLIGHTLY_MISCALIBRATED else ""
    biases = format_list(verdict.biases) or "miscalibrated"
    return f"Its probabilities are {degree}{biases}: {evidence}."


def _deviates_from(interval: Interval, ideal: float) -> bool:
    margin = abs(interval.value - (interval.low if interval.value > ideal else interval.high))
    return abs(interval.value - ideal) > max(_BONFERRONI_FACTOR * margin, _MIN_DEVIATION)


def _find_worst_point(performance: Performance) -> tuple[float, float] | None:
    """Return the smooth curve's largest error, if enough rows have a significant, large one."""
    curve = performance.smooth_calibration
    assert curve
    predicted, observed, row_fractions = np.array([curve.x, curve.y, curve.row_fractions])
    minority_rate = min(performance.adverse_rate, 1 - performance.adverse_rate)
    errors = np.abs(observed - predicted)
    cross_products = np.array([observed * (1 - predicted), predicted * (1 - observed)])
    is_miscalibrated = (predicted < curve.low) | (predicted > curve.high)
    is_miscalibrated &= cross_products.max(0) > _MIN_ODDS_RATIO * cross_products.min(0)
    is_miscalibrated &= errors > _MIN_RELATIVE_ERROR * minority_rate
    if row_fractions[is_miscalibrated].sum() < _MIN_AFFECTED_ROW_FRACTION:
        return None
    tail_fractions = np.minimum(row_fractions.cumsum(), row_fractions[::-1].cumsum()[::-1])
    index = np.argmax(errors * (is_miscalibrated & (tail_fractions > _TAIL_ROW_FRACTION)))
    return predicted[index], observed[index]
