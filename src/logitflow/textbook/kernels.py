"""The gradient ascent loops, compiled by numba. All matrices are C-ordered float64."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from logitflow.model.compilation import compile_kernel
from logitflow.model.kernels import accumulate_loss_gradient
from logitflow.stats.arrays import FloatArray, IntArray

_MAX_CACHED_ELEMENT_COUNT = 2**17
_PREFETCH_DISTANCE = 12  # in rows


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, address: Any) -> Any:
    """Start loading `address` into the cache, without waiting for it.

    Shuffled rows defeat the hardware prefetcher. On 100,000 × 50, improved-sga is 4.2 times as
    fast as `SGDClassifier` with this intrinsic, and 1.5 times without it.
    """

    def generate_code(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # read, high locality, data cache
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, *(flag.type for flag in flags)])
        prefetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(prefetch, [pointer, *flags])

    return types.void(types.intp), generate_code


@compile_kernel
def run_stochastic_epochs(
    X: FloatArray,
    y: FloatArray,
    row_orders: IntArray,
    step_size: float,
    decay: float,
    first_epoch: int,
    path: FloatArray,
    sample_weight: FloatArray | None = None,
) -> None:
    """Run one epoch for each of `row_orders`, and fill `path` after `path[first_epoch]`.

    In epoch i, row j updates w += (decay / (1 + i + j) + step_size) · (yⱼ − sigmoid(xⱼ·w)) · xⱼ.
    `row_orders` has shape (epoch_count, row_count). A row's `sample_weight` multiplies its update.
    """
    row_count, column_count = X.shape
    coefficients = path[first_epoch].copy()
    exceeds_cache = X.size > _MAX_CACHED_ELEMENT_COUNT
    for offset, row_order in enumerate(row_orders):
        epoch = first_epoch + offset
        logit = 0.0
        for k in range(column_count):
            logit += X[row_order[0], k] * coefficients[k]
        for index, row in enumerate(row_order):
            if exceeds_cache:
                upcoming_row = row_order[min(index + _PREFETCH_DISTANCE, row_count - 1)]
                _prefetch(y.ctypes.data + 8 * upcoming_row)
                for k in range(0, column_count + 7, 8):  # a cache line holds 8 values
                    _prefetch(X.ctypes.data + 8 * (upcoming_row * column_count + k))
            # The next logit is (coefficients + update * row) · next_row. Its two dot products
            # do not depend on `update`, so they overlap with the exponential.
            next_row = row_order[min(index + 1, row_count - 1)]
            next_logit = row_product = 0.0
            for k in range(column_count):
                next_logit += X[next_row, k] * coefficients[k]
                row_product += X[next_row, k] * X[row, k]
            learning_rate = decay / (1 + epoch + row) + step_size
            if sample_weight is not None:
                learning_rate *= sample_weight[row]
            update = learning_rate * y[row] - learning_rate / (1 + math.exp(-logit))
            logit = next_logit + update * row_product
            for k in range(column_count):
                coefficients[k] += update * X[row, k]
        for k in range(column_count):
            path[epoch + 1, k] = coefficients[k]


@compile_kernel
def run_batch_iterations(
    X: FloatArray,
    y: FloatArray,
    step_size: float,
    path: FloatArray,
    sample_weight: FloatArray | None = None,
) -> None:
    """Fill each row of `path` from the previous one: w += step_size · Xᵀ(y − sigmoid(Xw))."""
    logits = np.empty(len(y))
    for iteration in range(len(path) - 1):
        gradient = np.zeros(X.shape[1] + 1)
        accumulate_loss_gradient(X, y, path[iteration], 0.0, logits, gradient, sample_weight)
        for k in range(X.shape[1]):
            path[iteration + 1, k] = path[iteration, k] - step_size * gradient[k]
