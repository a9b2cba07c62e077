"""A failure is classified by its type or code, and its traceback shows the cause but no secret."""

import sqlite3
import traceback
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy
from databases import PASSWORD
from support import invoke_command

from logitflow import LogitflowError, Query
from logitflow.errors import DownloadError
from logitflow.io.sources import buckets, http, sql
from logitflow.io.sources.database_errors import FailureKind
from logitflow.io.sources.fetching import fetch_sources, fetch_with_retries


def capture_fetch_error(location):
    with pytest.raises(DownloadError) as failure:
        fetch_sources([location], Path(), {})
    return failure.value


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.integration)])
def database_url(request):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    sqlite3.connect("empty.db").close()
    return "sqlite:///empty.db"


@pytest.mark.parametrize("column", ["authenticated", "connectd", "interrupted", "readonly"])
def test_column_name_does_not_affect_the_classification(database_url, column):
    error = capture_fetch_error(
        Query(url=database_url, query=f"select t.{column} from (select 1) t")
    )
    assert ("no such column" in str(error) or "does not exist" in str(error), error.transient) == (
        True,
        False,
    )
    assert column not in "".join(traceback.format_exception(error.__cause__))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("old_text", "new_text", "kind"),
    [
        (PASSWORD, "wrong-one", FailureKind.AUTHENTICATION),
        ("/postgres", "/absent", FailureKind.NO_DATABASE),
        ("/postgres", "/postgres?sslmode=require", FailureKind.INVALID_OPTIONS),
        ("/postgres", "/postgres?sslmode=sometimes", FailureKind.INVALID_OPTIONS),
        (
            "/postgres",
            "/postgres?sslmode=verify-full&sslrootcert=no.pem",
            FailureKind.INVALID_OPTIONS,
        ),
        ("/postgres", "/postgres?colour=blue", FailureKind.INVALID_OPTIONS),
        ("/postgres", "/postgres?host=127.0.0.1:9", FailureKind.UNAVAILABLE),
    ],
)
def test_failed_postgres_login(postgres, old_text, new_text, kind):
    error = capture_fetch_error(Query(url=postgres.replace(old_text, new_text), query="select 1"))
    assert (kind.value in str(error), error.transient) == (True, kind is FailureKind.UNAVAILABLE)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("expression", "message", "transient"),
    [
        ("1 / (n - 50000)", "division by zero", False),
        ("case n when 50000 then pg_sleep(9)::text end", "took over its `timeout`", False),
        ("case n when 50000 then pg_terminate_backend(pg_backend_pid()) end", "cut the", True),
    ],
)
def test_postgres_failure_after_the_first_rows(postgres, expression, message, transient):
    query = f"select {expression} from generate_series(1, 50000) n"
    error = capture_fetch_error(Query(url=postgres, query=query, timeout=1))
    assert (message in str(error), error.transient) == (True, transient)


def test_locked_sqlite_file_is_transient():
    with closing(sqlite3.connect("a.db")) as writer:
        writer.executescript("create table t (x); begin exclusive")
        error = capture_fetch_error(
            Query(url="sqlite:///a.db", query="select * from t", timeout=0.1)
        )
    assert error.transient


@pytest.mark.parametrize(
    ("error_type", "arguments", "statement", "kind"),
    [
        ("OperationalError", (1045, "denied"), None, FailureKind.AUTHENTICATION),
        ("OperationalError", (2003, "no route"), None, FailureKind.UNAVAILABLE),
        ("OperationalError", (1054, "column connected"), "select", FailureKind.INVALID_QUERY),
        ("InterfaceError", ("28000", "login failed"), None, FailureKind.AUTHENTICATION),
        ("OperationalError", ("08S01", "link failure"), "select", FailureKind.UNAVAILABLE),
    ],
)
def test_mysql_and_odbc_codes(error_type, arguments, statement, kind):
    error = getattr(sqlalchemy.exc, error_type)(statement, None, Exception(*arguments))
    assert sql.classify_driver_error(error) is kind


@pytest.mark.parametrize(
    ("module", "function_name", "location"),
    [
        (sql, "_copy_rows", Query(url="sqlite:///a.db?key=hunter2", query="select 1")),
        (http, "_download_verified", "http://127.0.0.1:9/a.csv?key=hunter2"),
        (buckets, "_expand_pattern", "s3://exports/a.csv?key=hunter2"),
    ],
)
@pytest.mark.parametrize("detail", ["takes 1 argument", "cannot use hunter2"])
def test_programming_error_is_not_retried_or_reported_as_bad_input(
    monkeypatch, module, function_name, location, detail
):
    calls = []

    def raise_type_error(*arguments):
        calls.append(arguments)
        raise TypeError(f"connect() {detail}")

    monkeypatch.setattr(module, function_name, raise_type_error)
    with pytest.raises(Exception, match="connect") as failure:
        fetch_with_retries([location], Path(), {})
    assert (len(calls), isinstance(failure.value, LogitflowError)) == (1, False)
    assert "TypeError: connect()" in (text := "".join(traceback.format_exception(failure.value)))
    assert "hunter2" not in text


@pytest.mark.integration
def test_debug_shows_the_cause_without_secrets(postgres, monkeypatch):
    with psycopg.connect(postgres) as connection:
        connection.execute("create table if not exists xyzzy (n int)")
    monkeypatch.setenv("CLINIC_DB", postgres)
    wrong_url = postgres.replace(PASSWORD, "wrong-one")
    for url, cause in (("${CLINIC_DB}", "does not exist"), (wrong_url, "authentication failed")):
        output = invoke_command(
            "validate", "--source", url, "--query", "select plugh from xyzzy", "--debug"
        )
        assert (output.exit_code, cause in output.stderr) == (2, True)
        assert not any(word in output.stderr for word in (PASSWORD, "wrong-one", "plugh", "xyzzy"))


def test_debug_shows_the_cause_of_a_failed_download(site):
    site.pages["/hunter2/a.csv"] = lambda reply: reply.reply(302, b"", Location="ftp://hunter2/")
    output = invoke_command("validate", "--source", f"{site.url}/hunter2/a.csv", "--debug").stderr
    assert ("UnsupportedProtocol: " in output, "hunter2" in output) == (True, False)


def test_invalid_sqlite_uri_option_is_a_permanent_error():
    error = capture_fetch_error(Query(url="sqlite:///a.db?uri=maybe", query="select 1"))
    assert FailureKind.INVALID_OPTIONS.value in str(error)
    assert not error.transient


@pytest.mark.integration
def test_cause_of_a_failed_query_does_not_quote_a_row(postgres):
    with psycopg.connect(postgres) as connection:
        connection.execute("create table people as select 'Jane Roe' as who")
    error = capture_fetch_error(Query(url=postgres, query="select who::int from people"))
    cause = "".join(traceback.format_exception(error.__cause__))
    assert "invalid input syntax" in cause
    assert "Jane" not in cause
