"""Inferring the levels of a categorical column, or the reason that it is not a feature."""

import re
from collections import Counter
from itertools import filterfalse

import numpy as np
import pandas as pd
import pyarrow as pa

from logitflow.data.cardinality import MAX_LISTED_LEVEL_COUNT
from logitflow.data.frequencies import count_level_support
from logitflow.data.parsing.spellings import SpellingCounts
from logitflow.schemas.limits import MAX_LEARNED_LEVEL_COUNT
from logitflow.schemas.missing_tokens import MISSING_TOKEN_PATTERN, NORMALIZED_MISSING_TOKENS
from logitflow.spec_inference.inferred_column import (
    InferredColumn,
    PrivateNote,
    estimate_match_fraction,
    exclude_column,
    exclude_id_column,
)
from logitflow.spec_inference.level_effects import LevelSample
from logitflow.spec_inference.names import is_id_name, is_subject_name
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT
from logitflow.text import (
    fold_case_and_spacing,
    format_count,
    format_list,
    format_suggestion,
    is_misspelling,
    normalize_label,
    quote_text,
)

_SYNONYMS = {"y": "yes", "true": "yes", "n": "no", "false": "no", "m": "male", "f": "female"}
_EXACT_CODE = re.compile(r"[a-z]\d\d[\d.]*|\d{4,}|\d+\.\d*[1-9]")
_MAX_EXAMINED_LEVEL_COUNT = 5000
_MAX_TYPO_NOTE_COUNT = 3


def infer_category(
    name: str,
    raw_values: pa.ChunkedArray,
    max_level_count: int,
    support_keys: IntArray | None,
    outcome: FloatArray | None,
) -> tuple[InferredColumn, FloatArray]:
    """Return the inferred column, and each row's level index or NaN.

    `support_keys` identifies the rows of one person, if there can be several. The labels in
    `outcome` tell a high-cardinality category from an ID; without them, levels are only pooled.
    """
    spellings = SpellingCounts.from_columns(raw_values)
    texts = spellings.texts
    common_texts = [
        text
        for text, count in zip(texts, spellings.counts, strict=True)
        if count >= MIN_SUPPORT_ROW_COUNT
    ]
    keys = _compute_level_keys(texts, len(common_texts))
    has_python_none = _has_python_none(common_texts)
    if has_python_none:
        keys[texts.index("None")] = ""
    synonyms = {short: word for short, word in _SYNONYMS.items() if short in keys and word in keys}
    keys = [synonyms.get(key, key) for key in keys]
    missing_tokens, missing_keys = _find_missing_tokens(texts, keys)

    counts, labels = spellings.group_by_keys(keys)
    for word in synonyms.values():  # "yes" is the label, even if "y" is more frequent
        labels[word] = next(text.strip() for text in texts if normalize_label(text) == word)
    ranked_keys = sorted(counts.keys() - missing_keys, key=lambda key: (-counts[key], key))
    support = counts if support_keys is None else count_key_support(spellings, keys, support_keys)
    kept_keys = [key for key in ranked_keys if support[key] >= MIN_SUPPORT_ROW_COUNT]
    if len(ranked_keys) > max_level_count + 1:  # a pool of one level would only rename it
        kept_keys = kept_keys[:max_level_count]
    other_keys = list(filterfalse(set(kept_keys).__contains__, ranked_keys))
    indices_by_key = {key: index for index, key in enumerate(kept_keys)}
    text_indices = [
        np.nan if key in missing_keys else indices_by_key.get(key, len(kept_keys)) for key in keys
    ]
    level_indices = np.array(text_indices)[spellings.text_indices]

    top_labels = [labels[key] for key in ranked_keys[:_MAX_EXAMINED_LEVEL_COUNT]]
    non_missing_count = sum(counts[key] for key in ranked_keys)
    kept_row_count = sum(counts[key] for key in kept_keys)
    excluded = _exclude_non_category(
        name, top_labels, len(ranked_keys), non_missing_count, kept_row_count
    )
    is_learned = False
    if outcome is not None and MAX_LISTED_LEVEL_COUNT < len(ranked_keys) <= MAX_LEARNED_LEVEL_COUNT:
        ranks = {key: rank for rank, key in enumerate(ranked_keys)}
        level_ranks = np.array([ranks.get(key, np.nan) for key in keys])[spellings.text_indices]
        sample = LevelSample.from_values(level_ranks, outcome, support_keys)
        is_learned = sample.is_high_cardinality and (
            not excluded or _are_predictive_codes(name, top_labels, sample)
        )
    if excluded and not is_learned:
        if len(ranked_keys) > MAX_LEARNED_LEVEL_COUNT and len(ranked_keys) < non_missing_count / 2:
            excluded.notes.append(f"It has over {MAX_LEARNED_LEVEL_COUNT:,} levels, the limit.")
        return excluded, level_indices

    column = InferredColumn({"kind": "category"})
    if has_python_none:
        missing_tokens.append("None")
        column.notes.append('"None" is read as missing, and "none" as a level.')
    if missing_tokens:
        column.spec_keys["missing"] = missing_tokens
    if is_learned:
        column.notes.append(
            f"Its {len(ranked_keys):,} levels are not listed, so each training learns them."
        )
        return column, level_ranks
    if "NA" in texts and _are_region_codes(top_labels):
        column.notes.append('"NA" is read as missing. If it is a place, add it to the levels.')
    if "-" in keys and "-" in missing_keys:
        column.notes.append('"-" is read as missing. If it is an answer, add it to the levels.')
    if len(ranked_keys) <= max_level_count:
        column.notes += _describe_likely_typos(ranked_keys, support, labels)

    levels = {labels[k]: [short for short in synonyms if synonyms[short] == k] for k in kept_keys}
    _handle_other_levels(column, levels, [labels[key] for key in other_keys])
    column.spec_keys["levels"] = levels if any(levels.values()) else list(levels)
    return column, level_indices


def count_key_support(
    spellings: SpellingCounts, keys: list[str], support_keys: IntArray
) -> Counter[str]:
    """Return the number of distinct `support_keys` for each of `keys`, one for each spelling."""
    key_indices, unique_keys = pd.factorize(np.array(keys, dtype=object))
    row_key_indices = key_indices[spellings.text_indices]
    support = count_level_support(row_key_indices, support_keys, len(unique_keys))
    return Counter(dict(zip(unique_keys, support.tolist(), strict=True)))


def _are_predictive_codes(name: str, labels: list[str], sample: LevelSample) -> bool:
    """Return True if a column that resembles an ID or free text is a category all the same."""
    is_free_text = _is_prose(labels) and not sample.is_mostly_common
    return not (is_subject_name(name) or is_free_text) and sample.is_predictive()


def _is_prose(labels: list[str]) -> bool:
    return bool(np.median([len(label.split()) for label in labels]) >= 5)


def _handle_other_levels(
    column: InferredColumn, levels: dict[str, list[str]], other_labels: list[str]
) -> None:
    """Set `pool` or `open`, so that `other_labels` are valid although the spec omits them."""
    keys = list(map(normalize_label, levels))
    # An open column would reject a misspelling.
    if len(other_labels) > 1 or any(is_misspelling(label, levels) for label in other_labels):
        pool = list(levels)[keys.index("other")] if "other" in keys else "other"
        column.spec_keys["pool"] = pool
        levels.setdefault(pool, [])
        column.notes += [
            f"{format_count(len(other_labels), 'rare level')}, and any new one, count as "
            f"{quote_text(pool)}.",
            PrivateNote(f"Pooled: {format_list(map(quote_text, other_labels), max_count=4)}."),
        ]
    elif other_labels:
        column.spec_keys["open"] = True
        note = f"{quote_text(other_labels[0])} counts as missing while it is this rare."
        column.notes.append(PrivateNote(note))
    elif not set(keys) <= {*_SYNONYMS, *_SYNONYMS.values()}:  # yes and no admit no third level
        column.spec_keys["open"] = True


def _compute_level_keys(texts: list[str], common_text_count: int) -> list[str]:
    """Return a key for each text. Texts with equal keys are one level."""
    # 1, 1.0 and 01 are one level only if all the codes are short integers.
    folded_texts = map(fold_case_and_spacing, texts[:_MAX_EXAMINED_LEVEL_COUNT])
    has_exact_codes = any(map(_EXACT_CODE.fullmatch, folded_texts))
    keys = list(map(fold_case_and_spacing if has_exact_codes else normalize_label, texts))
    if len(set(keys) - NORMALIZED_MISSING_TOKENS) == 1 and common_text_count > 2:
        # The levels differ only in letter case, as the genotypes AA, Aa and aa do.
        pairs = zip(keys, texts, strict=True)
        return [key if key in NORMALIZED_MISSING_TOKENS else text.strip() for key, text in pairs]
    return keys


def _has_python_none(common_texts: list[str]) -> bool:
    """Return True if "None", Python's missing value, occurs beside the level "none".

    If other levels also vary in letter case, the two are spellings of one level.
    """
    variant_count = len(common_texts) - len(set(map(normalize_label, common_texts)))
    return {"None", "none"} <= set(common_texts) and variant_count == 1


def _find_missing_tokens(texts: list[str], keys: list[str]) -> tuple[list[str], set[str]]:
    """Return the tokens for the column's `missing`, and all keys that mean a missing value."""
    pairs = zip(texts, keys, strict=True)
    tokens = sorted({text.strip() for text, key in pairs if MISSING_TOKEN_PATTERN.fullmatch(key)})
    missing_keys = {*NORMALIZED_MISSING_TOKENS, *map(normalize_label, tokens)}
    if "-" in keys and any("+" in key or key.startswith("pos") for key in keys):
        missing_keys.remove("-")  # it means a negative result
    return tokens, missing_keys


def _are_region_codes(labels: list[str]) -> bool:
    return estimate_match_fraction(r"[a-z]{2,4}", labels) == 1 and all(map(str.isupper, labels))


def _describe_likely_typos(
    keys: list[str], counts: Counter[str], labels: dict[str, str]
) -> list[str]:
    common_labels = [labels[key] for key in keys if counts[key] >= MIN_SUPPORT_ROW_COUNT]
    rare_labels = [labels[key] for key in keys if counts[key] < MIN_SUPPORT_ROW_COUNT]
    notes: list[str] = []
    for label in rare_labels[:_MAX_TYPO_NOTE_COUNT]:
        if suggestion := format_suggestion(label, common_labels):
            notes.append(PrivateNote(f"{quote_text(label)} is rare{suggestion}"))
    return notes


def _exclude_non_category(
    name: str, labels: list[str], level_count: int, non_missing_count: int, kept_row_count: int
) -> InferredColumn | None:
    """Exclude a constant, an ID or free text. `kept_row_count` rows have an unpooled level."""
    if level_count < 2:
        return exclude_column("constant" if level_count else "empty")
    has_many_levels = level_count > max(20, non_missing_count / 20)
    is_serial = has_many_levels and estimate_match_fraction(r"\D{1,8}\d{3,}", labels) > 0.95
    if is_serial or is_id_name(name, level_count, non_missing_count):
        return exclude_id_column()
    is_prose = level_count > 20 and _is_prose(labels)
    if is_prose or kept_row_count < non_missing_count / 2:
        has_words = estimate_match_fraction(r".*\w\W+\w.*", labels) > 0.5
        return exclude_column("free text" if has_words else "an ID, or codes that rarely repeat")
    return None
