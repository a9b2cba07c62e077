"""Performance by subgroup, for both the training and the drift report."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from logitflow.evaluation.subgroups import Subgroup, describe_miscalibration
from logitflow.report.document import Section, render_template
from logitflow.report.labels import ColumnLabels
from logitflow.report.plots import segments as plots
from logitflow.report.plots.figure import Figure, paginate
from logitflow.schemas.spec import Spec
lazy from logitflow.report.context import ReportContext  # a monitor run does not import the gate

_MAX_PLOTTED_LEVEL_COUNT = 120
_LEVELS_PER_PLOT = 40


def build_section(context: ReportContext) -> Section | None:
    return render_subgroups(context.evaluation.model.spec, context.evaluation.subgroups)


def render_subgroups(spec: Spec, subgroups: Sequence[Subgroup]) -> Section | None:
    if not subgroups:
        return None
    subgroups = label_subgroups(spec, subgroups)
    charts = _build_charts(subgroups)
    markdown = render_template(
        "logitflow.report.sections",
        "subgroups.md",
        spec=spec,
        subgroups=subgroups,
        charts=charts,
        miscalibrated_subgroups=describe_miscalibration(subgroups),
    )
    return Section(markdown, charts)


def label_subgroups(spec: Spec, subgroups: Sequence[Subgroup]) -> list[Subgroup]:
    """Replace each column's name with its label."""
    labels = ColumnLabels(spec)
    return [replace(subgroup, column=labels[subgroup.column]) for subgroup in subgroups]


def _build_charts(subgroups: Sequence[Subgroup]) -> dict[str, Figure]:
    rows = [(subgroup.column, level) for subgroup in subgroups for level in subgroup.levels]
    charts: dict[str, Figure] = {}
    for name, page in paginate("subgroups", rows[:_MAX_PLOTTED_LEVEL_COUNT], _LEVELS_PER_PLOT):
        levels = [level for _, level in page]
        labels = [f"{column}: {level.name}\n{level.miscalibration or ''}" for column, level in page]
        aucs = plots.stack_intervals(level.auc for level in levels)
        rates = plots.stack_intervals(level.observed_rate for level in levels)
        expected_rates = np.array([level.expected_rate for level in levels])
        recalls = plots.stack_intervals(level.recall for level in levels)
        charts[name] = plots.plot_auc_by_subgroup(labels, aucs)
        charts[f"{name}-rates"] = plots.plot_rates_by_subgroup(labels, rates, expected_rates)
        charts[f"{name}-caught"] = plots.plot_recall_by_subgroup(labels, recalls)
    return charts
