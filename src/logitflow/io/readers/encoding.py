"""Converting a text file to UTF-8."""

import codecs
import io
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile
from typing import IO, Any

lazy from charset_normalizer import from_bytes

from logitflow.errors import DataError
from logitflow.io.read_options import ReadOptions
from logitflow.io.spool import iterate_blocks, read_head, spool_blocks
from logitflow.text import format_list, normalize_label, quote_text

_ENCODINGS_BY_BOM = {  # UTF-32 comes first, because its BOM can start with that of UTF-16
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# A table has too little prose to distinguish more. Offered all of its code pages, the detector
# misread 44 of 64 small Western and Chinese tables.
_DETECTABLE_ENCODINGS = ["cp1252", "gb18030"]
_SAMPLE_BYTES = 2**20
_REMEDY = 'Save it as UTF-8, or set `encoding` (--encoding for init), such as "cp1251".'


def convert_to_utf8(name: str, content: bytes, options: ReadOptions) -> tuple[bytes, str]:
    """Return `content` as UTF-8 without a BOM, and its code page if that had to be detected.

    A BOM or valid UTF-8 takes precedence over a declared encoding, and that over detection.
    """
    encoding, detected_encoding = _choose_encoding(name, io.BytesIO(content), options)
    if not encoding:
        return content, ""
    return b"".join(_transcode(name, io.BytesIO(content), encoding)), detected_encoding


def convert_file_to_utf8(name: str, file: IO[bytes], options: ReadOptions) -> tuple[IO[bytes], str]:
    """Like `convert_to_utf8`, in bounded memory."""
    encoding, detected_encoding = _choose_encoding(name, file, options)
    if not encoding:
        return file, ""
    return spool_blocks(name, _transcode(name, file, encoding)), detected_encoding


def check_detected_encoding(
    name: str, encoding: str, headers: Iterable[str], options: ReadOptions
) -> None:
    """Raise DataError if the expected names and levels show that `encoding` is probably wrong."""
    suspects = [
        label
        for label in (*options.headers_by_column, *options.levels)
        if label.encode(encoding, "replace").decode(encoding) != label
    ]
    non_ascii_headers = [header for header in headers if not header.isascii()]
    if non_ascii_headers and not any(map(options.find_column_name, non_ascii_headers)):
        suspects = suspects or [n for n in options.headers_by_column if not n.isascii()]
    if suspects:
        raise DataError(
            f"{name} is not UTF-8, and read as {encoding} it does not contain "
            f"{format_list(map(quote_text, suspects), 'or', max_count=3)}. {_REMEDY}"
        )


def _choose_encoding(name: str, file: IO[bytes], options: ReadOptions) -> tuple[str, str]:
    """Return the encoding, or "" for plain UTF-8, and the same again if it was detected."""
    head = read_head(file, 4)
    encoding = next((codec for bom, codec in _ENCODINGS_BY_BOM.items() if head.startswith(bom)), "")
    if not encoding and _is_decodable(file, "utf-8"):
        return "", ""
    encoding = encoding or options.encoding or options.http_encoding
    detected_encoding = "" if encoding else _detect_encoding(name, file, options)
    return encoding or detected_encoding, detected_encoding


def _transcode(name: str, file: IO[bytes], encoding: str) -> Iterator[bytes]:
    try:
        yield from map(str.encode, codecs.iterdecode(iterate_blocks(file), encoding))
    except UnicodeError:
        raise DataError(f"{name} is not valid {encoding}. {_REMEDY}") from None


def _is_decodable(file: IO[bytes], encoding: str) -> bool:
    with suppress(UnicodeError):
        blocks = dropwhile(bytes.isascii, iterate_blocks(file))
        deque(codecs.iterdecode(blocks, encoding), maxlen=0)
        return True
    return False


def _sample_lines(file: IO[bytes]) -> bytes:
    """Return all of a small file, and the first lines that are not ASCII of a large one."""
    head = read_head(file, _SAMPLE_BYTES + 1)
    if len(head) <= _SAMPLE_BYTES:
        return head
    sample, remainder = bytearray(), b""
    for block in iterate_blocks(file):
        *lines, remainder = (remainder + block).splitlines(keepends=True)
        sample += b"".join(line for line in lines if not line.isascii())
        if len(sample) > _SAMPLE_BYTES:
            return bytes(sample)
    return bytes(sample + remainder)


def _detect_encoding(name: str, file: IO[bytes], options: ReadOptions) -> str:
    candidates = [encoding for encoding in _DETECTABLE_ENCODINGS if _is_decodable(file, encoding)]
    matches: Iterable[Any] = ()
    if candidates:
        # A table is noisy by the standards of prose, so the threshold rejects no valid decoding.
        matches = from_bytes(
            _sample_lines(file), cp_isolation=candidates, threshold=100, preemptive_behaviour=False
        )
    if not matches:
        raise DataError(f"{name} is not text in a known encoding. {_REMEDY}")
    labels = [*options.expected_headers, *options.levels]
    non_ascii_labels = [normalize_label(label) for label in labels if not label.isascii()]

    def count_labels(encoding: str) -> int:
        sample = normalize_label(read_head(file, _SAMPLE_BYTES).decode(encoding, "ignore"))
        return sum(label in sample for label in non_ascii_labels)

    # The best match is first. It can be wrong for a few rows: "°C" is also a Chinese character.
    return max((match.encoding for match in matches), key=count_labels)
