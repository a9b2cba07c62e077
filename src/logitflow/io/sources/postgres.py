"""PostgreSQL through ADBC, which copies its binary rows straight into Arrow."""

import asyncio
import math
import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlencode

import asyncpg
import pyarrow as pa
import sqlalchemy
from adbc_driver_postgresql import dbapi
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from logitflow.io.readers.typed import mark_unsupported
from logitflow.io.sources.database_errors import DatabaseError, FailureKind, classify_sqlstate
from logitflow.io.sources.snapshot import SourceSnapshot, copy_batches
from logitflow.schemas.spec import Query

# libpq then abandons a silent connection after about a minute.
_DEFAULT_OPTIONS = {
    "connect_timeout": 30,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
_PROBE_TIMEOUT_SECONDS = 5

_NATIVE_TYPES = "smallint", "integer", "bigint", "real", "double precision", "boolean", "interval"
# As text, 1.234 could be read with a thousands separator, and 1.2340 cannot.
_NUMERIC_AS_TEXT = (
    "(case scale({0}::numeric) when 3 then round({0}::numeric, 4) else {0}::numeric end)::text"
)
# Any other type is selected as text. The driver would give a UUID as bytes, and money in cents.
_EXPRESSIONS_BY_TYPE = dict.fromkeys(_NATIVE_TYPES, "coalesce({0}, null)") | {
    "numeric": _NUMERIC_AS_TEXT,
    "money": _NUMERIC_AS_TEXT,
}
_TYPE_NAME = (  # any composite type is named "record"
    "(select case typtype when 'c' then 'record' else oid::regtype::text end "
    "from pg_catalog.pg_type where oid = pg_typeof(coalesce({0}, null)))"
)
_UNSUPPORTED_TYPE = re.compile(r"bytea|record|.*\[\]")
# Quoted text is one token, because it can contain a semicolon or the start of a comment.
_SQL_TOKEN = re.compile(
    r"(?P<filler>[\s;]+|--[^\n]*|/\*.*?\*/)"
    r"|[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|\"[^\"]*\"|(?P<tag>\$\w*\$).*?(?P=tag)|[\w$]+|.",
    re.DOTALL,
)


def copy_query(url: sqlalchemy.URL, query: Query, name: str) -> SourceSnapshot:
    with connect_postgres(url) as connection, connection.cursor() as cursor:
        try:
            _configure_session(cursor, query.timeout)
            return _copy_rows(cursor, query.query, name)
        except dbapi.Error as error:
            raise classify_postgres_error(error) from error


def connect_postgres(url: sqlalchemy.URL) -> dbapi.Connection:
    try:
        # The dialect translates SQLAlchemy's URL forms, such as ?host=a:1&host=b:2, for libpq.
        _, parameters = PGDialect_psycopg().create_connect_args(url)
    except sqlalchemy.exc.ArgumentError as error:
        raise DatabaseError(FailureKind.INVALID_OPTIONS) from error
    # libpq defaults to the database's encoding, but the query and Arrow's strings are UTF-8.
    uri = _format_uri(_DEFAULT_OPTIONS | dict(parameters) | {"client_encoding": "UTF8"})
    try:
        return dbapi.connect(uri, autocommit=True)
    except dbapi.Error as error:
        root_certificate = parameters.get("sslrootcert", "system")
        if root_certificate != "system" and not Path(root_certificate).is_file():
            raise DatabaseError(FailureKind.INVALID_OPTIONS) from error
        # In a thread, since the caller's may already run an event loop.
        with ThreadPoolExecutor(1) as pool:
            kind = pool.submit(asyncio.run, _probe_login(_format_uri(dict(parameters)))).result()
        raise DatabaseError(kind) from error


def _format_uri(parameters: dict[str, object]) -> str:
    return "postgresql://?" + urlencode(parameters, doseq=True, quote_via=quote)


async def _probe_login(uri: str) -> FailureKind:
    """Classify a failed login by repeating it with asyncpg. libpq does not report its SQLSTATE."""
    try:
        connection = await asyncpg.connect(uri, timeout=_PROBE_TIMEOUT_SECONDS)
    except asyncpg.PostgresError as error:
        return classify_sqlstate(error.sqlstate, FailureKind.INVALID_OPTIONS)
    except ValueError, ssl.SSLCertVerificationError:
        return FailureKind.INVALID_OPTIONS
    except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        # The operating system raises subclasses. asyncpg raises the base if TLS is declined.
        declines_tls = type(error) is ConnectionError
        return FailureKind.INVALID_OPTIONS if declines_tls else FailureKind.UNAVAILABLE
    await connection.close()
    return FailureKind.UNAVAILABLE  # the failure has already passed


def _configure_session(cursor: dbapi.Cursor, timeout: float) -> None:
    cursor.execute(f"set statement_timeout = {math.ceil(timeout * 1000)}")
    cursor.execute("set datestyle = 'ISO'")
    # So that the query ends if this run is killed. A server before 14, or on Windows, refuses it.
    with suppress(dbapi.Error):
        cursor.execute("set client_connection_check_interval = '2s'")
    cursor.execute("begin read only")


def _copy_rows(cursor: dbapi.Cursor, query: str, name: str) -> SourceSnapshot:
    statement = _strip_terminator(query)
    column_names = cursor.adbc_execute_schema(statement).names
    aliases = [f"c{index}" for index in range(len(column_names))]
    subquery = f"({statement}\n) cases ({', '.join(aliases)})"
    type_names = _fetch_type_names(cursor, subquery, aliases)
    expressions = [
        _EXPRESSIONS_BY_TYPE.get(type_name, "{0}::text").format(alias)
        for alias, type_name in zip(aliases, type_names, strict=True)
    ]
    cursor.execute(f"select {', '.join(expressions)} from {subquery}")
    # `fetch_record_batch` unwraps this reader, and then an error among the rows has no SQLSTATE.
    reader = cursor._results.reader
    fields = map(pa.field, column_names, reader.schema.types, strict=True)
    schema = pa.schema(
        mark_unsupported(field, type_name) if _UNSUPPORTED_TYPE.fullmatch(type_name) else field
        for field, type_name in zip(fields, type_names, strict=True)
    )
    batches = (pa.record_batch(batch.columns, schema=schema) for batch in reader)
    return copy_batches(name, schema, batches)


def _strip_terminator(query: str) -> str:
    """Remove trailing semicolons and comments, so that `query` can be a subquery."""
    token_ends = (token.end() for token in _SQL_TOKEN.finditer(query) if not token["filler"])
    return query[: max(token_ends, default=0)]


def _fetch_type_names(cursor: dbapi.Cursor, subquery: str, aliases: list[str]) -> list[str]:
    """Return the column types without running the query. `coalesce` gives a domain's base type."""
    type_names = ", ".join(f"{_TYPE_NAME.format(alias)} as {alias}" for alias in aliases)
    no_rows = f"(select * from {subquery} limit 0) no_rows"
    cursor.execute(f"select {type_names} from (select) one_row left join {no_rows} on true")
    return list(cursor.fetchall()[0])


def classify_postgres_error(error: dbapi.Error) -> DatabaseError:
    if not error.sqlstate:  # it comes from the client library, not from the server
        is_disconnect = isinstance(error, dbapi.OperationalError)
        kind = FailureKind.UNAVAILABLE if is_disconnect else FailureKind.INVALID_QUERY
        return DatabaseError(kind, str(error))
    message = dict(error.details).get(b"PG_DIAG_MESSAGE_PRIMARY", b"").decode(errors="replace")
    return DatabaseError(classify_sqlstate(error.sqlstate, FailureKind.INVALID_QUERY), message)
