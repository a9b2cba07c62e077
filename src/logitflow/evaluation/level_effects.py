"""Choosing the levels of a high-cardinality category that a report shows."""

import numpy as np

from logitflow.model.additive_model import AdditiveModel
from logitflow.model.features import Feature
from logitflow.stats.arrays import IntArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT

_MAX_CANDIDATE_COUNT = 500  # the commonest levels


def list_common_levels(model: AdditiveModel, feature: Feature, max_count: int) -> IntArray:
    """Return the indices of the commonest levels whose names are public, the commonest first."""
    counts = np.array(
        model.profiles[feature.name].distribution.counts[: feature.common_level_count]
    )
    indices = np.argsort(-counts, kind="stable")[:max_count]
    return indices[counts[indices] >= MIN_SUPPORT_ROW_COUNT]


def select_largest_levels(model: AdditiveModel, feature: Feature, max_count: int) -> IntArray:
    """Return the common levels with the largest nonzero effects, in ascending order of effect."""
    indices = list_common_levels(model, feature, _MAX_CANDIDATE_COUNT)
    effects = model.tables[feature.name,].evaluate([indices.astype(float)])
    largest = np.argsort(-np.abs(effects), kind="stable")[
        : min(max_count, np.count_nonzero(effects))
    ]
    return indices[largest[np.argsort(effects[largest], kind="stable")]]
