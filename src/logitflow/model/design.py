"""A model's terms side by side, and the design matrix that they give."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress

import numpy as np

from logitflow.model.features import Feature
from logitflow.model.sparse_terms import CellEffectTerm, CommonLevelsTerm, RandomEffectTerm
from logitflow.model.terms import (
    LinearTerm,
    OneHotTerm,
    OrdinalTerm,
    SpecialValueTerm,
    Term,
    compute_level_fractions,
)
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.parallel import map_in_threads, split_into_chunks

# Builds a feature's only term from its index, its description and its training values.
type TermBuilder = Callable[[int, Feature, FloatArray], Term]

_ELEMENTS_PER_CHUNK, _MIN_ROWS_PER_CHUNK = 2**20, 2048


@dataclass(frozen=True, eq=False)
class Design:
    """The `terms` over `features`. Their coefficients form one vector, in the order of the terms.

    A term group is all the terms on the same features, which a user sees as one effect.
    """

    features: Sequence[Feature]
    terms: Sequence[Term]

    def __post_init__(self) -> None:
        for term in self.terms:
            if len(term.feature_indices) > 2:
                raise ValueError(f"A term has at most 2 features; got {term.feature_indices}.")

    @cached_property
    def coefficient_count(self) -> int:
        return sum(term.coefficient_count for term in self.terms)

    @cached_property
    def coefficient_names(self) -> list[str]:
        return [name for t in self.terms for name in t.format_coefficient_names(self.features)]

    def iterate_terms(self) -> Iterator[tuple[Term, slice]]:
        """Yield each term with its slice of the coefficients."""
        start = 0
        for term in self.terms:
            yield term, slice(start, start + term.coefficient_count)
            start += term.coefficient_count

    @cached_property
    def terms_by_group(self) -> dict[tuple[int, ...], list[tuple[Term, slice]]]:
        """The items of `iterate_terms`, by their feature indices."""
        groups: dict[tuple[int, ...], list[tuple[Term, slice]]] = {}
        for term, span in self.iterate_terms():
            groups.setdefault(term.feature_indices, []).append((term, span))
        return groups

    @cached_property
    def term_groups(self) -> dict[tuple[str, ...], IntArray]:
        """Each term group's coefficient indices, by its feature names."""
        return {
            tuple(self.features[index].name for index in feature_indices): np.concatenate(
                [np.arange(span.start, span.stop) for _, span in members]
            )
            for feature_indices, members in self.terms_by_group.items()
        }

    @cached_property
    def group_features(self) -> IntArray:
        """Shape (2, group_count): each group's first and last feature index."""
        return np.array([(indices[0], indices[-1]) for indices in self.terms_by_group], int).T

    def mask_groups(self, feature_mask: BoolArray) -> BoolArray:
        """Return, with shape (row_count, group_count), whether a group has a masked feature."""
        first_indices, last_indices = self.group_features
        return feature_mask[:, first_indices] | feature_mask[:, last_indices]

    def mask_coefficients(self, feature_mask: BoolArray) -> BoolArray:
        """Return whether a term has a masked feature, in shape (row_count, coefficient_count)."""
        return self.mask_groups(feature_mask)[:, self._coefficient_groups]

    def select_features(self, feature_mask: BoolArray) -> Design:
        """Return the design of the masked features, without any term that has another."""
        new_indices = np.cumsum(feature_mask) - 1
        terms = [t for t in self.terms if feature_mask[list(t.feature_indices)].all()]
        features = list(compress(self.features, feature_mask))
        return Design(features, [term.reindex(new_indices) for term in terms])

    def clear_random_effects(self) -> Design:
        """Return the design with every level's effect at 0 and no cells, to fit the dense terms."""
        terms = [
            replace(term, level_effects=np.zeros(1)) if isinstance(term, RandomEffectTerm) else term
            for term in self.terms
            if not isinstance(term, CellEffectTerm)
        ]
        return Design(self.features, terms)

    def evaluate_basis(self, X: FloatArray, rows: IntArray | slice = slice(None)) -> FloatArray:
        """Return the transposed design matrix, of shape (coefficient_count, row_count)."""
        columns = [column[rows] for column in X.T]
        basis = np.empty((self.coefficient_count, len(columns[0])))
        for feature_indices, members in self.terms_by_group.items():
            group_columns = [columns[index] for index in feature_indices]
            for term, span in members:
                term.fill_basis(term.mask_inputs(group_columns, self.features), basis[span])
        return basis

    def build_matrix(self, X: FloatArray, row_indices: IntArray | None = None) -> FloatArray:
        """Return the C-ordered design matrix, of shape (row_count, coefficient_count)."""
        row_count = len(X if row_indices is None else row_indices)
        matrix = np.empty((row_count, self.coefficient_count))

        def fill_chunk(chunk: slice) -> None:
            rows = chunk if row_indices is None else row_indices[chunk]
            matrix[chunk] = self.evaluate_basis(X, rows).T

        chunk_size = max(_MIN_ROWS_PER_CHUNK, _ELEMENTS_PER_CHUNK // self.coefficient_count)
        map_in_threads(fill_chunk, split_into_chunks(row_count, chunk_size), matrix.size)
        return matrix

    @cached_property
    def _coefficient_groups(self) -> IntArray:
        group_indices = np.empty(self.coefficient_count, dtype=np.intp)
        for group_index, coefficient_indices in enumerate(self.term_groups.values()):
            group_indices[coefficient_indices] = group_index
        return group_indices


def format_group_name(feature_names: Sequence[str]) -> str:
    return " × ".join(feature_names)


def build_standardized_term(
    index: int, feature: Feature, values: FloatArray, sample_weight: FloatArray | None = None
) -> Term:
    """Center and scale a feature, so that imputing 0 for a missing value imputes the mean."""
    if feature.kind == "number":
        return LinearTerm.from_values(index, values, sample_weight)
    if feature.is_high_cardinality:
        return CommonLevelsTerm.from_values(index, feature, values, sample_weight)
    level_fractions = compute_level_fractions(values, len(feature.levels), sample_weight)
    if feature.kind == "category":
        return OneHotTerm(index, level_fractions)
    return OrdinalTerm.from_fractions(index, level_fractions)


def build_linear_design(
    features: Sequence[Feature],
    X: FloatArray,
    row_indices: IntArray,
    build_term: TermBuilder = build_standardized_term,
) -> Design:
    """Return a term for each feature and its special values, from `X[row_indices]` alone."""

    def build_feature_terms(index: int) -> list[Term]:
        feature, values = features[index], X[:, index][row_indices]
        term = build_term(index, feature, feature.mask_special_values(values))
        special_term = SpecialValueTerm.from_values(index, feature, values, None, None)
        return [term, special_term] if special_term else [term]

    element_count = len(row_indices) * len(features)
    terms = map_in_threads(build_feature_terms, range(len(features)), element_count)
    return Design(features, list(chain.from_iterable(terms)))
