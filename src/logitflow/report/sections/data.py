"""The training data: class balance, warnings about features, and missing and invalid values."""

from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from logitflow.evaluation.cross_validation import NEWTON
from logitflow.evaluation.summary import Evaluation
from logitflow.model.design import format_group_name
from logitflow.report.context import ReportContext
from logitflow.report.document import Section
from logitflow.report.labels import ColumnLabels
from logitflow.report.leakage import find_leaking_features
from logitflow.report.plots.distributions import plot_missing_fractions
from logitflow.report.plots.figure import MAX_PLOT_ROW_COUNT, Figure
from logitflow.text import format_list, format_percent

_NEARLY_CONSTANT_FRACTION = 0.9
_MIN_BOOTSTRAP_GROUP_COUNT = 30
_MAX_COMPARED_ROW_COUNT = 5_000


class FeatureWarningId(Enum):
    EMPTY = auto()
    CONSTANT = auto()
    NO_EFFECT = auto()
    EQUAL_LEVELS = auto()
    NEARLY_CONSTANT = auto()
    UNUSED_IN_A_SPLIT = auto()
    DUPLICATES = auto()
    OUTLIERS = auto()
    LEAKAGE = auto()


_MESSAGES = {
    FeatureWarningId.EMPTY: "Empty, and so without a coefficient: {}.",
    FeatureWarningId.CONSTANT: "Constant, and so without a coefficient: {}.",
    FeatureWarningId.NO_EFFECT: "Too few cases differ from the rest to give it an effect: {}.",
    FeatureWarningId.EQUAL_LEVELS: "The levels differ no more than chance explains in {}.",
    FeatureWarningId.NEARLY_CONSTANT: "Nearly constant: {}.",
    FeatureWarningId.UNUSED_IN_A_SPLIT: "Empty or constant in some split, and unused there: {}.",
    FeatureWarningId.DUPLICATES: "{} hold the same information, so they share one effect.",
    FeatureWarningId.OUTLIERS: "A few outliers dominate {}; if they are errors, set a range.",
    FeatureWarningId.LEAKAGE: "The outcome is almost perfectly predicted by {}.",
}


def build_section(context: ReportContext) -> Section:
    evaluation = context.evaluation
    row_accounting = evaluation.data.row_accounting
    distributions = {name: p.distribution for name, p in evaluation.model.profiles.items()}
    feature_warnings = []
    for warning_id, names in _find_feature_warnings(evaluation):
        labels = context.labels.get_all(names)
        if warning_id is FeatureWarningId.NEARLY_CONSTANT:
            labels = [
                f"{label} ({format_percent(distributions[name].mode_fraction)} one value)"
                for name, label in zip(names, labels, strict=True)
            ]
        if names:
            feature_warnings.append(_MESSAGES[warning_id].format(format_list(labels)))
        elif warning_id is FeatureWarningId.NEARLY_CONSTANT:
            feature_warnings.append("No feature is nearly constant.")
    return context.render_section(
        "data.md",
        _build_missing_chart(
            {name: d.missing_fraction for name, d in distributions.items()}, context.labels
        ),
        warnings=[*row_accounting.format_warnings(), *feature_warnings],
        standard_deviations={
            n: d.sd for n, d in distributions.items() if d.sd and not d.is_constant
        },
        has_few_groups=row_accounting.group_count
        < min(_MIN_BOOTSTRAP_GROUP_COUNT, row_accounting.row_count),
    )


def _find_feature_warnings(evaluation: Evaluation) -> Iterator[tuple[FeatureWarningId, list[str]]]:
    """Yield each warning with the features that it applies to, which may be none."""
    model = evaluation.model
    distributions = {name: profile.distribution for name, profile in model.profiles.items()}
    present = {name: d for name, d in distributions.items() if d.present_count}
    varying = {
        name: d
        for name, d in present.items()
        if not d.is_constant or 0 < max(d.special_counts, default=0) < d.present_count
    }
    unused_names = _find_features_unused_in_a_split(evaluation)
    yield FeatureWarningId.EMPTY, [name for name in distributions if name not in present]
    yield FeatureWarningId.CONSTANT, [name for name in present if name not in varying]
    inert_names = [name for name in varying if not model.importance[name]]
    learned_names = [name for name in inert_names if model.spec.columns[name].is_high_cardinality]
    yield FeatureWarningId.NO_EFFECT, [name for name in inert_names if name not in learned_names]
    yield (
        FeatureWarningId.EQUAL_LEVELS,
        [n for n in learned_names if n not in model.unselected_names],
    )
    nearly_constant = [
        n for n, d in varying.items() if d.mode_fraction >= _NEARLY_CONSTANT_FRACTION
    ]
    yield FeatureWarningId.NEARLY_CONSTANT, nearly_constant
    yield FeatureWarningId.UNUSED_IN_A_SPLIT, [name for name in varying if name in unused_names]
    for names in _find_duplicate_features(evaluation):
        yield FeatureWarningId.DUPLICATES, names
    yield FeatureWarningId.OUTLIERS, [name for name, d in distributions.items() if d.has_outliers]
    yield FeatureWarningId.LEAKAGE, find_leaking_features(evaluation)


def _find_features_unused_in_a_split(evaluation: Evaluation) -> set[str]:
    return {
        format_group_name(names)
        for fold in evaluation.results[NEWTON].folds
        for names, indices in fold.model.design.term_groups.items()
        if not fold.model.fit_result.coefficients[indices].any()
    }


def _find_duplicate_features(evaluation: Evaluation) -> list[list[str]]:
    """Return the sets of features that are equal after standardization, up to their sign."""
    design, values = evaluation.results[NEWTON].final.model.design, evaluation.data.values
    matrix = design.build_matrix(values[:: len(values) // _MAX_COMPARED_ROW_COUNT + 1])
    names_by_content: dict[bytes, list[str]] = {}
    for names, indices in design.term_groups.items():
        block = matrix[:, indices].round(9)
        if block.any():
            block = block * np.sign(block[block != 0][0]) + 0.0  # adding 0 turns -0.0 into 0.0
            names_by_content.setdefault(block.tobytes(), []).append(format_group_name(names))
    return [names for names in names_by_content.values() if len(names) > 1]


def _build_missing_chart(fractions: dict[str, float], labels: ColumnLabels) -> dict[str, Figure]:
    names = sorted(filter(fractions.get, fractions), key=lambda name: -fractions[name])
    names = names[:MAX_PLOT_ROW_COUNT]
    if not names:
        return {}
    return {"missing": plot_missing_fractions(labels.get_all(names), [fractions[n] for n in names])}
