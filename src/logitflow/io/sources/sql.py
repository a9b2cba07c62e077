"""Running a query on any database that SQLAlchemy supports."""

import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import sqlalchemy

from logitflow.errors import DownloadError, build_missing_extra_error
from logitflow.io.readers.typed import TypeUnifier, concatenate_chunks, convert_to_array
from logitflow.io.sources.database_errors import (
    DatabaseError,
    FailureKind,
    classify_sqlstate,
    redact_query,
    redact_quotations,
)
from logitflow.io.sources.locations import expand_variables, redact_location
from logitflow.io.sources.redaction import build_url_redactor, redact_exceptions
from logitflow.io.sources.snapshot import (
    SourceSnapshot,
    check_copied_shape,
    copy_batches,
    copy_table,
)
from logitflow.io.sources.sqlite import classify_sqlite_error, create_read_only_engine
from logitflow.io.spool import TableSpool
from logitflow.schemas.spec import Query
lazy from logitflow.io.sources.postgres import copy_query

_VALUES_PER_CHUNK = 500_000
_WRITE_STATEMENT = re.compile(r"\s*(delete|update|insert|drop|alter|create|truncate)\b", re.I)
_DRIVER_PACKAGES = {
    "MySQLdb": "mysqlclient",
    "duckdb": "duckdb-engine",
    "snowflake": "snowflake-sqlalchemy",
}
# MySQL's drivers give an error number, and its SQLSTATE 42000 covers most of these.
_KINDS_BY_MYSQL_ERROR_NUMBER = {
    1044: FailureKind.PERMISSION,
    1045: FailureKind.AUTHENTICATION,
    1049: FailureKind.NO_DATABASE,
    1142: FailureKind.PERMISSION,
    1143: FailureKind.PERMISSION,
    1205: FailureKind.UNAVAILABLE,  # lock wait timeout
    1213: FailureKind.UNAVAILABLE,  # deadlock
    1698: FailureKind.AUTHENTICATION,
}


def run_query(query: Query, base_directory: Path) -> SourceSnapshot:
    """Copy the result of `query`. A relative SQLite path starts from `base_directory`."""
    address = expand_variables(query.url)
    name = redact_location(query.model_copy(update={"url": address}))
    url = parse_database_url(address)
    redact_url = build_url_redactor(query.url)
    may_quote_rows = False

    def redact_message(message: str) -> str:
        message = redact_query(redact_url(message), query.query)
        return redact_quotations(message) if may_quote_rows else message

    with redact_exceptions(redact_message):
        try:
            return _copy_result(url, query, base_directory, name)
        except DatabaseError as error:
            may_quote_rows = error.kind is FailureKind.INVALID_QUERY
            error.detail = redact_url(error.detail)
            raise error.to_download_error(name, query) from error.__cause__


def parse_database_url(address: str) -> sqlalchemy.URL:
    try:
        return sqlalchemy.make_url(address)
    except sqlalchemy.exc.ArgumentError, ValueError:
        raise DownloadError(
            "A database's URL cannot be read. Write it like "
            "postgresql://user:password@host/database or sqlite:///cases.db."
        ) from None


def _copy_result(
    url: sqlalchemy.URL, query: Query, base_directory: Path, name: str
) -> SourceSnapshot:
    if _WRITE_STATEMENT.match(query.query):
        raise DatabaseError(FailureKind.NOT_READ_ONLY)
    backend = url.get_backend_name()
    if backend in ("postgresql", "postgres"):
        try:
            return copy_query(url, query, name)
        except ImportError as error:  # from the lazy import
            raise build_missing_extra_error("Reading from PostgreSQL", "postgres") from error
    if backend == "sqlite":
        engine = create_read_only_engine(url, base_directory, query.timeout)
    else:
        engine = create_engine(url, name)
    try:
        return _copy_rows(engine, query.query, name)
    except sqlalchemy.exc.DBAPIError as error:
        raise DatabaseError(classify_driver_error(error), str(error.orig)) from error.orig


def create_engine(url: sqlalchemy.URL, name: str) -> sqlalchemy.Engine:
    try:
        return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    except (ImportError, sqlalchemy.exc.NoSuchModuleError) as error:
        backend, module = url.get_backend_name(), getattr(error, "name", None)
        package = _DRIVER_PACKAGES.get(module or backend, module or f"sqlalchemy-{backend}")
        raise DownloadError(f"{name} needs its driver: pip install {package}") from error
    except sqlalchemy.exc.ArgumentError as error:
        raise DatabaseError(FailureKind.INVALID_OPTIONS) from error


def _copy_rows(engine: sqlalchemy.Engine, query: str, name: str) -> SourceSnapshot:
    """Run `query` in a transaction that is never committed."""
    # A column's type is known only after its last value, so the chunks wait on disk.
    spool, unifier = TableSpool(name), TypeUnifier()
    with engine.connect() as connection:
        options = {"stream_results": True, "no_parameters": True}
        result = connection.exec_driver_sql(query, execution_options=options)
        if not result.returns_rows:
            raise DatabaseError(FailureKind.NOT_READ_ONLY)
        column_names, row_count = list(result.keys()), 0
        for rows in result.partitions(_VALUES_PER_CHUNK // len(column_names) + 1):
            row_count += len(rows)
            check_copied_shape(name, row_count, len(column_names))
            table = pa.table(list(map(convert_to_array, zip(*rows, strict=True))), column_names)
            unifier.add_types(table)
            spool.append(table)
    if not row_count:
        return copy_table(
            name, pa.table([concatenate_chunks([])] * len(column_names), column_names)
        )
    return _copy_spool(name, spool, unifier)


def _copy_spool(name: str, spool: TableSpool, unifier: TypeUnifier) -> SourceSnapshot:
    def iterate_tables() -> Iterator[pa.Table]:
        return map(unifier.unify_types, map(spool.load, range(len(spool))))

    # A value can also decide a type: an integer above 2**53 among floats makes its column text.
    for table in iterate_tables():
        unifier.add_types(table)
    batches = (batch for table in iterate_tables() for batch in table.to_batches())
    return copy_batches(name, next(iterate_tables()).schema, batches)


def classify_driver_error(error: sqlalchemy.exc.DBAPIError) -> FailureKind:
    """Classify by the driver's code or, without a known one, by the DB-API exception type."""
    driver_error = error.orig
    if isinstance(driver_error, sqlite3.Error):
        return classify_sqlite_error(driver_error)
    code = driver_error.args[0] if driver_error and driver_error.args else None
    if isinstance(code, int) and code in _KINDS_BY_MYSQL_ERROR_NUMBER:
        return _KINDS_BY_MYSQL_ERROR_NUMBER[code]

    if error.connection_invalidated:
        default = FailureKind.UNAVAILABLE
    elif error.statement is not None:
        default = FailureKind.INVALID_QUERY
    elif isinstance(error, sqlalchemy.exc.OperationalError):  # while connecting
        default = FailureKind.UNAVAILABLE
    else:
        default = FailureKind.INVALID_QUERY
    sqlstate = getattr(driver_error, "sqlstate", None) or code  # ODBC has it as the first argument
    is_sqlstate = isinstance(sqlstate, str) and len(sqlstate) == 5
    return classify_sqlstate(str(sqlstate), default) if is_sqlstate else default
