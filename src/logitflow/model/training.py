"""The input and the output of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from logitflow.model.additive_model import AdditiveModel
from logitflow.model.design import (
    Design,
)
from logitflow.model.newton import FitResult
from logitflow.model.time_effect import TimeEffect
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import logit
from logitflow.stats.weighting import take_weight


@dataclass(frozen=True)
class TrainingRows:
    """Rows of a table. `X` is the whole table, and the other arrays have one entry for each row."""

    X: FloatArray
    indices: IntArray
    y: FloatArray
    sample_weight: FloatArray | None
    support_counts: FloatArray | None
    groups: IntArray | None
    times: FloatArray | None

    def take(self, positions: IntArray | slice) -> Self:
        return replace(
            self,
            indices=self.indices[positions],
            y=self.y[positions],
            sample_weight=take_weight(self.sample_weight, positions),
            support_counts=take_weight(self.support_counts, positions),
            groups=None if self.groups is None else self.groups[positions],
            times=None if self.times is None else self.times[positions],
        )

    def get_values(self, feature_index: int) -> FloatArray:
        return self.X[:, feature_index][self.indices]

    def compute_base_logit(self) -> float:
        return float(logit(np.average(self.y, weights=self.sample_weight)))


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedModel(AdditiveModel):
    """A model with the details of its training, which are not stored."""

    fit_result: FitResult  # its intercept excludes the time effect
    time_effect: TimeEffect | None = None
    # Under `max_features`, the search's models with fewer and fewer features, and no time effect.
    selection_path: Sequence[AdditiveModel] = ()
    # By row of `X`, what its own group's labels add to its logit through the random effects.
    optimism: FloatArray | None = None

    def compute_training_logits(self, rows: TrainingRows) -> FloatArray:
        """Return the logits of training rows, as they would be for new rows with those values."""
        logits = self.compute_logits(rows.X, rows.indices)
        return logits if self.optimism is None else logits - self.optimism[rows.indices]

    @classmethod
    def from_result(cls, design: Design, result: FitResult) -> Self:
        return cls(
            design=design,
            coefficients=result.coefficients,
            intercept=result.intercept,
            penalty=result.penalty,
            fit_result=result,
        )
