"""The result of scoring, as arrays and codes. `output` turns it into text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np
import pyarrow as pa

from logitflow.scoring.kernels import NO_REASON
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray

REASONS_PER_SIGN = 3


class FlagCode(StrEnum):
    """What a note says about a row. A row's notes are in this order."""

    UNREADABLE_ROW = auto()
    INVALID_VALUE = auto()
    EMPTY_ROW = auto()
    UNSEEN_LEVEL = auto()  # a declared level that training lacked
    NEW_LEVEL = auto()  # of a high-cardinality category
    KEY_FEATURE_MISSING = auto()
    OUT_OF_RANGE = auto()  # outside the training range
    UNLISTED_LEVEL = auto()
    ABSENT_IMPUTED = auto()  # the input has no such column or key
    MISSING_WITH_EFFECT = auto()
    MISSING_IMPUTED = auto()


@dataclass(frozen=True)
class Flags:
    """The occurrences of one code. Each sequence has one entry for each occurrence."""

    code: FlagCode
    row_indices: IntArray
    feature_indices: IntArray | None = None
    level_indices: IntArray | None = None  # for UNSEEN_LEVEL
    # The parser's, for UNREADABLE_ROW and INVALID_VALUE. For NEW_LEVEL, the input's text.
    messages: Sequence[str] = ()


@dataclass(frozen=True)
class Predictions:
    """One entry for each input row. An unscored row has NaN, no reasons, and a flag that says why.

    Attributes:
        values: The parsed features, of shape (row_count, feature_count).
        scored_mask: Whether the row has a probability.
        estimates: Shape (3, row_count): the event's probability, and the ends of its 95% interval.
        reason_features: Shape (row_count, 2 · REASONS_PER_SIGN). The features with the largest
            positive contributions, then those with the largest negative ones, or `NO_REASON`.
        reason_contributions: Those features' contributions to the logit.
        flags: In the order of `FlagCode`.
        level_texts: By the index of each high-cardinality category, each row's own text.
        is_interpreted: Whether the rows were too few to load the compiled kernels for.
    """

    values: FloatArray
    scored_mask: BoolArray
    estimates: FloatArray
    reason_features: IntArray
    reason_contributions: FloatArray
    flags: Sequence[Flags]
    level_texts: Mapping[int, pa.Array]
    is_interpreted: bool

    def __len__(self) -> int:
        return len(self.values)

    @property
    def probabilities(self) -> FloatArray:
        return self.estimates[0]

    @property
    def unscored_count(self) -> int:
        return len(self.scored_mask) - int(np.count_nonzero(self.scored_mask))

    def count_flagged_rows(self, code: FlagCode) -> int:
        return sum(len(np.unique(flags.row_indices)) for flags in self.flags if flags.code is code)


def remove_contradicted_reasons(
    reason_features: IntArray, row_indices: IntArray, is_above_base_rate: BoolArray
) -> None:
    """Remove a row's reasons if none is on the side of the base rate that its probability is."""
    strongest_agreeing = reason_features[
        row_indices, np.where(is_above_base_rate, 0, REASONS_PER_SIGN)
    ]
    reason_features[row_indices[strongest_agreeing == NO_REASON]] = NO_REASON
