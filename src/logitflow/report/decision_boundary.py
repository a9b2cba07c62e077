"""The served model's logits over two numeric features, with the rows binned on the same plane."""

import numpy as np

from logitflow.data.training_data import TrainingData
from logitflow.report.plots.effects import DecisionBoundary
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import FloatArray
from logitflow.stats.profile import Distribution, mask_ordinary_values
from logitflow.stats.weighting import apply_weight

_GRID_SIZE = 41
_BIN_COUNT = 10
_MAX_INTEGER_RANGE = 12  # up to this range, each integer has its own bin
_MAX_Z_SCORE = 3.5


def compute_decision_boundary(model: ServedModel, data: TrainingData) -> DecisionBoundary | None:
    """Vary the two most important numeric features, with all others at their average effect."""
    distributions = {name: profile.distribution for name, profile in model.profiles.items()}
    numeric_names = {
        name for name, d in distributions.items() if len(d.edges) > 2 and not d.is_constant
    }
    names = [name for name in model.importance if name in numeric_names][:2]
    if len(names) < 2:
        return None
    edges = [_choose_bin_edges(distributions[name]) for name in names]
    lows, highs = np.array([axis_edges[[0, -1]] for axis_edges in edges]).T
    grid = [np.linspace(low, high, _GRID_SIZE) for low, high in zip(lows, highs, strict=True)]
    points = dict(zip(names, map(np.ravel, np.meshgrid(*grid, indexing="ij")), strict=True))
    groups = [group for group in model.design.term_groups if set(group) <= set(names)]
    logits = (
        sum(model.compute_partial_effect(points, group)[0] for group in groups) + model.intercept
    )

    values = data.values[:, [list(model.spec.features).index(name) for name in names]]
    is_complete = np.ones(len(values), dtype=bool)
    for name, column in zip(names, values.T, strict=True):
        is_complete &= mask_ordinary_values(column, distributions[name].special_values)
    clipped_values = np.clip(values[is_complete], lows, highs)
    weights = data.get_normalized_weights(is_complete)
    return DecisionBoundary(
        feature_names=names,
        edges=edges,
        row_counts=np.histogramdd(clipped_values, edges, weights=weights)[0],
        event_counts=np.histogramdd(
            clipped_values, edges, weights=apply_weight(data.outcome[is_complete], weights)
        )[0],
        grid=grid,
        logits=np.reshape(logits, (_GRID_SIZE, _GRID_SIZE)),
    )


def _choose_bin_edges(distribution: Distribution) -> FloatArray:
    low, high = distribution.edges[0], distribution.edges[-1]
    if high - low <= _MAX_INTEGER_RANGE and all(edge.is_integer() for edge in distribution.edges):
        return np.arange(low - 0.5, high + 1)
    radius = _MAX_Z_SCORE * distribution.sd
    low, high = max(low, distribution.mean - radius), min(high, distribution.mean + radius)
    return np.linspace(low, high, _BIN_COUNT + 1)
