"""A feature's main effect as a panel: for one case on a model, or for two models together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from logitflow.app.charts import Axis, Chart, Point, Series, build_axis, format_compact
from logitflow.report.labels import ColumnLabels
from logitflow.report.partial_effects import compute_feature_effect, rank_features
from logitflow.report.plots.effects import MISSING_LABEL, AxisScale, FeatureEffect
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.binary import Z_95
from logitflow.text import format_number

_MAX_COMPARED_FEATURE_COUNT = 12
_MIN_LOGIT_LIMIT, _MAX_LOGIT_LIMIT = 0.8, 8
_TICK_ODDS_RATIOS = (1000, 100, 20, 10, 5, 3, 2)
_TONES = "secondary", "primary"  # of the old and the new version


@dataclass(frozen=True)
class EffectRow:
    """A level, a special value or the missing value. A point's `y` is its logit."""

    label: str
    points: list[Point]
    is_case: bool = False


@dataclass(frozen=True)
class EffectPanel:
    title: str
    subtitle: str
    chart: Chart | None  # of a numeric feature
    rows: list[EffectRow]

    @property
    def row_axis(self) -> Axis:
        largest = max(abs(point.y) for row in self.rows for point in row.points)
        limit = max(1.5 * largest, _MIN_LOGIT_LIMIT)
        return Axis(-limit, limit, [])


def format_odds_ratio(logit: float) -> str:
    factor = math.exp(min(abs(logit), 700))
    text = f"{factor:.2f}" if factor < 10 else format_number(factor, 2)
    return ("÷" if logit < 0 and text != "1.00" else "×") + text


def build_case_panels(
    model: ServedModel, values_by_name: dict[str, float], texts_by_name: dict[str, str]
) -> list[EffectPanel]:
    """Mark each of the case's parsed values on its feature's effect, most important first."""
    names = [name for name in rank_features(model, model.unidentified) if name in values_by_name]
    effects = list(filter(None, (compute_feature_effect(model, name) for name in names)))
    points = []
    for effect in effects:
        name, value = effect.name, values_by_name[effect.name]
        [logit], [error] = model.compute_partial_effect({name: np.array([value])}, (name,))
        points.append(_build_point(value, logit, Z_95 * error, "case"))
    logit_axis = _build_logit_axis(effects, [point.y for point in points])

    panels, labels = [], ColumnLabels(model.spec)
    for effect, point in zip(effects, points, strict=True):
        text, column = texts_by_name[effect.name], model.spec.features[effect.name]
        is_separate = math.isnan(point.x) or point.x in column.special
        rows = _build_rows([(effect, "primary")])
        curves = [_build_curve(effect, effect.scale, "primary")] if effect.is_curve else []
        if effect.is_curve and not is_separate:
            marker = replace(point, x=float(effect.scale.transform(point.x)), tooltip=text)
            curves.append(Series("", [marker], "dots", "case"))
        else:
            label = text if column.levels else format_number(point.x, 15)
            label = MISSING_LABEL if math.isnan(point.x) else label
            case_row = EffectRow(label, [point], is_case=True)
            rows = [case_row if row.label == label else row for row in rows]
            rows += [] if case_row in rows else [case_row]
        chart = _build_chart(curves, effect.scale, logit_axis)
        subtitle = f"{text}: odds {format_odds_ratio(point.y)}"
        panels.append(EffectPanel(labels[effect.name], subtitle, chart, rows))
    return panels


def build_comparison_panels(old: ServedModel, new: ServedModel) -> list[EffectPanel]:
    """Overlay the effects of the features that are the most important in either model."""
    models = old, new
    rankings = [rank_features(model, model.unidentified) for model in models]
    names = sorted(
        dict.fromkeys([*rankings[1], *rankings[0]]),
        key=lambda name: -max(model.importance.get(name, 0) for model in models),
    )
    effects_by_name = {
        name: [
            (effect, tone)
            for model, ranking, tone in zip(models, rankings, _TONES, strict=True)
            if name in ranking and (effect := compute_feature_effect(model, name))
        ]
        for name in names[:_MAX_COMPARED_FEATURE_COUNT]
    }
    logit_axis = _build_logit_axis([e for effects in effects_by_name.values() for e, _ in effects])
    panels, labels = [], ColumnLabels(old.spec) | ColumnLabels(new.spec)
    for name, effects in effects_by_name.items():
        if not effects:
            continue
        scale = effects[-1][0].scale
        curves = [_build_curve(effect, scale, tone) for effect, tone in effects if effect.is_curve]
        columns = [model.spec.features[name] for model in models if name in model.spec.features]
        units = " → ".join(dict.fromkeys(column.unit for column in columns))
        chart, title = _build_chart(curves, scale, logit_axis), labels[name]
        panels.append(EffectPanel(title, units, chart, _build_rows(effects)))
    return panels


def _build_point(x: float, logit: float, margin: float, tone: str = "") -> Point:
    logit, margin = float(logit), float(margin)
    return Point(float(x), logit, format_odds_ratio(logit), logit - margin, logit + margin, tone)


def _build_curve(effect: FeatureEffect, scale: AxisScale, tone: str) -> Series:
    positions = scale.transform(effect.grid)  # without the separate points, which come last
    points = map(_build_point, positions, effect.logits, effect.margins, strict=False)
    return Series("", list(points), "curve", tone)


def _build_rows(effects: Sequence[tuple[FeatureEffect, str]]) -> list[EffectRow]:
    rows: dict[str, EffectRow] = {}
    for effect, tone in effects:
        labels = [*effect.levels, *effect.point_labels]
        for index, label in enumerate(labels, len(effect.logits) - len(labels)):
            point = _build_point(0, effect.logits[index], effect.margins[index], tone)
            rows.setdefault(label, EffectRow(label, [])).points.append(point)
    return list(rows.values())


def _build_chart(curves: Sequence[Series], scale: AxisScale, logit_axis: Axis) -> Chart | None:
    if not curves:
        return None
    positions = [point.x for series in curves for point in series.points]
    low, high = min(positions), max(positions)
    x_axis = build_axis(low, high)
    if scale.linear_width:
        values = {float(f"{v:.1g}") for v in scale.invert(np.linspace(low, high, 5)).tolist()}
        ticks = [
            (position, format_compact(value, 0) if value >= 1 else format_number(value))
            for value in sorted(values)
            if low <= (position := float(scale.transform(value))) <= high
        ]
        x_axis = Axis(low, high, ticks)
    return Chart("", "", x_axis, logit_axis, curves)


def _build_logit_axis(effects: Sequence[FeatureEffect], logits: Sequence[float] = ()) -> Axis:
    """Return one axis for all curves, so that the sizes of their effects can be compared."""
    magnitudes = [*(float(np.abs(effect.logits).max()) for effect in effects), *map(abs, logits)]
    limit = min(max(1.15 * max(magnitudes, default=0), _MIN_LOGIT_LIMIT), _MAX_LOGIT_LIMIT)
    ratio = next(ratio for ratio in _TICK_ODDS_RATIOS if math.log(ratio) <= 0.9 * limit)
    ticks = [(-math.log(ratio), f"÷{ratio}"), (0, "×1"), (math.log(ratio), f"×{ratio}")]
    return Axis(-limit, limit, ticks)
