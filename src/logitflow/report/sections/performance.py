"""Discrimination, calibration and net benefit, for both the training and the drift report."""

from collections.abc import Sequence

import numpy as np

from logitflow.evaluation.performance import Performance
from logitflow.evaluation.ranking import compute_gini
from logitflow.evaluation.segments import Segment
from logitflow.monitoring.messages import describe_net_harm
from logitflow.report.document import Section, render_template
from logitflow.report.plots import performance as plots
from logitflow.report.plots.figure import Figure
from logitflow.report.plots.segments import plot_auc_by_time, plot_rates_by_time, stack_intervals
from logitflow.schemas.spec import Spec
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import FloatArray

_DEFAULT_POLICIES = "acting on everyone and acting on no one"


def render_performance(spec: Spec, performance: Performance, with_calibration: bool) -> Section:
    assert performance.ranking and performance.precision_recall
    event, event_rate = spec.target.format_class(), performance.get_event_rate(spec)
    adverse_class = spec.target.format_class(spec.target.adverse == "event")
    charts = {
        "roc": plots.plot_roc(performance.roc),
        "precision-recall": plots.plot_precision_recall(
            performance.precision_recall, event_rate, event
        ),
        "lift": plots.plot_lift(performance.ranking.lifts, event),
        "decision": plots.plot_decision_curve(performance, adverse_class),
    }
    if with_calibration:
        charts["calibration"] = plot_performance_calibration(spec, performance)
    markdown = render_template(
        "logitflow.report.sections",
        "performance.md",
        spec=spec,
        performance=performance,
        gini=compute_gini(performance.auc),
        charts=charts,
        net_benefit=_describe_net_benefit(performance, adverse_class),
    )
    return Section(markdown, charts)


def plot_performance_calibration(spec: Spec, performance: Performance) -> Figure:
    assert performance.smooth_calibration
    return plots.plot_calibration(
        performance.smooth_calibration, performance.calibration, spec.target.format_class()
    )


def build_time_charts(
    name: str,
    labels: Sequence[str],
    segments: Sequence[Segment | None],
    expected_rates: FloatArray,
    model: ServedModel,
) -> dict[str, Figure]:
    """Chart the AUC and the event rate by period or batch. An unlabeled one has no segment."""
    aucs = stack_intervals(segment.auc if segment else None for segment in segments)
    rates = stack_intervals(segment.observed_rate if segment else None for segment in segments)
    event = model.spec.target.format_class()
    return {
        name: plot_auc_by_time(labels, aucs, model.auc, "this version's validation"),
        f"{name}-rates": plot_rates_by_time(labels, rates, expected_rates, event),
    }


def _describe_net_benefit(performance: Performance, adverse_class: str) -> str:
    """Name the thresholds at which the model beats acting on everyone and acting on no one."""
    default_benefit = np.maximum(performance.treat_all_benefit, 0)
    is_better = np.array(performance.net_benefit.low) > default_benefit + 1e-12
    sentences = list(describe_net_harm(performance))
    if thresholds := performance.format_longest_range(is_better):
        sentences.append(
            f"Acting at a probability of “{adverse_class}” of {thresholds} clearly beats "
            f"{_DEFAULT_POLICIES}."
        )
    return " ".join(sentences) or f"At no threshold does it clearly beat {_DEFAULT_POLICIES}."
