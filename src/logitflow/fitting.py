"""Running one optimizer on plain arrays: `logitflow.fit_weights`."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from logitflow.errors import DataError, build_separation_error
from logitflow.model.newton import FitResult, NonFiniteError, minimize_newton
from logitflow.model.objective import LogisticObjective
from logitflow.model.ridge import fit_ridge
from logitflow.stats.arrays import FloatArray
from logitflow.stats.parallel import map_in_threads, split_into_chunks
from logitflow.text import format_list, format_suggestion
from logitflow.textbook import optimizers as textbook

_NON_FINITE_MESSAGE = "X holds NaN, infinity or values too large to fit. Fill or rescale them."


@dataclass(frozen=True)
class WeightFit:
    """A fitted logistic regression.

    Attributes:
        weights: The coefficients, of shape (column_count,).
        intercept: 0 unless one was fitted.
        converged: For "newton", whether the optimum was reached. For the other optimizers, which
            run a fixed number of epochs, whether the weights are finite.
        path: The weights and then the intercept, at the start and after each iteration or epoch.
        penalty: The ridge penalty that was used.
    """

    weights: FloatArray
    intercept: float
    converged: bool
    path: FloatArray
    penalty: float

    def scores(self, X: FloatArray) -> FloatArray:
        """Return the logit of each row of `X`."""
        return X @ self.weights + self.intercept


def fit_weights(
    X: ArrayLike,
    y: ArrayLike,
    optimizer: str = "newton",
    *,
    penalty: float | Literal["auto"] | None = None,
    intercept: bool = False,
    step_size: float | None = None,
    epochs: int | None = None,
    seed: int = 0,
) -> WeightFit:
    """Fit a logistic regression, P(y = 1) = sigmoid(X·w + b). Nothing is scaled or imputed.

    Args:
        X: Shape (row_count, column_count), with finite values.
        y: Shape (row_count,), with 0 and 1.
        optimizer: "newton" maximizes the log-likelihood minus (penalty / 2)·|w|². "batch", "sga"
            and "improved-sga" are the gradient ascent methods of Machine Learning in Action.
        penalty: For "newton": 1 by default, 0 for maximum likelihood, or "auto" to choose it by
            approximate leave-one-out, which needs `intercept=True`.
        intercept: Whether to fit b, which is not penalized.
        step_size: The learning rate of a gradient ascent method.
        epochs: Its number of passes over the rows.
        seed: The seed of the shuffles of "improved-sga".

    Raises:
        LogitflowError: An argument is invalid, or the classes are separable and `penalty` is 0.
    """
    matrix, labels = _validate_arrays(X, y)
    optimizers = ["newton", *textbook.DEFAULT_EPOCHS]
    if optimizer not in optimizers:
        suggestion = format_suggestion(optimizer, optimizers) or "."
        raise DataError(
            f"optimizer must be {format_list(optimizers, 'or')}; got {optimizer!r}{suggestion}"
        )
    if optimizer != "newton":
        _validate_ascent_settings(optimizer, penalty, step_size, epochs)
        result = textbook.run_gradient_ascent(
            matrix,
            labels,
            optimizer,
            intercept=intercept,
            step_size=step_size,
            epochs=epochs,
            seed=seed,
        )
        if not result.converged and not np.isfinite(matrix).all():
            raise DataError(_NON_FINITE_MESSAGE)
    elif step_size is not None or epochs is not None:
        raise DataError(
            f'step_size and epochs must be None if optimizer="newton"; got {step_size=}, {epochs=}.'
        )
    else:
        result = _fit_newton(matrix, labels, 1.0 if penalty is None else penalty, intercept)
    if result.separating_indices:
        names = getattr(X, "columns", range(matrix.shape[1]))
        raise build_separation_error(f"column {names[i]}" for i in result.separating_indices)
    return WeightFit(
        result.coefficients, result.intercept, result.converged, result.path, result.penalty
    )


def _validate_ascent_settings(
    optimizer: str, penalty: Any, step_size: float | None, epochs: int | None
) -> None:
    if penalty:
        raise DataError(f'{optimizer} takes no penalty; got {penalty=}. Use optimizer="newton".')
    if step_size is not None and not step_size > 0:
        raise DataError(f"step_size must be above 0; got {step_size}.")
    if epochs is not None and not epochs >= 1:
        raise DataError(f"epochs must be 1 or more; got {epochs}.")


def _fit_newton(matrix: FloatArray, y: FloatArray, penalty: Any, fit_intercept: bool) -> FitResult:
    if fit_intercept and y.min() == y.max():
        raise DataError(f"y holds only one class, {y[0]:g}. A model needs rows of both classes.")
    is_auto = penalty == "auto" and fit_intercept
    if not is_auto and (isinstance(penalty, str) or not 0 <= penalty < np.inf):
        raise DataError(
            f'penalty must be a number >= 0, or "auto" with intercept=True; got {penalty!r}.'
        )
    try:
        if is_auto:
            return fit_ridge(matrix, y)
        return minimize_newton(LogisticObjective(matrix, y, float(penalty), fit_intercept))
    except NonFiniteError as error:
        raise DataError(_NON_FINITE_MESSAGE) from error


def _validate_arrays(X: ArrayLike, y: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """Return C-ordered floats. A NaN in `X` shows in the first gradient, which saves a pass."""
    try:
        matrix, labels = np.asarray(X, dtype=float), np.ascontiguousarray(y, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"X and y must hold numbers: {error}") from error
    if matrix.ndim != 2 or labels.shape != matrix.shape[:1] or not matrix.size:
        raise DataError(
            "X must have shape (row_count, column_count) and y (row_count,); got "
            f"{matrix.shape} and {labels.shape}."
        )
    is_binary = (labels == 0) | (labels == 1)
    if not is_binary.all():
        raise DataError(
            f"y must hold only 0 and 1, or False and True; got {labels[~is_binary][0]:g}."
        )
    if matrix.flags.c_contiguous:
        return matrix, labels
    c_ordered = np.empty(matrix.shape)
    chunks = split_into_chunks(len(matrix), 2048)
    map_in_threads(lambda rows: np.copyto(c_ordered[rows], matrix[rows]), chunks, matrix.size)
    return c_ordered, labels
