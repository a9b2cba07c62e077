"""Decompressing gzip, bzip2, xz, and a zip archive of one table."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from logitflow.errors import DataError
from logitflow.io.spool import read_head, spool_blocks
from logitflow.schemas.limits import check_size
from logitflow.text import format_list, quote_text

ZIP_SIGNATURE = b"PK\x03\x04"
DECOMPRESSION_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)

_CODECS: tuple[tuple[bytes, str, Callable[..., Any]], ...] = (
    (rb"\x1f\x8b", "gzip", gzip.open),
    (rb"BZh[1-9]1AY", "bzip2", bz2.open),
    (rb"\xfd7zXZ", "xz", lzma.open),
)
_AUXILIARY_MEMBER = re.compile(
    r"(.*/)?(__MACOSX/.*|\..*|(readme|licen[cs]e)(\.\w+)?|.*\.(pdf|md)|)", re.IGNORECASE
)
_UNSUPPORTED_FORMATS_BY_MEMBER = {
    "xl/workbook.bin": "an xlsb workbook",
    "content.xml": "an OpenDocument file",
    "word/document.xml": "a Word document",
    "Index/Document.iwa": "a Numbers document",
}
_CHUNK_SIZE = 2**24
_MAX_SIGNATURE_BYTES = 8
_MAX_COMPRESSION_RATIO = 100  # of a streamed file that is over the size limit


def decompress_content(name: str, content: bytes) -> bytes:
    """Remove up to two layers of compression. An xlsx workbook, which is a zip, is unchanged."""
    return _decompress_layer(name, _decompress_layer(name, content))


def decompress_file(name: str, file: IO[bytes]) -> IO[bytes]:
    """Like `decompress_content`, into a temporary file. An uncompressed `file` is returned."""
    max_byte_count = _MAX_COMPRESSION_RATIO * file.seek(0, io.SEEK_END)

    def iterate_checked_blocks(stream: IO[bytes]) -> Iterator[bytes]:
        while block := stream.read(_CHUNK_SIZE):
            if stream.tell() > max_byte_count:  # so that a small file cannot fill the disk
                check_size(name, stream.tell())
            yield block

    for _ in range(2):
        with _open_layer(name, file) as stream:
            if stream is not None:
                file = spool_blocks(name, iterate_checked_blocks(stream))
    return file


def _decompress_layer(name: str, content: bytes) -> bytes:
    with _open_layer(name, io.BytesIO(content), check_member_size=True) as stream:
        if stream is None:
            return content
        if not content.startswith(ZIP_SIGNATURE):
            # Check the size in a first pass, so that a small file cannot exhaust memory.
            while stream.read(_CHUNK_SIZE):
                check_size(name, stream.tell())
            stream.seek(0)
        return stream.read()


@contextmanager
def _open_layer(
    name: str, file: IO[bytes], check_member_size: bool = False
) -> Iterator[IO[bytes] | None]:
    """Yield the decompressed stream, or None if `file` is not compressed or is a workbook."""
    head, format_name = read_head(file, _MAX_SIGNATURE_BYTES), "xlsx workbook or zip"
    try:
        with ExitStack() as stack:
            stream = None
            for signature, codec_name, open_stream in _CODECS:
                if re.match(signature, head):
                    format_name, stream = codec_name, stack.enter_context(open_stream(file))
            if head.startswith(ZIP_SIGNATURE):
                archive = stack.enter_context(zipfile.ZipFile(file))
                if member := _find_table_member(name, archive.namelist()):
                    if check_member_size:
                        check_size(name, archive.getinfo(member).file_size)
                    stream = stack.enter_context(archive.open(member))
            yield stream
    except DataError:
        raise
    except DECOMPRESSION_ERRORS as error:
        raise DataError(
            f"{name} is a truncated or corrupt {format_name} file ({error}). Export it again."
        ) from None


def _find_table_member(name: str, members: list[str]) -> str | None:
    """Return the one table among the `members` of a zip archive, or None for a workbook."""
    for member, format_name in _UNSUPPORTED_FORMATS_BY_MEMBER.items():
        if member in members:
            raise DataError(
                f"{name} is {format_name}, which is not supported. Save it as xlsx or CSV."
            )
    if "[Content_Types].xml" in members:
        return None
    tables = [member for member in members if not _AUXILIARY_MEMBER.fullmatch(member)]
    if len(tables) != 1:
        raise DataError(
            f"{name} must hold one table, and has "
            f"{format_list(map(quote_text, tables)) or 'none'}. "
            "Extract it, and name the files as sources."
        )
    return tables[0]
