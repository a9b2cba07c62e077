"""Forward validation, held-out performance and sample size."""

import numpy as np

from logitflow.evaluation.summary import Evaluation
from logitflow.report.context import ReportContext
from logitflow.report.document import Section
from logitflow.report.number_formats import format_fixed
from logitflow.report.sections.performance import build_time_charts, render_performance
from logitflow.stats.binary import logit, sigmoid
from logitflow.text import format_percent

MIN_TIME_OFFSET = 0.05  # in logits; a smaller time effect is not reported


def build_section(context: ReportContext) -> Section:
    evaluation, model = context.evaluation, context.evaluation.model
    performance_section = render_performance(
        model.spec, context.performance, with_calibration=False
    )
    charts = dict(performance_section.charts)
    if evaluation.forward:
        periods = evaluation.forward.periods
        labels = [period.name for period in periods]
        expected_rates = np.array([period.expected_rate for period in periods])
        charts |= build_time_charts("forward", labels, periods, expected_rates, model)
    return context.render_section(
        "validation.md",
        charts,
        row_count=evaluation.data.row_accounting.row_count,
        performance_section=performance_section,
        time_effect=_describe_time_effect(evaluation),
    )


def _describe_time_effect(evaluation: Evaluation) -> str:
    time_offset, event_rate = evaluation.model.time_offset, evaluation.event_rate
    if time_offset is None:
        return "Its cases span too little time for the model to follow the event rate."
    choice = evaluation.forward.time_choice if evaluation.forward else None
    if choice is None:
        return _describe_time_offset(time_offset, event_rate)
    losses = (
        f"On these periods, the log loss is {format_fixed(choice.log_loss_with_effect)} with the "
        f"whole time effect, and {format_fixed(choice.log_loss_without_effect)} without it"
    )
    if not choice.fraction:
        text = f"{losses}, so this version does not follow the event rate."
    else:
        usage = "all" if choice.fraction == 1 else format_percent(choice.fraction)
        text = _describe_time_offset(time_offset, event_rate)
        text += f" {losses}. This version uses {usage} of it."
    if min(choice.period_fractions) < 1 or choice.fraction < 1:
        text += " Each period's predictions use the fraction that the earlier periods favored."
    return text


def _describe_time_offset(time_offset: float, event_rate: float) -> str:
    average = format_percent(event_rate)
    current = format_percent(float(sigmoid(logit(event_rate) + time_offset)))
    if abs(time_offset) < MIN_TIME_OFFSET or average == current:
        return "The model follows the event rate, which is now close to its average."
    return (
        f"The model follows the event rate: feature values that meant a risk of {average} on "
        f"average over the training data now mean {current}."
    )
