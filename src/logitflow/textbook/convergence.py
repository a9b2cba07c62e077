"""The training loss of the optimizers over their epochs, and of "batch" at several step sizes."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from logitflow.model.newton import FitResult, minimize_newton
from logitflow.model.objective import LogisticObjective
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import compute_log_losses
from logitflow.stats.parallel import map_in_threads
from logitflow.textbook.optimizers import compute_stable_step_size, run_gradient_ascent

_SWEPT_STEP_SIZES = (0.00001, 0.0001, 0.001, 0.01, 0.1)
_MAX_PLOTTED_EPOCH_COUNT = 500


class ConvergenceStatus(StrEnum):
    CONVERGES = "converges"
    DECREASING = "is still falling"
    OSCILLATES = "oscillates"
    OSCILLATES_ABOVE_START = "oscillates above its start"
    DIVERGES = "diverges"


@dataclass(frozen=True)
class LossCurve:
    """One fit's training loss and coefficients at some of its epochs."""

    epochs: IntArray
    losses: FloatArray
    path: FloatArray

    @property
    def status(self) -> ConvergenceStatus:
        """The behavior of the second half of `losses`."""
        losses = self.losses[len(self.losses) // 2 :]
        if not np.isfinite(losses).all():
            return ConvergenceStatus.DIVERGES
        if losses.min() > 1.01 * self.losses[0]:
            # The gradient is bounded, so too large a step mostly oscillates at a high loss.
            earlier, later = np.array_split(losses, 2)
            if len(later) and later.min() > 1.01 * earlier.max():
                return ConvergenceStatus.DIVERGES
            return ConvergenceStatus.OSCILLATES_ABOVE_START
        if np.diff(losses, prepend=losses[0]).max() > 0.001 * losses.min():
            return ConvergenceStatus.OSCILLATES
        if losses[0] - losses[-1] < 0.02 * losses[-1]:
            return ConvergenceStatus.CONVERGES
        return ConvergenceStatus.DECREASING

    @property
    def is_unstable(self) -> bool:
        return self.status not in (ConvergenceStatus.CONVERGES, ConvergenceStatus.DECREASING)


@dataclass(frozen=True)
class StepSizeSweep:
    curves: dict[float, LossCurve]  # by step size
    stable_step_size: float


def sweep_step_sizes(
    X: FloatArray,
    y: FloatArray,
    intercept: bool,
    epochs: int | None,
    weights: FloatArray | None = None,
) -> StepSizeSweep:
    """Run "batch" at several step sizes, without capping them at the stable one."""

    def run_step_size(step_size: float) -> LossCurve:
        fit = run_gradient_ascent(
            X,
            y,
            "batch",
            intercept=intercept,
            step_size=step_size,
            epochs=epochs,
            sample_weight=weights,
        )
        return _compute_loss_curve(X, y, fit, weights)

    curves = map_in_threads(run_step_size, _SWEPT_STEP_SIZES, X.size * 500)
    return StepSizeSweep(
        dict(zip(_SWEPT_STEP_SIZES, curves, strict=True)), compute_stable_step_size(X, weights)
    )


def compute_loss_curves(
    X: FloatArray, y: FloatArray, fits: Mapping[str, FitResult], weights: FloatArray | None = None
) -> dict[str, LossCurve]:
    # The Newton fit was warm-started at another penalty's optimum, so it is repeated from zero.
    objective = LogisticObjective(X, y, fits["newton"].penalty, sample_weight=weights)
    fits = {**fits, "newton": minimize_newton(objective, np.zeros(X.shape[1] + 1))}
    return {optimizer: _compute_loss_curve(X, y, fit, weights) for optimizer, fit in fits.items()}


def _compute_loss_curve(
    X: FloatArray, y: FloatArray, fit: FitResult, weights: FloatArray | None
) -> LossCurve:
    # An odd stride cannot hide an oscillation between two points.
    epochs = np.arange(0, len(fit.path), (len(fit.path) - 2) // _MAX_PLOTTED_EPOCH_COUNT | 1)
    path = fit.path[epochs]
    losses = compute_log_losses(y, path[:, :-1] @ X.T + path[:, -1:])
    return LossCurve(epochs, np.average(losses, axis=1, weights=weights), path)
