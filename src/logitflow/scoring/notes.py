"""The sentence for each flag, formatted for all rows at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from logitflow.scoring.predictions import FlagCode, Flags
from logitflow.scoring.served_model import ServedModel
from logitflow.scoring.text_kernels import EMPTY, FIRST_EXTRA
from logitflow.scoring.texts import Texts, split_by_row
from logitflow.stats.arrays import BoolArray, IntArray
from logitflow.text import format_list, format_number

_CODE_INDICES = {code: index for index, code in enumerate(FlagCode)}
_SEMICOLON = 1  # the token between two notes
# A row's flags of such a code share one note, which lists their features.
_LIST_PREFIXES = {
    FlagCode.MISSING_WITH_EFFECT: "not measured, which has an effect of its own: ",
    FlagCode.MISSING_IMPUTED: "not measured, so imputed from the other features: ",
}


@dataclass(frozen=True)
class _Tokens:
    """The notes of all rows, in order. A note is one token, or several if it is a list."""

    row_indices: IntArray
    tokens: IntArray
    starts_note: BoolArray
    extras: Texts | None


class NoteFormatter:
    def __init__(self, model: ServedModel, names: Sequence[str] = ()) -> None:
        """`names` are what the notes call the features. By default, their column names."""
        self._features = model.design.features
        self._names = names = names or [feature.name for feature in self._features]
        range_notes, unlisted_notes = [], []
        for name, (key, column) in zip(names, model.spec.features.items(), strict=True):
            edges = model.profiles[key].distribution.edges or [np.nan]
            low, high = format_number(edges[0], 12), format_number(edges[-1], 12)
            range_notes.append(f"{name} is outside the training range, {low} to {high}")
            substitute = column.pool or "missing"
            expected = "a listed level" if column.levels else "a number"
            unlisted_notes.append(f"{name} is not {expected}, so it counts as {substitute}")
        notes_by_code = {
            FlagCode.KEY_FEATURE_MISSING: [f"key feature missing: {name}" for name in names],
            FlagCode.OUT_OF_RANGE: range_notes,
            FlagCode.UNLISTED_LEVEL: unlisted_notes,
            **{code: [prefix + name for name in names] for code, prefix in _LIST_PREFIXES.items()},
        }
        pieces = ["", "; "]
        self._first_list_token = len(pieces)
        pieces += [f", {name}" for name in names]
        self._first_tokens = {}  # by code, that of the first feature's note
        for code, notes in notes_by_code.items():
            self._first_tokens[code] = len(pieces)
            pieces += notes
        self._pieces = Texts.from_strings(pieces)
        self._flag_records = [
            {"code": code.value, "feature": name} for code in FlagCode for name in (*names, None)
        ]

    def format_texts(self, all_flags: Sequence[Flags], row_count: int) -> Texts:
        """Return each row's notes, in the order of `all_flags`, with semicolons between them."""
        if not all_flags:
            return Texts(np.zeros(row_count + 1, np.int64), self._pieces.content[:0])
        notes = self._tokenize(all_flags)
        tokens = np.empty((len(notes.tokens), 2), np.int64)
        is_separated = notes.starts_note & ~_mark_row_starts(notes.row_indices)
        tokens[:, 0], tokens[:, 1] = np.where(is_separated, _SEMICOLON, EMPTY), notes.tokens
        row_ends = 2 * _find_row_ends(notes.row_indices, row_count)
        return self._pieces.join_tokens(tokens.ravel(), row_ends, extras=notes.extras)

    def format_lists(self, all_flags: Sequence[Flags], row_count: int) -> list[list[str]]:
        """Return each row's list of notes, in the order of `all_flags`."""
        if not all_flags:
            return [[]] * row_count
        notes = self._tokenize(all_flags)
        note_ends = np.append(np.flatnonzero(notes.starts_note)[1:], len(notes.tokens))
        texts = self._pieces.join_tokens(notes.tokens, note_ends, extras=notes.extras)
        row_ends = _find_row_ends(notes.row_indices[notes.starts_note], row_count)
        return split_by_row(texts.to_list(), row_ends)

    def encode_flags(self, all_flags: Sequence[Flags], row_count: int) -> list[list[Any]]:
        """Return each row's list of {"code", "feature"}, in the order of its notes.

        Flag i corresponds to note i, except for the codes of `_LIST_PREFIXES`, which come last and
        share one note. The feature is null for a code that applies to the whole row.
        """
        if not all_flags:
            return [[]] * row_count
        feature_count, row_parts, record_parts = len(self._features), [], []
        for flags in all_flags:
            rows, feature_indices = flags.row_indices, flags.feature_indices
            if flags.code is FlagCode.ABSENT_IMPUTED:
                # One flag per absent feature would make a small request's response unbounded.
                rows, feature_indices = rows[_mark_row_starts(rows)], None
            if feature_indices is None:
                feature_indices = np.full(len(rows), feature_count)
            row_parts.append(rows)
            record_parts.append(_CODE_INDICES[flags.code] * (feature_count + 1) + feature_indices)
        row_indices = np.concatenate(row_parts)
        record_indices = np.concatenate(record_parts)[row_indices.argsort(kind="stable")]
        records = list(map(self._flag_records.__getitem__, record_indices.tolist()))
        return split_by_row(records, _find_row_ends(row_indices, row_count))

    def _tokenize(self, all_flags: Sequence[Flags]) -> _Tokens:
        row_parts, token_parts, messages = [], [], list[str]()
        for flags in all_flags:
            rows, features = flags.row_indices, flags.feature_indices
            if flags.code in self._first_tokens:
                assert features is not None
                first_tokens: Any = self._first_tokens[flags.code]
                if flags.code in _LIST_PREFIXES:
                    first_tokens = np.where(
                        _mark_row_starts(rows), first_tokens, self._first_list_token
                    )
                tokens = first_tokens + features
            else:
                rows, new_messages = self._format_messages(flags)
                tokens = FIRST_EXTRA - len(messages) - np.arange(len(rows))
                messages += new_messages
            row_parts.append(rows)
            token_parts.append(tokens)
        rows = np.concatenate(row_parts)
        order = rows.argsort(kind="stable")
        tokens = np.concatenate(token_parts)[order]
        starts_note = (tokens < 0) | (tokens >= self._first_list_token + len(self._names))
        return _Tokens(
            rows[order], tokens, starts_note, Texts.from_strings(messages) if messages else None
        )

    def _format_messages(self, flags: Flags) -> tuple[IntArray, list[str]]:
        """Return row indices and their notes, for a code whose text is not fixed."""
        code, rows = flags.code, flags.row_indices
        if code is FlagCode.UNREADABLE_ROW:
            return rows, [f"not scored: {message}" for message in flags.messages]
        if code is FlagCode.EMPTY_ROW:
            return rows, ["not scored: it has no values"] * len(rows)
        assert flags.feature_indices is not None
        indices = flags.feature_indices.tolist()
        if code is FlagCode.ABSENT_IMPUTED:
            row_starts = np.flatnonzero(_mark_row_starts(rows))
            return rows[row_starts], self._format_absent(indices, row_starts.tolist())
        texts, template = flags.messages, "not scored: {}: {}"
        if code is FlagCode.NEW_LEVEL:
            template = "{} = {} was never seen in training, so it counts as an average level"
        elif code is FlagCode.UNSEEN_LEVEL:
            assert flags.level_indices is not None
            pairs = zip(indices, flags.level_indices.tolist(), strict=True)
            texts = [self._features[index].levels[level] for index, level in pairs]
            template = "{} = {} was never seen in training, so it counts as missing"
        names = map(self._names.__getitem__, indices)
        return rows, list(map(template.format, names, texts, strict=True))

    def _format_absent(self, feature_indices: list[int], row_starts: list[int]) -> list[str]:
        """Format each distinct set of absent features once."""
        bounds = pairwise([*row_starts, len(feature_indices)])
        patterns = [tuple(feature_indices[start:stop]) for start, stop in bounds]
        prefix = "not given, so imputed from the other features: "
        notes = {p: prefix + format_list(self._names[i] for i in p) for p in set(patterns)}
        return [notes[pattern] for pattern in patterns]


def _mark_row_starts(sorted_row_indices: IntArray) -> BoolArray:
    is_start = np.empty(len(sorted_row_indices), bool)
    is_start[0], is_start[1:] = True, sorted_row_indices[1:] != sorted_row_indices[:-1]
    return is_start


def _find_row_ends(row_indices: IntArray, row_count: int) -> IntArray:
    return np.bincount(row_indices, minlength=row_count).cumsum()
