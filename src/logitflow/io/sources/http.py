"""Downloading one file over HTTP(S), completely or not at all."""

import codecs
import gzip
import re
import ssl
import time
import zlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import IO

import certifi
import httpx

from logitflow.errors import DownloadError
from logitflow.io.sources.snapshot import CHUNK_SIZE, SourceSnapshot, copy_bytes
from logitflow.schemas.limits import check_size
from logitflow.text import quote_text

READ_TIMEOUT_SECONDS = 30
TOTAL_TIMEOUT_SECONDS = 3600

_MAX_RETRY_AFTER_SECONDS = 300
_COMPLETE_STATUSES = {200, 203}  # a proxy that transforms the content sends 203
_TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_TRUNCATION_ERRORS = (
    httpx.RemoteProtocolError,
    httpx.NetworkError,
    EOFError,
    gzip.BadGzipFile,
    zlib.error,
)
# RFC 8288, section 3. Targets and other parameters are matched too, since they can contain "rel=".
_LINK_TOKEN = re.compile(r'<[^>]*>|;\s*([\w*-]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^;,\s]*)')
_CONTENT_RANGE = re.compile(r"(?:\w+[ =])?(\d{1,18})-(\d{1,18})/(\d{1,18})")
_CODECS_BY_DECLARED_CODEC = {
    # Servers send these by default, whatever the content is.
    "utf-8": "",
    "ascii": "",
    "iso8859-1": "",
    # These labels mean their supersets (WHATWG Encoding Standard).
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}


def download_file(url: str, name: str) -> SourceSnapshot:
    """Copy the body at `url`. Errors give `name`, because httpx's messages can quote the URL."""
    tls_context = ssl.create_default_context()  # the system's authorities, such as a company's
    tls_context.load_verify_locations(certifi.where())
    try:
        with httpx.Client(
            headers={"Accept-Encoding": "gzip"},
            verify=tls_context,
            timeout=READ_TIMEOUT_SECONDS,
            follow_redirects=True,
        ) as client:
            return _download_verified(client, url, name)
    except httpx.TimeoutException as error:
        raise DownloadError(f"{name}: no answer for {READ_TIMEOUT_SECONDS} s.", True) from error
    except httpx.ConnectError as error:
        raise _describe_connect_error(error, name) from error
    except _TRUNCATION_ERRORS as error:
        raise DownloadError(f"{name}: the reply was cut off. Try again later.", True) from error
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        message = f"{name} cannot be fetched over HTTP(S): {type(error).__name__}."
        raise DownloadError(message) from error


def _download_verified(client: httpx.Client, url: str, name: str) -> SourceSnapshot:
    with client.stream("GET", url) as response:
        snapshot = _copy_body(response, name)
    if not _is_self_delimited(response):  # only a second copy can reveal a truncation
        with client.stream("GET", url) as second_response:
            second_size = _copy_body(second_response, name).size
        if second_size != snapshot.size:
            raise EOFError(
                f"The first copy has {snapshot.size} bytes, and the second {second_size}."
            )
    modified_time = _parse_http_date(response.headers.get("last-modified", ""))
    return replace(
        snapshot,
        encoding=_get_declared_encoding(response),
        export_timestamp=modified_time.timestamp() if modified_time else None,
    )


def _is_self_delimited(response: httpx.Response) -> bool:
    """Return False if only the closing of the connection ends the body (RFC 9112, section 6.3)."""
    is_framed = "content-length" in response.headers or "transfer-encoding" in response.headers
    return is_framed or bool(_get_content_codings(response))


def _copy_body(response: httpx.Response, name: str) -> SourceSnapshot:
    _check_status(response, name)
    if _is_paginated(response):
        raise DownloadError(
            f"{name}: the reply is one page of several. Use a URL that returns the whole table, or "
            "save the pages as files and name them with a glob."
        )
    check_size(name, int(response.headers.get("content-length", 0)))
    # httpx's decoders accept a truncated stream, and stop after the first member of a gzip stream.
    snapshot = copy_bytes(name, _enforce_deadline(response.iter_raw(), name))
    for coding in reversed(_get_content_codings(response)):
        with snapshot.file as encoded_file:
            encoded_file.seek(0)
            snapshot = copy_bytes(name, _decode_content(encoded_file, coding, name))
    return snapshot


def _check_status(response: httpx.Response, name: str) -> None:
    status = response.status_code
    if status in _COMPLETE_STATUSES:
        return
    retry_after = _parse_retry_after(response.headers.get("retry-after", "").strip())
    advice = "Check the address, and your access to it."
    if retry_after:
        advice = f"It asks for a wait of {retry_after:,.0f} s."
    raise DownloadError(
        f"{name}: the server answered {status} {httpx.codes.get_reason_phrase(status)}. {advice}",
        transient=status in _TRANSIENT_STATUSES and retry_after <= _MAX_RETRY_AFTER_SECONDS,
        retry_after_seconds=retry_after,
    )


def _parse_retry_after(value: str) -> float:
    """Return the delay in seconds."""
    if value.isdecimal():
        return float(value)
    retry_time = _parse_http_date(value)
    return max((retry_time - datetime.now(UTC)).total_seconds(), 0.0) if retry_time else 0.0


def _parse_http_date(value: str) -> datetime | None:
    """An HTTP date is in UTC, even if it names no zone."""
    try:
        parsed_time = parsedate_to_datetime(value)
    except ValueError, OverflowError:
        return None
    return parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC)


def _is_paginated(response: httpx.Response) -> bool:
    """Return True if the response links to a next page, or holds a part of a range."""
    for parameter, value in _LINK_TOKEN.findall(response.headers.get("link", "").lower()):
        if parameter == "rel" and "next" in value.strip('"').split():
            return True
    content_range = _CONTENT_RANGE.fullmatch(response.headers.get("content-range", ""))
    if not content_range:
        return False
    first, last, total = map(int, content_range.groups())
    return last - first + 1 < total


def _get_content_codings(response: httpx.Response) -> list[str]:
    """Return the compressions in the order applied. Other values, such as "identity", are none."""
    codings = map(str.lower, response.headers.get_list("content-encoding", split_commas=True))
    return [c for c in codings if c in ("gzip", "x-gzip", "deflate", "br", "zstd", "compress")]


def _decode_content(file: IO[bytes], coding: str, name: str) -> Iterator[bytes]:
    if coding == "deflate":
        yield from _inflate(file)
    elif coding in ("gzip", "x-gzip"):
        with gzip.open(file) as stream:
            yield from iter(lambda: stream.read(CHUNK_SIZE), b"")
    else:
        raise DownloadError(
            f"{name}: the reply has Content-Encoding {quote_text(coding)}, which was not "
            "requested. Have the server send gzip, deflate or no compression."
        )


def _inflate(file: IO[bytes]) -> Iterator[bytes]:
    """Decode `deflate`, which some servers send without its zlib header (RFC 9110, 8.4.1.2)."""
    data = file.read(CHUNK_SIZE)
    has_header = bool(data) and data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0
    decompressor = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    while not decompressor.eof:
        output = decompressor.decompress(data, CHUNK_SIZE)
        if not (data or output or decompressor.eof):
            raise EOFError("The deflate stream ends before its final block.")
        yield output
        data = decompressor.unconsumed_tail or file.read(CHUNK_SIZE)


def _enforce_deadline(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    deadline = time.monotonic() + TOTAL_TIMEOUT_SECONDS
    for chunk in chunks:
        if time.monotonic() > deadline:
            raise DownloadError(f"{name}: the download took over {TOTAL_TIMEOUT_SECONDS} s.")
        yield chunk


def _get_declared_encoding(response: httpx.Response) -> str:
    """Return the codec of Content-Type's charset, or "" if that says nothing of a code page."""
    try:
        codec = codecs.lookup(response.charset_encoding or "utf-8").name
    except LookupError, ValueError:
        return ""
    return _CODECS_BY_DECLARED_CODEC.get(codec, codec)


def _describe_connect_error(error: httpx.ConnectError, name: str) -> DownloadError:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if cause is None:
        return DownloadError(f"{name}: it cannot be reached. Check the address.", True)
    return DownloadError(
        f"{name}: its certificate is not trusted ({cause.verify_message}). Add its authority to "
        "the system's store, or name that file in SSL_CERT_FILE."
    )
