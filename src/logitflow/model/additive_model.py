"""A fitted generalized additive model with a logit link.

logit P(y = 1 | x) = intercept + Σⱼ fⱼ(xⱼ) + Σ₍ⱼ,ₖ₎ fⱼₖ(xⱼ, xₖ)
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from logitflow.model.attribution import Attribution
from logitflow.model.compiled_tables import CompiledTables
from logitflow.model.design import Design, format_group_name
from logitflow.model.imputation import GaussianImputer, Imputation
from logitflow.model.lookup import LookupModel
from logitflow.model.tables import Table, tabulate_coefficients
from logitflow.model.trees import BoostedTerm, TreeOutput
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray, RealArray
from logitflow.stats.binary import sigmoid
from logitflow.stats.parallel import split_into_chunks
from logitflow.stats.profile import FeatureProfile

_HERMITE_NODES, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_TREE_ROWS_PER_CHUNK = 2**16
_NO_ROWS = np.empty(0, np.intp)
# Beyond it, xᵀ Σ x dominates scoring. A penalty bounds Σ, so that single precision suffices.
_MAX_DOUBLE_PRECISION_COEFFICIENT_COUNT = 150
_TRIANGLE_BLOCK_SIZE = 64


@dataclass(frozen=True)
class LogitDecomposition:
    """logits = the intercept + contributions.sum(axis=1) + imputed_means + boosted_logits"""

    logits: FloatArray
    contributions: FloatArray  # shape (row_count, group_count); 0 for a group that is imputed
    imputed_rows: IntArray
    imputation: Imputation | None  # of those rows
    imputed_means: FloatArray | float
    boosted_logits: FloatArray | float
    tree_output: TreeOutput | None
    extra_variances: FloatArray | float  # from the imputation and the trees

    def compute_probabilities(self) -> FloatArray:
        """Average over the imputed contributions, by Gauss–Hermite quadrature."""
        probabilities = sigmoid(self.logits)
        if self.imputation:
            sds = np.sqrt(self.imputation.variances.clip(0))
            nodes = self.logits[self.imputed_rows, None] + sds[:, None] * _HERMITE_NODES
            averages = sigmoid(nodes) @ _HERMITE_WEIGHTS / _HERMITE_WEIGHTS.sum()
            probabilities[self.imputed_rows] = averages
        return probabilities


@dataclass(frozen=True, eq=False, kw_only=True)
class AdditiveModel:
    """The terms and their coefficients. The fields after `time_offset` are the model's summary.

    Attributes:
        design: The features and terms.
        coefficients: Shape (coefficient_count,).
        intercept: With a time effect, it includes the latest level.
        penalty: The ridge penalty of the fit.
        unselected_names: The features that `max_features` left out. They have no effect.
        trees: The boosted term, if there is one.
        time_offset: The latest level minus the training rows' average. None without a time effect.
        covariance: Of the coefficients and then the intercept.
        effective_parameter_count: The effective degrees of freedom, without the intercept.
        lack_of_fit: Its basis holds the variances that `covariance` omits.
        imputer: Without one, an unknown feature counts as missing.
        importance: By term group, largest first, the standard deviation of its contribution.
        profiles: By feature name, its training distribution.
    """

    design: Design
    coefficients: FloatArray
    intercept: float
    penalty: float
    unselected_names: frozenset[str] = frozenset()
    trees: BoostedTerm | None = None
    time_offset: float | None = None
    covariance: FloatArray | None = None
    effective_parameter_count: float = 0.0
    lack_of_fit: Design | None = None
    imputer: GaussianImputer | None = None
    importance: dict[str, float] = field(default_factory=dict)
    profiles: dict[str, FeatureProfile] = field(default_factory=dict)

    @cached_property
    def lookup(self) -> LookupModel:
        return LookupModel.from_design(self.design, self.coefficients, self.intercept)

    @cached_property
    def tables(self) -> dict[tuple[str, ...], Table]:
        """Each term group's lookup table, by its feature names."""
        return dict(zip(self.design.term_groups, self.lookup.tables, strict=True))

    @cached_property
    def used_feature_mask(self) -> BoolArray:
        return np.array([f.name not in self.unselected_names for f in self.design.features])

    @cached_property
    def used_feature_names(self) -> list[str]:
        return [f.name for f in self.design.features if f.name not in self.unselected_names]

    @cached_property
    def unseen_levels(self) -> list[list[int]]:
        """By feature, the levels that count as missing because training lacked them."""
        return [
            np.flatnonzero(np.equal(self.profiles[feature.name].distribution.counts, 0)).tolist()
            if feature.levels and not feature.is_high_cardinality
            else []
            for feature in self.design.features
        ]

    @cached_property
    def attribution(self) -> Attribution:
        group_count = len(self.lookup.tables)
        means = self.imputer.means[:group_count] if self.imputer else np.zeros(group_count)
        return Attribution.from_tables(self.design, self.lookup, means, self.profiles)

    @property
    def training_period_offset(self) -> float:
        """What to add to a logit to get that of the average time in training."""
        return -(self.time_offset or 0.0)

    def select_features(self, feature_mask: BoolArray) -> Self:
        """Return the model of a matrix with only the masked columns, without the others' terms."""
        design = self.design.select_features(feature_mask)
        [is_removed] = self.design.mask_coefficients(~feature_mask[None])
        is_kept = np.append(~is_removed, True)
        names = set(map(format_group_name, design.term_groups))
        return replace(
            self,
            design=design,
            coefficients=self.coefficients[~is_removed],
            unselected_names=self.unselected_names & names,
            trees=self.trees and self.trees.reindex(np.cumsum(feature_mask) - 1),
            covariance=None if self.covariance is None else self.covariance[is_kept][:, is_kept],
            lack_of_fit=self.lack_of_fit and self.lack_of_fit.select_features(feature_mask),
            imputer=self.imputer and self.imputer.select_features(self.design, feature_mask),
            importance={name: size for name, size in self.importance.items() if name in names},
            profiles={name: profile for name, profile in self.profiles.items() if name in names},
        )

    def compute_logits(self, X: FloatArray, row_indices: IntArray | None = None) -> FloatArray:
        """Return the logits, with each missing value treated as in training."""
        logits = self.lookup.compute_logits(X, row_indices)
        if self.trees:
            for chunk in split_into_chunks(len(logits), _TREE_ROWS_PER_CHUNK):
                rows = chunk if row_indices is None else row_indices[chunk]
                output = self.trees.forest.evaluate(X[rows], self.design.features)
                logits[chunk] += self.trees.compute_logits(logits[chunk] - self.intercept, output)
        return logits

    def decompose_logits(self, X: FloatArray, unknown_mask: BoolArray | None) -> LogitDecomposition:
        """Split each logit by term group, imputing the features that `unknown_mask` marks."""
        contributions = self.lookup.compute_contributions(X)
        rows, imputation, tree_output = _NO_ROWS, None, None
        means: FloatArray | float = 0.0
        variances: FloatArray | float = 0.0
        if unknown_mask is not None and self.imputer and unknown_mask.any():
            rows = np.flatnonzero(unknown_mask.any(axis=1))
            contributions[rows] *= ~self.design.mask_groups(unknown_mask[rows])
            imputation = self.imputer.impute(
                self.design, X[rows], contributions[rows], unknown_mask[rows]
            )
            imputed_sums = imputation.by_group.sum(axis=1) + imputation.by_feature.sum(axis=1)
            means = np.bincount(rows, imputed_sums, len(X)).astype(float)
            variances = np.bincount(rows, imputation.variances, len(X)).astype(float)
        additive_sums = contributions.sum(axis=1) + means
        boosted_logits: FloatArray | float = 0.0
        if self.trees:
            tree_output = self.trees.forest.evaluate(X, self.design.features, unknown_mask)
            boosted_logits = self.trees.compute_logits(additive_sums, tree_output)
            variances = variances + tree_output.variances
        logits = additive_sums + (self.intercept + boosted_logits)
        return LogitDecomposition(
            logits, contributions, rows, imputation, means, boosted_logits, tree_output, variances
        )

    def attribute_logits(
        self, X: FloatArray, unknown_mask: BoolArray | None, parts: LogitDecomposition | None = None
    ) -> tuple[float, FloatArray]:
        """Return a baseline and each feature's contribution, which sum to each row's logit.

        A contribution includes the feature's share of its pairs and of any trees, and what its
        value implies about the unknown features. `parts` saves repeating `decompose_logits`.
        """
        parts = parts or self.decompose_logits(X, unknown_mask)
        contributions = parts.contributions
        if parts.imputation:
            contributions = contributions.copy("K")
            contributions[parts.imputed_rows] += parts.imputation.by_group
        shares = self.attribution.divide_contributions(X, contributions, unknown_mask)
        if parts.imputation:
            shares[parts.imputed_rows] += parts.imputation.by_feature
        baseline = float(self.attribution.centers.sum())
        if self.trees and parts.tree_output:
            shares = self.trees.additive_weight * shares + parts.tree_output.contributions
            baseline *= self.trees.additive_weight
            baseline += self.trees.intercept + self.trees.forest.baseline
        return self.intercept + baseline, shares

    def compute_logit_variances(self, X: FloatArray, unknown_mask: BoolArray | None) -> FloatArray:
        """Return xᵀ Σ x for each row's basis x, without the terms of its unknown features."""
        compiled_basis, triangle = self._variance_inputs
        outputs = compiled_basis.evaluate(X, dtype=triangle.dtype)
        basis = outputs[:-1]
        if unknown_mask is not None and self.imputer:
            rows = np.flatnonzero(unknown_mask.any(axis=1))
            basis[:-1, rows] *= ~self.design.mask_coefficients(unknown_mask[rows]).T
        variances = outputs[-1]
        block_size = len(basis) if len(X) < _TRIANGLE_BLOCK_SIZE else _TRIANGLE_BLOCK_SIZE
        for start in range(0, len(basis), block_size):  # which skips the zeros below the diagonal
            products = triangle[start : start + block_size, start:] @ basis[start:]
            variances += np.einsum("ij,ij->j", products, basis[start : start + block_size])
        return np.maximum(variances, 0, dtype=float)

    @cached_property
    def _variance_inputs(self) -> tuple[CompiledTables, RealArray]:
        """The basis, a row of ones and the lack of fit; and the triangle U with xᵀ U x = xᵀ Σ x."""
        assert self.covariance is not None, "The model was fitted with summarize=False."
        features = self.design.features
        basis = [[table] for t in self.design.terms for table in tabulate_coefficients(t, features)]
        variance_terms = self.lack_of_fit.terms if self.lack_of_fit else ()
        lack_of_fit = [
            table for t in variance_terms for table in tabulate_coefficients(t, features)
        ]
        compiled = CompiledTables(features, [*basis, [], lack_of_fit], [0] * len(basis) + [1, 0])
        is_large = len(basis) > _MAX_DOUBLE_PRECISION_COEFFICIENT_COUNT and self.penalty > 0
        triangle = np.triu(self.covariance) + np.triu(self.covariance, 1)
        return compiled, triangle.astype(np.float32 if is_large else float)

    def compute_partial_effect(
        self, values_by_name: Mapping[str, FloatArray], feature_names: Sequence[str]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the contribution of the term group on `feature_names`, and its standard error."""
        assert self.covariance is not None, "The model was fitted with summarize=False."
        table = self.tables[tuple(feature_names)]
        columns = [values_by_name[name] for name in feature_names]
        terms = [term for term, _ in self.design.terms_by_group[table.feature_indices]]
        features = self.design.features
        basis = np.vstack([t.evaluate_basis(t.mask_inputs(columns, features)) for t in terms])
        indices = self.design.term_groups[tuple(feature_names)]
        variances = np.einsum("ij,ij->j", self.covariance[np.ix_(indices, indices)] @ basis, basis)
        if self.lack_of_fit:
            for term, _ in self.lack_of_fit.terms_by_group.get(table.feature_indices, ()):
                variances += term.evaluate_basis(term.mask_inputs(columns, features)).sum(axis=0)
        return table.evaluate(columns), np.sqrt(np.maximum(variances, 0))
