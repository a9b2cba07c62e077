"""Parsing a time column: dates become days since 1970-01-01, and other numbers are unchanged."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitflow.data.parsing.numbers import parse_numbers
from logitflow.io.raw_table import cast_to_text
from logitflow.schemas.rules import UNPARSABLE_SENTINEL
from logitflow.stats.arrays import FloatArray

_UNIX_EPOCH = date(1970, 1, 1).toordinal()
_SPREADSHEET_EPOCH = date(1899, 12, 30).toordinal() - _UNIX_EPOCH
_SECONDS_PER_DAY = 86_400

# In English, German, French, Spanish, Italian, Dutch and Portuguese.
_MONTH_PREFIXES = (
    "jan jän ene gen", "feb fév fev", "mar mär mrz mrt maa", "apr avr abr", "may mai mei mag",
    "jun juin giu", "jul juil lug", "aug aoû aou ago", "sep set", "oct okt ott out", "nov",
    "dec dez déc dic",
)  # fmt: skip
_MONTHS_BY_PREFIX = {
    prefix: month
    for month, prefixes in enumerate(_MONTH_PREFIXES, 1)
    for prefix in prefixes.split()
}

_TIMESTAMP_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<date>.*?)"
    r"(?:(?:[t:_]|,? (?:at )?)(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-6]\d(?:\.\d+)?))? ?(?:(?P<am_pm>[ap])\.?m\.?)? ?(?:z|utc|gmt|[a-z]{1,3}t)?"
    r"(?:(?P<zone>[+-]\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_YEAR = r"(?P<year>\d{4})"
_ANY_YEAR = r"'?(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?"
_MONTH_NAME = r"(?P<month_name>[^\W\d]{3,10})\.?"
_SEPARATOR = r"(?:[-/. ,]+(?:de |of )?)?"
_DATE_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        _YEAR + r"[-/.年] ?(?P<month>\d\d?)(?:[-/.月] ?(?P<day>\d\d?))?[.月日]?",
        _YEAR + r"(?P<month>\d\d)(?P<day>\d\d)",
        _YEAR + r"m(?P<month>\d\d?)",
        _YEAR + r"[- ]?q(?P<quarter>[1-4])",
        _YEAR + r"-?w(?P<week>\d\d)",
        r"q(?P<quarter>[1-4])[-/ ]?" + _YEAR,
        r"(?P<month>\d\d?)[-/]" + _YEAR,
        _DAY + _SEPARATOR + _MONTH_NAME + _SEPARATOR + _ANY_YEAR,
        _MONTH_NAME + _SEPARATOR + _DAY + r"[-/. ,]+" + _ANY_YEAR,
        _MONTH_NAME + _SEPARATOR + _ANY_YEAR,
        _YEAR + _SEPARATOR + _MONTH_NAME + rf"(?:{_SEPARATOR}{_DAY})?",
    )
]
_AMBIGUOUS_DATE = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)\.?")


@dataclass(frozen=True)
class ParsedTimes:
    """A column parsed in both date orders. NaN is missing, and an infinite sentinel is invalid."""

    day_first: FloatArray
    month_first: FloatArray
    are_dates: bool
    may_be_year_first: bool = False  # as in 24/03/01

    def find_order_evidence(self) -> dict[bool, int]:
        """Return the first row that is valid in only one order, keyed by whether day-first."""
        masks = {
            True: np.isfinite(self.day_first) & np.isinf(self.month_first),
            False: np.isfinite(self.month_first) & np.isinf(self.day_first),
        }
        return {day_first: int(mask.argmax()) for day_first, mask in masks.items() if mask.any()}

    def find_first_ambiguous_row(self) -> int | None:
        """Return the index of the first row that is a different valid date in each order."""
        is_ambiguous = np.isfinite(self.day_first + self.month_first)
        is_ambiguous &= self.day_first != self.month_first
        return int(is_ambiguous.argmax()) if is_ambiguous.any() else None


def parse_times(
    raw_values: pa.ChunkedArray, missing_tokens: Collection[str], delimiter: str = ""
) -> ParsedTimes:
    """Parse a column as numbers if most of a sample is numeric, and otherwise as timestamps."""
    sample = raw_values.take(np.arange(0, len(raw_values), len(raw_values) // 200 + 1))
    sample_numbers = parse_numbers(sample, missing_tokens, "", delimiter, lambda: None)
    if np.isinf(sample_numbers).sum() < np.isfinite(sample_numbers).sum():
        numbers = parse_numbers(raw_values, missing_tokens, "", delimiter, lambda: None)
        return _decode_numeric_times(numbers)

    encoded = pc.dictionary_encode(cast_to_text(raw_values)).combine_chunks()
    texts = pc.utf8_lower(pc.utf8_normalize(encoded.dictionary, "NFKC"))
    texts = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, r"\s+", " "))
    fields = pc.extract_regex(texts, _TIMESTAMP_PATTERN)
    dates = pc.dictionary_encode(fields.field("date"))
    date_texts = dates.dictionary.to_pylist()
    days = np.array([_parse_date(text) for text in date_texts]).reshape(-1, 2)

    times = days[dates.indices.to_numpy()] + _parse_time_of_day(fields)[:, None]
    is_missing = pc.is_in(texts, pa.array([token.lower() for token in missing_tokens], pa.string()))
    times[is_missing.to_numpy(zero_copy_only=False)] = np.nan
    day_first, month_first = times[encoded.indices.to_numpy()].T
    return ParsedTimes(day_first, month_first, True, _may_be_year_first(date_texts, days))


def _decode_numeric_times(numbers: FloatArray) -> ParsedTimes:
    """Decode spreadsheet serial dates, YYYYMM, YYYYMMDD or Unix time.

    An encoding applies if the 2nd and 98th percentiles are both in its range.
    """
    numbers = np.where(np.isinf(numbers), UNPARSABLE_SENTINEL, numbers)
    finite_numbers = numbers[np.isfinite(numbers)]
    low, high = np.quantile(finite_numbers, [0.02, 0.98], method="nearest")
    is_year_month = 190_001 <= low <= high < 210_000
    days = None
    if 30_000 <= low <= high < 60_000:
        days = numbers + _SPREADSHEET_EPOCH
    elif is_year_month or 19_000_101 <= low <= high < 21_000_000:
        unique_numbers, inverse = np.unique(finite_numbers, return_inverse=True)
        day_suffix = "01" if is_year_month else ""
        unique_days = [_parse_date(f"{number:.0f}{day_suffix}")[0] for number in unique_numbers]
        if np.isfinite(unique_days)[inverse].mean() > 0.9:
            days = numbers.copy()
            days[np.isfinite(numbers)] = np.array(unique_days)[inverse]
    for ticks_per_second in (1, 1e3, 1e6, 1e9):
        if 5e8 * ticks_per_second <= low <= high < 4e9 * ticks_per_second:
            days = numbers / ticks_per_second / _SECONDS_PER_DAY
    return ParsedTimes(numbers, numbers, False) if days is None else ParsedTimes(days, days, True)


def _parse_date(text: str) -> tuple[float, float]:
    """Return the days since 1970 if the day is first, and if the month is first."""
    match = _AMBIGUOUS_DATE.fullmatch(text)
    if match:
        first, separator, second, year = match.groups()
        day_first = _to_epoch_days(year, second, first)
        if separator == "." and day_first != UNPARSABLE_SENTINEL:  # no locale uses dots month-first
            return day_first, day_first
        return day_first, _to_epoch_days(year, first, second)
    for pattern in _DATE_PATTERNS:
        match = pattern.fullmatch(text)
        if match:
            fields = match.groupdict()
            month = fields.get("month") or 3 * int(fields.get("quarter", 1)) - 2
            month_name = fields.get("month_name")
            if month_name:
                month = _MONTHS_BY_PREFIX.get(month_name[:4]) or _MONTHS_BY_PREFIX.get(
                    month_name[:3], 0
                )
            days = _to_epoch_days(fields["year"], month, fields.get("day") or 1, fields.get("week"))
            return days, days
    return UNPARSABLE_SENTINEL, UNPARSABLE_SENTINEL


def _to_epoch_days(year: str, month: str | int, day: str | int, week: str | None = None) -> float:
    full_year = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100  # POSIX pivot year
    try:
        if week:
            return date.fromisocalendar(full_year, int(week), 1).toordinal() - _UNIX_EPOCH
        return date(full_year, int(month), int(day)).toordinal() - _UNIX_EPOCH
    except ValueError:
        return UNPARSABLE_SENTINEL


def _parse_time_of_day(fields: pa.StructArray) -> FloatArray:
    """Return the time of day in days, converted to UTC where an offset is given."""

    def parse_field(name: str) -> FloatArray:
        texts = fields.field(name)
        return pc.if_else(pc.equal(texts, ""), "0", texts).cast(pa.float64()).to_numpy()

    hours, zone_hours = parse_field("hour"), parse_field("zone")
    am_pm = fields.field("am_pm").to_numpy(zero_copy_only=False)
    hours = np.where(am_pm == "", hours, hours % 12 + 12 * (am_pm == "p")) - zone_hours
    minutes = parse_field("minute") - np.copysign(parse_field("zone_minute"), zone_hours)
    return (3600 * hours + 60 * minutes + parse_field("second")) / _SECONDS_PER_DAY


def _may_be_year_first(date_texts: list[str], days: FloatArray) -> bool:
    """Return True if the ambiguous dates are all valid year-first, and then span less time."""
    fields = [match.groups() for match in map(_AMBIGUOUS_DATE.fullmatch, date_texts) if match]
    if not fields or any(len(last) > 2 for *_, last in fields):
        return False
    year_first = np.array(
        [_to_epoch_days(year.zfill(2), month, day) for year, _, month, day in fields]
    )
    spans = [np.ptp(column[np.isfinite(column)]) for column in days.T if np.isfinite(column).any()]
    return bool(np.isfinite(year_first).all() and np.ptp(year_first) < min(spans, default=np.inf))
