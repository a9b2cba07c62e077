import gzip
import hashlib
import ssl
import threading
import time
from types import SimpleNamespace

import pytest
import trustme
from support import COLIC, load_data

from logitflow.errors import DataError, DownloadError
from logitflow.io.sources import fetching, http
from logitflow.io.sources.fetching import fetch_sources
from logitflow.io.sources.locations import redact_location
from logitflow.schemas import limits


def test_download_equals_the_served_bytes(site, tmp_path):
    site.pages["/new.csv"] = b"a,b\n1,2\n"
    site.pages["/old.csv"] = lambda handler: handler.reply(302, b"", Location="/new.csv")
    checksum = hashlib.sha256(b"a,b\n1,2\n").hexdigest()
    [source] = fetch_sources([f"{site.url}/old.csv"], tmp_path, {"old.csv": checksum})
    source.file.seek(0)
    assert (source.file.read(), source.sha256) == (b"a,b\n1,2\n", checksum)
    with pytest.raises(DownloadError, match="its SHA-256 is"):
        fetch_sources([f"{site.url}/old.csv"], tmp_path, {"old.csv": "0" * 64})


@pytest.mark.parametrize(
    ("page", "message", "transient"),
    [
        (None, "answered 404 Not Found", False),
        (lambda handler: handler.reply(503, b""), "answered 503", True),
        (lambda handler: handler.reply(200, b"a,b\n", **{"Content-Length": 99}), "cut off", True),
        (lambda handler: time.sleep(1), "no answer", True),
    ],
)
def test_download_error_is_classified_as_transient_or_permanent(
    site, tmp_path, monkeypatch, page, message, transient
):
    monkeypatch.setattr(http, "READ_TIMEOUT_SECONDS", 0.5 if message == "no answer" else 30)
    site.pages["/cases.csv"] = page
    with pytest.raises(DownloadError, match=message) as failure:
        fetch_sources([f"{site.url}/cases.csv?token=hunter2"], tmp_path, {})
    assert failure.value.transient == transient
    assert "hunter2" not in str(failure.value)


def test_html_login_page_is_rejected(site):
    site.pages["/cases.csv"] = b"\n<!DOCTYPE html>\n<html><body>Please log in</body></html>"
    with pytest.raises(DataError, match="HTML"):
        load_data("horse-colic", f"{site.url}/cases.csv")


def test_size_limit_applies_to_compressed_and_plain_files(site, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 20_000)
    site.pages["/cases.csv"] = COLIC.read_bytes()
    (tmp_path / "small.gz").write_bytes(gzip.compress(COLIC.read_bytes()))
    for source in (COLIC, f"{site.url}/cases.csv", "small.gz"):
        with pytest.raises(DataError, match="over the limit"):
            load_data("horse-colic", source)


def test_url_variable_is_expanded_from_the_environment(site, tmp_path, monkeypatch):
    monkeypatch.setenv("EXPORT_TOKEN", "hunter2")
    site.pages["/cases.csv"] = b"a\n"
    [source] = fetch_sources([site.url + "/cases.csv?token=${EXPORT_TOKEN}"], tmp_path, {})
    assert (site.requests[0].path, source.name) == (
        "/cases.csv?token=hunter2",
        f"{site.url}/cases.csv",
    )


@pytest.mark.parametrize(
    "url",
    [
        "https://user:SECRET@host/a.csv",
        "https://SECRET@host/a.csv",
        "https://user:SEC/SECRET@host/a.csv",
        "https://user:SECRET#1@host/a.csv",
        "https://host/a.csv?sig=SECRET",
        "https://host/a.csv#SECRET",
        "https://host/a.csv;session=SECRET",
        "HTTPS://host/share/SECRET/a.csv",
        "https://host/SECRET",
    ],
)
def test_redacted_url_contains_no_secret(url):
    assert "SECRET" not in redact_location(url)


def test_glob_reads_each_file_once_and_skips_excel_lock_files(tmp_path):
    for name in ("b.csv", "a[1].csv", "~$b.csv"):
        (tmp_path / name).write_text("x")
    assert [s.name for s in fetch_sources(["a[1].csv", "*.csv"], tmp_path, {})] == [
        "a[1].csv",
        "b.csv",
    ]
    with pytest.raises(DownloadError, match="No file matches"):
        fetch_sources(["*.xlsx"], tmp_path, {})


def test_gzip_response_is_complete_or_an_error(site, tmp_path):
    members = gzip.compress(b"a\n1\n") + gzip.compress(b"2\n" * 500)

    def send_without_length(handler):
        handler.send_response(200)
        handler.send_header("Content-Encoding", "gzip")
        handler.end_headers()
        handler.wfile.write(members[:-9])

    site.pages["/whole.csv"] = lambda a: a.reply(200, members, **{"Content-Encoding": "gzip"})
    site.pages["/cut.csv"] = send_without_length
    assert fetch_sources([f"{site.url}/whole.csv"], tmp_path, {})[0].size == 1004
    with pytest.raises(DownloadError, match="cut off"):
        fetch_sources([f"{site.url}/cut.csv"], tmp_path, {})


@pytest.mark.parametrize(("retry_after", "expected_delays"), [("30", [30] * 3), ("86400", [])])
def test_retry_after_is_honored_up_to_a_limit(
    site, tmp_path, monkeypatch, retry_after, expected_delays
):
    site.pages["/a.csv"], delays = (
        lambda handler: handler.reply(429, b"", **{"Retry-After": retry_after}),
        [],
    )
    monkeypatch.setattr(fetching, "time", SimpleNamespace(sleep=delays.append))
    with pytest.raises(DownloadError, match="asks for a wait"):
        fetching.fetch_with_retries([f"{site.url}/a.csv"], tmp_path, {})
    assert delays == expected_delays


def test_system_certificate_authorities_are_trusted(site, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    site.pages["/a.csv"], accept_connection = b"a\n", site.get_request
    site.get_request = lambda: (
        context.wrap_socket((both := accept_connection())[0], True),
        both[1],
    )
    url = site.url.replace("http", "https") + "/a.csv"
    with pytest.raises(DownloadError, match=r"certificate is not trusted \(unable to get local"):
        fetch_sources([url], tmp_path, {})
    authority.cert_pem.write_to_path("company.pem")
    monkeypatch.setenv("SSL_CERT_FILE", "company.pem")  # which is where OpenSSL finds the system's
    assert fetch_sources([url], tmp_path, {})[0].size == 2


def test_file_modified_during_the_quiet_period_is_rejected(tmp_path):
    with (tmp_path / "a.csv").open("w", buffering=1) as file:
        file.write("a\n1\n")
        writer = threading.Timer(0.3, file.write, ["2\n"])
        writer.start()
        with pytest.raises(DownloadError, match="changed while it was read") as failure:
            fetch_sources(["a.csv"], tmp_path, {}, min_age_seconds=2)
        writer.join()
    assert failure.value.transient
