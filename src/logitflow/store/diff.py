"""The differences between two versions, in data, spec, metrics and effects."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from logitflow.evaluation.effects import Effect
from logitflow.model.design import format_group_name
from logitflow.model.terms import NOT_MEASURED
from logitflow.schemas.diff import SpecChange, diff_specs, is_levels_path
from logitflow.scoring.served_model import ServedModel
from logitflow.store.records import METRIC_LABELS, VersionRecord
from logitflow.store.serialization import declare_keys

_GRID_QUANTILES = np.linspace(0.05, 0.95, 10)
_MAX_CURVE_COUNT = 100  # the most important of each version
_MAX_DESCRIPTION_LENGTH = 60
_MAX_EXPONENT = 700  # exp overflows above it


@dataclass(frozen=True)
class EffectChange:
    column: str
    contrast: str
    old: float | None  # odds ratios, for the same contrast; None if the version lacks it
    new: float | None
    standard_errors: float | None  # the coefficient's change, in units of its standard error


@dataclass(frozen=True)
class VersionDiff:
    """Pairs are (old, new)."""

    versions: tuple[str, str]
    row_counts: tuple[int, int]
    event_counts: tuple[int, int]
    has_same_data: bool
    sources: list[str]  # a description of each change
    settings: list[str]
    metrics: dict[str, tuple[float, float]]
    effects: list[EffectChange]  # largest first
    # The change in each term group's shape, as an odds ratio; largest first.
    curves: dict[str, float]


declare_keys(
    VersionDiff, "versions", "sources", "settings", "metrics", "curves",
    cases="row_counts", events="event_counts", same_cases="has_same_data", weights="effects",
)  # fmt: skip
declare_keys(EffectChange, "column", "contrast", "old", "new", "standard_errors")


def compare_versions(old: VersionRecord, new: VersionRecord) -> VersionDiff:
    def get_sort_key(change: EffectChange) -> float:
        return math.inf if change.standard_errors is None else change.standard_errors

    old_metrics, new_metrics = old.metrics.headline, new.metrics.headline
    spec_changes = diff_specs(_flatten_settings(old), _flatten_settings(new))
    settings = list(dict.fromkeys(map(_describe_spec_change, spec_changes)))
    old_method, new_method = old.metrics.served_method, new.metrics.served_method
    if old_method != new_method and old.model.spec.is_additive and new.model.spec.is_additive:
        settings.append(f"chosen model from {old_method} to {new_method}")
    curves = _compare_curves(old.model, new.model)
    return VersionDiff(
        versions=(old.provenance.version, new.provenance.version),
        row_counts=(old.metrics.row_count, new.metrics.row_count),
        event_counts=(old.metrics.event_count, new.metrics.event_count),
        has_same_data=old.provenance.data_checksum == new.provenance.data_checksum,
        sources=list(_describe_source_changes(old, new)),
        settings=settings,
        metrics={name: (old_metrics[name], new_metrics[name]) for name in METRIC_LABELS},
        effects=sorted(_compare_effects(old, new), key=get_sort_key, reverse=True),
        curves=dict(sorted(curves, key=lambda item: -item[1])),
    )


def _describe_source_changes(old: VersionRecord, new: VersionRecord) -> Iterator[str]:
    old_checksums, new_checksums = (
        {source.name: source.sha256 for source in record.provenance.sources}
        for record in (old, new)
    )
    for change in diff_specs(old_checksums, new_checksums):
        yield f"{change.path[0]} {change.kind}"


def _flatten_settings(record: VersionRecord) -> dict[str, Any]:
    """Return the spec without its sources, with the training settings at the top level."""
    spec = record.provenance.full_spec
    training = spec.pop("training")
    del spec["sources"], spec["checksums"]
    return spec | training | {"logitflow": record.provenance.packages["logitflow"]}


def _describe_spec_change(change: SpecChange) -> str:
    def format_value(value: Any) -> str:
        return "unset" if value in (None, "", []) else json.dumps(value, ensure_ascii=False)

    # An earlier spec may list stray text from the data, which must not reach a later report.
    if change.kind == "removed" and is_levels_path(change.path[:-1]):
        return f"{'.'.join(change.path[:-1])} has lost a level"
    if change.path[-1] == "missing" or is_levels_path(change.path[:-1]):
        return f"{'.'.join(change.path)} {change.kind}"
    values = f"from {format_value(change.old_value)} to {format_value(change.new_value)}"
    shows_values = change.kind == "changed" and len(values) < _MAX_DESCRIPTION_LENGTH
    return f"{'.'.join(change.path)} {values if shows_values else change.kind}"


def _compare_effects(old: VersionRecord, new: VersionRecord) -> Iterator[EffectChange]:
    """Compare the odds ratios at the new version's contrasts, or the old one's if removed."""
    old_effects, new_effects = (
        {(effect.column, effect.level): effect for effect in record.coefficients.effects.terms}
        for record in (old, new)
    )
    for key, effect in (old_effects | new_effects).items():
        old_effect, new_effect = old_effects.get(key), new_effects.get(key)
        columns = [record.model.spec.features.get(effect.column) for record in (old, new)]
        is_learned = all(column and column.is_high_cardinality for column in columns)
        if is_learned and not (old_effect and new_effect):
            continue  # each version lists only its largest effects
        has_reference_level = effect.level not in ("", NOT_MEASURED)
        if old_effect and has_reference_level and old_effect.contrast != effect.contrast:
            old_effect = None  # its reference level was another
        z_score = None
        if old_effect and new_effect:
            standard_error = max(old_effect.standard_error, new_effect.standard_error) or 1
            z_score = abs(new_effect.coefficient - old_effect.coefficient) / standard_error
        old_ratio = _compute_odds_ratio(old_effect, effect.amount)
        new_ratio = _compute_odds_ratio(new_effect, effect.amount)
        yield EffectChange(effect.column, effect.contrast, old_ratio, new_ratio, z_score)


def _compare_curves(old: ServedModel, new: ServedModel) -> Iterator[tuple[str, float]]:
    """Yield exp(SD of each term group's change), over the deciles of the new version's data."""
    old_groups, new_groups = (
        {frozenset(names): names for names in model.design.term_groups} for model in (old, new)
    )
    important_names = {
        name for model in (old, new) for name in list(model.importance)[:_MAX_CURVE_COUNT]
    }
    for key, names in (old_groups | new_groups).items():
        group_name = format_group_name(names)
        if group_name not in important_names or not all(_is_comparable(n, old, new) for n in names):
            continue
        axes = [new.profiles[n].distribution.compute_quantiles(_GRID_QUANTILES) for n in names]
        grid = dict(zip(names, (axis.ravel() for axis in np.meshgrid(*axes)), strict=True))
        old_logits, new_logits = (
            model.compute_partial_effect(grid, groups[key])[0] if key in groups else 0.0
            for model, groups in ((old, old_groups), (new, new_groups))
        )
        change = float(np.std(np.subtract(new_logits, old_logits)))
        yield group_name, math.exp(min(change, _MAX_EXPONENT))


def _is_comparable(name: str, old: ServedModel, new: ServedModel) -> bool:
    """Return True if both versions have the feature, with the same unit and levels."""
    old_column, new_column = old.spec.features.get(name), new.spec.features.get(name)
    if not (old_column and new_column and new.profiles[name].distribution.present_count):
        return False
    return (old_column.unit, list(old_column.levels)) == (new_column.unit, list(new_column.levels))


def _compute_odds_ratio(effect: Effect | None, amount: float) -> float | None:
    return math.exp(min(effect.coefficient * amount, _MAX_EXPONENT)) if effect else None
