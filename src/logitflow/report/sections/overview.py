"""The first screen: the verdict, the main metrics and plots, and a summary."""

import numpy as np

from logitflow.data.row_accounting import is_imbalanced
from logitflow.data.training_data import TrainingData
from logitflow.evaluation.cross_validation import ADDITIVE, NEWTON
from logitflow.evaluation.differences import estimate_difference
from logitflow.evaluation.forward import ForwardValidation
from logitflow.evaluation.subgroups import describe_miscalibration
from logitflow.evaluation.summary import BASELINE, Evaluation
from logitflow.gate.waiting import WaitCause
from logitflow.model.terms import NOT_MEASURED, PiecewiseLinearTerm
from logitflow.report.advice import format_advice
from logitflow.report.calibration_verdict import describe_calibration
from logitflow.report.challenger import describe_challenger
from logitflow.report.context import ReportContext
from logitflow.report.current_status import SLOT_END, SLOT_START
from logitflow.report.document import Section
from logitflow.report.escaping import Markup
from logitflow.report.number_formats import format_fixed
from logitflow.report.sections.importance import plot_top_importance
from logitflow.report.sections.performance import plot_performance_calibration
from logitflow.report.sections.subgroups import label_subgroups
from logitflow.report.sections.validation import MIN_TIME_OFFSET
from logitflow.report.tiles import build_performance_tiles, render_tiles
from logitflow.text import format_count, format_list, format_percent

_WAIT_CAUSES = {
    None: "",
    WaitCause.PIN: "for a manual promotion, because the live version was pinned",
    WaitCause.APPROVAL: "for approval",
}


def build_section(context: ReportContext) -> Section:
    evaluation = context.evaluation
    model, forward = evaluation.model, evaluation.forward
    performance = context.performance
    baseline_loss = evaluation.metrics[BASELINE].log_loss.mean
    tiles = build_performance_tiles(
        performance,
        performance.get_event_rate(model.spec),
        forward.baseline_log_loss if forward else baseline_loss,
    )
    subgroups = label_subgroups(model.spec, evaluation.subgroups)
    return context.render_section(
        "overview.md",
        {
            "calibration": plot_performance_calibration(model.spec, performance),
            "importance": plot_top_importance(model, context.labels),
        },
        slot_start=Markup(SLOT_START),
        slot_end=Markup(SLOT_END),
        tiles=render_tiles(tiles),
        advice=format_advice(context.advice, evaluation),
        wait_cause=_WAIT_CAUSES[context.review.wait_cause],
        top_features=[name for name in model.importance if name in model.used_feature_names][:3],
        time_span=_describe_time_span(evaluation.data),
        performance=(
            _describe_forward_validation(evaluation, forward)
            if forward
            else _describe_cross_validation(evaluation)
        ),
        miscalibrated_subgroups=describe_miscalibration(subgroups),
        model_choice=_describe_model_choice(evaluation),
        challenger=describe_challenger(evaluation.challenger) if evaluation.challenger else "",
    )


def _describe_time_span(data: TrainingData) -> str:
    timeline = data.timeline
    if not timeline or timeline.scale == "row":
        return ""
    start = timeline.format_time(np.nanmin(timeline.times))
    end = timeline.format_time(np.nanmax(timeline.times))
    return f"from {start} to {end}{' and after' if data.row_accounting.clipped_times else ''}"


def _describe_forward_validation(evaluation: Evaluation, forward: ForwardValidation) -> str:
    performance, auc, ratio = forward.performance, forward.auc, forward.observed_over_expected
    text = (
        f"It was trained on the past and tested on each of the latest {len(forward.periods)} "
        f"periods ({performance.row_count:,} cases)."
    )
    shuffled_auc = evaluation.performance.auc.value
    if shuffled_auc >= performance.auc.high + 0.01:
        text += f" Shuffled splits overestimate it, with an AUC of {format_fixed(shuffled_auc, 2)}."
    period_size = round(float(np.median([period.row_count for period in forward.periods])))
    return (
        f"{text} {describe_calibration(performance)} In the next {forward.unit}, with about "
        f"{period_size:,} cases, expect an AUC of {format_fixed(auc.low, 2)} to "
        f"{format_fixed(auc.high, 2)}, and {format_fixed(ratio.low, 2)} to "
        f"{format_fixed(ratio.high, 2)} times as many events as it predicts."
    )


def _describe_cross_validation(evaluation: Evaluation) -> str:
    performance, event_rate = evaluation.performance, evaluation.data.event_rate
    calibration = describe_calibration(performance)
    if is_imbalanced(event_rate):  # the error rate says little about a rare class
        return calibration
    error = evaluation.metrics[evaluation.served_method].error
    baseline_error = evaluation.metrics[BASELINE].error
    majority_class = evaluation.data.spec.target.format_class(event_rate > 0.5)
    is_significant = estimate_difference(error, baseline_error, evaluation.plan).excludes(0)
    return (
        f"On held-out cases, it is wrong {format_percent(error.mean)} of the time, against "
        f"{format_percent(baseline_error.mean)} for always answering “{majority_class}”"
        f"{'' if is_significant else ' (a difference within the noise)'}. {calibration}"
    )


def _describe_model_choice(evaluation: Evaluation) -> str:
    if evaluation.is_additive:
        return _describe_additive_gain(evaluation)
    if ADDITIVE not in evaluation.metrics:
        return ""
    loss, additive_loss = (evaluation.metrics[name].log_loss.mean for name in (NEWTON, ADDITIVE))
    return (
        "It is a linear logistic regression, because that clearly beat the additive model on the "
        f"same splits (log loss {format_fixed(loss)} against {format_fixed(additive_loss)})."
    )


def _describe_additive_gain(evaluation: Evaluation) -> str:
    """Compare the served model's log loss with that of linear logistic regression."""
    model = evaluation.model
    pair_count = len(model.importance) - len(model.profiles)
    is_present = {
        "curves": any(
            isinstance(term, PiecewiseLinearTerm) and term.coefficient_count > 1
            for term in model.design.terms
        ),
        "missing-value effects": any(e.level == NOT_MEASURED for e in evaluation.effects.terms),
        format_count(pair_count, "pair"): pair_count > 0,
        "boosted trees": model.trees is not None,
        "time effect": abs(model.time_offset or 0) > MIN_TIME_OFFSET,
    }
    components = format_list(name for name in is_present if is_present[name])
    if not components and model.spec.shape == "linear":
        return "Its spec restricts it to linear terms."
    if not components:
        return "It has no curve or pair: they gained nothing over the linear model."
    loss = evaluation.metrics[evaluation.served_method].log_loss
    linear_loss = evaluation.metrics[NEWTON].log_loss
    difference = estimate_difference(loss, linear_loss, evaluation.plan)
    if difference.high < 0:
        gain = f"{format_percent(-difference.value / linear_loss.mean)} over the linear model"
    elif difference.low > 0:
        gain = "nothing: the linear model did better, but does not satisfy the spec"
    else:
        gain = "nothing beyond the noise over the linear model"
    return (
        f"It is a generalized additive model. "
        f"{'On shuffled splits, its' if evaluation.forward else 'Its'} "
        f"{components} gained {gain} (log loss {format_fixed(loss.mean)} against "
        f"{format_fixed(linear_loss.mean)})."
    )
