"""Parsing numbers in either locale convention: 1,234.5 or 1.234,5."""

import math
import re
from collections.abc import Callable, Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitflow.data.parsing.kernels import parse_short_decimals
from logitflow.io.raw_table import RawTable, cast_to_text
from logitflow.io.table_context import TableContext
from logitflow.schemas.missing_tokens import INFINITY_SPELLINGS
from logitflow.schemas.rules import AMBIGUOUS_SENTINEL, MAX_FRACTION_VALUE, UNPARSABLE_SENTINEL
from logitflow.schemas.vocabulary import FORMULA_ESCAPE_PATTERN
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray

DecimalMark = str | None  # ".", "," or None if unknown

DECIMAL_MARK_ROW_COUNT = 100_000  # a file's decimal mark is inferred from its first rows
BOOLEAN_DIGITS = {"true": "1", "false": "0"}
DURATION_PATTERN = (
    r"^(?P<sign>-?)(?:(?P<days>\d{1,6}) days?,? ?)?"
    r"(?:(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]?\d(?:\.\d+)?))?$"
)

_SECONDS_PER_UNIT = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600}
_SECONDS_PER_UNIT |= {"hour": 3600, "d": 86_400, "day": 86_400}
_SIGNIFICANCE_LEVEL = 0.001
_HEAD_ROW_COUNT = 200  # these rows usually decide a test of a column
_SIGN = "[+-]?"
_EXPONENT = "(?:e[+-]?[0-9]+)?"
_AMBIGUOUS_NUMBER = rf"^{_SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}$"  # valid with either decimal mark


def _build_number_pattern(mark: str, thousands_separator: str) -> str:
    separator = f"[{thousands_separator} '’]"
    integer = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{2,3}})*{separator}[0-9]{{3}})"
    # Before an exponent, as in 1.234e5, a lone mark is a decimal mark.
    mantissa = rf"(?:[0-9]+|{integer}[{mark}][0-9]*|[{mark}][0-9]+)"
    return rf"^{_SIGN}(?:{integer}|{mantissa}{_EXPONENT})$"


_NUMBER_PATTERNS = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}


def parse_numbers(
    raw_values: pa.ChunkedArray,
    missing_tokens: Collection[str],
    unit: str,
    delimiter: str,
    get_file_decimal_mark: Callable[[], DecimalMark],
    *,
    allow_fractions: bool = True,
    allow_booleans: bool = True,
    use_column_context: bool = True,
    codes: Collection[float] = (),
    context: TableContext | None = None,
) -> FloatArray:
    """Return floats, with NaN for a missing value and a sentinel for an invalid or ambiguous one.

    The decimal mark of `1,234` is inferred from its column, then the file, then `delimiter`.
    Without a `unit`, `53%` is 0.53 if `allow_fractions` and the column holds no larger numbers.
    `true` and `false` are 1 and 0 if `allow_booleans` and the column holds no other numbers.
    Neither rule counts `codes`, the missing and special values, among the column's numbers.
    If `use_column_context` is False, each value is parsed independently. `context` has the
    statistics of the whole column, if `raw_values` is one chunk of it.
    """
    missing_infinities = _find_infinities(missing_tokens)
    if pa.types.is_decimal(raw_values.type):
        # Via text, to get the nearest float.
        raw_values = raw_values.cast(pa.string()).cast(pa.float64())
    if raw_values.type != pa.string():
        return _reject_infinities(
            raw_values.to_numpy().astype(float, copy=False), missing_infinities
        )
    context = context or TableContext()
    if use_column_context:
        plain_values = _parse_plain_numbers(raw_values, missing_tokens, context)
        if plain_values is not None:
            if context.is_chunk:
                _count_plain_values(plain_values, codes, context)
            return _reject_infinities(plain_values, missing_infinities)

    encoded = pc.dictionary_encode(raw_values).combine_chunks()
    texts = _normalize_texts(encoded.dictionary, unit)
    is_percentage = _to_mask(pc.ends_with(texts, "%")) & (not unit)
    number_texts = pc.utf8_rtrim(texts, "% ") if is_percentage.any() else texts
    point_values = _parse_with_mark(number_texts, ".")
    comma_values = _parse_with_mark(number_texts, ",")
    values = np.where(np.isnan(point_values), comma_values, point_values)
    other_numbers = values[np.isfinite(values)] if use_column_context else values[:0]
    context.add_count("non-boolean", not np.isin(other_numbers, [0, 1, *codes]).all())
    for word, digit in BOOLEAN_DIGITS.items() if allow_booleans else ():
        is_word = _to_mask(pc.equal(texts, word))
        if is_word.any() and not context.is_total_above("non-boolean"):
            values[is_word] = float(digit)
    unit_seconds = _SECONDS_PER_UNIT.get(unit.lower().removesuffix("s") or unit)
    if unit_seconds:
        values = np.where(np.isnan(values), _parse_durations(texts) / unit_seconds, values)
    values[np.isnan(values)] = UNPARSABLE_SENTINEL

    is_ambiguous = (
        (point_values != comma_values) & ~np.isnan(point_values) & ~np.isnan(comma_values)
    )
    required_marks = _find_required_marks(point_values, comma_values) if use_column_context else []
    for required_mark in ".,":
        context.add_count(required_mark, required_mark in required_marks)
    if is_ambiguous.any():
        marks = list(filter(context.is_total_above, ".,"))
        if len(marks) == 2:
            values[is_ambiguous] = AMBIGUOUS_SENTINEL
        else:
            mark = marks[0] if marks else get_file_decimal_mark()
            resolved = _resolve_mark(texts, point_values, comma_values, mark, delimiter)
            values[is_ambiguous] = resolved[is_ambiguous]

    spellings = [text for infinity in missing_infinities for text in INFINITY_SPELLINGS[infinity]]
    missing_texts = _normalize_texts(pa.array([*missing_tokens, *spellings], pa.string()), "")
    values[_to_mask(pc.is_in(texts, missing_texts))] = np.nan
    context.add_count("large", use_column_context and _has_large(values[~is_percentage], codes))
    if is_percentage.any():
        if allow_fractions and not context.is_total_above("large"):
            values[is_percentage] = np.round(values[is_percentage] / 100, 14)
        else:
            values[is_percentage] = UNPARSABLE_SENTINEL
    return values[encoded.indices.to_numpy()]


def strip_censoring_signs(raw_values: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    """Replace censored values such as `<0.5` with their limit, and return how many there were."""
    if raw_values.type != pa.string():
        return raw_values, 0
    stripped = pc.replace_substring_regex(raw_values, r"^\s*(?:[<>]=?|[≤≥])\s*", "")
    return stripped, pc.sum(pc.not_equal(stripped, raw_values), min_count=0).as_py()


def find_ambiguous_percentages(
    raw_values: pa.ChunkedArray,
    values: FloatArray,
    fraction_rate: float,
    use_column_context: bool,
    context: TableContext | None = None,
) -> IntArray:
    """Return the rows of a percentage column where 0.25 may be 25% without its number format.

    `fraction_rate` is how often a true value is below 1. With `use_column_context`, the rows
    without a percent sign are tested together.
    """
    has_sign = np.zeros(len(values), dtype=bool)
    if raw_values.type == pa.string():
        has_sign = pc.match_substring_regex(cast_to_text(raw_values), "[%％]").to_numpy()
    unsigned_indices = np.flatnonzero(~has_sign & np.isfinite(values) & (values != 0))
    magnitudes = np.abs(values[unsigned_indices])
    fraction_indices = unsigned_indices[magnitudes < 1]
    context = context or TableContext()
    context.add_count("percent sign", has_sign.any())
    context.add_count("unsigned fraction", len(fraction_indices))
    context.add_count("unsigned large", (magnitudes > MAX_FRACTION_VALUE).any())
    if (
        use_column_context
        and len(unsigned_indices)
        and fraction_rate < 1
        and not context.is_total_above("unsigned large")
    ):
        # Among values with a percent sign, one without it needs less evidence.
        significance_level = 0.2 if context.is_total_above("percent sign") else _SIGNIFICANCE_LEVEL
        # For more fractions than this, fraction_rate ** count is below the significance level.
        max_count = math.log(significance_level, fraction_rate) if fraction_rate else 0
        if context.is_total_above("unsigned fraction", max_count):
            return unsigned_indices
    return fraction_indices if fraction_rate < _SIGNIFICANCE_LEVEL else unsigned_indices[:0]


def infer_decimal_mark(raw_table: RawTable, column_names: Iterable[str]) -> DecimalMark:
    """Return the decimal mark of the columns' unambiguous values, if they use exactly one."""
    marks: set[str] = set()
    for raw_values in map(raw_table.find_column, column_names):
        if raw_values is None or raw_values.type != pa.string():
            continue
        texts = _normalize_texts(pc.unique(raw_values[:DECIMAL_MARK_ROW_COUNT]), "")
        point_values, comma_values = _parse_with_mark(texts, "."), _parse_with_mark(texts, ",")
        comma_texts = texts.filter(np.isnan(point_values) & ~np.isnan(comma_values)).to_pylist()
        # In a comma-delimited file, a comma between two single digits is weak evidence.
        is_weak = raw_table.separator == "," and all(len(text) <= 3 for text in comma_texts)
        if not (comma_texts and (is_weak or is_multi_select(comma_texts))):
            marks.update(_find_required_marks(point_values, comma_values))
    return marks.pop() if len(marks) == 1 else None


def is_multi_select(texts: Collection[str]) -> bool:
    """Return True if `texts` could be multi-select answers such as "2,3", with no option twice."""
    answers = [[option.strip() for option in text.split(",")] for text in texts]
    for options in answers:
        if len(set(options)) < len(options):
            return False
        if not all(re.fullmatch(r"1?[0-9]", option) for option in options):
            return False
    multiple_answers = [options for options in answers if len(options) > 1]
    if {options[-1] for options in multiple_answers} <= {"0", "5"}:  # multiples of 0.5
        return False
    if all(sorted(options, key=int) == options for options in multiple_answers):
        return True
    single_options = {options[0] for options in answers if len(options) == 1}
    return {option for options in multiple_answers for option in options} <= single_options


def _resolve_mark(
    texts: pa.Array,
    point_values: FloatArray,
    comma_values: FloatArray,
    mark: DecimalMark,
    delimiter: str,
) -> FloatArray:
    """Return the values under `mark` or, if it is None, under the mark that `delimiter` implies.

    Semicolons imply decimal commas but leave "1.234" ambiguous, and commas imply decimal points.
    Any other delimiter implies points but leaves "1,234" ambiguous.
    """
    if mark:
        return point_values if mark == "." else comma_values
    if delimiter == ",":
        return point_values
    has_comma = _to_mask(pc.match_substring(texts, ","))
    if delimiter == ";":
        return np.where(has_comma, comma_values, AMBIGUOUS_SENTINEL)
    return np.where(has_comma, AMBIGUOUS_SENTINEL, point_values)


def _parse_durations(texts: pa.Array) -> FloatArray:
    """Return the seconds in `26:15:00` or `1 day 02:15:00`, and NaN for any other text."""
    fields = pc.extract_regex(texts, DURATION_PATTERN)
    totals = np.zeros(len(texts))
    for name, seconds in {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}.items():
        amounts = pc.utf8_lpad(fields.field(name), 1, "0").cast(pa.float64())
        totals += seconds * amounts.to_numpy(zero_copy_only=False)
    totals[_to_mask(pc.equal(fields.field("sign"), "-").fill_null(False))] *= -1
    is_duration = pc.and_(fields.is_valid(), pc.match_substring_regex(texts, r"\d"))
    return np.where(_to_mask(is_duration), totals, np.nan)


def _parse_plain_numbers(
    raw_values: pa.ChunkedArray, missing_tokens: Collection[str], context: TableContext
) -> FloatArray | None:
    """Parse if there are only missing tokens and unambiguous numbers like -12.5; else None."""
    # A stream is long enough to repay the loading of the compiled parser.
    is_compiled = context.is_chunk and "" in missing_tokens
    parsed = (_parse_compiled if is_compiled else _cast_to_numbers)(raw_values, missing_tokens)
    if parsed is None:
        return None
    values, has_point, has_decimal_point = parsed
    if has_point and (not has_decimal_point or context.is_total_above(",")):
        return None
    context.add_count(".", has_decimal_point)
    return values


def _parse_compiled(
    raw_values: pa.ChunkedArray, missing_tokens: Collection[str]
) -> tuple[FloatArray, bool, bool] | None:
    values, is_unparsed, has_point, has_decimal_point = parse_short_decimals(raw_values)
    if not is_unparsed.any():
        return values, has_point, has_decimal_point
    parsed = _cast_to_numbers(raw_values.filter(is_unparsed), missing_tokens)
    if parsed is None:
        return None
    values[is_unparsed] = parsed[0]
    return values, has_point or parsed[1], has_decimal_point or parsed[2]


def _cast_to_numbers(
    raw_values: pa.ChunkedArray, missing_tokens: Collection[str]
) -> tuple[FloatArray, bool, bool] | None:
    """Return the values, whether any has a point, and whether an early one is a decimal point."""
    is_missing = pc.is_in(raw_values, pa.array(list(missing_tokens), pa.string()))
    texts = pc.if_else(is_missing, None, raw_values) if pc.any(is_missing).as_py() else raw_values
    head = texts[:_HEAD_ROW_COUNT]
    try:
        head.cast(pa.float64())  # a failing cast is slow, so try a few values first
        values = texts.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    has_decimal_point = any(
        text and "." in text and not re.match(_AMBIGUOUS_NUMBER, text) for text in head.to_pylist()
    )
    has_point = has_decimal_point or bool(pc.any(pc.match_substring(texts, ".")).as_py())
    return values, has_point, has_decimal_point


def _count_plain_values(
    values: FloatArray, codes: Collection[float], context: TableContext
) -> None:
    """Report the counts that the rules for booleans and percentages in other chunks need."""
    has_large = _has_large(values[:_HEAD_ROW_COUNT], codes) or _has_large(values, codes)
    is_boolean = not has_large and np.isin(values[np.isfinite(values)], [0, 1, *codes]).all()
    context.add_count("large", has_large)
    context.add_count("non-boolean", not is_boolean)


def _has_large(values: FloatArray, codes: Collection[float]) -> bool:
    """Return True if a finite value that is not in `codes` is too large to be a fraction."""
    large_values = values[np.isfinite(values) & (np.abs(values) > MAX_FRACTION_VALUE)]
    return any(value not in codes for value in large_values)


def _normalize_texts(texts: pa.Array, unit: str) -> pa.Array:
    """Normalize case, Unicode forms and negative signs, and strip `unit` and whitespace."""
    texts = pc.replace_substring_regex(texts, "[⁰¹²³⁴⁵⁶⁷⁸⁹]+", r"^\0")  # NFKC turns 10² into 102
    texts = pc.replace_substring(pc.utf8_lower(pc.utf8_normalize(texts, "NFKC")), "−", "-")
    if pc.any(pc.starts_with(texts, "'")).as_py():
        texts = pc.replace_substring_regex(texts, FORMULA_ESCAPE_PATTERN, r"\1")
    if pc.any(pc.match_substring_regex(texts, r"[)-]\s*$")).as_py():  # accounting: (12) and 12-
        texts = pc.replace_substring_regex(texts, r"^\s*(?:\((.*\d.*)\)|(.*\d)-)\s*$", r"-\1\2")
    if unit:  # as in "88 bpm" and "$12"
        pattern = re.escape(_normalize_texts(pa.array([unit]), "")[0].as_py()).replace("\\ ", " ")
        texts = pc.replace_substring_regex(texts, rf"^\s*(-?){pattern}\s*|{pattern}\s*$", r"\1")
    return pc.utf8_trim_whitespace(texts)


def _parse_with_mark(texts: pa.Array, mark: str) -> FloatArray:
    """Return each text's value with `mark` as the decimal mark, or NaN if it is then invalid."""
    valid_texts = pc.if_else(pc.match_substring_regex(texts, _NUMBER_PATTERNS[mark]), texts, None)
    ungrouped = pc.replace_substring_regex(valid_texts, "[, '’]" if mark == "." else "[. '’]", "")
    values = pc.replace_substring(ungrouped, ",", ".").cast(pa.float64())
    return _reject_infinities(values.to_numpy(zero_copy_only=False))


def _find_required_marks(point_values: FloatArray, comma_values: FloatArray) -> list[str]:
    """Return each decimal mark that is the only valid one for some value."""
    requires_mark = {
        ".": np.isnan(comma_values) & ~np.isnan(point_values),
        ",": np.isnan(point_values) & ~np.isnan(comma_values),
    }
    return [mark for mark, mask in requires_mark.items() if mask.any()]


def _find_infinities(tokens: Collection[str]) -> list[float]:
    """Return the infinities that `tokens` spell."""
    keys = set(map(str.lower, tokens))
    return [value for value, texts in INFINITY_SPELLINGS.items() if not keys.isdisjoint(texts)]


def _reject_infinities(values: FloatArray, missing_infinities: Iterable[float] = ()) -> FloatArray:
    """Return a copy with NaN for `missing_infinities`, and a sentinel for any other infinity."""
    checked_values = np.where(np.isinf(values), UNPARSABLE_SENTINEL, values)
    for infinity in missing_infinities:
        checked_values[values == infinity] = np.nan
    return checked_values


def _to_mask(flags: pa.Array) -> BoolArray:
    return flags.to_numpy(zero_copy_only=False)
