"""Encoding raw columns as a float matrix by the spec's rules, for both training and scoring."""

import re
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa

from logitflow.data.learned_levels import build_learned_encoder, encode_learned_levels
from logitflow.data.parsing.numbers import (
    BOOLEAN_DIGITS,
    DecimalMark,
    find_ambiguous_percentages,
    infer_decimal_mark,
    parse_numbers,
    strip_censoring_signs,
)
from logitflow.io.raw_table import MAX_SUGGESTION_COUNT, RawTable, cast_to_text, factorize_texts
from logitflow.io.table_context import TableContext
from logitflow.schemas import limits
from logitflow.schemas.columns import MISSING_LEVEL_INDEX, Column, LearnedColumn
from logitflow.schemas.missing_tokens import (
    DEFAULT_MISSING_TOKENS,
    NORMALIZED_MISSING_TOKENS,
    parse_missing_codes,
)
from logitflow.schemas.rules import (
    AMBIGUOUS_DECIMAL_MARK,
    AMBIGUOUS_PERCENT_SCALE,
    NOT_A_LEVEL,
    NOT_A_NUMBER,
    PARSING_RULES,
    UNPARSABLE_SENTINEL,
    RuleViolation,
    TimeColumn,
    ValueValidator,
    validate_with_numpy,
)
from logitflow.schemas.spec import Spec
from logitflow.schemas.vocabulary import unescape_formula
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.parallel import map_in_threads
from logitflow.stats.profile import mask_special_values
from logitflow.text import (
    format_list,
    format_suggestion,
    is_misspelling,
    mark_data,
    normalize_label,
    quote_text,
)
lazy from logitflow.data.parsing.spellings import SpellingCounts

_AMBIGUOUS_LEVEL = 1e9  # above every level index, so it fails validation
# Or as many as are declared. More new levels indicate free text, or a different column.
_MAX_NEW_LEVEL_COUNT = 20
# In an `open` numeric column. More texts than both limits indicate a changed format.
_MAX_STRAY_TEXT_COUNT, _MIN_ROWS_PER_STRAY_TEXT = 80, 10
_NINE_DIGIT_TOLERANCE = 5e-9  # relative; nine digits identify a float32
_PRINTED_FLOAT = re.compile(r"-?\d+(\.\d{9,}|(\.\d+)?e[-+]\d+)")  # as no person writes a code
MISSING_WEIGHT = "is missing, and a weight must be a number above 0"
_NONPOSITIVE_WEIGHT = "is not above 0, as a weight must be"

ChangeCounter = Callable[[], dict[str, int]]
# For each feature known to hold values larger than fractions: how often a value is below 1.
FractionRates = Mapping[str, float]
UNKNOWN_SCALES: FractionRates = {}


@dataclass(frozen=True)
class EncodedColumns:
    """The result of encoding the columns of one raw table."""

    values: FloatArray  # (row_count, column_count), column-major: a number, a level index, or NaN
    # One row for each invalid value, which is NaN in `values`: row, column, rule, value, problem.
    validation_errors: pd.DataFrame
    change_counters: Mapping[str, ChangeCounter]  # deferred, because scoring does not need them
    # By column, the rows with an undeclared level that was pooled or, if `open`, set to missing.
    unknown_level_masks: dict[str, BoolArray]

    def count_changes(self) -> Counter[tuple[str, str]]:
        """Return the number of changed values by (column, change)."""
        return Counter(
            {
                (name, change): count
                for name, counter in self.change_counters.items()
                for change, count in counter().items()
                if count
            }
        )


def encode_columns(
    raw_table: RawTable,
    columns: Mapping[str, Column],
    spec: Spec,
    check: ValueValidator = validate_with_numpy,
    fraction_rates: FractionRates = UNKNOWN_SCALES,
    non_boolean_names: Container[str] = (),
) -> EncodedColumns:
    """Parse and validate `columns`. A column that `raw_table` lacks is missing in every row.

    In the columns of `fraction_rates`, 53% cannot mean 0.53, and 0.53 might not mean 0.53%.
    In those of `non_boolean_names`, `true` and `false` are not numbers.
    """
    values = np.empty((len(raw_table.line_numbers), len(columns)), order="F")
    change_counters: dict[str, ChangeCounter] = {}
    unknown_level_masks: dict[str, BoolArray] = {}
    scale_failures: list[RuleViolation] = []
    table_context = raw_table.context or TableContext()
    missing_keys = _list_missing_keys(spec)

    @cache
    def get_file_decimal_mark() -> DecimalMark:
        names = [name for name, column in spec.features.items() if column.kind == "number"]
        infer_mark = partial(infer_decimal_mark, column_names=names)
        if table_context.evaluate_on_head:
            inferred_mark = table_context.evaluate_on_head("decimal mark", infer_mark)
        else:
            inferred_mark = infer_mark(raw_table) if raw_table.has_uniform_format else None
        return inferred_mark or spec.decimal or None

    def encode_numbers(name: str, raw_values: pa.ChunkedArray) -> FloatArray:
        column, context = columns[name], table_context.for_column(name)
        missing_codes = parse_missing_codes([*spec.missing, *column.missing])
        missing_tokens = [*DEFAULT_MISSING_TOKENS, *spec.missing, *column.missing]
        censored_count = 0
        if column.censored:
            raw_values, censored_count = strip_censoring_signs(raw_values)
        numbers = parse_numbers(
            raw_values,
            [token for token in missing_tokens if token not in missing_codes],
            column.unit,
            raw_table.separator,
            get_file_decimal_mark,
            allow_fractions=name not in fraction_rates,
            allow_booleans=name not in non_boolean_names,
            use_column_context=raw_table.has_uniform_format,
            codes=[*missing_codes.values(), *column.special],
            context=context,
        )
        if column.open:
            unknown_level_masks[name] = _mask_stray_texts(numbers, raw_values, raw_table, context)
        counts = apply_numeric_rules(numbers, column, missing_codes)
        change_counters[name] = lambda: counts | {"read as their limit": censored_count}
        if column.unit == "%" and name in fraction_rates:
            percentages = mask_special_values(numbers, column.special)
            row_indices = find_ambiguous_percentages(
                raw_values, percentages, fraction_rates[name], raw_table.has_uniform_format, context
            )
            if len(row_indices):
                numbers[row_indices] = np.nan
                scale_failures.append((name, AMBIGUOUS_PERCENT_SCALE, row_indices))
        return numbers

    def encode_column(indexed_name: tuple[int, str]) -> None:
        index, name = indexed_name
        raw_values = raw_table.find_column(name)
        if raw_values is None:
            values[:, index] = np.nan
            return
        raw_table.check_column_type(name)
        column = columns[name]
        if column.kind == "number":
            values[:, index] = encode_numbers(name, raw_values)
            return
        if isinstance(column, LearnedColumn):
            values[:, index] = encode_learned_levels(raw_values, column, spec)
            return
        values[:, index], change_counters[name], is_unknown = _encode_levels(
            raw_values, column, missing_keys, table_context.for_column(name)
        )
        if is_unknown.any():
            unknown_level_masks[name] = is_unknown

    map_in_threads(encode_column, list(enumerate(columns)), values.size)
    failures = [*check(values, columns), *sorted(scale_failures, key=lambda failure: failure[0])]
    errors = _mask_invalid_values(values, raw_table, columns, failures)
    return EncodedColumns(values, errors, change_counters, unknown_level_masks)


def encode_target(raw_table: RawTable, spec: Spec, check: ValueValidator) -> EncodedColumns:
    """Encode the target as one column: 1 for the event, 0 otherwise, NaN if unlabeled."""
    target = spec.target
    encoded = encode_columns(raw_table, {target.column: target.column_spec}, spec, check)
    is_labeled = ~np.isnan(encoded.values)
    encoded.values[is_labeled] = encoded.values[is_labeled] >= len(target.non_event)
    return encoded


def encode_times(
    raw_table: RawTable, times: FloatArray, spec: Spec, check: ValueValidator
) -> EncodedColumns:
    """Validate the parsed `times`, and return them as one column."""
    values = times[:, None].copy()
    columns = {spec.time: TimeColumn()}
    errors = _mask_invalid_values(values, raw_table, columns, list(check(values, columns)))
    return EncodedColumns(values, errors, {}, {})


def encode_weights(raw_table: RawTable, spec: Spec, check: ValueValidator) -> EncodedColumns:
    """Encode the spec's `weight` as one column. Only a positive number is valid."""
    columns = {spec.weight: Column()}
    encoded = encode_columns(raw_table, columns, spec, check)
    weights = encoded.values[:, 0]
    is_missing = np.isnan(weights)
    is_missing[encoded.validation_errors["row"]] = False
    masks = {MISSING_WEIGHT: is_missing, _NONPOSITIVE_WEIGHT: weights <= 0}
    failures: list[RuleViolation] = [
        (spec.weight, rule, np.flatnonzero(mask)) for rule, mask in masks.items() if mask.any()
    ]
    errors = _mask_invalid_values(encoded.values, raw_table, columns, failures)
    errors = errors.assign(
        problem=errors["problem"].mask(errors["rule"] == MISSING_WEIGHT, MISSING_WEIGHT)
    )
    return EncodedColumns(encoded.values, pd.concat([encoded.validation_errors, errors]), {}, {})


def add_new_levels(spec: Spec, raw_tables: Sequence[RawTable]) -> Spec:
    """Return `spec` with the new levels of its `open` columns. Misspellings are not added."""
    columns = dict(spec.columns)
    for name, column in spec.features.items():
        if column.open and not (column.pool or column.is_high_cardinality):
            spellings = SpellingCounts.from_columns(
                *(raw_table.find_column(name) for raw_table in raw_tables)
            )
            new_levels = _find_new_levels(spellings.texts, column, spec)
            if new_levels:
                levels = {**column.levels, **{level: [] for level in new_levels}}
                columns[name] = column.model_copy(update={"levels": levels})
    extended_spec = spec.model_copy(update={"columns": columns})
    return (
        extended_spec if extended_spec.coefficient_count <= limits.MAX_COEFFICIENT_COUNT else spec
    )


def _find_new_levels(texts: list[str], column: Column, spec: Spec) -> list[str]:
    vocabulary, level_count = column.vocabulary, len(column.levels)
    known_keys = set(map(vocabulary.normalize_text, (*DEFAULT_MISSING_TOKENS, *spec.missing)))
    max_count = min(max(_MAX_NEW_LEVEL_COUNT, level_count), limits.MAX_LEVEL_COUNT - level_count)
    new_levels: list[str] = []
    for text in texts:
        is_known = vocabulary.find_matches(text) or vocabulary.normalize_text(text) in known_keys
        if not is_known and not is_misspelling(text, [*column.levels, *new_levels]):
            known_keys.add(vocabulary.normalize_text(text))
            new_levels.append(" ".join(text.split()))
            if len(new_levels) > max_count:
                return []
    return sorted(new_levels, key=normalize_label)


def apply_numeric_rules(
    values: FloatArray, column: Column, missing_codes: Mapping[str, float]
) -> dict[str, int]:
    """Mask `missing_codes` and convert units in place, and return the count of each change."""
    counts = {}
    thresholds = [t for rule in column.convert for t in (rule.above, rule.below) if t is not None]
    codes = [*missing_codes.values(), *column.special]
    _undo_float32_rounding(values, [*codes, *(column.range or ()), *thresholds])
    for token, code in missing_codes.items():
        match_mask = values == code
        values[match_mask] = np.nan
        counts[f"{token} read as missing"] = int(match_mask.sum())
    if not column.convert:
        return counts
    is_unconverted = np.isfinite(values) & ~np.isin(values, column.special)
    for rule in column.convert:
        lower_bound = -np.inf if rule.above is None else rule.above
        upper_bound = np.inf if rule.below is None else rule.below
        match_mask = is_unconverted & (values > lower_bound) & (values < upper_bound)
        with np.errstate(over="ignore"):  # infinity fails validation, as such a value should
            converted = np.round(values[match_mask] * rule.factor + rule.offset, 12)
        # A measurement must not become a code, as 19.4 °F would become -7.
        is_code = np.isin(converted, column.special)
        values[match_mask] = np.where(is_code, np.nextafter(converted, np.inf), converted)
        is_unconverted &= ~match_mask
        counts[f"converted from {rule.unit}"] = int(match_mask.sum())
    return counts


def _undo_float32_rounding(values: FloatArray, constants: list[float]) -> None:
    """Restore in place each of `constants` that was cast to float32, and saved with 9+ digits."""
    for constant in constants:
        rounded = _round_to_float32(constant)
        if rounded != constant:
            values[np.abs(values - rounded) <= _NINE_DIGIT_TOLERANCE * abs(rounded)] = constant


def _round_to_float32(value: float) -> float:
    return float(np.float32(value)) if abs(value) < 3e38 else value


def _mask_stray_texts(
    numbers: FloatArray, raw_values: pa.ChunkedArray, raw_table: RawTable, context: TableContext
) -> BoolArray:
    """Set the unparsable texts in `numbers` to NaN unless they are many, and return their mask."""
    is_stray = (numbers == UNPARSABLE_SENTINEL) & (raw_values.type == pa.string())
    stray_count = np.count_nonzero(is_stray)
    context.add_count("stray", stray_count)
    context.add_count("excess stray", _MIN_ROWS_PER_STRAY_TEXT * stray_count - len(numbers))
    if (
        stray_count
        and raw_table.has_uniform_format
        and context.is_total_above("excess stray")
        and context.is_total_above("stray", _MAX_STRAY_TEXT_COUNT)
    ):
        is_stray[:] = False
    numbers[is_stray] = np.nan
    return is_stray


def _encode_levels(
    raw_values: pa.ChunkedArray, column: Column, missing_keys: Container[str], context: TableContext
) -> tuple[FloatArray, ChangeCounter, BoolArray]:
    """Return the level indices, a change counter, and a mask of the accepted unknown levels."""
    texts, text_indices = factorize_texts(raw_values)
    codes = np.array([_look_up_level(text, column, missing_keys) for text in texts], dtype=float)
    is_unknown = codes == UNPARSABLE_SENTINEL
    codes[codes == MISSING_LEVEL_INDEX] = np.nan
    is_open = column.open and not column.pool
    unknown_texts = context.gather_texts("unknown", compress(texts, is_unknown)) if is_open else ()
    if column.pool:
        codes[is_unknown] = list(column.levels).index(column.pool)
    elif is_open and len(unknown_texts) <= MAX_SUGGESTION_COUNT:
        is_unknown[is_unknown] = [
            not is_misspelling(text, column.levels) for text in compress(texts, is_unknown)
        ]
        codes[is_unknown] = np.nan
    else:
        is_unknown[:] = False
    counter = partial(
        _count_level_changes, column, texts, codes, is_unknown, np.bincount(text_indices)
    )
    return codes.take(text_indices), counter, is_unknown.take(text_indices)


def build_level_encoder(column: Column, spec: Spec) -> Callable[[str], float]:
    """Return a function from a text to its level index, NaN, or a value above every index."""
    if isinstance(column, LearnedColumn):
        return build_learned_encoder(column, spec)
    missing_keys = _list_missing_keys(spec)

    def encode_text(text: str) -> float:
        index = _look_up_level(text, column, missing_keys)
        return np.nan if index == MISSING_LEVEL_INDEX else index

    return encode_text


def _list_missing_keys(spec: Spec) -> Container[str]:
    return NORMALIZED_MISSING_TOKENS.union(map(normalize_label, spec.missing))


def _look_up_level(text: str, column: Column, missing_keys: Container[str]) -> float:
    """Return the level index of `text`, or a sentinel if it is ambiguous, missing or unknown."""
    vocabulary = column.vocabulary
    matches = vocabulary.find_matches(text)
    if not matches and len(column.levels) == 2:  # true and false can stand for 1 and 0, or reverse
        key = normalize_label(text)
        for aliases in (BOOLEAN_DIGITS, {digit: word for word, digit in BOOLEAN_DIGITS.items()}):
            if key in aliases and all(map(vocabulary.find_matches, aliases.values())):
                matches = vocabulary.find_matches(aliases[key])
    if not matches and _PRINTED_FLOAT.fullmatch(text):
        matches = vocabulary.find_matches(_format_shortest_decimal(float(text)))
    if len(matches) > 1:
        return _AMBIGUOUS_LEVEL
    # A declared level takes precedence over the missing tokens: "NA" can be North America.
    if matches:
        return next(iter(matches))
    is_missing = normalize_label(unescape_formula(text)) in missing_keys
    return MISSING_LEVEL_INDEX if is_missing else UNPARSABLE_SENTINEL


def _format_shortest_decimal(value: float) -> str:
    """Format without an exponent, and without the digits that a cast from float32 adds."""
    rounding_error = abs(_round_to_float32(value) - value)
    is_float32 = rounding_error <= _NINE_DIGIT_TOLERANCE * abs(value) and not value.is_integer()
    return np.format_float_positional(np.float32(value) if is_float32 else value, trim="-")


def _count_level_changes(
    column: Column, texts: list[str], codes: FloatArray, is_unknown: BoolArray, row_counts: IntArray
) -> dict[str, int]:
    normalize = column.vocabulary.normalize_text
    missing_counts, level_counts = Counter[str](), Counter[str]()
    for text, code, row_count in zip(texts, codes, row_counts.tolist(), strict=True):
        counts = missing_counts if np.isnan(code) else level_counts
        counts[normalize(text)] += row_count
    changes = {
        f"{token} read as missing": missing_counts[normalize(token)] for token in column.missing
    }
    for level, aliases in column.levels.items():
        for alias in aliases[1:]:
            changes[f"{alias} read as {level}"] = level_counts[normalize(alias)]
    if column.pool:
        changes[f"pooled as {column.pool}"] = int(row_counts[is_unknown].sum())
    return changes


def _mask_invalid_values(
    values: FloatArray,
    raw_table: RawTable,
    columns: Mapping[str, Column],
    failures: list[RuleViolation],
) -> pd.DataFrame:
    """Set the values in `failures` to NaN, and return one validation error for each."""
    if not failures:
        return _get_empty_error_frame()
    names = list(columns)
    frames = []
    for name, rule, row_indices in failures:
        values[row_indices, names.index(name)] = np.nan
        texts, text_indices = factorize_texts(
            cast_to_text(raw_table.find_column(name)).take(row_indices)
        )
        messages = _format_errors(texts, rule, name, columns[name], raw_table)
        errors = {"row": row_indices, "column": name, "rule": rule}
        errors["value"] = pd.array(texts, dtype="str")[text_indices]
        errors["problem"] = pd.array(messages, dtype="str")[text_indices]
        frames.append(pd.DataFrame(errors))
    return pd.concat(frames).sort_values("row", kind="stable", ignore_index=True)


@cache
def _get_empty_error_frame() -> pd.DataFrame:
    text_columns = dict.fromkeys(["column", "rule", "value", "problem"], pd.array([], dtype="str"))
    return pd.DataFrame({"row": np.empty(0, dtype=np.int64), **text_columns})


def _format_errors(
    texts: list[str], rule: str, name: str, column: Column, raw_table: RawTable
) -> list[str]:
    if rule not in PARSING_RULES:
        return [mark_data(quote_text(text.strip())[1:-1], f" {rule}") for text in texts]
    messages = [f"{quote_text(text)} {rule}" for text in texts]
    context = (raw_table.context or TableContext()).for_column(name)
    first_texts = set(context.gather_texts(rule, texts)[:MAX_SUGGESTION_COUNT])
    for index, text in enumerate(texts):
        if text in first_texts:
            messages[index] += _format_remedy(text, rule, column, raw_table)
    return messages


def _format_remedy(text: str, rule: str, column: Column, raw_table: RawTable) -> str:
    if rule == NOT_A_LEVEL:
        suggestion = format_suggestion(text, column.levels)
        return suggestion or f" ({format_list(map(quote_text, column.levels), 'or')})"
    if rule == NOT_A_NUMBER and text.rstrip().endswith("%"):
        return '; for percentages, give the column unit = "%"'
    if rule == AMBIGUOUS_PERCENT_SCALE:
        return "; write it with its sign, as in 25% or 0.25%"
    if rule == AMBIGUOUS_DECIMAL_MARK and raw_table.has_uniform_format:
        return '; set decimal = "." or "," in the spec'
    if rule == AMBIGUOUS_DECIMAL_MARK:
        return "; write " + mark_data(f"{text.replace(',', '')} or {text.replace(',', '.')}")
    return ""
