"""The description of one column of `X`."""

from dataclasses import dataclass
from typing import Literal

from logitflow.stats.arrays import FloatArray
from logitflow.stats.profile import mask_special_values

MAX_INDICATOR_COUNT = 20  # of a high-cardinality category, in a linear model


@dataclass(frozen=True)
class Feature:
    """One input of the model.

    Attributes:
        name: Unique among the model's features.
        kind: A "number", or an index into `levels`, which are "ordered" or a "category".
        levels: The level names of an ordered or categorical feature.
        allow_nonlinear: Whether the search may add curvature to a number or an ordered feature.
        monotonic: 1 if the prediction may not decrease as a number or an ordered feature increases,
            −1 if it may not increase, and otherwise 0.
        special_values: Codes among a number's values. Each has an effect of its own.
        is_high_cardinality: Whether a category's levels are random effects, however few rows each
            has. A level without training rows is average.
        common_level_count: If known, how many levels of such a category have enough rows to be
            named. They come first, the commonest first.
    """

    name: str
    kind: Literal["number", "ordered", "category"] = "number"
    levels: tuple[str, ...] = ()
    allow_nonlinear: bool = True
    monotonic: int = 0
    special_values: tuple[float, ...] = ()
    is_high_cardinality: bool = False
    common_level_count: int | None = None

    @property
    def linear_coefficient_count(self) -> int:
        if self.is_high_cardinality:
            return min(len(self.levels), MAX_INDICATOR_COUNT)
        return len(self.levels) if self.kind == "category" else 1

    def mask_special_values(self, values: FloatArray) -> FloatArray:
        """Return `values` with NaN for each special value."""
        return mask_special_values(values, self.special_values)
