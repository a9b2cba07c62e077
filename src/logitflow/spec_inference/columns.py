"""Inferring whether a column is a number, a category, or not a feature."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitflow.data.parsing.dates import parse_times
from logitflow.data.parsing.numbers import (
    DURATION_PATTERN,
    DecimalMark,
    is_multi_select,
    parse_numbers,
    strip_censoring_signs,
)
from logitflow.data.parsing.spellings import SpellingCounts
from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable, cast_to_text
from logitflow.schemas.missing_tokens import (
    DEFAULT_MISSING_TOKENS,
    MISSING_NUMBER_PATTERN,
    NORMALIZED_MISSING_TOKENS,
)
from logitflow.schemas.rules import AMBIGUOUS_DECIMAL_MARK, AMBIGUOUS_SENTINEL, UNPARSABLE_SENTINEL
from logitflow.spec_inference.categories import count_key_support, infer_category
from logitflow.spec_inference.inferred_column import (
    InferredColumn,
    PrivateNote,
    estimate_match_fraction,
    exclude_column,
    exclude_date_column,
    exclude_id_column,
    subsample_texts,
)
from logitflow.spec_inference.leakage import exclude_leak
from logitflow.spec_inference.level_effects import are_integer_codes
from logitflow.spec_inference.names import is_date_name, is_diagnosis_name
from logitflow.spec_inference.numbers import (
    MAX_ZERO_PADDED_NUMBER_COUNT,
    ROW_NUMBER_REASON,
    describe_numeric_column,
    exclude_non_measurement,
)
from logitflow.spec_inference.special_values import ColumnCodes
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT, mask_special_values
from logitflow.text import format_list, normalize_label, quote_text

_SAMPLE_ROW_COUNT = 5_000
_FORMAT_SAMPLE_SIZE = 200
_TIME_OF_DAY = r"(\d\d|[02-9]):[0-5]\d([ :].*)?"
_OVER_24_HOURS = re.compile(r"-?(\d+ day|(2[4-9]|[3-9]\d|\d{3,}):)", re.IGNORECASE)
_HASH_PREFIXED_TEXT = re.compile(r"#(?![A-Z/]{2,7}0?[!?]?$).*")  # not a spreadsheet error
_NUMBER_WITH_UNIT = re.compile(
    r"-?([$€£¥])\s*-?[\d.,' ]+|[-+]?[\d.,' ]*\d\s*([%$€£¥°]\w?| [^\W\d][\w/]{0,7})"
)


@dataclass(frozen=True)
class InferenceContext:
    table: RawTable  # only the labeled rows
    labels: FloatArray
    get_decimal_mark: Callable[[], DecimalMark]  # of the whole file
    max_level_count: int
    support_keys: IntArray | None = None  # equal in the rows of one person, if there are several
    shared_codes: Mapping[str, list[float]] = field(default_factory=dict)  # by column name
    allow_high_cardinality: bool = True


@dataclass(frozen=True)
class ColumnEvidence:
    """What the comparisons between columns need of one."""

    # The parsed values in a sample of rows that all columns share, with NaN for a code.
    sample: FloatArray = field(default_factory=lambda: np.empty(0))
    codes: ColumnCodes = field(default_factory=ColumnCodes)


def infer_column(name: str, context: InferenceContext) -> tuple[InferredColumn, ColumnEvidence]:
    if type_name := context.table.unsupported_types.get(name):
        return exclude_column(f"unsupported type: {type_name}"), ColumnEvidence()
    raw_values = context.table.columns[name]
    row_count = len(raw_values)
    sample_indices = np.linspace(0, row_count - 1, min(row_count, _SAMPLE_ROW_COUNT)).astype(int)
    sample = [
        text
        for text in map(str.strip, cast_to_text(raw_values.take(sample_indices)).to_pylist())
        if text[-1:].isdigit() or normalize_label(text) not in NORMALIZED_MISSING_TOKENS
    ]
    exceeds_float_precision = estimate_match_fraction(r"-?\d{16,}", sample) > 0.5
    if exceeds_float_precision and len(set(sample)) > 1 and not is_date_name(name):
        return _infer_long_integers(name, raw_values, sample, context), ColumnEvidence()
    if not _are_durations(sample) and _are_dates(name, sample):
        return exclude_date_column(), ColumnEvidence()
    numeric_result = _infer_number(name, raw_values, sample, context)
    outcome = context.labels if context.allow_high_cardinality else None
    column, values, codes = numeric_result or (
        *infer_category(name, raw_values, context.max_level_count, context.support_keys, outcome),
        ColumnCodes(),
    )
    if not column.is_id and column.spec_keys.get("ignore") != ROW_NUMBER_REASON:
        column = exclude_leak(column, values, context.labels, context.support_keys) or column
    sample_values = values[sample_indices]
    sample_values = mask_special_values(sample_values, codes.certain)
    return column, ColumnEvidence(sample_values, codes)


def _infer_long_integers(
    name: str, raw_values: pa.ChunkedArray, sample: list[str], context: InferenceContext
) -> InferredColumn:
    """Return an ID, unless the integers are the codes of a high-cardinality category."""
    if context.allow_high_cardinality and len(set(sample)) < len(sample):
        labels, groups = context.labels, context.support_keys
        column, values = infer_category(name, raw_values, 1, groups, labels)
        if column.is_high_cardinality:
            return exclude_leak(column, values, labels, groups) or column
    return exclude_id_column()


def _are_dates(name: str, texts: Sequence[str]) -> bool:
    """Return True for dates or times. A day or second number counts only if `name` suggests it."""
    sample = subsample_texts(texts, _FORMAT_SAMPLE_SIZE)
    if not sample:
        return False
    if estimate_match_fraction(r"[-+]?\d*[.,]?\d*", sample) > 0.2:
        is_yyyymmdd = estimate_match_fraction(r"(19|20)\d\d[01]\d[0-3]\d", sample) >= 0.8
        if not is_yyyymmdd and not is_date_name(name):
            return False
    times = parse_times(pa.chunked_array([sample]), ())
    date_mask = np.isfinite(np.fmin(times.day_first, times.month_first)) & times.are_dates
    return bool(date_mask.mean() + estimate_match_fraction(_TIME_OF_DAY, sample) >= 0.8)


def _are_durations(texts: list[str]) -> bool:
    """Return True for durations, which unlike times of day can exceed 24 hours."""
    return estimate_match_fraction(DURATION_PATTERN, texts) >= 0.9 and any(
        map(_OVER_24_HOURS.match, texts)
    )


def _are_codes(name: str, texts: list[str]) -> bool:
    """Return True for multiple-choice lists, and for codes such as 038.9 and 38.9, which differ."""
    unique_texts = set(texts)
    if sum("," in text for text in unique_texts) > 1 and is_multi_select(unique_texts):
        return True
    padded_texts = (text for text in unique_texts if text[0] == "0" and text[1:2] != ".")
    if any(text[1:] in unique_texts and re.fullmatch(r"0[\d.]{3,}", text) for text in padded_texts):
        return True
    is_diagnosis = is_diagnosis_name(name) and len(unique_texts) > 2
    return is_diagnosis and estimate_match_fraction(r"\d{3}(\.\d+)?", texts) > 0.8


def _infer_unit(texts: list[str]) -> str:
    """Return the unit that most of `texts` have, or ""."""
    if _are_durations(texts):
        return "hours"
    sample = subsample_texts(texts, _FORMAT_SAMPLE_SIZE)
    matches = filter(None, map(_NUMBER_WITH_UNIT.fullmatch, sample))
    unit_counts = Counter((match[1] or match[2]).strip() for match in matches)
    return next((unit for unit, count in unit_counts.items() if count > len(sample) / 2), "")


def _infer_number(
    name: str, raw_values: pa.ChunkedArray, sample: list[str], context: InferenceContext
) -> tuple[InferredColumn, FloatArray, ColumnCodes] | None:
    """Return the inferred column, its parsed values and its codes, or None if it is not numeric."""
    table = context.table
    texts = [text for text in sample if not MISSING_NUMBER_PATTERN.fullmatch(text)]
    if sample and (not texts or estimate_match_fraction("true|false", texts) > 0.5):
        return None
    if _are_codes(name, texts):
        return None
    unit = _infer_unit(texts)

    def parse_values(values: pa.ChunkedArray) -> FloatArray:
        return parse_numbers(
            values, DEFAULT_MISSING_TOKENS, unit, table.separator, context.get_decimal_mark
        )

    if texts:
        uncensored_sample, _ = strip_censoring_signs(pa.chunked_array([texts]))
        if np.mean(parse_values(uncensored_sample) == UNPARSABLE_SENTINEL) > 0.1:
            return None
    values = parse_values(raw_values)
    uncensored_values, censored_count = raw_values, 0
    if UNPARSABLE_SENTINEL in values:
        uncensored_values, censored_count = strip_censoring_signs(raw_values)
        values = parse_values(uncensored_values)
    is_unparsable = values == UNPARSABLE_SENTINEL
    unparsable_texts = cast_to_text(raw_values.filter(is_unparsable))
    tokens = sorted(set(map(str.strip, pc.unique(unparsable_texts).to_pylist())))
    unknown_token_count = sum(not MISSING_NUMBER_PATTERN.fullmatch(token) for token in tokens)
    finite_values = values[np.isfinite(values)]
    if unknown_token_count > 20:
        return None
    if (unknown_token_count or censored_count) and len(np.unique(finite_values)) <= 10:
        return None  # levels such as "none", 1, 2, "3+"
    if AMBIGUOUS_SENTINEL in values:
        row_index = int(np.argmax(values == AMBIGUOUS_SENTINEL))
        raise DataError(
            f"{table.name}, line {table.line_numbers[row_index]}, {name}: "
            f"{quote_text(uncensored_values[row_index].as_py())} {AMBIGUOUS_DECIMAL_MARK}. "
            "Save the file without thousands separators, or as xlsx."
        )

    values[np.isinf(values)] = np.nan
    is_zero_padded = estimate_match_fraction(r"0\d+", texts) > 0.05
    excluded = exclude_non_measurement(name, finite_values, table, is_zero_padded)
    may_be_codes = excluded.is_id if excluded else not (unit or censored_count)
    if (
        may_be_codes
        and context.allow_high_cardinality
        and are_integer_codes(
            name,
            values,
            context.labels,
            context.support_keys,
            resembles_id=excluded is not None,
            max_level_count=context.max_level_count,
        )
    ):
        return None
    if excluded:
        return excluded, values, ColumnCodes()
    if is_zero_padded and len(np.unique(finite_values)) > MAX_ZERO_PADDED_NUMBER_COUNT:
        return None  # codes, such as postcodes
    named_tokens = _select_named_tokens(unparsable_texts, context.support_keys, is_unparsable)
    shared_codes = context.shared_codes.get(name, [])
    column, codes = describe_numeric_column(name, values, unit, named_tokens, shared_codes)
    if censored_count:
        column.spec_keys["censored"] = True
        column.notes.append("A value such as <5 counts as its limit, 5.")
    if tokens:
        token_list = format_list(map(quote_text, tokens), max_count=4)
        note = f"Not numbers, so read as missing: {token_list}."
        if tokens != named_tokens:
            column.spec_keys["open"] = True
            column.notes.append("It is open, so a stray text counts as missing.")
            note = PrivateNote(note)
        column.notes.append(note)
    return column, values, codes


def _select_named_tokens(
    texts: pa.ChunkedArray, support_keys: IntArray | None, row_mask: BoolArray
) -> list[str]:
    """Return the standard missing tokens and the frequent texts, of the rows in `row_mask`."""
    if not len(texts):
        return []
    spellings = SpellingCounts.from_columns(texts)
    tokens = [text.strip() for text in spellings.texts]
    row_keys = np.arange(len(texts)) if support_keys is None else support_keys[row_mask]
    return sorted(
        token
        for token, count in count_key_support(spellings, tokens, row_keys).items()
        if count >= MIN_SUPPORT_ROW_COUNT
        or (MISSING_NUMBER_PATTERN.fullmatch(token) and not _HASH_PREFIXED_TEXT.fullmatch(token))
    )
