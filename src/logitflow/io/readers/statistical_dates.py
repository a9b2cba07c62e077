"""Dates and durations in SPSS, Stata and SAS files, which are numbers with a display format.

pyreadstat converts only the formats that it lists, some of them wrongly, so its conversion is off.
"""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from math import isnan

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from logitflow.io.readers.typed import format_clock, format_raw_value
from logitflow.stats.arrays import FloatArray

type Converter = Callable[[FloatArray], pa.Array]

_MILLISECONDS_PER_DAY = 86_400_000
_MAX_MAGNITUDE = 1e15  # keeps a corrupt value within int64; it is then no readable date
_EPOCH_1960, _SPSS_EPOCH = np.datetime64("1960-01-01", "ms"), np.datetime64("1582-10-14", "ms")
# A leap second was inserted before the start of each of these months (IERS Bulletin C).
_LEAP_SECOND_MONTHS = np.array(
    "1972-07 1973-01 1974-01 1975-01 1976-01 1977-01 1978-01 1979-01 1980-01 1981-07 1982-07 "  # noqa: SIM905
    "1983-07 1985-07 1988-01 1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 1997-07 1999-01 "
    "2006-01 2009-01 2012-07 2015-07 2017-01".split(),
    dtype="M8[M]",
)


def is_temporal(values: pa.Array, program: str, display_format: str) -> bool:
    """Return True for numbers that `display_format` shows as dates, timestamps or durations."""
    is_numeric = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    return is_numeric and any(re.fullmatch(p, display_format) for p in _CONVERTERS[program])


def convert_temporal(values: pa.Array, program: str, display_format: str) -> pa.Array:
    """Convert a column for which `is_temporal` is True."""
    converters = _CONVERTERS[program].items()
    convert = next(c for pattern, c in converters if re.fullmatch(pattern, display_format))
    numbers = values.to_numpy(zero_copy_only=False).astype(float)
    return convert(numbers.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE))


def is_business_date(display_format: str) -> bool:
    """Return True for Stata's %tb, which counts the days of a calendar in another file."""
    return bool(re.match(r"%-?tb", display_format))


def _convert_to_offsets(numbers: FloatArray, unit: str) -> NDArray[np.timedelta64]:
    """Floor `numbers` to a NumPy time unit. NaN becomes NaT."""
    offsets = np.floor(np.nan_to_num(numbers)).astype(np.int64).astype(f"m8[{unit}]")
    offsets[np.isnan(numbers)] = "NaT"
    return offsets


def _convert_to_timestamps(
    numbers: FloatArray, epoch: np.datetime64, unit_milliseconds: int
) -> pa.Array:
    milliseconds = np.round(numbers * unit_milliseconds).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    timestamps = pa.array(epoch + _convert_to_offsets(milliseconds, "ms"))
    has_fractions = np.nansum(milliseconds % 1000) > 0
    return timestamps if has_fractions else timestamps.cast(pa.timestamp("s"))


def _convert_to_dates(
    numbers: FloatArray, epoch: np.datetime64, unit_milliseconds: int
) -> pa.Array:
    return _convert_to_timestamps(numbers, epoch, unit_milliseconds).cast(pa.date32())


def _convert_to_period_starts(numbers: FloatArray, month_count: int) -> pa.Array:
    """Convert counts of months, quarters or half-years since 1960 to their first days."""
    months = _EPOCH_1960.astype("M8[M]") + _convert_to_offsets(np.floor(numbers) * month_count, "M")
    return pa.array(months.astype("M8[D]"))


def _convert_to_week_starts(numbers: FloatArray) -> pa.Array:
    """Convert weeks since 1960 to first days. Stata's years have 52 weeks, from 1 January."""
    years, weeks = np.divmod(np.floor(numbers), 52)
    year_starts = (_EPOCH_1960.astype("M8[Y]") + _convert_to_offsets(years, "Y")).astype("M8[D]")
    return pa.array(year_starts + _convert_to_offsets(7 * weeks, "D"))


def _convert_leap_second_timestamps(milliseconds: FloatArray) -> pa.Array:
    """Convert Stata's %tC, which counts leap seconds."""
    insertions = (_LEAP_SECOND_MONTHS - _EPOCH_1960).astype(float)
    insertions += 1000 * np.arange(1, len(insertions) + 1)
    leap_second_counts = np.searchsorted(insertions, milliseconds, side="right")
    return _convert_to_timestamps(milliseconds - 1000 * leap_second_counts, _EPOCH_1960, 1)


def _convert_to_durations(seconds: FloatArray) -> pa.Array:
    seconds = seconds.clip(-1e13, 1e13)  # within timedelta's range
    return pa.array(
        [None if isnan(s) else format_raw_value(timedelta(seconds=s)) for s in seconds], "str"
    )


def _convert_to_clock_times(numbers: FloatArray, unit_milliseconds: int) -> pa.Array:
    """Convert a format that shows a time of day or an elapsed time, or hides a timestamp's date."""
    seconds = numbers * unit_milliseconds / 1000
    if (np.abs(seconds) > 10 * 365 * 86_400).any():
        return _convert_to_timestamps(numbers, _EPOCH_1960, unit_milliseconds)
    return _format_clock_times(seconds)


def _format_clock_times(seconds: FloatArray) -> pa.Array:
    return pa.array([None if isnan(s) else format_clock(s) for s in seconds], "str")


_WIDTH = r"\d*(\.\d*)?"
_SAS_LANGUAGE = r"[A-Z]{3}DF"  # as in EURDFDD and DEUDFWDX
_SAS_DATE = (
    r"DATE|DAY|DOWNAME|HDATE|HEBDATE|JULDAY|JULIAN|MINGUO|MONNAME|MONTH|MONYY|NENGO|PDJUL[GI]|QTRR?"
    r"|WEEKDAT[EX]|WEEKDAY|(YY)?WEEK[UVW]|WORDDAT[EX]|YEAR|YYMON|(E|B|IS)8601DA|NLDATE[A-Z]*"
    rf"|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|YYQZ|{_SAS_LANGUAGE}(D[DEN]|DWN|M[NY]|W[DK]X)"
)
_SAS_DATETIME = (
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WEEKV|WKDATX|YEAR|YYQC)|(E|B|IS)8601(D[NTXZ]|LX)"
    rf"|NLDATM[A-Z]*|{_SAS_LANGUAGE}DT"
)
_SAS_CLOCK = r"TIME|TIMEAMPM|TOD|HHMM|(E|B|IS)8601(T[MXZ]|LZ)|NLTIM(E|AP)"

# The first pattern that matches the whole format applies. Stata's %ty is a year: a plain number.
_CONVERTERS: dict[str, dict[str, Converter]] = {
    "Stata": {
        r"%-?t[cC]([Hh]|MM|mm|SS|ss)[HhMSsAaPp:._!+m]*": partial(
            _convert_to_clock_times, unit_milliseconds=1
        ),
        r"%-?tc.*": partial(_convert_to_timestamps, epoch=_EPOCH_1960, unit_milliseconds=1),
        r"%-?tC.*": _convert_leap_second_timestamps,
        r"%-?t?d.*": partial(
            _convert_to_dates, epoch=_EPOCH_1960, unit_milliseconds=_MILLISECONDS_PER_DAY
        ),
        r"%-?tw.*": _convert_to_week_starts,
        r"%-?tm.*": partial(_convert_to_period_starts, month_count=1),
        r"%-?tq.*": partial(_convert_to_period_starts, month_count=3),
        r"%-?th.*": partial(_convert_to_period_starts, month_count=6),
    },
    "SPSS": {
        rf"([AEJS]?DATE|MOYR|QYR|WKYR){_WIDTH}": partial(
            _convert_to_dates, epoch=_SPSS_EPOCH, unit_milliseconds=1000
        ),
        rf"(DATETIME|YMDHMS){_WIDTH}": partial(
            _convert_to_timestamps, epoch=_SPSS_EPOCH, unit_milliseconds=1000
        ),
        rf"TIME{_WIDTH}": _format_clock_times,
        rf"[DM]TIME{_WIDTH}": _convert_to_durations,
    },
    "SAS": {
        rf"(?i)({_SAS_DATE}){_WIDTH}": partial(
            _convert_to_dates, epoch=_EPOCH_1960, unit_milliseconds=_MILLISECONDS_PER_DAY
        ),
        rf"(?i)({_SAS_DATETIME}){_WIDTH}": partial(
            _convert_to_timestamps, epoch=_EPOCH_1960, unit_milliseconds=1000
        ),
        rf"(?i)({_SAS_CLOCK}){_WIDTH}": partial(_convert_to_clock_times, unit_milliseconds=1000),
        rf"(?i)(HOUR|MMSS){_WIDTH}": _convert_to_durations,
    },
}
