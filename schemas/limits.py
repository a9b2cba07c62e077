"""The size limits of inputs. docs/your-data.md states the same values."""

from contextvars import ContextVar

from logitflow.errors import DataError

MAX_FILE_BYTES = 4 * 2**30  # compressed or decompressed
MAX_COLUMN_COUNT = 2_000
MAX_LEVEL_COUNT = 500  # listed for one column
MAX_LEARNED_LEVEL_COUNT = 100_000  # of one high-cardinality category
MAX_COEFFICIENT_COUNT = 2_000  # one for each number, ordered column and level of a category
MIN_GROUP_COUNT = 5  # of each class, so that every fold has one
MAX_PAIR_COUNT = 50  # in the spec's `pairs`
MAX_ROW_COUNT = 100_000_000
MAX_VALUE_COUNT = 500_000_000  # rows times columns, and rows times coefficients
MAX_REQUEST_BYTES = 64 * 2**20
MAX_REQUEST_ROW_COUNT = 100_000  # in a JSON request
MAX_UPLOAD_ROW_COUNT = 2_000_000
MAX_UPLOAD_VALUE_COUNT = MAX_REQUEST_BYTES // 2  # as many as a CSV file of that size can hold
MAX_UPLOAD_XML_BYTES = 4 * MAX_REQUEST_BYTES  # of a workbook, whose markup outweighs its values
DEFAULT_RUN_TIMEOUT_SECONDS = 6 * 3600

# While True, every reader's checks apply the limits of an upload, which hold after decompression.
is_reading_upload = ContextVar("is_reading_upload", default=False)


class UploadTooLargeError(DataError):
    """An uploaded file holds more than the app scores in one request."""


def check_size(name: str, byte_count: int, is_xml: bool = False) -> None:
    max_upload_bytes = MAX_UPLOAD_XML_BYTES if is_xml else MAX_REQUEST_BYTES
    _check_upload_limit(name, byte_count, max_upload_bytes, "bytes after decompression")
    if byte_count > MAX_FILE_BYTES:
        raise DataError(
            f"{name} is over the limit of {MAX_FILE_BYTES / 2**30:g} GiB for one file, compressed "
            "or decompressed. Export fewer rows or columns."
        )


def check_shape(name: str, row_count: int, column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise DataError(
            f"{name} has {column_count:,} columns, over the limit of {MAX_COLUMN_COUNT:,}. "
            "Export fewer columns."
        )
    _check_upload_limit(name, row_count, MAX_UPLOAD_ROW_COUNT, "rows")
    check_value_count(name, row_count * column_count)


def check_value_count(name: str, value_count: int) -> None:
    _check_upload_limit(name, value_count, MAX_UPLOAD_VALUE_COUNT, "values")
    if value_count > MAX_VALUE_COUNT:
        raise DataError(
            f"{name} is over the limit of {MAX_VALUE_COUNT:,} values. Export fewer rows or columns."
        )


def _check_upload_limit(name: str, count: int, max_count: int, unit: str) -> None:
    if count > max_count and is_reading_upload.get():
        raise UploadTooLargeError(
            f"{name} has over {max_count:,} {unit}, which is the limit for an upload. "
            "Split it, or score it with `logitflow predict`."
        )
