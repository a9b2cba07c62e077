"""Acting on the model: the bands, and the confusion matrix at each threshold."""

import numpy as np

from logitflow.evaluation.performance import Performance, compute_cost_threshold
from logitflow.report.context import ReportContext
from logitflow.report.document import Section
from logitflow.schemas.spec import Spec
from logitflow.scoring.served_model import suggest_bands
from logitflow.text import format_percent

_MAX_BAND_FRACTION = 0.95


def build_section(context: ReportContext) -> Section:
    performance, spec = context.evaluation.headline, context.evaluation.model.spec
    return context.render_section(
        "thresholds.md",
        performance=performance,
        band_warning=_describe_unsuitable_bands(performance, spec),
        cost_threshold=compute_cost_threshold(spec),
    )


def _describe_unsuitable_bands(performance: Performance, spec: Spec) -> str:
    """Warn if most of the minority class is in the wrong band, or nearly all rows are in one."""
    event_rate = performance.get_event_rate(spec)
    is_event_minority = event_rate <= 0.5
    if is_event_minority:
        wrong_band = performance.bands[0]
        wrong_fraction = wrong_band.event_count / max(performance.event_count, 1)
    else:
        wrong_band = performance.bands[-1]
        non_event_count = performance.row_count - performance.event_count
        wrong_fraction = (wrong_band.row_count - wrong_band.event_count) / max(non_event_count, 1)
    if wrong_fraction > 0.5:
        minority_class = spec.target.format_class(is_event_minority)
        percentage = format_percent(wrong_fraction)
        text = f"{percentage} of “{minority_class}” fall in the band “{wrong_band.name}”."
    elif max(b.row_count for b in performance.bands) > _MAX_BAND_FRACTION * performance.row_count:
        text = "Nearly every case falls in one band, so these limits separate few cases."
    else:
        return ""
    lower, upper = suggest_bands(event_rate)
    if np.allclose(spec.bands, (lower, upper), rtol=0.3):
        return text
    return f"{text} For this event rate, try bands = [{lower:g}, {upper:g}] in the spec."
