"""What drives the model: importance, partial effects, odds ratios and the decision boundary."""

from dataclasses import replace

import numpy as np

from logitflow.data.row_accounting import is_imbalanced
from logitflow.data.training_data import TrainingData
from logitflow.evaluation.summary import Evaluation
from logitflow.report.context import ReportContext
from logitflow.report.decision_boundary import compute_decision_boundary
from logitflow.report.document import Section
from logitflow.report.labels import ColumnLabels
from logitflow.report.leakage import POSSIBLE_LEAK_ODDS_RATIO, find_informative_missingness
from logitflow.report.partial_effects import compute_feature_effects, compute_pair_effects
from logitflow.report.plots import effects as plots
from logitflow.report.plots.figure import MAX_PLOT_ROW_COUNT, Figure, paginate
from logitflow.report.sections.importance import plot_extended_importance
from logitflow.schemas.limits import MAX_PAIR_COUNT

_MAX_CURVE_COUNT = 96
_VISIBLE_CURVE_COUNT = 12
_CURVES_PER_SCALE = 3  # a row of the page
_ODDS_RATIOS_PER_PLOT = 13


def build_section(context: ReportContext) -> Section:
    evaluation, model = context.evaluation, context.evaluation.model
    labels = context.labels
    charts = _build_curve_charts(evaluation, labels) | _build_pair_charts(evaluation, labels)
    charts |= _build_odds_ratio_charts(evaluation, labels)
    if importance_chart := plot_extended_importance(model, labels):
        charts["importance-extended"] = importance_chart
    boundary = compute_decision_boundary(model, evaluation.data)
    if boundary:
        charts["boundary"] = _build_boundary_chart(boundary, evaluation.data, labels)
    return context.render_section(
        "effects.md",
        charts,
        boundary=boundary,
        constrained_names={
            direction: [
                n for n in model.used_feature_names if model.spec.columns[n].monotonic == direction
            ]
            for direction in ("increasing", "decreasing")
        },
        unidentified_labels=[f"{labels[n]} {level}".strip() for n, level in model.unidentified],
        possible_leaks=find_informative_missingness(evaluation, POSSIBLE_LEAK_ODDS_RATIO),
        max_row_count=MAX_PLOT_ROW_COUNT,
        visible_curve_count=_VISIBLE_CURVE_COUNT,
        max_curve_count=_MAX_CURVE_COUNT,
    )


def _build_curve_charts(evaluation: Evaluation, labels: ColumnLabels) -> dict[str, Figure]:
    effects = compute_feature_effects(evaluation.model, evaluation.data, _MAX_CURVE_COUNT)
    charts = {}
    for index, (name, [effect]) in enumerate(paginate("curves", effects, 1)):
        # One scale for all would let the strongest feature flatten the others.
        start = index - index % _CURVES_PER_SCALE
        logit_limit = 1.05 * plots.compute_logit_limit(effects[start : start + _CURVES_PER_SCALE])
        effect = replace(effect, name=labels.format_with_unit(effect.name))
        charts[name] = plots.plot_feature_effect(effect, logit_limit)
    return charts


def _build_pair_charts(evaluation: Evaluation, labels: ColumnLabels) -> dict[str, Figure]:
    pairs = compute_pair_effects(evaluation.model, evaluation.data, MAX_PAIR_COUNT)
    max_logits = [np.nanmax(np.abs(pair.logits), initial=0.2) for pair in pairs]
    logit_limit = min(max(max_logits, default=0), 3)
    charts = {}
    for name, [pair] in paginate("pairs", pairs, 1):
        x_name, y_name = map(labels.format_with_unit, (pair.x_name, pair.y_name))
        pair = replace(pair, x_name=x_name, y_name=y_name)
        if isinstance(pair, plots.PairCells):
            charts[name] = plots.plot_pair_cells(pair)
        else:
            charts[name] = plots.plot_pair_effect(pair, logit_limit)
    return charts


def _build_odds_ratio_charts(evaluation: Evaluation, labels: ColumnLabels) -> dict[str, Figure]:
    effects = evaluation.effects.terms[:MAX_PLOT_ROW_COUNT]
    event = evaluation.model.spec.target.format_class()
    intervals = np.clip([(e.odds_ratio, e.low, e.high) for e in effects], 1e-6, 1e6)
    limits = intervals.min(initial=1), intervals.max(initial=1)
    charts = {}
    for name, indices in paginate("odds-ratios", range(len(effects)), _ODDS_RATIOS_PER_PLOT):
        row_labels = []
        for index in indices:  # only a feature's first row in the plot names it
            effect = effects[index]
            is_repeated = index > indices[0] and effects[index - 1].column == effect.column
            row_labels.append(f"{'' if is_repeated else labels[effect.column]}\n{effect.contrast}")
        charts[name] = plots.plot_odds_ratios(row_labels, intervals[indices], limits, event)
    return charts


def _build_boundary_chart(
    boundary: plots.DecisionBoundary, data: TrainingData, labels: ColumnLabels
) -> Figure:
    spec = data.spec
    probabilities = {0.5, *spec.bands}
    if is_imbalanced(data.event_rate):
        probabilities.add(data.event_rate)
    contours = [p for p in sorted(probabilities) if 0 < p < 1 and boundary.has_contour(p)]
    axis_titles = list(map(labels.format_with_unit, boundary.feature_names))
    return plots.plot_decision_boundary(boundary, axis_titles, contours, spec.target.format_class())
