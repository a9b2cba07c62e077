"""How an export reads a categorical or ordered feature.

The encoded value is the level index, or the level count for a missing value. The lookup tables are
filled by calling the model's own encoder on each known spelling.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from logitflow.data.encoder import encode_columns
from logitflow.data.parsing.numbers import BOOLEAN_DIGITS
from logitflow.export.patterns import (
    NON_ASCII,
    Misspellings,
    TextPattern,
    build_number_patterns,
    build_spelling_patterns,
    find_padded_widths,
)
from logitflow.io.raw_table import RawTable
from logitflow.model.features import Feature
from logitflow.schemas.columns import LearnedColumn
from logitflow.schemas.learned_levels import NEW_LEVEL, normalize_code
from logitflow.schemas.missing_tokens import DEFAULT_MISSING_TOKENS
from logitflow.schemas.spec import Spec
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.text import fold_case_and_spacing, normalize_label

UNSCORED = -1  # in place of an encoded value

_NEW_LEVEL_TEXT = "0 new level 8c1f27d0"  # for asking the encoder what an unlisted text becomes
_MAX_MISSPELLING_COUNT = 5000
_BOOLEAN_SPELLINGS = {"True": ("true", "1"), "False": ("false", "0")}


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelInput:
    """The lookup tables of one feature. Each gives an encoded value, or `UNSCORED`.

    A text is looked up in `exact_values` if `requires_exact_match`, and is unscored if it is not
    there. Any other text is looked up in `loose_values`, and is a new level if it is not there.

    Attributes:
        name: The column's.
        level_names: By level index, the private ones too.
        level_values: By level index. A level without training rows is missing.
        null_value: That of NULL.
        new_level_value: That of an unlisted text.
        is_case_sensitive: If False, the keys of `loose_values` have no ASCII capital, and `_` is
            equivalent to a space.
        loose_values: By key.
        exact_values: By spelling.
        colliding_texts: Spellings of different levels that have the same key.
        exact_patterns: Of the texts whose key may not be the encoder's.
        misspellings: Of levels. They are invalid, and not new levels.
        is_missing_scored: False if the model would impute a missing value.
    """

    name: str
    level_names: Sequence[str]
    level_values: IntArray
    null_value: int
    new_level_value: int
    is_case_sensitive: bool
    loose_values: dict[str, int]
    exact_values: dict[str, int]
    colliding_texts: frozenset[str] = frozenset()
    exact_patterns: Sequence[TextPattern]
    misspellings: Misspellings = field(default_factory=Misspellings)
    is_missing_scored: bool

    @classmethod
    def from_feature(
        cls,
        feature: Feature,
        seen_mask: BoolArray,
        is_missing_scored: bool,
        encode_texts: Callable[[list[str]], FloatArray],
    ) -> Self:
        """Describe a column of the estimator, which compares texts exactly."""
        entries = _build_entries(seen_mask, is_missing_scored)
        texts = [*feature.levels, _NEW_LEVEL_TEXT]
        *level_values, new_level_value = _look_up_entries(entries, encode_texts(texts))
        values = dict(zip(feature.levels, level_values, strict=True))
        if values.keys() <= _BOOLEAN_SPELLINGS.keys():  # as a database prints a boolean
            values |= {text: values[name] for name in values for text in _BOOLEAN_SPELLINGS[name]}
        has_new_levels = new_level_value != UNSCORED
        return cls(
            name=feature.name,
            level_names=feature.levels,
            level_values=entries[:-1],
            null_value=int(entries[-1]),
            new_level_value=new_level_value,
            is_case_sensitive=True,
            loose_values=values,
            exact_values=values,
            # A database may print a float with other digits than Python does.
            exact_patterns=build_number_patterns(values, has_padding=False) * has_new_levels,
            is_missing_scored=is_missing_scored,
        )

    @classmethod
    def from_spec(
        cls, spec: Spec, name: str, seen_mask: BoolArray, is_missing_scored: bool
    ) -> Self:
        column, entries = spec.columns[name], _build_entries(seen_mask, is_missing_scored)
        if isinstance(column, LearnedColumn):
            declared = [*column.learned.common_names, *column.learned.rare_names]
            level_names, normalize = [*declared, NEW_LEVEL], normalize_code
        else:
            declared = [text for level, codes in column.levels.items() for text in (level, *codes)]
            level_names, normalize = list(column.levels), column.vocabulary.normalize_text
        declared += [*column.missing, *spec.missing, *DEFAULT_MISSING_TOKENS]
        declared += [*BOOLEAN_DIGITS, *BOOLEAN_DIGITS.values()]
        spellings = _list_spellings(declared, normalize)
        values = _encode_listed_texts(spec, name, spellings, entries)

        loose_values: dict[str, int] = {}
        keys = {text: fold_case_and_spacing(text) for text in values}
        colliding_keys = {
            keys[text]
            for text, value in values.items()
            if loose_values.setdefault(keys[text], value) != value
        }
        loose_values |= dict.fromkeys(colliding_keys, UNSCORED)
        loose_values |= {
            key[0].upper() + key[1:]: value
            for key, value in loose_values.items()
            if not key[:1].upper().isascii()
        }

        new_level_value, misspellings = _describe_new_levels(spec, name, entries)
        has_new_levels = new_level_value != UNSCORED
        return cls(
            name=name,
            level_names=level_names,
            level_values=entries[:-1],
            null_value=values[""],
            new_level_value=new_level_value,
            is_case_sensitive=False,
            loose_values=loose_values,
            exact_values=values,
            colliding_texts=frozenset(text for text in values if keys[text] in colliding_keys),
            exact_patterns=build_spelling_patterns(loose_values) if has_new_levels else [NON_ASCII],
            misspellings=misspellings,
            is_missing_scored=is_missing_scored,
        )

    @property
    def missing_code(self) -> int:
        return len(self.level_values)

    def requires_exact_match(self, text: str) -> bool:
        return text in self.colliding_texts or any(p.matches(text) for p in self.exact_patterns)


def _build_entries(seen_mask: BoolArray, is_missing_scored: bool) -> IntArray:
    """Return the encoded value of each level index, and then of a missing value."""
    missing_value = len(seen_mask) if is_missing_scored else UNSCORED
    return np.where(np.append(seen_mask, False), np.arange(len(seen_mask) + 1), missing_value)


def _look_up_entries(entries: IntArray, level_indices: FloatArray) -> list[int]:
    return entries[np.fmin(level_indices, len(entries) - 1).astype(int)].tolist()


def _list_spellings(declared: Sequence[str], normalize: Callable[[str], str]) -> list[str]:
    """Return `declared`, their normal forms, and likely spellings that need an exact match."""
    spellings, widths = list(declared), find_padded_widths(declared)
    for text in declared:
        text = " ".join(text.split())
        spellings += [text, normalize(text), normalize_label(text)]
        if not text.isascii():
            spellings += [text.lower(), text.upper(), text.capitalize()]
        if re.fullmatch("-?[0-9]+", integer := normalize_label(text)):
            spellings += [f"{integer}.0", *(integer.zfill(width) for width in widths)]
    return list(dict.fromkeys(spellings))


def _encode_texts(
    spec: Spec, name: str, texts: Iterable[str], entries: IntArray
) -> tuple[list[int], BoolArray]:
    """Return each text's encoded value, and whether it is a listed level or a missing token."""
    column = pa.chunked_array([list(texts)], pa.string())
    raw_table = RawTable("levels", {name: column}, np.arange(len(column)))
    encoded = encode_columns(raw_table, {name: spec.columns[name]}, spec)
    values = np.array(_look_up_entries(entries, encoded.values[:, 0]))
    is_listed = ~encoded.unknown_level_masks.get(name, np.zeros(len(column), dtype=bool))
    invalid_rows = encoded.validation_errors["row"].to_numpy()
    values[invalid_rows], is_listed[invalid_rows] = UNSCORED, False
    return values.tolist(), is_listed


def _encode_listed_texts(
    spec: Spec, name: str, texts: Sequence[str], entries: IntArray
) -> dict[str, int]:
    values, is_listed = _encode_texts(spec, name, texts, entries)
    return {texts[index]: values[index] for index in np.flatnonzero(is_listed).tolist()}


def _describe_new_levels(spec: Spec, name: str, entries: IntArray) -> tuple[int, Misspellings]:
    """Return a new level's encoded value, and the misspellings that must not get it."""
    column = spec.columns[name]
    [value], _ = _encode_texts(spec, name, [_NEW_LEVEL_TEXT], entries)
    if value == UNSCORED or column.pool or column.is_high_cardinality:
        return value, Misspellings()
    misspellings = Misspellings.from_levels(column.levels)
    if len(misspellings.edits) > _MAX_MISSPELLING_COUNT:
        return UNSCORED, Misspellings()
    return value, misspellings
