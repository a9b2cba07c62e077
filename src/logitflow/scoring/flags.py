"""Finding what a row's notes should say: its errors, and its unusual or missing values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from logitflow.data.encoder import EncodedColumns
from logitflow.io.raw_table import RawTable
from logitflow.model.terms import MissingIndicatorTerm
from logitflow.scoring.predictions import FlagCode, Flags
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.profile import FLOAT32_EPSILON
from logitflow.text import format_count

_KEY_FEATURE_COUNT = 3  # the most important, whose absence gets a note


@dataclass(frozen=True, slots=True)
class MissingValues:
    """The positions of the scored rows' missing values, in row-major order."""

    row_indices: IntArray
    feature_indices: IntArray

    @classmethod
    def from_rows(cls, X: FloatArray, scored_mask: BoolArray) -> Self:
        return cls(*_find_entries(np.isnan(X) & scored_mask[:, None]))

    def select(self, code: FlagCode, mask: BoolArray) -> Flags:
        return Flags(code, self.row_indices[mask], self.feature_indices[mask])


class Flagger:
    """Flags the values of one model's features.

    Attributes:
        training_ranges: Shape (feature_count, 2), widened by the rounding of float32.
    """

    def __init__(self, model: ServedModel) -> None:
        self._features = model.design.features
        self._names = names = [feature.name for feature in self._features]
        self._has_missing_effect = np.zeros(len(names), dtype=bool)
        for term in model.design.terms:
            if isinstance(term, MissingIndicatorTerm):
                self._has_missing_effect[term.feature_index] = True
        ranked = [
            name for name, size in model.importance.items() if size and name in model.profiles
        ]
        self._is_key_feature = np.isin(names, ranked[:_KEY_FEATURE_COUNT])
        all_edges = [model.profiles[name].distribution.edges or [-np.inf, np.inf] for name in names]
        ranges = np.array([(edges[0], edges[-1]) for edges in all_edges])
        self.training_ranges = ranges + FLOAT32_EPSILON * np.abs(ranges) * [-1, 1]

    def flag_new_levels(
        self, X: FloatArray, scored_mask: BoolArray, level_texts: Mapping[int, pa.Array]
    ) -> Iterator[Flags]:
        for index, texts in level_texts.items():
            is_new = X[:, index] == len(self._features[index].levels) - 1
            row_indices = np.flatnonzero(is_new & scored_mask)
            messages = texts.take(row_indices).to_pylist()
            feature_indices = np.full(len(row_indices), index)
            yield Flags(FlagCode.NEW_LEVEL, row_indices, feature_indices, messages=messages)

    def flag_key_features(self, missing: MissingValues) -> Flags:
        is_key = self._is_key_feature[missing.feature_indices]
        return missing.select(FlagCode.KEY_FEATURE_MISSING, is_key)

    def flag_out_of_range(
        self, X: FloatArray, scored_mask: BoolArray, feature_indices: IntArray
    ) -> Flags:
        """Flag the values of some features that are neither in the training range nor special."""
        values, (minimums, maximums) = (
            X[:, feature_indices],
            self.training_ranges[feature_indices].T,
        )
        is_outside = ((values < minimums) | (values > maximums)) & scored_mask[:, None]
        for position, index in enumerate(feature_indices.tolist()):
            for special_value in self._features[index].special_values:
                is_outside[:, position] &= values[:, position] != special_value
        row_indices, positions = _find_entries(is_outside)
        return Flags(FlagCode.OUT_OF_RANGE, row_indices, feature_indices[positions])

    def flag_unlisted_levels(self, unlisted_masks: Mapping[str, BoolArray]) -> Iterator[Flags]:
        for name, unlisted_mask in sorted(unlisted_masks.items()):
            row_indices = np.flatnonzero(unlisted_mask)
            feature_indices = np.full(len(row_indices), self._names.index(name))
            yield Flags(FlagCode.UNLISTED_LEVEL, row_indices, feature_indices)

    def flag_missing_values(
        self,
        missing: MissingValues,
        unknown_mask: BoolArray | None,
        supplied_mask: BoolArray | None,
    ) -> list[Flags]:
        has_effect = self._has_missing_effect[missing.feature_indices]
        if unknown_mask is None:
            return [missing.select(FlagCode.MISSING_WITH_EFFECT, has_effect)]
        entries = missing.row_indices, missing.feature_indices
        is_imputed = unknown_mask[entries]
        is_supplied = np.True_ if supplied_mask is None else supplied_mask[entries]
        return [
            missing.select(FlagCode.ABSENT_IMPUTED, is_imputed & ~is_supplied),
            missing.select(FlagCode.MISSING_WITH_EFFECT, has_effect & ~is_imputed),
            missing.select(FlagCode.MISSING_IMPUTED, is_imputed & is_supplied),
        ]


def flag_input_errors(
    table: RawTable, parsed: EncodedColumns, names: Sequence[str]
) -> Iterator[Flags]:
    """Yield the unreadable rows, and the invalid values of the features `names`."""
    if table.row_errors:
        messages = list(table.row_errors.values())
        yield Flags(FlagCode.UNREADABLE_ROW, np.array(list(table.row_errors)), messages=messages)
    if len(errors := parsed.validation_errors):
        feature_indices = errors["column"].map({name: i for i, name in enumerate(names)}).to_numpy()
        row_indices, messages = errors["row"].to_numpy(), errors["problem"].tolist()
        yield Flags(FlagCode.INVALID_VALUE, row_indices, feature_indices, messages=messages)


def describe_first_error(errors: Sequence[Flags], names: Sequence[str], row_count: int) -> str:
    """Return a message about the first row that cannot be scored."""
    first = min(errors, key=lambda flags: flags.row_indices[0])
    problem = first.messages[0] if first.messages else "it has no values"
    if first.feature_indices is not None:
        problem = f"{names[first.feature_indices[0]]}: {problem}"
    if row_count == 1:
        return f"The case cannot be scored: {problem}"
    error_count = len(np.unique(np.concatenate([flags.row_indices for flags in errors])))
    return (
        f"{format_count(error_count, 'case')} of {row_count:,} cannot be scored. The first is at "
        f"position {first.row_indices[0]}: {problem}\n"
        "`predict` scores the others, and notes each error."
    )


def _find_entries(mask: BoolArray) -> tuple[IntArray, IntArray]:
    """Return what `np.nonzero` does, several times as fast for a sparse mask."""
    return np.divmod(mask.ravel().nonzero()[0], mask.shape[1])
