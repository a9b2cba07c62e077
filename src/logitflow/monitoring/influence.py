"""How much each feature's drift changes the predicted probabilities."""

from dataclasses import replace

import numpy as np

from logitflow.monitoring.stability import compute_expected_counts
from logitflow.schemas.columns import Column
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import sigmoid
from logitflow.stats.profile import Distribution

_MAX_ROW_COUNT = 2_000


def compute_drift_influence(model: ServedModel, values: FloatArray) -> dict[str, float]:
    """Return each feature's mean absolute change in probability under its training distribution.

    The feature is quantile-mapped: each row of `values` (row_count, feature_count) keeps its rank
    by the feature's main effect or, for a number in a pair or in trees, by its value.
    """
    values = values[:: len(values) // _MAX_ROW_COUNT + 1]
    columns = dict(zip(model.spec.features, values.T, strict=True))
    logits = model.compute_logits(values)
    probabilities = sigmoid(logits)
    groups_by_feature: dict[str, list[tuple[str, ...]]] = {name: [] for name in columns}
    for group in model.tables:
        for name in group:
            groups_by_feature[name].append(group)

    def compute_contribution(name: str, column: FloatArray, include_pairs: bool) -> FloatArray:
        """Sum the term groups that use feature `name`, with `column` as its values."""
        total = np.zeros(len(column))
        for group in groups_by_feature[name]:
            if include_pairs or len(group) == 1:
                inputs = [column if other == name else columns[other] for other in group]
                total += model.tables[group].evaluate(inputs)
        return total

    def sort_by_main_effect(name: str, column: FloatArray) -> IntArray:
        return np.lexsort((column, compute_contribution(name, column, include_pairs=False)))

    influences = {}
    for index, (name, column) in enumerate(model.spec.features.items()):
        observed = columns[name]
        baseline = _sample_baseline(column, model.profiles[name].distribution, observed)
        mapped = np.empty_like(observed)
        has_interactions = model.trees or any(len(group) > 1 for group in groups_by_feature[name])
        if has_interactions and column.kind != "category":  # equal main effects do not suffice
            mapped[np.argsort(observed)] = np.sort(baseline)
        else:
            order = sort_by_main_effect(name, observed)
            mapped[order] = baseline[sort_by_main_effect(name, baseline)]
        if model.trees:
            if column.kind == "number":
                training_count = model.profiles[name].distribution.present_count
                mapped = _revert_chance_moves(observed, mapped, training_count)
            mapped_values = values.copy("F")
            mapped_values[:, index] = mapped
            mapped_logits = model.compute_logits(mapped_values)
        else:
            mapped_logits = logits + compute_contribution(name, mapped, include_pairs=True)
            mapped_logits -= compute_contribution(name, observed, include_pairs=True)
        changes = sigmoid(mapped_logits) - probabilities
        if column.is_high_cardinality and has_interactions:
            # Two samples of many levels always differ, so only the net change is due to drift.
            changes = np.sort(sigmoid(mapped_logits)) - np.sort(probabilities)
        influences[name] = float(np.abs(changes).mean())
    return influences


def _revert_chance_moves(
    observed: FloatArray, mapped: FloatArray, training_count: int
) -> FloatArray:
    """Keep each value whose rank moves within sampling error, since trees react to any move."""
    old_ranks, new_ranks = np.searchsorted(np.sort(observed), [observed, mapped]) / len(observed)
    tolerance = np.sqrt(1 / len(observed) + 1 / max(training_count, 1))  # two SEs at the median
    return np.where(np.abs(new_ranks - old_ranks) < tolerance, observed, mapped)


def _sample_baseline(column: Column, distribution: Distribution, values: FloatArray) -> FloatArray:
    """Return as many values as `values` has, distributed as they would be without drift."""
    if column.is_high_cardinality and distribution.ordinary_count:
        counts = compute_expected_counts(column, distribution, distribution.count_in_bins(values))
        rounded_counts = np.diff(np.rint(counts.cumsum()), prepend=0).astype(int)
        distribution = replace(distribution, counts=rounded_counts.tolist())
    return _sample_quantiles(distribution, len(values))


def _sample_quantiles(distribution: Distribution, count: int) -> FloatArray:
    """Return `count` values: evenly spaced quantiles, special values and NaN, in proportion."""
    observed_count = round(count * (1 - distribution.missing_fraction))
    cumulative_counts = np.cumsum([distribution.ordinary_count, *distribution.special_counts])
    stops = np.rint(cumulative_counts * observed_count / max(distribution.present_count, 1)).astype(
        int
    )
    ordinary_count = stops[0]
    sample = np.full(count, np.nan)
    if ordinary_count:
        levels = (np.arange(ordinary_count) + 0.5) / ordinary_count
        sample[:ordinary_count] = distribution.compute_quantiles(levels)
    sample[ordinary_count:observed_count] = np.repeat(distribution.special_values, np.diff(stops))
    return sample
