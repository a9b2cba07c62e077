"""A model as integer points for each bin, which approximate its logit."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Self

import numpy as np

from logitflow.errors import DataError
from logitflow.evaluation.metrics import compute_weighted_auc
from logitflow.export.binning import Binning
from logitflow.export.description import ModelDescription, UnsupportedModelError
from logitflow.export.effects import DenseEffect, SparseEffect
from logitflow.export.rows import ScorecardRows
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import sigmoid
from logitflow.text import quote_text

_TOLERANCE_POINTS = 0.4  # a little above the root mean square error of rounding
_MAX_POINTS = 1e6


@dataclass(frozen=True)
class Scaling:
    """The odds of the favorable class are `base_odds` to 1 at a total of `base_score`."""

    base_score: float = 600
    base_odds: float = 50
    points_to_double_odds: float = 20

    def __post_init__(self) -> None:
        minimums = {"base_score": -_MAX_POINTS, "base_odds": 0, "points_to_double_odds": 0}
        for name, minimum in minimums.items():
            value = getattr(self, name)
            if not (isinstance(value, Real) and minimum < float(value) < _MAX_POINTS):
                raise DataError(
                    f"{name} must be a number above {minimum:,.0f} and below {_MAX_POINTS:,.0f}; "
                    f"got {value!r}."
                )

    @property
    def points_per_logit(self) -> float:
        return self.points_to_double_odds / math.log(2)

    @property
    def even_odds_total(self) -> float:
        return self.base_score - self.points_per_logit * math.log(self.base_odds)


@dataclass(frozen=True)
class Accuracy:
    """A scorecard beside its model, on the same rows.

    Attributes:
        row_count: Of the rows that both score.
        unscored_row_count: Of the others.
        is_simulated: Whether the rows were drawn from the training distributions.
        has_labels: If False, each AUC is the one that the model's probabilities imply.
        model_auc: The model's.
        scorecard_auc: That of the total points.
        max_error: The largest difference between their probabilities.
        mean_error: The mean absolute difference.
    """

    row_count: int
    unscored_row_count: int
    is_simulated: bool
    has_labels: bool
    model_auc: float
    scorecard_auc: float
    max_error: float
    mean_error: float


@dataclass(frozen=True, eq=False)
class PointsTable:
    input_indices: tuple[int, ...]
    points: IntArray  # one dimension for each input, by its bins' entries


@dataclass(frozen=True, eq=False)
class PointsModel:
    """total = base_points + Σ each table's points. More points are more favorable."""

    description: ModelDescription
    scaling: Scaling
    binnings: Sequence[Binning]
    base_points: int
    tables: Sequence[PointsTable]

    @classmethod
    def from_description(
        cls, description: ModelDescription, scaling: Scaling, max_bin_count: int
    ) -> Self:
        if not isinstance(max_bin_count, Integral) or max_bin_count < 2:
            raise DataError(
                f"max_bin_count must be an integer of 2 or more; got {max_bin_count!r}."
            )
        effects = _get_dense_effects(description)
        effects_by_input = defaultdict[int, list[tuple[DenseEffect, int]]](list)
        for effect in effects:
            for dimension, index in enumerate(effect.input_indices):
                effects_by_input[index].append((effect, dimension))
        tolerance, profiles = (
            _TOLERANCE_POINTS / scaling.points_per_logit,
            description.model.profiles,
        )
        binnings = [
            Binning.from_effects(
                input_,
                profiles[input_.name].distribution,
                effects_by_input[index],
                max_bin_count,
                tolerance,
            )
            for index, input_ in enumerate(description.inputs)
        ]

        slope, tables = _get_points_slope(description, scaling), []
        for effect in effects:
            means = effect.values
            for index, knots in zip(effect.input_indices, effect.knots, strict=True):
                means = binnings[index].average_table(means, knots, effect.tail_slope).T
            tables.append(PointsTable(effect.input_indices, np.rint(slope * means).astype(int)))
        base_points = round(scaling.even_odds_total + slope * description.model.intercept)
        return cls(description, scaling, binnings, base_points, tables)

    @property
    def output_name(self) -> str:
        return self.description.choose_column_name("total_points")

    def compute_totals(self, rows: ScorecardRows) -> FloatArray:
        """Return each row's total points, or NaN if it is unscored."""
        entries = list(map(Binning.locate_values, self.binnings, rows.X.T, strict=True))
        totals = np.full(len(rows.X), float(self.base_points))
        for table in self.tables:
            totals += table.points[tuple(entries[index] for index in table.input_indices)]
        return np.where(rows.scored_mask, totals, np.nan)

    def convert_totals(self, totals: FloatArray | IntArray) -> FloatArray:
        """Return the event's probability at each of `totals`."""
        slope = _get_points_slope(self.description, self.scaling)
        return sigmoid((totals - self.scaling.even_odds_total) / slope)

    @cached_property
    def total_range(self) -> tuple[int, int]:
        """Bounds of every total."""
        return (
            self.base_points + sum(int(table.points.min()) for table in self.tables),
            self.base_points + sum(int(table.points.max()) for table in self.tables),
        )

    def measure_accuracy(self, rows: ScorecardRows) -> Accuracy:
        mask = rows.scored_mask & (rows.sample_weight > 0)
        if not mask.any():
            raise DataError(
                f"The scorecard cannot be compared with the model on these {len(mask):,} rows: "
                "each has an invalid value, or a blank that the model would impute."
            )
        expected = sigmoid(self.description.model.compute_logits(rows.X[mask]))
        actual = self.convert_totals(self.compute_totals(rows)[mask])
        y, weights = rows.y[mask], rows.sample_weight[mask]
        has_labels = bool((y == 0).any() and (y == 1).any())
        event_fractions = y if has_labels else expected
        # Each row counts once in each class, by its fraction of that class.
        class_weights = np.nan_to_num(
            np.r_[weights * (1 - event_fractions), weights * event_fractions]
        )
        classes = np.repeat([0.0, 1.0], len(y))
        errors = np.abs(actual - expected)
        return Accuracy(
            row_count=len(y),
            unscored_row_count=len(mask) - len(y),
            is_simulated=rows.is_simulated,
            has_labels=has_labels,
            model_auc=compute_weighted_auc(classes, np.tile(expected, 2), class_weights),
            scorecard_auc=compute_weighted_auc(classes, np.tile(actual, 2), class_weights),
            max_error=float(errors.max()),
            mean_error=float(np.average(errors, weights=weights)),
        )


def _get_points_slope(description: ModelDescription, scaling: Scaling) -> float:
    """Return the points for one unit of the event's logit."""
    return -scaling.points_per_logit if description.is_event_adverse else scaling.points_per_logit


def _get_dense_effects(description: ModelDescription) -> list[DenseEffect]:
    effects = []
    for effect in description.effects:
        if isinstance(effect, SparseEffect):
            first, second = (quote_text(description.inputs[i].name) for i in effect.input_indices)
            raise UnsupportedModelError(
                f"This model cannot be exported as a scorecard: the pair of {first} and {second} "
                "has an effect for each combination with a high-cardinality level, and no bins. "
                "Export it to SQL or ONNX, or train it with pairs set to []."
            )
        effects.append(effect)
    return effects
