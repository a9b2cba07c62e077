"""The verdict on a model's quality. It covers every concern that the overview raises.

It describes the validation and gives no order, so it holds whatever the version's status becomes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from statistics import mean, median

from logitflow.evaluation.forward import ForwardValidation
from logitflow.evaluation.segments import Segment
from logitflow.evaluation.summary import Evaluation
from logitflow.gate.checks.performance import beats_base_rate
from logitflow.gate.review import Review
from logitflow.report.calibration_verdict import CalibrationStatus, assess_calibration
from logitflow.report.labels import ColumnLabels
from logitflow.report.leakage import (
    LIKELY_LEAK_ODDS_RATIO,
    find_informative_missingness,
    find_leaking_features,
)
from logitflow.report.number_formats import format_estimate
from logitflow.stats.binary import logit
from logitflow.text import format_list

_MIN_AUC_DROP = 0.05
_MIN_PERIOD_ODDS_RATIO = 1.3  # between a period's observed and expected event rates


class AdviceId(Enum):
    """The concerns, in order of priority. Those before SLIGHTLY_MISCALIBRATED are warnings."""

    NO_BETTER_THAN_BASE_RATE = auto()
    UNINFORMATIVE_PROBABILITIES = auto()
    LEAKING_FEATURE = auto()
    LEAKING_MISSINGNESS = auto()
    AUC_DROP = auto()
    NO_DISCRIMINATION = auto()
    UNSTABLE_EVENT_RATE = auto()
    MISCALIBRATED = auto()
    SLIGHTLY_MISCALIBRATED = auto()
    FEW_EVENTS_PER_PERIOD = auto()
    UNCERTAIN_NEXT_PERIOD = auto()
    SMALL_SAMPLE = auto()
    UNCONFIRMED_CALIBRATION = auto()
    NO_CONCERN = auto()


@dataclass(frozen=True)
class Advice:
    id: AdviceId
    feature_names: Sequence[str] = ()  # of a suspected leak

    @property
    def is_warning(self) -> bool:
        """True unless the version can support decisions, with or without care."""
        return self.id.value < AdviceId.SLIGHTLY_MISCALIBRATED.value


_USE = "Validation supports decisions on cases like these{exception}"
_USE_WITH_CARE = _USE + ", with care: "
_RANK_ONLY = "Validation supports only ranking cases{exception}: "
_BASE_RATE = "not clearly better than giving every case the base rate."
_MESSAGES = {
    AdviceId.NO_BETTER_THAN_BASE_RATE: f"It failed validation: it is {_BASE_RATE}",
    AdviceId.UNINFORMATIVE_PROBABILITIES: (
        f"It failed validation: its probabilities are {_BASE_RATE}"
    ),
    AdviceId.LEAKING_FEATURE: (
        "It may have a leak, which would inflate every metric here: some values of {features} "
        "predict the outcome almost perfectly. Check that they are known before it."
    ),
    AdviceId.LEAKING_MISSINGNESS: (
        "It may have a leak: a missing value of {features} alone predicts the outcome strongly. "
        "Check why those values are missing."
    ),
    AdviceId.AUC_DROP: (
        "Its AUC fell to {period_auc} in the latest period ({period}). Find out what has changed."
    ),
    AdviceId.NO_DISCRIMINATION: (
        "It failed validation: it does not clearly rank cases better than chance."
    ),
    AdviceId.UNSTABLE_EVENT_RATE: (
        _RANK_ONLY + "the event rate moves faster than a model retrained each {unit} can follow."
    ),
    AdviceId.MISCALIBRATED: _RANK_ONLY + "its probabilities are miscalibrated.{remedy}",
    AdviceId.SLIGHTLY_MISCALIBRATED: _USE_WITH_CARE + "it is slightly miscalibrated.",
    AdviceId.FEW_EVENTS_PER_PERIOD: (
        _USE_WITH_CARE + "one {unit} has too few events to show how well it ranks."
    ),
    AdviceId.UNCERTAIN_NEXT_PERIOD: (
        _USE_WITH_CARE + "in the next {unit} it may do no better than chance."
    ),
    AdviceId.SMALL_SAMPLE: (
        _USE_WITH_CARE + "it rests on {row_count:,} cases, where a model of this size needs about "
        "{required_row_count:,}."
    ),
    AdviceId.UNCONFIRMED_CALIBRATION: _USE_WITH_CARE + "its calibration is not confirmed.",
    AdviceId.NO_CONCERN: _USE + ". It has not been tested on cases from another {untested}.",
}


def choose_advice(evaluation: Evaluation, review: Review) -> Advice:
    """Return the concern of highest priority that applies."""
    if not beats_base_rate(review.context):
        if review.context.auc.low > 0.5:
            return Advice(AdviceId.UNINFORMATIVE_PROBABILITIES)
        return Advice(AdviceId.NO_BETTER_THAN_BASE_RATE)
    if names := find_leaking_features(evaluation):
        return Advice(AdviceId.LEAKING_FEATURE, names)
    if names := find_informative_missingness(evaluation, LIKELY_LEAK_ODDS_RATIO):
        return Advice(AdviceId.LEAKING_MISSINGNESS, names)
    return Advice(_find_performance_concern(evaluation))


def format_advice(advice: Advice, evaluation: Evaluation) -> str:
    spec, forward = evaluation.model.spec, evaluation.forward
    is_linear = not spec.is_additive or spec.shape == "linear"
    has_failing_subgroup = any(
        level.miscalibration for subgroup in evaluation.subgroups for level in subgroup.levels
    )
    fields: dict[str, object] = {
        "features": format_list(ColumnLabels(spec).get_all(advice.feature_names)),
        "exception": ", but not yet for the subgroups named below" if has_failing_subgroup else "",
        "remedy": " The default settings, which fit curves, may correct that." if is_linear else "",
        "untested": "place" if forward else "place or time",
        "row_count": evaluation.data.row_accounting.row_count,
        "required_row_count": evaluation.sample_size.required_row_count,
    }
    if forward:
        latest = forward.periods[-1]
        fields["unit"], fields["period"] = forward.unit, latest.name
        fields["period_auc"] = latest.auc and format_estimate(latest.auc)
    return _MESSAGES[advice.id].format_map(fields)


def _find_performance_concern(evaluation: Evaluation) -> AdviceId:
    forward = evaluation.forward
    calibration = assess_calibration(evaluation.headline).kind
    if forward and _has_auc_dropped(forward):
        return AdviceId.AUC_DROP
    if calibration is CalibrationStatus.NO_SKILL:
        return AdviceId.NO_DISCRIMINATION
    if forward and mean(map(_is_event_rate_mispredicted, forward.periods)) >= 0.5:
        return AdviceId.UNSTABLE_EVENT_RATE
    if calibration is CalibrationStatus.MISCALIBRATED:
        return AdviceId.MISCALIBRATED
    if calibration is CalibrationStatus.SLIGHTLY_MISCALIBRATED:
        return AdviceId.SLIGHTLY_MISCALIBRATED
    if forward and forward.auc.low <= 0.5:
        sampling_margin = median(p.auc.value - p.auc.low for p in forward.periods if p.auc)
        if sampling_margin > 0.8 * (forward.auc.value - forward.auc.low):
            return AdviceId.FEW_EVENTS_PER_PERIOD
        return AdviceId.UNCERTAIN_NEXT_PERIOD
    if (evaluation.sample_size.required_row_count or 0) > evaluation.data.row_accounting.row_count:
        return AdviceId.SMALL_SAMPLE
    if calibration is CalibrationStatus.UNCONFIRMED:
        return AdviceId.UNCONFIRMED_CALIBRATION
    return AdviceId.NO_CONCERN


def _has_auc_dropped(forward: ForwardValidation) -> bool:
    *earlier_aucs, latest_auc = (period.auc for period in forward.periods if period.auc)
    return latest_auc.high < median(auc.value for auc in earlier_aucs) - _MIN_AUC_DROP


def _is_event_rate_mispredicted(period: Segment) -> bool:
    logit_error = abs(logit(period.observed_rate.value) - logit(period.expected_rate))
    is_significant = period.observed_rate.excludes(period.expected_rate)
    return bool(is_significant and logit_error > math.log(_MIN_PERIOD_ODDS_RATIO))
