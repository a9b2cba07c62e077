"""Compiled loops that split lines into columns of text, and join such columns into CSV lines.

They copy eight bytes at a time, which is a whole field in most tables. So every buffer has eight
spare bytes, and a field's copy may overrun into the space of the next one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from logitflow.model.compilation import compile_kernel

type _Array = NDArray[Any]

_WORD_BYTES = 8
_TILE_ROW_COUNT = 64  # rows of all columns that stay in the cache
_QUOTE, _COMMA, _NEWLINE = b'",\n'


def split_lines(
    content: bytes, line_count: int, column_count: int, separator: str
) -> list[pa.ChunkedArray] | None:
    """Split lines that end with LF or CRLF. Return None for a quote, or a row of another length."""
    if b'"' in content:
        return None
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n")
    if b"\r" in content or not content.endswith(b"\n"):
        return None
    source = np.frombuffer(content + bytes(_WORD_BYTES), np.uint8)
    field_starts = np.zeros(line_count * column_count + 2, np.uint32)
    offsets = np.empty((column_count, line_count + 1), np.uint32)
    if not _find_fields(source[: len(content)], ord(separator), field_starts, offsets):
        return None
    target = _allocate_bytes(len(content) + _WORD_BYTES * column_count)
    _copy_fields(_view_words(source), field_starts, offsets, _view_words(target))
    characters = pa.py_buffer(target)
    buffers = ([None, pa.py_buffer(column_offsets), characters] for column_offsets in offsets)
    return [pa.chunked_array([pa.Array.from_buffers(pa.string(), line_count, b)]) for b in buffers]


def join_lines(
    columns: Sequence[pa.Array], may_need_quotes: Sequence[bool], quoted_characters: bytes
) -> memoryview:
    """Join columns of text without nulls. A field with any of `quoted_characters` is quoted."""
    texts = pa.concat_arrays([*columns, pa.array([" " * _WORD_BYTES])])
    _, offset_buffer, content = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.uint32, len(texts) + 1)
    source = np.frombuffer(content, np.uint8)
    is_quoted_character = np.zeros(256, dtype=bool)
    is_quoted_character[list(quoted_characters)] = True
    # At most, each byte is doubled, and each field gains two quotes and a separator.
    target = _allocate_bytes(2 * len(source) + 3 * len(texts))
    byte_count = _write_lines(
        source,
        _view_words(source),
        offsets,
        np.array(may_need_quotes),
        is_quoted_character,
        target,
        _view_words(target),
    )
    return target[:byte_count].data


def _allocate_bytes(byte_count: int) -> _Array:
    """Allocate from Arrow's pool, which reuses its pages."""
    return np.frombuffer(pa.allocate_buffer(byte_count + _WORD_BYTES), np.uint8)


def _view_words(characters: _Array) -> _Array:
    """Return a view whose item i is the eight bytes that start at byte i."""
    return np.ndarray(len(characters) - _WORD_BYTES + 1, np.uint64, characters, strides=1)


# The indices below are unsigned, so that numba omits the test for a negative index.


@compile_kernel
def _find_fields(source: _Array, separator: int, field_starts: _Array, offsets: _Array) -> bool:
    """Fill `field_starts` by row, and the columns' `offsets`. Return False for a wrong length."""
    column_count, row_count = offsets.shape[0], offsets.shape[1] - 1
    field_count = 0
    for index in range(len(source)):
        field_starts[np.uint64(field_count + 1)] = index + 1
        field_count += (source[index] == separator) | (source[index] == _NEWLINE)
        if field_count > row_count * column_count:
            return False
    if field_count != row_count * column_count:
        return False
    byte_counts = np.zeros(column_count, np.uint32)
    for row in range(row_count):
        starts = field_starts[row * column_count : (row + 1) * column_count + 1]
        if source[starts[column_count] - 1] != _NEWLINE:
            return False
        for column in range(column_count):
            byte_counts[column] += starts[column + 1] - starts[column] - 1
    offsets[0, 0] = 0
    for column in range(1, column_count):
        offsets[column, 0] = offsets[column - 1, 0] + byte_counts[column - 1] + _WORD_BYTES
    return True


@compile_kernel
def _copy_fields(source: _Array, field_starts: _Array, offsets: _Array, target: _Array) -> None:
    column_count, row_count = offsets.shape[0], offsets.shape[1] - 1
    for first_row in range(0, row_count, _TILE_ROW_COUNT):
        for column in range(column_count):
            position = np.int64(offsets[column, first_row])
            for row in range(first_row, min(first_row + _TILE_ROW_COUNT, row_count)):
                field = row * column_count + column
                start = np.int64(field_starts[np.uint64(field)])
                length = field_starts[np.uint64(field + 1)] - start - 1
                target[np.uint64(position)] = source[np.uint64(start)]
                if length > _WORD_BYTES:
                    for step in range(_WORD_BYTES, length, _WORD_BYTES):
                        target[np.uint64(position + step)] = source[np.uint64(start + step)]
                position += length
                offsets[column, np.uint64(row + 1)] = position


@compile_kernel
def _write_lines(
    source: _Array,
    source_words: _Array,
    offsets: _Array,
    may_need_quotes: _Array,
    is_quoted_character: _Array,
    target: _Array,
    target_words: _Array,
) -> int:
    column_count = len(may_need_quotes)
    row_count = (len(offsets) - 2) // column_count
    position: Any = 0
    for row in range(row_count):
        for column in range(column_count):
            field = column * row_count + row
            start = np.int64(offsets[np.uint64(field)])
            length = offsets[np.uint64(field + 1)] - start
            is_quoted = False
            if may_need_quotes[column]:
                for index in range(start, start + length):
                    if is_quoted_character[source[np.uint64(index)]]:
                        is_quoted = True
                        break
            if is_quoted:
                target[np.uint64(position)] = _QUOTE
                position += 1
                for index in range(start, start + length):
                    character = source[np.uint64(index)]
                    target[np.uint64(position)] = character
                    position += 1
                    if character == _QUOTE:
                        target[np.uint64(position)] = _QUOTE
                        position += 1
                target[np.uint64(position)] = _QUOTE
                position += 1
            else:
                target_words[np.uint64(position)] = source_words[np.uint64(start)]
                if length > _WORD_BYTES:
                    for step in range(_WORD_BYTES, length, _WORD_BYTES):
                        word = source_words[np.uint64(start + step)]
                        target_words[np.uint64(position + step)] = word
                position += length
            target[np.uint64(position)] = _COMMA
            position += 1
        target[np.uint64(position - 1)] = _NEWLINE
    return position
