"""Assembling many short texts from fixed pieces, numbers and a few other texts."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from logitflow.scoring.text_kernels import Bytes, join_tokens
from logitflow.stats.arrays import FloatArray, IntArray

_NO_NUMBERS = np.empty(0)
_LARGE_STRING = pa.large_string()


@dataclass(frozen=True)
class Texts:
    """Strings in Arrow's layout: text i is `content[offsets[i]:offsets[i + 1]]`, in UTF-8."""

    offsets: IntArray
    content: Bytes

    @classmethod
    def from_strings(cls, strings: Iterable[str]) -> Self:
        encoded = [string.encode(errors="replace") for string in strings]
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls(offsets, np.frombuffer(bytearray().join(encoded), np.uint8))

    @classmethod
    def from_arrow(cls, arrays: Iterable[pa.Array]) -> Self:
        """Concatenate string arrays without nulls."""
        strings = pa.concat_arrays([array.cast(_LARGE_STRING) for array in arrays])
        _, offsets, content = strings.buffers()
        return cls(
            np.frombuffer(offsets, np.int64, len(strings) + 1).copy(),
            np.frombuffer(content or b"", np.uint8).copy(),
        )

    def join_tokens(
        self,
        tokens: IntArray,
        text_ends: IntArray,
        numbers: FloatArray = _NO_NUMBERS,
        extras: Texts | None = None,
    ) -> Texts:
        """Return the texts that `tokens` spell from these pieces. See `text_kernels`."""
        extras = extras or self
        pieces = self.content, self.offsets, extras.content, extras.offsets
        return Texts(*join_tokens(tokens, text_ends, numbers, *pieces))

    def to_arrow(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.content)]
        return pa.Array.from_buffers(_LARGE_STRING, len(self.offsets) - 1, buffers)

    def to_list(self) -> list[str]:
        content = self.content.tobytes()
        return [content[start:stop].decode() for start, stop in pairwise(self.offsets.tolist())]


def split_by_row[Item](items: list[Item], row_ends: IntArray) -> list[list[Item]]:
    return [items[start:stop] for start, stop in pairwise([0, *row_ends.tolist()])]
