"""Validating the arrays of `fit` and `predict`: `X`, `y`, `sample_weight` and `groups`."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import issparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import type_of_target

from logitflow.errors import DataError
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.text import format_list

# In `attrs`: the frame is from an array of strings, in which NumPy stores any numbers as text too.
UNTYPED_KEY = "logitflow_untyped"


def convert_to_frame(X: Any) -> pd.DataFrame:
    """Return a table or a 2-D array-like as a pandas frame, with each column's type kept."""
    if isinstance(X, pa.RecordBatch):
        X = pa.table(X)
    if nw.dependencies.is_polars_lazyframe(X):
        raise DataError("X must be an eager table; got a polars.LazyFrame. Call its collect().")
    if not nw.dependencies.is_into_dataframe(X):
        # Without dtype=object, one string in a list would convert every number to a string.
        is_list = isinstance(X, list | tuple)
        array = X if issparse(X) else np.asarray(X, dtype=object if is_list else None)
        array = check_array(array, dtype=None, ensure_all_finite=False, input_name="X")
        frame = pd.DataFrame(array, dtype=object if array.dtype == object else None, copy=False)
        frame.attrs[UNTYPED_KEY] = array.dtype.kind == "U"
        return frame
    frame = X if isinstance(X, pd.DataFrame) else nw.from_native(X, eager_only=True).to_pandas()
    if not frame.size:
        raise DataError(f"X must have at least 1 row and 1 column; got shape {frame.shape}.")
    if not frame.columns.is_unique:
        duplicate_name = frame.columns[frame.columns.duplicated()][0]
        raise DataError(f"X must have unique column names; got {duplicate_name!r} more than once.")
    return frame


def encode_labels(y: Any, row_count: int) -> tuple[Any, FloatArray]:
    """Return the two sorted classes, and each row's class index."""
    labels = _convert_to_vector("y", y, row_count)
    try:
        classes = np.sort(pd.unique(labels))
    except TypeError as error:
        type_names = format_list(sorted({type(label).__name__ for label in labels}))
        raise DataError(f"y must hold labels of one type; got {type_names}.") from error
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        raise DataError("y must hold finite labels; got infinity.")
    if len(classes) != 2:
        is_continuous = classes.dtype.kind == "f" and type_of_target(classes) == "continuous"
        noun = "continuous values" if is_continuous else "class" + "es" * (len(classes) > 1)
        raise DataError(
            f"Only binary classification is supported. y must hold 2 classes; got "
            f"{len(classes):,} {noun}: {format_list(map(repr, classes.tolist()))}."
        )
    if classes.dtype == object and not isinstance(classes[0], str):
        classes = np.array(classes.tolist())  # scikit-learn's metrics reject numbers as objects
    return classes, (labels == classes[1]).astype(float)


def validate_sample_weight(sample_weight: Any, y: FloatArray) -> FloatArray | None:
    """Return the weights as floats, or None if each is 1."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(len(y), sample_weight)
    weights = _convert_to_vector("sample_weight", sample_weight, len(y))
    requirement = "sample_weight must hold finite numbers of 0 or more"
    try:
        weights = weights.astype(float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{requirement}; got values of type {weights.dtype}.") from error
    is_valid = np.isfinite(weights) & (weights >= 0)
    if not is_valid.all():
        raise DataError(f"{requirement}; got {weights[~is_valid][0]:g}.")
    class_weights = np.bincount(y.astype(int), weights)
    if not class_weights.all():
        raise DataError(
            "sample_weight must be above zero for a row of each class; got the class totals "
            f"{class_weights.tolist()}."
        )
    return None if (weights == 1).all() else weights


def encode_groups(groups: Any, row_count: int) -> IntArray | None:
    """Return each row's group index."""
    if groups is None:
        return None
    return pd.factorize(_convert_to_vector("groups", groups, row_count))[0]


def _convert_to_vector(parameter: str, values: Any, row_count: int) -> Any:
    vector = np.asarray(values)
    if isinstance(values, list | tuple) and vector.dtype.kind == "U" and pd.isna(values).any():
        vector = np.asarray(values, dtype=object)  # NaN would have become the string "nan"
    if vector.shape not in ((row_count,), (row_count, 1)):
        raise DataError(
            f"{parameter} must have shape ({row_count},), one value for each row of X; got "
            f"{vector.shape}."
        )
    missing_indices = np.flatnonzero(pd.isna(vector))
    if len(missing_indices):
        raise DataError(
            f"{parameter} must have no missing value; got NaN or None at index "
            f"{missing_indices[0]}."
        )
    return column_or_1d(vector, warn=True, input_name=parameter)


def get_number_matrix(X: Any, names: Any, feature_count: int) -> FloatArray | None:
    """Return the values of a float64 matrix or frame that has just the columns of `fit`."""
    is_array = type(X) is np.ndarray and names is None and X.dtype == np.float64
    is_frame = (
        type(X) is pd.DataFrame and names is not None and X.columns.tolist() == names.tolist()
    )
    if is_frame and set(X.dtypes.tolist()) == {np.dtype(float)}:
        X, is_array = X.to_numpy(), True
    return X if is_array and X.shape[1:] == (feature_count,) and len(X) else None
