"""Dividing each logit among the features, so that a feature has one reason.

A pair f(x, z) is not identifiable beside the main effects. Its functional ANOVA decomposition under
the product of the two training distributions is

    f(x, z) = c + (A(x) − c) + (B(z) − c) + r(x, z),    A = E_z f,  B = E_x f,  c = E f

Each feature gets its own part and half of the purified pair r. These are its Shapley values, and
under a monotonic constraint a feature's most favorable value is never counted against a row.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from logitflow.model.compiled_tables import CompiledTables
from logitflow.model.design import Design
from logitflow.model.lookup import LookupModel
from logitflow.model.tables import Axis, LookupTable
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.profile import Distribution, FeatureProfile

_QUANTILE_PROBABILITIES = (np.arange(500) + 0.5) / 500


@dataclass(frozen=True, eq=False)
class Attribution:
    """Turns the contributions of term groups into those of features.

    Attributes:
        design: The model's.
        centers: For each term group, the contribution that belongs to the baseline.
        asymmetries: By the index of each pair's group, (A(x) − B(z)) / 2. A random
            effect has none, since its prior mean is 0 in every cell.
    """

    design: Design
    centers: FloatArray
    asymmetries: Mapping[int, LookupTable]

    @classmethod
    def from_tables(
        cls,
        design: Design,
        lookup: LookupModel,
        mean_contributions: FloatArray,
        profiles: Mapping[str, FeatureProfile],
    ) -> Self:
        centers, asymmetries = mean_contributions.copy(), {}
        for group_index, table in enumerate(lookup.tables):
            if isinstance(table, LookupTable) and len(table.axes) == 2:
                first_masses, second_masses = (
                    _compute_entry_masses(axis, profiles[design.features[index].name].distribution)
                    for index, axis in zip(table.feature_indices, table.axes, strict=True)
                )
                grid = table.values.reshape(len(first_masses), len(second_masses))
                differences = np.subtract.outer(grid @ second_masses, first_masses @ grid)
                centers[group_index] = first_masses @ grid @ second_masses
                asymmetries[group_index] = replace(table, values=differences.ravel() / 2)
        return cls(design, centers, asymmetries)

    def divide_contributions(
        self, X: FloatArray, contributions: FloatArray, unknown_mask: BoolArray | None
    ) -> FloatArray:
        """Return shape (row_count, feature_count), from shape (row_count, group_count)."""
        main_groups, pair_groups, pair_features, memberships = self._layout
        centered = contributions.T - self.centers[:, None]
        shares = centered[main_groups]
        if len(pair_groups):
            asymmetries = self._compiled_asymmetries.evaluate(X)
            if unknown_mask is not None:
                asymmetries *= ~unknown_mask.T[pair_features].any(axis=0)
            halves = centered[pair_groups] / 2
            shares += memberships @ np.concatenate([halves + asymmetries, halves - asymmetries])
        return shares.T

    @cached_property
    def _layout(self) -> tuple[IntArray, IntArray, IntArray, FloatArray]:
        """Each feature's own group; the pairs' groups; their features; those as indicators."""
        first_indices, last_indices = self.design.group_features
        main_groups = np.flatnonzero(first_indices == last_indices)
        pair_groups = np.flatnonzero(first_indices != last_indices)
        pair_features = self.design.group_features[:, pair_groups]
        memberships = np.arange(len(main_groups))[:, None] == pair_features.ravel()
        order = np.argsort(first_indices[main_groups])
        return main_groups[order], pair_groups, pair_features, memberships.astype(float)

    @cached_property
    def _compiled_asymmetries(self) -> CompiledTables:
        pair_groups = self._layout[1].tolist()
        sums = [[self.asymmetries[g]] if g in self.asymmetries else [] for g in pair_groups]
        return CompiledTables(self.design.features, sums)


def _compute_entry_masses(axis: Axis, distribution: Distribution) -> FloatArray:
    """Return the probability of each entry of `axis`. In a pair, a special value is as missing."""
    positions = axis.locate(distribution.compute_quantiles(_QUANTILE_PROBABILITIES))
    masses = np.maximum(1 - np.abs(positions - np.arange(len(axis))[:, None]), 0).mean(axis=1)
    masses *= distribution.ordinary_count / (
        distribution.present_count + distribution.missing_count
    )
    masses[len(axis.knots)] += 1 - masses.sum()
    return masses
