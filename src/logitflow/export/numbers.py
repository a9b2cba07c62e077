"""How an export reads a numeric feature.

The encoded value is a double: the number after any conversion, or a code above every valid number
for a missing or special value. It is NULL in SQL and NaN in ONNX if the row cannot be scored.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from logitflow.model.features import Feature
from logitflow.schemas.columns import Conversion
from logitflow.schemas.missing_tokens import (
    DEFAULT_MISSING_TOKENS,
    INFINITY_SPELLINGS,
    parse_missing_codes,
)
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import FloatArray

MAX_VALUE = 1e100  # in magnitude
MISSING_CODE = 1e101
CONVERSION_SCALE = 1e12  # the encoder rounds a converted value to 12 decimals

_NINE_DIGIT_TOLERANCE = 5e-9
_MIN_PLAUSIBLE_FRACTION_RATE = 0.001  # below it, 0.25 in a column of percentages is ambiguous

type Interval = tuple[float, float]  # closed


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberInput:
    """The rules of one numeric feature.

    Attributes:
        name: The column's.
        is_missing_scored: False if the model would impute a missing value.
        special_values: The model's.
        missing_values: The numbers that mean a missing value, which may be infinite.
        missing_texts: The texts that do, in lower case.
        float32_roundings: For each constant that float32 rounds, the values that stand for it.
        conversions: The first that applies is used.
        valid_ranges: Of an ordinary value, after conversion.
        accepts_booleans: Whether true and false are 1 and 0.
        has_decimal_comma: Whether the text 1.234 may mean 1234.
        widens_float32_as_text: Whether the float32 nearest to 38.1 is 38.1, and not 38.099998.
    """

    name: str
    is_missing_scored: bool
    special_values: Sequence[float]
    missing_values: Sequence[float] = ()
    missing_texts: Sequence[str] = ("nan",)
    float32_roundings: dict[float, Interval]
    conversions: Sequence[Conversion] = ()
    valid_ranges: Sequence[Interval] = ((-MAX_VALUE, MAX_VALUE),)
    accepts_booleans: bool
    has_decimal_comma: bool = False
    widens_float32_as_text: bool = False

    @classmethod
    def from_feature(cls, feature: Feature, is_missing_scored: bool, is_boolean: bool) -> Self:
        """Describe a column of the estimator."""
        return cls(
            name=feature.name,
            is_missing_scored=is_missing_scored,
            special_values=feature.special_values,
            float32_roundings=_find_float32_roundings(feature.special_values, 0),
            accepts_booleans=is_boolean,
        )

    @classmethod
    def from_spec(cls, model: ServedModel, name: str, is_missing_scored: bool) -> Self:
        spec, column = model.spec, model.spec.columns[name]
        tokens = [*spec.missing, *column.missing]
        codes = parse_missing_codes(tokens)
        texts = {t.strip().lower() for t in (*DEFAULT_MISSING_TOKENS, *tokens) if t not in codes}
        infinities = [
            value for value, spellings in INFINITY_SPELLINGS.items() if texts & set(spellings)
        ]
        thresholds = [t for c in column.convert for t in (c.above, c.below) if t is not None]
        constants = [*codes.values(), *column.special, *(column.range or ()), *thresholds]

        low, high = np.clip(column.range or (-math.inf, math.inf), -MAX_VALUE, MAX_VALUE).tolist()
        ranges = [(low, high)]
        fraction_rate = model.unit_interval_fractions.get(name, 1)
        if column.unit == "%" and fraction_rate < _MIN_PLAUSIBLE_FRACTION_RATE:
            ranges = [(low, min(high, -1)), (max(low, 0), min(high, 0)), (max(low, 1), high)]
        return cls(
            name=name,
            is_missing_scored=is_missing_scored,
            special_values=column.special,
            missing_values=sorted({*codes.values(), *infinities}),
            missing_texts=sorted(texts),
            float32_roundings=_find_float32_roundings(constants, _NINE_DIGIT_TOLERANCE),
            conversions=column.convert,
            valid_ranges=[(start, stop) for start, stop in ranges if start <= stop],
            accepts_booleans=name not in model.non_boolean_names,
            has_decimal_comma=spec.decimal == ",",
            widens_float32_as_text=True,
        )

    @property
    def missing_code(self) -> float:
        return MISSING_CODE

    @property
    def codes(self) -> FloatArray:
        """The encoded values of a missing value, and then of each special value."""
        return np.array(
            [float(f"{10 + index}e100") for index in range(len(self.special_values) + 1)]
        )

    @property
    def is_bounded(self) -> bool:
        return list(self.valid_ranges) != [(-MAX_VALUE, MAX_VALUE)]


def _find_float32_roundings(constants: Sequence[float], tolerance: float) -> dict[float, Interval]:
    roundings = {}
    for constant in constants:
        if abs(constant) < 3e38 and (rounded := float(np.float32(constant))) != constant:
            margin = tolerance * abs(rounded)
            roundings[constant] = rounded - margin, rounded + margin
    return roundings
