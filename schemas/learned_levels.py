"""The levels of a high-cardinality category, which each training run learns from its rows."""

import re
from dataclasses import dataclass
from functools import cached_property

from logitflow.schemas.vocabulary import unescape_formula
from logitflow.text import fold_case_and_spacing

NEW_LEVEL = "(new level)"  # the last level, which has no training rows

# One missing value converts a column of integer codes to floats.
_INTEGER_AS_FLOAT = re.compile(r"-?\d+\.0|\d(\.\d{1,14})?e\+(0\d|1[0-4])")


@dataclass(frozen=True, repr=False)
class LearnedLevels:
    """The levels in index order: `common_names`, `rare_names`, and then `NEW_LEVEL`.

    Attributes:
        common_names: Those that at least MIN_SUPPORT_ROW_COUNT groups have, the commonest first.
        rare_names: The others. They are private, and only `find_index` reads them.
        expected_new_fraction: The fraction of later rows that is expected to have a new level.
    """

    common_names: tuple[str, ...]
    rare_names: tuple[str, ...]
    expected_new_fraction: float = 0.0

    @property
    def new_level_index(self) -> int:
        return len(self.common_names) + len(self.rare_names)

    def list_public_names(self) -> list[str]:
        """Return a distinct name for each level index."""
        numbers = range(1, len(self.rare_names) + 1)
        placeholders = [*(f"(rare level {number})" for number in numbers), NEW_LEVEL]
        while not set(self.common_names).isdisjoint(placeholders):  # the data has such a text
            placeholders = [f"({text})" for text in placeholders]
        return [*self.common_names, *placeholders]

    def find_index(self, text: str) -> int | None:
        """Return the index of the level that `text` spells, or None."""
        index = self._indices_by_name.get(text)
        if index is not None:
            return index
        key = normalize_code(text)
        index = self._indices_by_key.get(key)
        if index is None and key.isdigit():  # a numeric type drops a postcode's leading zeros
            return self._indices_by_unpadded_key.get(key.lstrip("0"))
        return index

    @cached_property
    def _indices_by_name(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.common_names + self.rare_names)}

    @cached_property
    def _indices_by_key(self) -> dict[str, int]:
        return {normalize_code(name): index for name, index in self._indices_by_name.items()}

    @cached_property
    def _indices_by_unpadded_key(self) -> dict[str, int]:
        """Empty if leading zeros distinguish any two levels, as the diagnoses 0389 and 389."""
        keys = list(filter(str.isdigit, self._indices_by_key))
        indices = {key.lstrip("0"): self._indices_by_key[key] for key in keys}
        return indices if len(indices) == len(keys) else {}


def normalize_code(text: str) -> str:
    """Return the key that the spellings of one level share. Stored digests depend on it."""
    if text.isascii() and text.isalnum():
        return text.lower()
    key = fold_case_and_spacing(unescape_formula(text))
    if not _INTEGER_AS_FLOAT.fullmatch(key):
        return key
    return key.removesuffix(".0") if key.endswith(".0") else f"{float(key):.15g}"
