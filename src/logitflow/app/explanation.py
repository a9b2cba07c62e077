"""One case's prediction with its waterfall, its notes and its position on each curve."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from logitflow.api import LiveModel
from logitflow.app.charts import Axis, build_axis
from logitflow.app.effect_panels import EffectPanel, build_case_panels, format_odds_ratio
from logitflow.model.terms import NOT_MEASURED
from logitflow.report.labels import ColumnLabels
from logitflow.scoring.notes import NoteFormatter
from logitflow.scoring.predictions import FlagCode, Predictions
from logitflow.scoring.served_model import BAND_NAMES, ServedModel
from logitflow.stats.binary import logit, sigmoid
from logitflow.text import count_percent_decimals, format_count, format_number

_MAX_FEATURE_STEP_COUNT = 8
_MIN_STEP_LOGIT = 0.005  # a smaller step would read ×1.00
_MIN_PROBABILITY = 1e-15
_FIELD_CODES = FlagCode.INVALID_VALUE, FlagCode.OUT_OF_RANGE


@dataclass(frozen=True)
class Step:
    label: str
    kind: Literal["adjustment", "for", "against"]
    log_odds: float
    start: float  # probabilities
    end: float

    @property
    def odds_ratio(self) -> str:
        return format_odds_ratio(self.log_odds)


@dataclass(frozen=True)
class Score:
    probability: float
    low: float
    high: float
    band: str
    base_rate: float
    steps: list[Step]
    panels: list[EffectPanel]

    @property
    def axis(self) -> Axis:
        """The waterfall's, from 0 to just past its largest probability."""
        largest = max([self.base_rate, self.probability, *(step.end for step in self.steps)])
        return build_axis(0, min(1.1 * largest, 1))

    def format_probability(self, probability: float) -> str:
        """Format with the precision that all of this score's probabilities share."""
        own_decimals = count_percent_decimals(self.probability)
        decimals = min(max(own_decimals, *map(count_percent_decimals, (self.low, self.high))), 1)
        decimals = max(decimals, count_percent_decimals(self.base_rate))
        resolution = 10 ** (-decimals - 2)
        if probability < resolution:
            return f"<{resolution:.{decimals}%}"
        if probability > 1 - resolution:
            return f">{1 - resolution:.{decimals}%}"
        return f"{probability:.{decimals}%}"


@dataclass(frozen=True)
class Explanation:
    notes: list[str]
    field_notes: list[dict[str, str]]  # the `feature`, `code` and `note` of each doubtful value
    score: Score | None  # None if the case cannot be scored


def explain_case(live_model: LiveModel, case: Any) -> Explanation:
    model, table = live_model.model, live_model.read_input([case])
    predictions = live_model.scorer.score(table)
    column_labels = ColumnLabels(model.spec)
    labels = {name: column_labels[name] for name in live_model.feature_names}
    formatter = NoteFormatter(model, list(labels.values()))
    [notes] = formatter.format_lists(predictions.flags, 1)
    flags = live_model.formatter.format_records(predictions)[0]["flags"]
    field_notes = [
        flag | {"note": note}
        for flag, note in zip(flags, notes, strict=False)
        if flag["code"] in _FIELD_CODES
    ]
    if predictions.unscored_count:
        return Explanation(notes, field_notes, None)

    probability, low, high = predictions.estimates[:, 0].tolist()
    values = dict(zip(labels, predictions.values[0].tolist(), strict=True))
    texts = {name: _format_value(model, predictions, index) for index, name in enumerate(labels)}
    contributions = live_model.scorer.attribute_features(table)[0].tolist()
    readings = []
    for (name, label), contribution in zip(labels.items(), contributions, strict=True):
        reading, reason = f"{label} = {texts[name]}", model.spec.features[name].reason
        if math.isnan(values[name]):
            reading = f"{label} {NOT_MEASURED}"
        elif reason and (contribution > 0) == (model.spec.target.adverse == "event"):
            reading = f"{reason} ({reading})"
        readings.append((reading, contribution))
    steps = build_waterfall(model.base_rate, probability, readings)
    known_values = {
        name: value
        for (name, value), contribution in zip(values.items(), contributions, strict=True)
        if contribution or not math.isnan(value)  # an imputed feature has no contribution
    }
    band = BAND_NAMES[model.assign_bands(predictions.probabilities)[0]]
    panels = build_case_panels(model, known_values, texts)
    score = Score(probability, low, high, band, model.base_rate, steps, panels)
    return Explanation(notes, field_notes, score)


def build_waterfall(
    base_rate: float, probability: float, contributions: list[tuple[str, float]]
) -> list[Step]:
    """Return steps from `base_rate` to `probability`, with the largest contributions first.

    Contributions are measured from the mean logit, which is not the base rate's logit, and a
    probability is averaged over any imputed features. The first step is both differences.
    """
    ranked = sorted((item for item in contributions if item[1]), key=lambda item: -abs(item[1]))
    if len(ranked) > _MAX_FEATURE_STEP_COUNT + 1:
        ranked, others = ranked[:_MAX_FEATURE_STEP_COUNT], ranked[_MAX_FEATURE_STEP_COUNT:]
        label = format_count(len(others), "other feature")
        ranked.append((label, sum(log_odds for _, log_odds in others)))
    final_logit = float(logit(np.clip(probability, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)))
    current_logit = final_logit - sum(log_odds for _, log_odds in ranked)
    adjustment = current_logit - float(logit(base_rate))
    start = float(sigmoid(np.array(current_logit)))
    steps = []
    if abs(adjustment) >= _MIN_STEP_LOGIT:
        steps.append(Step("Centering", "adjustment", adjustment, base_rate, start))
    for label, log_odds in ranked:
        current_logit += log_odds
        end = float(sigmoid(np.array(current_logit)))
        steps.append(Step(label, "for" if log_odds > 0 else "against", log_odds, start, end))
        start = end
    return steps


def _format_value(model: ServedModel, predictions: Predictions, index: int) -> str:
    feature, value = model.design.features[index], float(predictions.values[0, index])
    if math.isnan(value):
        return NOT_MEASURED
    if feature.is_high_cardinality:  # the input's own text, since a rare level's name is private
        return predictions.level_texts[index][0].as_py()
    if feature.levels:
        return feature.levels[int(value)]
    if value in feature.special_values:
        return format_number(value, 15)
    return f"{format_number(value)} {model.spec.features[feature.name].unit}".rstrip()
