"""Reading Arrow IPC files, also called Feather version 2."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

import pyarrow as pa

from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.arrow_metadata import find_footer_offset, iterate_buffer_sizes
from logitflow.io.readers.typed import build_unsupported_type_error, convert_arrow_table
from logitflow.schemas.limits import check_shape, check_size

_PANDAS_EXTENSION_PREFIX = re.compile(rb"(?<=\0\0\0)pandas\.(?=(interval|period)\0)")


def read_arrow(name: str, content: bytes, options: ReadOptions) -> RawTable:
    with translate_arrow_errors(name):
        file = pa.ipc.open_file(_unregister_pandas_types(content))
        for byte_count in accumulate(iterate_buffer_sizes(content)):
            check_size(name, byte_count)
        table = file.read_all()
        check_shape(name, table.num_rows, table.num_columns)
        table.validate(full=True)
    return convert_arrow_table(name, table)


@contextmanager
def translate_arrow_errors(name: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowNotImplementedError as error:
        raise build_unsupported_type_error(name, error) from error
    except (pa.ArrowException, OSError, UnicodeError, struct.error) as error:
        raise DataError(f"{name} is a truncated or corrupt Arrow file. Export it again.") from error


def _unregister_pandas_types(content: bytes) -> bytes:
    """Rename `pandas.period` to `pandas:period` in the footer's schema, and intervals likewise.

    Once pandas has registered those types, it fails on a categorical column of either. Under an
    unregistered name, Arrow loads the storage, which `convert_pandas_extensions` then converts.
    """
    footer_offset = find_footer_offset(content)
    footer, rename_count = _PANDAS_EXTENSION_PREFIX.subn(b"pandas:", content[footer_offset:])
    return b"".join([memoryview(content)[:footer_offset], footer]) if rename_count else content
