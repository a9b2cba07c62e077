"""The three gradient ascent optimizers of Machine Learning in Action, chapter 5."""

import numpy as np
lazy from scipy.sparse.linalg import aslinearoperator, eigsh

from logitflow.model.linalg import WIDE_COEFFICIENT_COUNT
from logitflow.model.newton import FitResult
from logitflow.stats.arrays import FloatArray
from logitflow.stats.parallel import split_into_chunks
lazy from logitflow.textbook.kernels import run_batch_iterations, run_stochastic_epochs

DEFAULT_STEP_SIZES = {"batch": 0.001, "sga": 0.01, "improved-sga": 0.01}
DEFAULT_EPOCHS = {"batch": 500, "sga": 150, "improved-sga": 150}

_IMPROVED_SGA_DECAY = 4.0
_ROW_ORDER_CHUNK_SIZE = 2**14  # row indices in one kernel call


def run_gradient_ascent(
    X: FloatArray,
    y: FloatArray,
    optimizer: str,
    *,
    intercept: bool,
    step_size: float | None = None,
    epochs: int | None = None,
    seed: int = 0,
    sample_weight: FloatArray | None = None,
) -> FitResult:
    """Maximize the log-likelihood for a fixed number of epochs, from coefficients that are all 1.

    "batch" uses the gradient of all rows, and "sga" that of one row at a time, in order.
    "improved-sga" shuffles the rows in each epoch, and its learning rate decays to `step_size`.
    `sample_weight` has a mean of 1, so that a step size keeps its meaning.
    """
    step_size = float(step_size or DEFAULT_STEP_SIZES[optimizer])
    epochs = epochs or DEFAULT_EPOCHS[optimizer]
    if intercept:
        X = np.column_stack([X, np.ones(len(X))])
    path = np.ones((epochs + 1, X.shape[1]))
    if optimizer == "batch":
        run_batch_iterations(X, y, step_size, path, sample_weight)
    else:
        rng = np.random.default_rng(seed)
        decay = _IMPROVED_SGA_DECAY if optimizer == "improved-sga" else 0.0
        for chunk in split_into_chunks(epochs, 1 + _ROW_ORDER_CHUNK_SIZE // len(X)):
            row_orders = np.tile(np.arange(len(X)), (chunk.stop - chunk.start, 1))
            if optimizer == "improved-sga":  # equals one `rng.permutation` for each epoch
                rng.permuted(row_orders, axis=1, out=row_orders)
            run_stochastic_epochs(
                X, y, row_orders, step_size, decay, chunk.start, path, sample_weight
            )
    if not intercept:
        path = np.column_stack([path, np.zeros(len(path))])
    return FitResult(path, converged=bool(np.isfinite(path[-1]).all()))


def compute_stable_step_size(X: FloatArray, sample_weight: FloatArray | None = None) -> float:
    """Return 1/L, a step size at which every "batch" iteration lowers the loss, for centered `X`.

    L bounds the curvature. It is a quarter of the largest eigenvalue of XᵀX, to which the
    intercept's column contributes the row count.
    """
    if sample_weight is not None:  # `X` need not be centered under these weights
        X = np.column_stack([X, np.ones(len(X))]) * np.sqrt(sample_weight)[:, None]
    if X.shape[1] <= WIDE_COEFFICIENT_COUNT or not X.any():
        eigenvalues = np.linalg.eigvalsh(X.T @ X)
    else:
        gram = aslinearoperator(X.T) @ aslinearoperator(X)
        eigenvalues = eigsh(gram, k=1, v0=np.ones(X.shape[1]), tol=1e-8, return_eigenvectors=False)
    return 4 / max(eigenvalues[-1], len(X))
