"""Imputing the contributions of unknown features from the known ones.

The variables are each term group's contribution to the logit, and a coarse basis of each feature
(its proxies). They are modelled as jointly normal, so the sum of the unknown contributions has a
conditional mean and variance given the other variables.

A feature with a monotonic constraint informs that mean only through its own contribution, and only
with a nonnegative coefficient. So imputing the other features cannot reverse it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from logitflow.model.design import Design
from logitflow.model.features import Feature
from logitflow.model.terms import MissingIndicatorTerm, PiecewiseLinearTerm, SpecialValueTerm, Term
from logitflow.stats.arrays import BoolArray, FloatArray
from logitflow.stats.parallel import split_into_chunks
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT, Distribution

_MAX_FEATURE_COUNT_WITH_PROXIES = 150  # beyond it, the contributions are the only variables
_MAX_PROXY_LEVEL_COUNT = 8
_PROXY_KNOT_PROBABILITIES = (0.02, 0.2, 0.5, 0.8, 0.98)
_ELEMENTS_PER_CHUNK = 2**23


@dataclass(frozen=True)
class Imputation:
    """The distribution of each row's sum of unknown contributions.

    Its mean is the row's sum of `by_group` and `by_feature`.

    Attributes:
        by_group: For an unknown term group its training mean, and for a known one what it implies.
        by_feature: What each feature's proxies imply.
        variances: Shape (row_count,).
    """

    by_group: FloatArray
    by_feature: FloatArray
    variances: FloatArray


@dataclass(frozen=True, eq=False)
class GaussianImputer:
    """The mean and covariance of the contributions, followed by the basis of `proxies`."""

    proxies: Design
    means: FloatArray
    covariance: FloatArray

    @classmethod
    def from_rows(
        cls,
        features: Sequence[Feature],
        distributions: Sequence[Distribution],
        X: FloatArray,
        contributions: FloatArray,
        used_feature_mask: BoolArray,
        sample_weight: FloatArray | None = None,
    ) -> Self:
        """Estimate from training rows and their `contributions` (row_count, group_count)."""
        terms: list[Term] = []
        if used_feature_mask.sum() <= _MAX_FEATURE_COUNT_WITH_PROXIES:
            for index, distribution in enumerate(distributions):
                if used_feature_mask[index] and not features[index].monotonic:
                    terms += _build_proxy_terms(index, distribution)
        proxies = Design(features, terms)
        variables = _stack_variables(proxies, X, contributions)
        covariance = np.atleast_2d(np.cov(variables, rowvar=False, ddof=0, aweights=sample_weight))
        # A ridge, which grows with the number of variables per row.
        variable_count = variables.shape[1]
        row_count = len(X) if sample_weight is None else float(sample_weight.sum())
        shrinkage = max(0.5 * variable_count / row_count, 1e-4)
        covariance[np.diag_indices(variable_count)] *= 1 + shrinkage
        return cls(proxies, np.average(variables, axis=0, weights=sample_weight), covariance)

    def select_features(self, design: Design, feature_mask: BoolArray) -> Self:
        """Marginalize over the variables of the features that `feature_mask` leaves out."""
        [is_kept] = ~self._mask_variables(design, ~feature_mask[None])
        proxies, covariance = self.proxies.select_features(feature_mask), self.covariance[is_kept]
        return type(self)(proxies, self.means[is_kept], covariance[:, is_kept])

    def impute(
        self, design: Design, X: FloatArray, contributions: FloatArray, unknown_mask: BoolArray
    ) -> Imputation:
        """Condition on the known features. `unknown_mask` has the shape of `X`."""
        packed = np.ascontiguousarray(np.packbits(unknown_mask, axis=1))
        _, first_rows, pattern_indices = np.unique(
            packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        slopes, variances = self._fit_patterns(design, unknown_mask[first_rows])
        sds, group_count = self._standardized_precision[0], contributions.shape[1]
        standardized = (_stack_variables(self.proxies, X, contributions) - self.means) / sds
        implied = slopes[pattern_indices] * standardized
        by_group = design.mask_groups(unknown_mask) * self.means[:group_count]
        by_feature = np.zeros(X.shape)
        for term, span in self.proxies.iterate_terms():
            by_feature[:, term.feature_indices[0]] += implied[:, group_count:][:, span].sum(axis=1)
        return Imputation(
            by_group + implied[:, :group_count], by_feature, variances[pattern_indices]
        )

    def _fit_patterns(self, design: Design, patterns: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Regress each pattern's unknown contributions on the variables that may inform them."""
        is_latent, groups = (
            self._mask_variables(design, patterns),
            slice(len(design.terms_by_group)),
        )
        is_target = is_latent & (np.arange(len(self.means)) < groups.stop)
        is_constrained = np.array([[feature.monotonic != 0 for feature in design.features]])
        [has_constraint] = design.mask_groups(is_constrained)
        is_latent[:, groups] |= has_constraint & np.not_equal(*design.group_features)

        slopes, variances = np.empty(is_target.shape), np.empty(len(patterns))
        pending = np.arange(len(patterns))
        while len(pending):
            slopes[pending], variances[pending] = self._regress(
                is_target[pending], is_latent[pending]
            )
            is_reversed = has_constraint & (slopes[pending, groups] < 0)
            is_latent[pending, groups] |= is_reversed
            pending = pending[is_reversed.any(axis=1)]
        return slopes, variances

    def _mask_variables(self, design: Design, feature_mask: BoolArray) -> BoolArray:
        """Return whether each variable has a masked feature, for each row of `feature_mask`."""
        proxy_masks = [self.proxies.mask_coefficients(feature_mask)] if self.proxies.terms else []
        return np.hstack([design.mask_groups(feature_mask), *proxy_masks])

    def _regress(self, is_target: BoolArray, is_latent: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return the slopes and residual variance of the targets' sum, for each row of the masks.

        With the precision matrix Λ of the standardized variables z, the latent block u has mean
        −Λᵤᵤ⁻¹ Λᵤₖ zₖ and covariance Λᵤᵤ⁻¹.
        """
        sds, precision = self._standardized_precision
        sum_weights, solutions = is_target * sds, np.zeros(is_target.shape)
        # Patterns with equally many latent variables are solved as one batch of linear systems.
        latent_counts = is_latent.sum(axis=1)
        for count in np.unique(latent_counts):
            batch = np.flatnonzero(latent_counts == count)
            for chunk in split_into_chunks(len(batch), _ELEMENTS_PER_CHUNK // count**2 + 1):
                indices = np.nonzero(is_latent[batch[chunk]])[1].reshape(-1, count)
                blocks = precision[indices[:, :, None], indices[:, None]]
                entries = batch[chunk, None], indices
                solutions[entries] = np.linalg.solve(blocks, sum_weights[entries][..., None])[
                    ..., 0
                ]
        return np.where(is_latent, 0, -solutions @ precision), (solutions * sum_weights).sum(axis=1)

    @cached_property
    def _standardized_precision(self) -> tuple[FloatArray, FloatArray]:
        """The variables' standard deviations, and the inverse of their correlation matrix."""
        sds = np.sqrt(np.maximum(self.covariance.diagonal(), 1e-18))
        correlations = self.covariance / sds / sds[:, None]
        np.fill_diagonal(correlations, 1)
        return sds, np.asarray(np.linalg.inv(correlations), float)


def _stack_variables(proxies: Design, X: FloatArray, contributions: FloatArray) -> FloatArray:
    return np.hstack([contributions, proxies.build_matrix(X)]) if proxies.terms else contributions


def _build_proxy_terms(feature_index: int, distribution: Distribution) -> list[Term]:
    """Return hat functions at a few quantiles or indicators of the common levels, codes and NaN."""
    terms: list[Term] = []
    is_supported = np.array(distribution.special_counts) >= MIN_SUPPORT_ROW_COUNT
    if is_supported.any():
        special_values = np.array(distribution.special_values, dtype=float)[is_supported]
        terms.append(SpecialValueTerm(feature_index, special_values, np.zeros(len(special_values))))
    if distribution.ordinary_count < 2 * MIN_SUPPORT_ROW_COUNT or distribution.is_constant:
        return terms
    if distribution.edges:
        edges = np.array(distribution.edges)
        quantiles = distribution.compute_quantiles(np.array(_PROXY_KNOT_PROBABILITIES))
        knots = np.unique(edges[np.abs(edges - quantiles[:, None]).argmin(axis=1)])
        knots = knots if len(knots) > 1 else edges
        knot_basis = np.eye(len(knots))[:, 1:]
    else:
        counts = np.array(distribution.counts)
        common_levels = np.argsort(-counts, kind="stable")[:_MAX_PROXY_LEVEL_COUNT]
        common_levels = common_levels[counts[common_levels] >= MIN_SUPPORT_ROW_COUNT]
        knots = np.unique(common_levels + np.c_[[-1.0, 0, 1]])  # a step on each side of a level
        knot_basis = (knots[:, None] == common_levels).astype(float)
    if knot_basis.size:
        terms.append(PiecewiseLinearTerm(feature_index, knots, knot_basis))
    if distribution.missing_count >= MIN_SUPPORT_ROW_COUNT:
        terms.append(MissingIndicatorTerm(feature_index, 0.0))
    return terms
