"""Learning the levels of the high-cardinality categories, and encoding values by them."""

from collections.abc import Callable, Sequence
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable, cast_to_text, factorize_texts
from logitflow.schemas import limits
from logitflow.schemas.columns import Column, LearnedColumn
from logitflow.schemas.learned_levels import LearnedLevels, normalize_code
from logitflow.schemas.missing_tokens import DEFAULT_MISSING_TOKENS
from logitflow.schemas.spec import Spec
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT
from logitflow.text import quote_text
lazy from logitflow.data.parsing.spellings import SpellingCounts

_MAX_SPELLINGS_PER_LEVEL = 3  # on average; more exceed the limit without being normalized


def collect_levels(spec: Spec, raw_tables: Sequence[RawTable]) -> Spec:
    """Return `spec` with every level that `raw_tables` have, each as rare until `rank_levels`."""
    columns = {
        name: LearnedColumn.from_column(column, _collect_names(name, spec, raw_tables))
        for name, column in spec.features.items()
        if column.is_high_cardinality
    }
    return spec.replace_columns(columns)


def rank_levels(
    column: LearnedColumn, support: IntArray, expected_new_fraction: float
) -> tuple[LearnedColumn, IntArray]:
    """Order the levels by their `support`, drop those without any, and return each new index."""
    names = column.learned.rare_names
    order = np.argsort(-support, kind="stable")[: np.count_nonzero(support)]
    ranked_names = tuple(names[index] for index in order.tolist())
    common_count = np.count_nonzero(support >= MIN_SUPPORT_ROW_COUNT)
    learned = LearnedLevels(
        ranked_names[:common_count], ranked_names[common_count:], expected_new_fraction
    )
    new_indices = np.full(len(support), learned.new_level_index)
    new_indices[order] = np.arange(len(order))
    return LearnedColumn.from_column(column, learned), new_indices


def encode_learned_levels(
    raw_values: pa.ChunkedArray, column: LearnedColumn, spec: Spec
) -> FloatArray:
    """Return each row's level index, or NaN. Every unknown text is the new level."""
    texts, text_indices = factorize_texts(raw_values)
    return np.array(list(map(build_learned_encoder(column, spec), texts)), float).take(text_indices)


def build_learned_encoder(column: LearnedColumn, spec: Spec) -> Callable[[str], float]:
    learned, missing_keys = column.learned, _list_missing_keys(column, spec)

    def look_up_level(text: str) -> float:
        if normalize_code(text) in missing_keys:
            return np.nan
        index = learned.find_index(text)
        return learned.new_level_index if index is None else index

    return look_up_level


def hash_level_names(raw_values: pa.ChunkedArray) -> FloatArray:
    """Return a 32-bit hash of each row's level, which unlike its index is equal in any version."""
    texts, text_indices = factorize_texts(raw_values)
    keys = map(normalize_code, texts)
    hashes = [crc32((key.lstrip("0") if key.isdigit() else key).encode()) for key in keys]
    return np.array(hashes, dtype=float).take(text_indices)


def _collect_names(name: str, spec: Spec, raw_tables: Sequence[RawTable]) -> LearnedLevels:
    """Return each level's commonest spelling, in an order that is independent of the rows'."""
    parts = [raw_table.find_column(name) for raw_table in raw_tables]
    spelling_count = max(pc.count_distinct(cast_to_text(part)).as_py() for part in parts)
    if spelling_count > _MAX_SPELLINGS_PER_LEVEL * limits.MAX_LEARNED_LEVEL_COUNT:
        raise _build_limit_error(name, spelling_count)
    spellings = SpellingCounts.from_columns(*parts)
    _, names_by_key = spellings.group_by_keys(list(map(normalize_code, spellings.texts)))
    keys = names_by_key.keys() - _list_missing_keys(spec.columns[name], spec)
    if len(keys) > limits.MAX_LEARNED_LEVEL_COUNT:
        raise _build_limit_error(name, len(keys))
    return LearnedLevels((), tuple(names_by_key[key] for key in sorted(keys)))


def _list_missing_keys(column: Column, spec: Spec) -> set[str]:
    return set(map(normalize_code, (*DEFAULT_MISSING_TOKENS, *spec.missing, *column.missing)))


def _build_limit_error(name: str, level_count: int) -> DataError:
    return DataError(
        f"{quote_text(name)} has {level_count:,} levels, over the limit of "
        f"{limits.MAX_LEARNED_LEVEL_COUNT:,}. Export coarser codes, or give it an `ignore`."
    )
