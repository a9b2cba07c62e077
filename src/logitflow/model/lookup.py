"""The model as lookup tables: the one form behind scoring, the exports and the effect plots."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from logitflow.model.compiled_tables import CompiledTables
from logitflow.model.design import Design
from logitflow.model.features import Feature
from logitflow.model.sparse_terms import CellEffectTerm
from logitflow.model.tables import LookupTable, SparseTable, Table
from logitflow.stats.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class LookupModel:
    """An intercept and a table for each term group, in the order of `Design.term_groups`."""

    intercept: float
    tables: Sequence[Table]
    features: Sequence[Feature]

    @classmethod
    def from_design(cls, design: Design, coefficients: FloatArray, intercept: float) -> Self:
        tables: list[Table] = []
        for indices, [(term, span), *_] in design.terms_by_group.items():
            if isinstance(term, CellEffectTerm):
                scaled_term = replace(term, cell_effects=term.cell_effects * coefficients[span])
                tables.append(SparseTable(indices, scaled_term, design.features[indices[1]]))
            else:
                tables.append(LookupTable.from_group(design, indices, coefficients))
        return cls(intercept, tables, design.features)

    def compute_contributions(self, X: FloatArray) -> FloatArray:
        """Return each table's contribution to each logit, with shape (row_count, table_count)."""
        return self._compiled_contributions.evaluate(X).T

    def compute_logits(self, X: FloatArray, row_indices: IntArray | None = None) -> FloatArray:
        return self._compiled_logits.evaluate(X, row_indices)[0]

    @cached_property
    def _compiled_contributions(self) -> CompiledTables:
        return CompiledTables(self.features, [[table] for table in self.tables])

    @cached_property
    def _compiled_logits(self) -> CompiledTables:
        return CompiledTables(self.features, [self.tables], [self.intercept])
