"""Inferring a frame's features from its dtypes, and encoding it as the model's float matrix."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from logitflow.data.cardinality import MAX_LISTED_LEVEL_COUNT, is_high_cardinality
from logitflow.data.outliers import find_outliers
from logitflow.errors import DataError
from logitflow.estimator.inputs import UNTYPED_KEY
from logitflow.model.features import Feature
from logitflow.schemas.learned_levels import NEW_LEVEL
from logitflow.schemas.limits import MAX_COEFFICIENT_COUNT
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT
from logitflow.text import sanitize_line

POOLED_LEVEL = "(other)"  # of a category's rare levels, and then of unseen ones too

_LEVEL_BUDGET, _LEVEL_COUNT_LIMITS = 1500, (8, MAX_LISTED_LEVEL_COUNT)  # as in `init`
_NUMBER_TYPES = Real, Decimal, np.bool


def infer_features(
    frame: pd.DataFrame,
    names: Sequence[str],
    sample_weight: FloatArray | None,
    categorical_indices: Container[int],
    monotonic_signs: Mapping[int, int],
    special_values: Mapping[int, tuple[float, ...]],
) -> list[Feature]:
    """Describe each column of `frame`. The mappings are by column index."""
    features, max_level_count = [], int(np.clip(_LEVEL_BUDGET / len(names), *_LEVEL_COUNT_LIMITS))
    for index, (name, (_, column)) in enumerate(zip(names, frame.items(), strict=True)):
        feature = Feature(
            name,
            monotonic=monotonic_signs.get(index, 0),
            special_values=special_values.get(index, ()),
        )
        feature = _infer_kind(feature, column, index in categorical_indices)
        if feature.kind == "category":
            feature = _select_levels(column, feature, sample_weight, max_level_count)
        if feature.monotonic and feature.kind == "category":
            raise DataError(
                f"monotonic_cst must be 0 for the unordered category {name!r}; got "
                f"{feature.monotonic}. Convert it to a number or an ordered categorical."
            )
        if feature.special_values and feature.kind != "number":
            raise DataError(
                f"special_values must refer to numeric columns; got {name!r}, which is categorical."
            )
        features.append(feature)
    coefficient_count = sum(
        1 if f.is_high_cardinality else f.linear_coefficient_count for f in features
    )
    if coefficient_count > MAX_COEFFICIENT_COUNT:
        raise DataError(
            f"X must have at most {MAX_COEFFICIENT_COUNT:,} numeric columns and category levels "
            f"in total; got {coefficient_count:,}."
        )
    return features


def check_pairs(pairs: str | Sequence[tuple[int, int]], features: Sequence[Feature]) -> None:
    """Raise if a pair of feature indices has a random effect that a constraint would apply to."""
    for indices in () if isinstance(pairs, str) else pairs:
        pair = [features[index] for index in indices]
        if any(f.is_high_cardinality for f in pair) and any(f.monotonic for f in pair):
            raise DataError(
                "pairs must not join a high-cardinality category with a column of monotonic_cst; "
                f"got {pair[0].name!r} and {pair[1].name!r}. Remove the pair or the constraint."
            )


def encode_frame(frame: pd.DataFrame, features: Sequence[Feature]) -> FloatArray:
    """Return numbers, level indices and NaN, in F order. `frame` has a column for each feature."""
    X = np.empty(frame.shape, order="F")
    for index, (feature, (_, column)) in enumerate(zip(features, frame.items(), strict=True)):
        encode_column = _encode_numbers if feature.kind == "number" else _encode_levels
        X[:, index] = encode_column(column, feature)
    return X


def remove_outliers(X: FloatArray, features: Sequence[Feature]) -> None:
    """Set stray numbers to NaN in place, by the pipeline's rule."""
    for feature, values in zip(features, X.T, strict=True):
        if feature.kind == "number":
            values[find_outliers(values, feature.special_values)] = np.nan


def _infer_kind(feature: Feature, column: pd.Series, is_categorical: bool) -> Feature:
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pa.chunked_array(pa.array(column)).to_pandas()
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        if dtype.ordered and len(dtype.categories):
            levels = dict.fromkeys(map(_format_level, dtype.categories))
            return replace(feature, kind="ordered", levels=tuple(levels))
    elif not is_categorical and _has_numbers(feature, column):
        return feature
    return replace(feature, kind="category")


def _has_numbers(feature: Feature, column: pd.Series) -> bool:
    if column.dtype.kind in "biuf":
        return True
    if isinstance(column.dtype, pd.StringDtype):
        return bool(column.attrs.get(UNTYPED_KEY)) and _is_numeric_text(column)
    value_types = set(map(type, column.dropna()))
    if not value_types:  # a category accepts any later value
        return bool(feature.monotonic or feature.special_values)
    for value_type in value_types:
        if not issubclass(value_type, (str, bytes, *_NUMBER_TYPES)):
            raise TypeError(
                f"The X argument must be made of strings, numbers, booleans or categoricals; got "
                f"{value_type.__name__} in the column {feature.name!r}. Convert it, or drop it."
            )
    return all(issubclass(value_type, _NUMBER_TYPES) for value_type in value_types)


def _is_numeric_text(column: pd.Series) -> bool:
    try:
        column.to_numpy(object).astype(float)
    except ValueError:
        return False
    return True


def _select_levels(
    column: pd.Series, feature: Feature, sample_weight: FloatArray | None, max_level_count: int
) -> Feature:
    """Add the levels, most frequent first. As in `init`, rare ones are pooled unless many recur."""
    text_indices, texts = _factorize_column(column, feature)
    text_weights = np.bincount(text_indices + 1, sample_weight, len(texts) + 1)[1:]
    weights = Counter[str]()
    for text, weight in zip(texts, text_weights.tolist(), strict=True):
        if weight:  # a categorical can declare levels that no row has
            weights[text] += weight
    if is_high_cardinality(np.fromiter(weights.values(), float), float(text_weights.sum())):
        levels = sorted(weights, key=lambda text: (-weights[text], text))
        return replace(feature, levels=(*levels, NEW_LEVEL), is_high_cardinality=True)
    levels = [text for text in weights if weights[text] >= MIN_SUPPORT_ROW_COUNT]
    levels.sort(key=lambda text: (-weights[text], text))
    if len(weights) > max_level_count + 1:  # a pool of one level would only rename it
        levels = levels[:max_level_count]
    if len(weights) > len(levels) + 1 or not levels:
        levels.append(POOLED_LEVEL)
    return replace(feature, levels=tuple(dict.fromkeys(levels)))


def _encode_levels(column: pd.Series, feature: Feature) -> FloatArray:
    text_indices, texts = _factorize_column(column, feature)
    indices_by_level = {level: float(index) for index, level in enumerate(feature.levels)}
    unlisted_index = indices_by_level.get(POOLED_LEVEL, np.nan)
    if feature.is_high_cardinality:
        unlisted_index = len(feature.levels) - 1
    level_indices = [indices_by_level.get(text, unlisted_index) for text in texts]
    return np.array([*level_indices, np.nan])[text_indices]


def _factorize_column(column: pd.Series, feature: Feature) -> tuple[IntArray, list[str]]:
    """Return each row's index into the distinct values' texts, or −1 if it is missing."""
    if isinstance(array := column.array, pd.Categorical):
        return array.codes.astype(np.intp), list(map(_format_level, array.categories.tolist()))
    try:
        text_indices, distinct_values = column.factorize()
    except (TypeError, pa.ArrowException) as error:
        raise TypeError(
            f"X must hold scalars in the column {feature.name!r}; got a collection ({error})."
        ) from error
    return text_indices, list(map(_format_level, distinct_values.tolist()))


def _format_level(value: Any) -> str:
    """Format 7 and 7.0 alike, since one missing value converts a column of integers to floats."""
    if isinstance(value, float | np.floating | Decimal) and float(value).is_integer():
        return str(int(value))
    return str(value)


def _encode_numbers(column: pd.Series, feature: Feature) -> FloatArray:
    requirement = f"X must hold finite numbers or missing values in the column {feature.name!r}"
    if column.dtype.kind in "cmM" and column.notna().any():
        raise DataError(f"{requirement}; got the dtype {column.dtype}.")
    if column.dtype.kind in "biuf":
        values: FloatArray = column.to_numpy(float, na_value=np.nan)
    else:
        try:
            values = column.astype(object).where(column.notna(), np.nan).to_numpy(float)
        except (TypeError, ValueError) as error:
            raise DataError(f"{requirement}; {sanitize_line(str(error))}.") from error
    if np.isinf(values).any():
        raise DataError(f"{requirement}; got {values[np.isinf(values)][0]}.")
    if feature.special_values and column.dtype.kind == "f" and column.dtype.itemsize == 4:
        for code in feature.special_values:  # such as −99.9, which float32 rounds
            values = np.where(values == np.float32(code), code, values)
    return values
