"""Validating the classifier's parameters, and resolving their columns to indices."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from logitflow.errors import DataError
from logitflow.schemas.limits import MAX_PAIR_COUNT
from logitflow.text import format_list, format_suggestion, sanitize_line


def resolve_monotonic_signs(monotonic_cst: Any, names: list[str]) -> dict[int, int]:
    """Return 1 or −1 for the index of each constrained column."""
    if monotonic_cst is None:
        return {}
    if isinstance(monotonic_cst, pd.Series):  # by its index, and not by position
        monotonic_cst = monotonic_cst.to_dict()
    if _is_collection(monotonic_cst) and len(monotonic_cst) == len(names):
        monotonic_cst = dict(enumerate(monotonic_cst))
    if not isinstance(monotonic_cst, Mapping):
        allowed = f"None, a dict by column, or an array of length {len(names)}"
        _raise_invalid("monotonic_cst", allowed, monotonic_cst)
    signs: dict[int, int] = {}
    for column, sign in monotonic_cst.items():
        index = _resolve_column("monotonic_cst", column, names)
        if not _is_finite_number(sign) or sign not in (-1, 0, 1):
            _raise_invalid(f"monotonic_cst[{column!r}]", "-1, 0 or 1", sign)
        if signs.setdefault(index, int(sign)) != sign:
            _raise_invalid("monotonic_cst", "one sign for each column", monotonic_cst)
    return {index: sign for index, sign in signs.items() if sign}


def resolve_special_values(special_values: Any, names: list[str]) -> dict[int, tuple[float, ...]]:
    """Return the distinct codes for the index of each column that has any."""
    if special_values is None:
        return {}
    if not isinstance(special_values, Mapping):
        _raise_invalid("special_values", "None, or a dict of lists by column", special_values)
    codes_by_index = {}
    for column, codes in special_values.items():
        index = _resolve_column("special_values", column, names)
        if not _is_collection(codes) or not all(map(_is_finite_number, codes)):
            _raise_invalid(f"special_values[{column!r}]", "a list of finite numbers", codes)
        if len(codes):
            codes_by_index[index] = tuple(dict.fromkeys(map(float, codes)))
    return codes_by_index


def resolve_categorical_indices(categorical_features: Any, names: list[str]) -> set[int]:
    if categorical_features is None:
        return set()
    allowed = f"None, a list of column names or indices, or a boolean mask of length {len(names)}"
    if not _is_collection(categorical_features):
        _raise_invalid("categorical_features", allowed, categorical_features)
    columns = list(categorical_features)
    if columns and all(isinstance(column, bool | np.bool) for column in columns):
        if len(columns) != len(names):
            _raise_invalid("categorical_features", allowed, categorical_features)
        return set(np.flatnonzero(columns).tolist())
    return {_resolve_column("categorical_features", column, names) for column in columns}


def resolve_pairs(pairs: Any, names: list[str]) -> Literal["auto"] | list[tuple[int, int]]:
    if isinstance(pairs, str) and pairs == "auto":
        return "auto"
    if not _is_collection(pairs) or len(pairs) > MAX_PAIR_COUNT:
        _raise_invalid("pairs", f'"auto", or a list of 0 to {MAX_PAIR_COUNT} column pairs', pairs)
    index_pairs: dict[frozenset[int], tuple[int, int]] = {}
    for position, pair in enumerate(pairs):
        columns = pair if _is_collection(pair) else ()
        indices = [_resolve_column("pairs", column, names) for column in columns]
        if len(indices) != 2 or indices[0] == indices[1]:
            _raise_invalid(f"pairs[{position}]", "two different columns", pair)
        index_pairs.setdefault(frozenset(indices), (indices[0], indices[1]))
    return list(index_pairs.values())


def validate_boosting(boosting: Any) -> bool:
    if not isinstance(boosting, bool | np.bool):
        raise DataError(f"boosting must be True or False; got {boosting!r}.")
    return bool(boosting)


def validate_max_features(max_features: Any) -> int | None:
    if max_features is None:
        return None
    if not _is_integer(max_features) or max_features < 1:
        _raise_invalid("max_features", "None, or an integer of 1 or more", max_features)
    return int(max_features)


def resolve_seed(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    if not _is_integer(random_state) or random_state < 0:
        allowed = "None, an integer of 0 or more, or a RandomState"
        _raise_invalid("random_state", allowed, random_state)
    return int(random_state)


def _resolve_column(parameter: str, column: Any, names: list[str]) -> int:
    if isinstance(column, str) and column in names:
        return names.index(column)
    if _is_integer(column) and 0 <= column < len(names):
        return int(column)
    suggestion = format_suggestion(column, names) if isinstance(column, str) else ""
    raise DataError(
        f"{parameter} must refer to columns of X, by name ({format_list(map(repr, names), 'or')}) "
        f"or by index (0 to {len(names) - 1}); got {column!r}{suggestion or '.'}"
    )


def _is_collection(value: Any) -> bool:
    is_iterable = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return is_iterable and hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _raise_invalid(parameter: str, allowed: str, value: Any) -> NoReturn:
    raise DataError(f"{parameter} must be {allowed}; got {sanitize_line(repr(value))}.")
