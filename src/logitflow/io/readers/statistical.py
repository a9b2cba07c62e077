"""SPSS, Stata and SAS files. Their missing codes are missing, and their value labels are levels."""

import codecs
import io
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
lazy import pyreadstat

from logitflow.errors import DataError, build_missing_extra_error
from logitflow.io.raw_table import RawTable
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.statistical_dates import convert_temporal, is_business_date, is_temporal
from logitflow.io.readers.typed import (
    convert_arrow_table,
    convert_to_array,
    format_raw_value,
    mark_unsupported,
)
from logitflow.schemas.columns import Column
from logitflow.schemas.limits import check_shape
from logitflow.schemas.missing_tokens import NONRESPONSE_PATTERN

type ValueLabels = Mapping[Any, str]  # by code

_READERS_BY_SIGNATURE = {
    rb"\$FL[23]": ("SPSS", "read_sav"),
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\0": ("Stata", "read_dta"),
    rb"\0{12}\xc2\xea\x81\x60": ("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": ("SAS", "read_xport"),
}
STATISTICAL_SIGNATURE = b"|".join(_READERS_BY_SIGNATURE)
_UNICODE_STATA_HEADER = re.compile(rb"<stata_dta><header><release>(?!117)")
_MAX_ROWS_PER_BYTE = 1000

# The label's first clause is the phrase alone, as in "-9. Refused" or "Don't know / not sure".
_NONRESPONSE_LABEL = re.compile(
    rf"\W*([\d.]+\s*[^\w\s]+\s*)?({NONRESPONSE_PATTERN.pattern})\s*([^\w\s].*|or .*)?", re.I
)
_SENTINEL_CODE = re.compile(r"-[\d.]+|(7+|8+|9+\d?)(\.[789]+)?")
_DIGIT_WORDS = {"7": "seven", "8": "eight", "9": "nine"}
_ICONV_NAMES = {"mac-roman": "macintosh", "utf-8-sig": "utf-8"}


def list_catalog_names(path: str) -> list[str]:
    """Return the names of the sibling files that may hold a SAS file's value labels."""
    is_sas = path.lower().endswith(".sas7bdat")
    return [f"{PurePath(path).stem}.sas7bcat", "formats.sas7bcat"] if is_sas else []


def read_statistical(name: str, content: bytes, options: ReadOptions) -> RawTable:
    """Read an SPSS, Stata or SAS file, applying its value labels and display formats."""
    program, reader_name = next(
        reader
        for signature, reader in _READERS_BY_SIGNATURE.items()
        if re.match(signature, content)
    )
    try:
        read = getattr(pyreadstat, reader_name)
    except ImportError as error:  # from the lazy import
        raise build_missing_extra_error(f"Reading a {program} file", "stats") from error
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            encoding = _choose_encoding(read, content, options.encoding)
            _check_declared_shape(name, read, content, encoding)
            frame, metadata = read(
                io.BytesIO(content), encoding=encoding, disable_datetime_conversion=True
            )
            labels = metadata.variable_value_labels
            if options.sas_catalog:
                _, formats = pyreadstat.read_sas7bcat(
                    io.BytesIO(options.sas_catalog), encoding=encoding
                )
                format_names = metadata.variable_to_label.items()
                labels = {header: formats.value_labels.get(key, {}) for header, key in format_names}
    except UnicodeError as error:
        raise DataError(
            f"{name} is corrupt, or its text is not in {options.encoding or 'UTF-8'}. Set "
            "`encoding` to its code page, or export it again."
        ) from error
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        raise DataError(
            f"{name} is a truncated or corrupt {program} file ({error}). Export it again, or check "
            f"`encoding`."
        ) from error

    fields, columns = [], []
    for header, series in frame.items():
        display_format = metadata.original_variable_types.get(header) or ""
        values, value_labels = convert_to_array(series), labels.get(header, {})
        if is_temporal(values, program, display_format):
            # A labeled code, such as 0 = "Never", is not a date or a duration.
            values = _replace_with_null(values, [c for c in value_labels if not isinstance(c, str)])
            values = convert_temporal(values, program, display_format)
        else:
            values = _apply_labels(values, value_labels, options.find_column_spec(str(header)))
        if metadata.readstat_variable_types.get(header) == "float" and values.type == pa.float64():
            values = values.cast(pa.float32())
        field = pa.field(str(header), values.type)
        if is_business_date(display_format):
            field = mark_unsupported(field, "business calendar date")
        fields.append(field)
        columns.append(values)
    return convert_arrow_table(name, pa.table(columns, schema=pa.schema(fields)))


def _choose_encoding(read: Callable[..., Any], content: bytes, encoding: str) -> str | None:
    """Return iconv's name for the spec's `encoding`, or None if the file declares Unicode."""
    if not encoding or _UNICODE_STATA_HEADER.match(content):
        return None
    with suppress(pyreadstat.ReadstatError, UnicodeError):
        if read(io.BytesIO(content), metadataonly=True)[1].file_encoding == "UTF-8":
            return None
    codec_name = codecs.lookup(encoding).name.replace("_", "-")
    return _ICONV_NAMES.get(codec_name, codec_name)


def _check_declared_shape(
    name: str, read: Callable[..., Any], content: bytes, encoding: str | None
) -> None:
    _, metadata = read(io.BytesIO(content), encoding=encoding, metadataonly=True)
    row_count = metadata.number_rows or 0
    check_shape(name, row_count, metadata.number_columns or 0)
    if row_count > _MAX_ROWS_PER_BYTE * len(content):
        raise DataError(
            f"{name} is corrupt: its header declares {row_count:,} rows in {len(content):,} bytes. "
            "Export it again."
        )


def _apply_labels(values: pa.Array, labels: ValueLabels, column: Column | None) -> pa.Array:
    """Replace codes with their labels or, in a numeric column, nonresponse codes with null."""
    if not labels:
        return values
    encoded = pc.dictionary_encode(
        values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    )
    codes = encoded.dictionary.to_pylist()
    nonresponse_codes = [code for code in codes if _is_nonresponse(code, labels.get(code, ""))]
    if column is not None and column.is_high_cardinality and not column.ignore:
        is_categorical = True
    elif column is None or column.ignore:  # a few labels among many values leave it numeric
        response_codes = set(codes).difference(nonresponse_codes)
        is_categorical = len(response_codes & labels.keys()) >= len(response_codes) / 2
    else:
        label_match_count = sum(
            column.find_level_index(label) is not None for label in labels.values()
        )
        code_match_count = sum(
            column.find_level_index(format_raw_value(code)) is not None for code in labels
        )
        is_categorical = bool(column.levels) and label_match_count >= code_match_count
    if not is_categorical:
        return _replace_with_null(values, nonresponse_codes)
    texts = pa.array([labels.get(code) or format_raw_value(code) for code in codes], pa.string())
    return texts.take(encoded.indices).fill_null("")


def _replace_with_null(values: pa.Array, codes: list[Any]) -> pa.Array:
    if not codes:
        return values
    return pc.if_else(pc.is_in(values, pa.array(codes, values.type)), None, values)


def _is_nonresponse(code: object, label: str) -> bool:
    """Return True for `-9 = "Respondent refused"`, but not for `0 = "No teeth missing"`."""
    if _NONRESPONSE_LABEL.fullmatch(label):
        return True
    code_text = format_raw_value(code)
    if not (_SENTINEL_CODE.fullmatch(code_text) and NONRESPONSE_PATTERN.search(label)):
        return False
    return not _states_quantity(code_text, label)


def _states_quantity(code_text: str, label: str) -> bool:
    """Return True if `label` counts with its code, as "9 teeth missing" does, not "99 Refused"."""
    number = f"{re.escape(code_text)}|{_DIGIT_WORDS.get(code_text, re.escape(code_text))}"
    match = re.search(rf"(?<![\w.])(?:{number})\+?\s+(?P<rest>\w.*)", label, re.IGNORECASE)
    if not match or code_text.startswith("-"):
        return False
    if len(code_text) == 1 and match["rest"].lower() == "missing":
        return True
    return not NONRESPONSE_PATTERN.match(match["rest"])
