"""Frequencies of the distinct spellings in a text column."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from logitflow.io.raw_table import cast_to_text, factorize_texts
from logitflow.stats.arrays import IntArray


@dataclass(frozen=True)
class SpellingCounts:
    texts: list[str]  # in descending order of frequency
    counts: list[int]
    text_indices: IntArray  # each row's index in `texts`

    @classmethod
    def from_columns(cls, *columns: pa.ChunkedArray) -> SpellingCounts:
        """Count the spellings in the concatenation of `columns`."""
        chunks = [chunk for column in columns for chunk in cast_to_text(column).chunks]
        texts, text_indices = factorize_texts(pa.chunked_array(chunks, pa.string()))
        counts = np.bincount(text_indices).tolist()
        order = sorted(range(len(texts)), key=lambda index: (-counts[index], texts[index]))
        return cls(
            texts=[texts[index] for index in order],
            counts=[counts[index] for index in order],
            text_indices=np.argsort(order)[text_indices],
        )

    def group_by_keys(self, keys: Sequence[str]) -> tuple[Counter[str], dict[str, str]]:
        """Group `texts` by `keys`, and return each key's row count and most frequent spelling."""
        counts = Counter[str]()
        spellings: dict[str, str] = {}
        for key, text, count in zip(keys, self.texts, self.counts, strict=True):
            counts[key] += count
            spellings.setdefault(key, " ".join(text.split()))
        return counts, spellings
