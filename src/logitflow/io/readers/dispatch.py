"""Choosing the reader of a file by its signature. The file's name has no effect."""

import os
import re
from collections.abc import Callable
from typing import IO

from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.arrow import read_arrow
from logitflow.io.readers.compression import ZIP_SIGNATURE, decompress_content, decompress_file
from logitflow.io.readers.delimited import read_delimited
from logitflow.io.readers.delimited_stream import DelimitedStream
from logitflow.io.readers.json_lines import read_json
from logitflow.io.readers.parquet import read_parquet
from logitflow.io.readers.statistical import STATISTICAL_SIGNATURE, read_statistical
from logitflow.io.readers.typed_stream import ArrowStream, ParquetStream
from logitflow.io.readers.xls import read_xls
from logitflow.io.readers.xlsx import read_xlsx
from logitflow.io.spool import read_head
from logitflow.io.table_stream import LoadedTable, TableStream
from logitflow.schemas.limits import check_size

type Reader = Callable[[str, bytes, ReadOptions], RawTable]  # from a file's name and content

# A signature is a regular expression for the first bytes. Delimited text has none.
READERS: tuple[tuple[bytes, Reader], ...] = (
    (rb"PAR1\x15", read_parquet),
    (rb"ARROW1\0\0", read_arrow),
    (rb'(?:\xef\xbb\xbf)?\s*((\[\s*)?\{\s*"|\[\s*\[)', read_json),
    (STATISTICAL_SIGNATURE, read_statistical),
    (ZIP_SIGNATURE, read_xlsx),
    (rb"\xd0\xcf\x11\xe0", read_xls),
)
_UNSUPPORTED_FORMATS_BY_SIGNATURE = {
    rb"RD[XAB][23]\n|[XA]\n\0\0\0[\x02\x03]": "an R data file",
    rb"(?i)(?:\s*%[^\n]*\n)*\s*@relation\s": "an ARFF file",
    rb"\x89HDF\r\n": "an HDF5 file",
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file",
    rb"ORC[\0-\x1f]": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"%PDF-": "a PDF",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\x93NUMPY": "a NumPy array",
    rb"FEA1": "a Feather version 1 file",
    rb"\0\x01\0\0Standard (?:Jet|ACE)": "an Access database",
    rb"(?s).{0,60}SPSS PORT FILE": "an SPSS portable file",
    rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd|(?s:.{257})ustar": "a 7z, RAR, zstd or tar archive",
    rb"\x89PNG|\xff\xd8\xff": "an image",
}
_MAX_SIGNATURE_BYTES = 2**16


def read_content(name: str, content: bytes, options: ReadOptions) -> RawTable:
    """Read the content of a file in any supported format, which may be compressed."""
    check_size(name, len(content))
    content = decompress_content(name, content)
    reader = _select_reader(name, content)
    return reader(name, content, options).match_columns(options)


def open_file_stream(name: str, file: IO[bytes], options: ReadOptions) -> TableStream:
    """Open a seekable file in any supported format. One that cannot stream is read whole."""
    file = decompress_file(name, file)
    reader = _select_reader(name, read_head(file, _MAX_SIGNATURE_BYTES))
    stream: TableStream | None = None
    if reader is read_delimited:
        stream = DelimitedStream(name, file, options)
    elif reader is read_parquet:
        stream = ParquetStream.from_open_file(name, file, options)
    elif reader is read_arrow:
        stream = ArrowStream.from_open_file(name, file, options)
    if stream is None:
        check_size(name, file.seek(0, os.SEEK_END))
        file.seek(0)
        stream = LoadedTable(reader(name, file.read(), options).match_columns(options))
    return stream


def _select_reader(name: str, content: bytes) -> Reader:
    for signature, reader in READERS:
        if re.match(signature, content):
            return reader
    head = content[:_MAX_SIGNATURE_BYTES]
    if head.startswith(b"SQLite format 3\0"):
        raise DataError(f"{name} is an SQLite database. Name it as sqlite:///{name}, with a query.")
    for signature, format_name in _UNSUPPORTED_FORMATS_BY_SIGNATURE.items():
        if re.match(signature, head):
            raise DataError(
                f"{name} is {format_name}, which is not supported. Save it as CSV or Parquet."
            )
    return read_delimited
