"""The loops that write predictions as UTF-8 text. A text is a sequence of tokens.

A token is the index of a fixed piece, `NUMBER` for the next of some numbers, or `FIRST_EXTRA` − i
for the piece i of those that only this call has.
"""

import math

import numpy as np
from numpy.typing import NDArray

from logitflow.model.compilation import allow_in_kernels, compile_kernel
from logitflow.stats.arrays import FloatArray, IntArray

type Bytes = NDArray[np.uint8]

EMPTY, NUMBER, FIRST_EXTRA = 0, -1, -2
# The tokens of `SEPARATORS`, with which every table of reasons starts.
SEPARATORS = "", ", ", "for: ", "against: ", "; against: "
_COMMA, _FOR, _AGAINST, _THEN_AGAINST = 1, 2, 3, 4
TOKENS_PER_REASON = 4  # a separator, a prefix, a value and a suffix

_DIGIT_COUNT, _MAX_NUMBER_LENGTH = 15, 24
_POWERS_OF_TEN = 10.0 ** np.arange(23)  # all exact
_MIN_PLAIN_EXPONENT = -7
_ZERO, _POINT, _PLUS, _MINUS, _LETTER_E = b"0.+-e"


@allow_in_kernels
def _write_digits(
    integer: int, digit_count: int, decimal_count: int, out: Bytes, start: int
) -> int:
    """Write `digit_count` digits, with a point before the last `decimal_count`. Return the end."""
    end = position = start + digit_count + (decimal_count > 0)
    remainder = np.uint64(integer)
    for index in range(digit_count):
        if index and index == decimal_count:
            position -= 1
            out[np.uintp(position)] = _POINT
        position -= 1
        out[np.uintp(position)] = _ZERO + np.uint8(remainder % np.uint64(10))
        remainder //= np.uint64(10)
    return end


@allow_in_kernels
def _write_number(value: float, out: Bytes, position: int) -> int:
    """Write a finite number with up to 15 significant digits, and return its end."""
    if value < 0:
        out[position] = _MINUS
        position, value = position + 1, -value
    value, exponent, written_exponent = value if value > 1e-300 else 0.0, 0, 0
    if 1 <= value < 1e15:
        while value >= _POWERS_OF_TEN[exponent + 1]:
            exponent += 1
    elif 10.0**_MIN_PLAIN_EXPONENT <= value < 1:
        while value * _POWERS_OF_TEN[-exponent] < 1 and exponent > _MIN_PLAIN_EXPONENT:
            exponent -= 1
    elif value:
        written_exponent = math.floor(math.log10(value))
        value /= 10.0**written_exponent
    decimal_count = _DIGIT_COUNT - 1 - exponent
    integer = int(value * _POWERS_OF_TEN[decimal_count] + 0.5)
    if integer >= 10**_DIGIT_COUNT:  # rounding carried into the next power of ten
        exponent += 1
    for zero_count, divisor in ((8, 10**8), (4, 10**4), (4, 10**4), (2, 100), (1, 10)):
        if decimal_count >= zero_count and integer % divisor == 0:
            integer, decimal_count = integer // divisor, decimal_count - zero_count
    digit_count = max(exponent, 0) + 1 + decimal_count
    position = _write_digits(integer, digit_count, decimal_count, out, position)
    if written_exponent:
        out[position], out[position + 1] = _LETTER_E, _PLUS if written_exponent > 0 else _MINUS
        size = abs(written_exponent)
        position = _write_digits(size, 1 + (size > 9) + (size > 99), 0, out, position + 2)
    return position


@compile_kernel
def join_tokens(
    tokens: IntArray,
    text_ends: IntArray,
    numbers: FloatArray,
    pieces: Bytes,
    piece_offsets: IntArray,
    extras: Bytes,
    extra_offsets: IntArray,
) -> tuple[IntArray, Bytes]:
    """Return the offsets and bytes of the texts, each of which ends at one of `text_ends`."""
    size = _MAX_NUMBER_LENGTH * len(numbers)
    for token in tokens:
        if token >= 0:
            size += piece_offsets[token + 1] - piece_offsets[token]
        elif token != NUMBER:
            size += extra_offsets[FIRST_EXTRA - token + 1] - extra_offsets[FIRST_EXTRA - token]
    out, offsets = np.empty(size, np.uint8), np.zeros(len(text_ends) + 1, np.int64)
    position = number_index = text_start = 0
    for text_index, text_end in enumerate(text_ends):
        for token_index in range(text_start, text_end):
            token = tokens[token_index]
            if token == NUMBER:
                position = _write_number(numbers[number_index], out, position)
                number_index += 1
            elif token >= 0:
                for index in range(piece_offsets[token], piece_offsets[token + 1]):
                    out[np.uintp(position)] = pieces[np.uintp(index)]
                    position += 1
            else:
                extra = FIRST_EXTRA - token
                for index in range(extra_offsets[extra], extra_offsets[extra + 1]):
                    out[np.uintp(position)] = extras[np.uintp(index)]
                    position += 1
        offsets[text_index + 1], text_start = position, text_end
    return offsets, out[:position]


@compile_kernel
def tokenize_reasons(
    features: IntArray,
    values: FloatArray,
    layout: IntArray,
    special_values: FloatArray,
    is_event_adverse: bool,
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the tokens of the reasons, the end of each row's, and the numbers among them.

    Args:
        features: Shape (row_count, slot_count), as `Predictions.reason_features`.
        values: The same shape: those features' values.
        layout: By feature, these tokens: of a missing value; of its first prefix; of its suffix;
            of its first prefix and its suffix as an adverse reason; and of its value. That is
            `NUMBER`, `EMPTY` if each level has a prefix, or `FIRST_EXTRA` − k for the k-th column
            of extra pieces.
        special_values: By feature, padded with NaN. They get no unit and no sentence.
        is_event_adverse: Whether the positive reasons are the adverse ones.
    """
    row_count, slot_count = features.shape
    tokens = np.empty((features.size, TOKENS_PER_REASON), np.int64)
    row_ends, numbers = np.empty(row_count, np.int64), np.empty(features.size)
    reason_count = number_count = 0
    for row in range(row_count):
        first_reason = reason_count
        for slot in range(slot_count):
            feature, value = features[row, slot], values[row, slot]
            if feature < 0:
                continue
            is_positive = 2 * slot < slot_count
            separator = _THEN_AGAINST if 2 * slot == slot_count else _COMMA
            if reason_count == first_reason:
                separator = _FOR if is_positive else _AGAINST
            is_special = False
            for index in range(special_values.shape[1]):
                is_special |= value == special_values[feature, index]
            column = 3 if is_positive == is_event_adverse and not is_special else 1
            prefix, value_token = layout[feature, column], layout[feature, 5]
            suffix = EMPTY if is_special else layout[feature, column + 1]
            if math.isnan(value):
                prefix, value_token, suffix = layout[feature, 0], EMPTY, EMPTY
            elif value_token == NUMBER:
                numbers[number_count] = value
                number_count += 1
            elif value_token == EMPTY:
                prefix += int(value)
            else:
                value_token = FIRST_EXTRA - (FIRST_EXTRA - value_token) * row_count - row
            tokens[reason_count, 0], tokens[reason_count, 1] = separator, prefix
            tokens[reason_count, 2], tokens[reason_count, 3] = value_token, suffix
            reason_count += 1
        row_ends[row] = reason_count
    return tokens[:reason_count], row_ends, numbers[:number_count]
