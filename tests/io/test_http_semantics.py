"""Replies are read as RFC 9110, RFC 9112 and RFC 8288 define them."""

import gzip
import time
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest

from logitflow.errors import DownloadError
from logitflow.io.read_options import ReadOptions
from logitflow.io.sources.fetching import fetch_sources, read_location

BODY = b"x\n" + b"".join(b"%d\n" % number for number in range(2000))
ENCODED_BODIES = {
    "gzip": ("gzip", gzip.compress(BODY)),
    "x-gzip": ("X-GZIP", gzip.compress(BODY)),
    "zlib": ("deflate", zlib.compress(BODY)),
    "raw deflate": ("deflate", zlib.compress(BODY, wbits=-15)),
    "two codings": ("deflate, gzip", gzip.compress(zlib.compress(BODY))),
}


def serve_replies(site, *bodies, status=200, headers=()):
    """Send `bodies` in turn, then the last again, each ended only by closing the connection."""
    pending = list(bodies)

    def send_reply(handler):
        handler.send_response(status)
        for name, value in dict(headers).items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(pending.pop(0) if len(pending) > 1 else pending[0])

    site.pages["/a.csv"] = send_reply
    return f"{site.url}/a.csv"


def download_bytes(url):
    [source] = fetch_sources([url], Path(), {})
    source.file.seek(0)
    return source.file.read()


@pytest.mark.parametrize(("coding", "body"), ENCODED_BODIES.values(), ids=ENCODED_BODIES)
def test_encoded_body_is_complete_or_an_error(site, coding, body):
    headers = {"Content-Encoding": coding}
    assert download_bytes(serve_replies(site, body, headers=headers)) == BODY
    for length in (len(body) // 2, len(body) - 1):
        with pytest.raises(DownloadError, match="cut off") as failure:
            download_bytes(serve_replies(site, body[:length], headers=headers))
        assert failure.value.transient


def test_deflate_body_that_expands_past_one_chunk(site):
    body = b"0\n" * 3_000_000
    url = serve_replies(site, zlib.compress(body), headers={"Content-Encoding": "deflate"})
    assert download_bytes(url) == body


@pytest.mark.parametrize("headers", [{}, {"Content-Encoding": "identity"}])
def test_body_without_a_length_is_compared_with_a_second_copy(site, headers):
    assert download_bytes(serve_replies(site, BODY, headers=headers)) == BODY
    with pytest.raises(DownloadError, match="cut off"):
        download_bytes(serve_replies(site, BODY[:4000], BODY, headers=headers))


def test_unrequested_coding_is_named(site):
    with pytest.raises(DownloadError, match='Content-Encoding "br"'):
        download_bytes(serve_replies(site, BODY, headers={"Content-Encoding": "br"}))


@pytest.mark.parametrize(
    "headers",
    [
        {"Link": '</a.csv?page=2>; rel="next"'},
        {"Link": '</a,b>; rel=first, </a.csv?page=2;x>; title="a, b"; REL="Next last"'},
        {"Link": "</a.csv?page=2>;rel=next"},
        {"Content-Range": "0-999/2000"},
        {"Content-Range": "items=0-1/50"},
    ],
)
def test_one_page_of_several_is_an_error(site, headers):
    with pytest.raises(DownloadError, match="one page of several") as failure:
        download_bytes(serve_replies(site, BODY, headers=headers))
    assert not failure.value.transient


@pytest.mark.parametrize(
    "headers",
    [
        {"Link": '</b;rel=next>; rel="describedby"; title="; rel=next"'},
        {"Link": '</b>; rel="next-archive"'},
        {"Content-Range": "0-1999/2000"},
    ],
)
def test_other_links_and_a_full_range_are_accepted(site, headers):
    assert download_bytes(serve_replies(site, BODY, headers=headers)) == BODY


@pytest.mark.parametrize(
    ("text", "codec", "charset", "spec_encoding"),
    [
        ("Привет", "cp1251", "windows-1251", ""),
        ("Привет", "koi8-r", '"KOI8-R"', ""),
        ("Привет", "cp1251", "iso-8859-1", "cp1251"),
        ("Привет", "utf-8", "iso-8859-1", ""),
        ("Привет", "utf-8", "binary", ""),
        ("5 €", "cp1252", "iso-8859-1", ""),
        ("北京市朝阳区", "gbk", "iso-8859-1", ""),
        ("朱镕基", "gbk", "gb2312", ""),
        ("①病棟", "cp932", "Shift_JIS", ""),
        ("똠방", "cp949", "euc-kr", ""),
    ],
)
def test_charset_decodes_the_body(site, text, codec, charset, spec_encoding):
    expected = ReadOptions({"x": ["x"]}, encoding=spec_encoding)
    for document in (f"x,y\n{text},1\n", f'{{"x": "{text}"}}\n'):
        headers = {"Content-Type": f"text/plain; charset={charset}"}
        url = serve_replies(site, document.encode(codec), headers=headers)
        assert read_location(url, expected).columns["x"].to_pylist() == [text]


def test_status_203_is_a_complete_reply(site):
    assert download_bytes(serve_replies(site, BODY, status=203)) == BODY
    with pytest.raises(DownloadError, match="206 Partial Content"):
        download_bytes(serve_replies(site, BODY, status=206))


@pytest.fixture
def _new_york_time(monkeypatch):
    with monkeypatch.context() as context:
        context.setenv("TZ", "EST5EDT")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("_new_york_time")
@pytest.mark.parametrize(
    "date_format",
    ["%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"],
)
def test_retry_after_date_is_in_utc(site, date_format):
    retry_time = (datetime.now(UTC) + timedelta(seconds=60)).strftime(date_format)
    with pytest.raises(DownloadError) as failure:
        download_bytes(serve_replies(site, b"", status=503, headers={"Retry-After": retry_time}))
    assert failure.value.transient
    assert 30 < failure.value.retry_after_seconds <= 60


def test_charset_does_not_apply_to_a_binary_format(site):
    pd.DataFrame({"x": ["sévère"]}).to_stata("a.dta", version=117)
    pyreadstat.write_sav(pd.DataFrame({"x": ["sévère"]}), "a.sav")
    headers = {"Content-Type": "application/octet-stream; charset=windows-1251"}
    for path in ("a.dta", "a.sav"):
        url = serve_replies(site, Path(path).read_bytes(), headers=headers)
        assert read_location(url, ReadOptions({})).columns["x"].to_pylist() == ["sévère"]
