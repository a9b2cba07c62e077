"""The compiled parser of plain decimal numbers."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from logitflow.model.compilation import compile_kernel
from logitflow.stats.arrays import BoolArray, FloatArray

# Such an integer and its power of ten are exact floats, so their quotient is correctly rounded.
_MAX_DIGIT_COUNT = 15
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(_MAX_DIGIT_COUNT + 1)])
_MINUS, _POINT, _ZERO = b"-.0"


def parse_short_decimals(texts: pa.ChunkedArray) -> tuple[FloatArray, BoolArray, bool, bool]:
    """Parse the texts like -12.5 that have up to 15 digits. An empty or null text is NaN.

    Returns:
        The values, a mask of the other texts, whether a parsed text has a point, and whether one
        has a point that cannot be a thousands separator.
    """
    values, is_unparsed = np.empty(len(texts)), np.zeros(len(texts), dtype=bool)
    start = point_count = certain_count = 0
    for chunk in filter(len, (texts.fill_null("") if texts.null_count else texts).chunks):
        _, offset_buffer, content = chunk.buffers()
        offsets = np.frombuffer(offset_buffer, np.uint32, len(chunk) + 1, 4 * chunk.offset)
        characters = np.frombuffer(content or b"", np.uint8)
        offsets.flags.writeable = characters.flags.writeable = False  # one compiled signature
        rows = slice(start, start + len(chunk))
        counts = _fill_values(offsets, characters, values[rows], is_unparsed[rows])
        point_count += counts[0]
        certain_count += counts[1]
        start = rows.stop
    return values, is_unparsed, point_count > 0, certain_count > 0


@compile_kernel
def _fill_values(
    offsets: NDArray[Any], characters: NDArray[Any], values: FloatArray, is_unparsed: BoolArray
) -> tuple[int, int]:
    point_count: Any = 0
    certain_count: Any = 0
    mantissa: Any
    point_index: Any
    for row in range(len(values)):
        start, stop = np.int64(offsets[row]), np.int64(offsets[row + 1])
        if start == stop:
            values[row] = np.nan
            continue
        is_negative = characters[start] == _MINUS
        start += is_negative
        mantissa, point_index, other_count = 0, stop, 0
        for index in range(start, stop):
            character = characters[np.uint64(index)]  # unsigned, to skip the test for wraparound
            digit = np.int64(character) - _ZERO
            if 0 <= digit <= 9:
                mantissa = mantissa * 10 + digit
            else:
                point_index = index if character == _POINT else stop
                other_count += 1
        has_point = point_index < stop
        digit_count = stop - start - other_count
        if other_count > has_point or not 0 < digit_count <= _MAX_DIGIT_COUNT:
            values[row], is_unparsed[row] = np.nan, True
            continue
        decimal_count = stop - point_index - has_point
        value = mantissa / _POWERS_OF_TEN[decimal_count]
        values[row] = -value if is_negative else value
        is_ambiguous = decimal_count == 3 and 3 < digit_count <= 6 and characters[start] != _ZERO
        point_count += has_point
        certain_count += has_point and not is_ambiguous
    return point_count, certain_count
