"""Finding the columns that other columns determine. Their effects are not identifiable."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from logitflow.stats.arrays import FloatArray, IntArray

_MAX_COMPARED_COLUMN_COUNT = 200  # each is compared with every other
_MAX_BIN_COUNT = 12  # a number with more values is not a binned copy of another
_MAX_MISSING_FRACTION = 0.2
_ROUNDING_TOLERANCE = 0.007  # as a fraction of a column's standard deviation
_MIN_EVIDENCE_ROW_COUNT = 20  # rows that could have contradicted a dependency, and did not


@dataclass(frozen=True)
class Dependency:
    determinants: list[str]
    # False for a sum or a binned number, which can add a curve or a step to its determinants.
    is_redundant: bool


def find_dependencies(
    columns: Mapping[str, FloatArray], numeric_names: set[str]
) -> dict[str, Dependency]:
    """Return the dependency of each determined column. Of two equivalent, the first is kept."""
    dependencies = _find_functional_dependencies(columns, numeric_names)
    remaining_names = numeric_names - dependencies.keys()
    numeric_columns = {name: columns[name] for name in columns if name in remaining_names}
    return dependencies | _find_linear_dependencies(numeric_columns)


def _find_functional_dependencies(
    columns: Mapping[str, FloatArray], numeric_names: set[str]
) -> dict[str, Dependency]:
    """Find the columns that are a function of one column with at least as many unique values."""
    codes = {name: pd.factorize(columns[name], use_na_sentinel=False)[0] for name in columns}
    cardinalities = {name: codes[name].max() + 1 for name in columns}
    names = sorted(columns, key=lambda name: -cardinalities[name])[::-1]
    names = names[:_MAX_COMPARED_COLUMN_COUNT]
    sort_orders = {name: np.argsort(columns[name], kind="stable") for name in names}
    dependencies = {}
    for index, name in enumerate(names):
        for other in reversed(names[index + 1 :]):
            is_other_numeric = other in numeric_names
            # A monotonic transform of a number, such as its logarithm, still adds a shape.
            if is_other_numeric and name in numeric_names and cardinalities[name] > _MAX_BIN_COUNT:
                continue
            order = sort_orders[other]
            if _is_function_of(codes[name][order], codes[other][order], is_other_numeric):
                is_copy = cardinalities[name] == cardinalities[other]
                dependencies[name] = Dependency([other], is_copy or not is_other_numeric)
                break
    return dependencies


def _is_function_of(codes: IntArray, determinant_codes: IntArray, is_numeric: bool) -> bool:
    """Return True if equal determinants always have equal `codes`, too often for chance.

    Both arrays have shape (row_count,), and are sorted by the determinant's value. If that
    `is_numeric`, each code must also cover one interval of it.
    """
    change_mask = np.diff(codes) != 0
    tie_mask = np.diff(determinant_codes) == 0
    if (change_mask & tie_mask).any():
        return False
    if is_numeric and change_mask.sum() > codes.max():
        return False
    # The Gini impurity, 1 - sum(p²), is the probability that two independent rows differ.
    impurity = 1 - ((np.bincount(codes) / len(codes)) ** 2).sum()
    agreement_count = (~change_mask).sum() if is_numeric else tie_mask.sum()
    return bool(agreement_count * impurity >= _MIN_EVIDENCE_ROW_COUNT)


def _find_linear_dependencies(columns: Mapping[str, FloatArray]) -> dict[str, Dependency]:
    """Find the linear combinations of earlier columns, such as a total, up to rounding.

    X holds the complete rows, with centered columns of norm 1. In its QR decomposition, |R[j, j]|
    is the norm of the residual of column j on the columns before it.
    """
    names = [name for name in columns if np.isnan(columns[name]).mean() < _MAX_MISSING_FRACTION]
    if len(names) < 2:
        return {}
    X = np.column_stack([columns[name] for name in names])
    X = X[~np.isnan(X).any(axis=1)]
    if len(X) < len(names) + _MIN_EVIDENCE_ROW_COUNT:
        return {}
    X -= X.mean(axis=0)
    norms = np.linalg.norm(X, axis=0)
    varying_mask = (np.abs(X - np.median(X, axis=0)) > 0).sum(axis=0) >= _MIN_EVIDENCE_ROW_COUNT
    X /= np.where(norms > 0, norms, 1)
    independent_mask = np.abs(np.diagonal(np.linalg.qr(X).R)) > _ROUNDING_TOLERANCE
    dependencies = {}
    for index in np.flatnonzero(~independent_mask & varying_mask):
        basis_indices = np.flatnonzero(independent_mask[:index])
        coefficients, squared_residual = np.linalg.lstsq(X[:, basis_indices], X[:, index])[:2]
        if squared_residual.sum() < _ROUNDING_TOLERANCE**2:
            used_indices = basis_indices[np.abs(coefficients) > _ROUNDING_TOLERANCE]
            determinants = [names[used_index] for used_index in used_indices]
            dependencies[names[index]] = Dependency(determinants, len(determinants) == 1)
    return dependencies
