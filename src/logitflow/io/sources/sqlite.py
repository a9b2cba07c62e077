"""Read-only access to SQLite files."""

import re
import sqlite3
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import sqlalchemy

from logitflow.io.sources.database_errors import DatabaseError, FailureKind

_MAX_BUSY_TIMEOUT_SECONDS = 30
_INSTRUCTIONS_PER_DEADLINE_CHECK = 10_000
# The argument of these pragmas is a table or an index to describe, not a value to set.
_SCHEMA_PRAGMA = re.compile(r"(table|index)_(x?info|list)|foreign_key_list", re.IGNORECASE)
_KINDS_BY_RESULT_CODE = {
    sqlite3.SQLITE_AUTH: FailureKind.NOT_READ_ONLY,
    sqlite3.SQLITE_BUSY: FailureKind.UNAVAILABLE,
    sqlite3.SQLITE_CANTOPEN: FailureKind.NO_DATABASE,
    sqlite3.SQLITE_INTERRUPT: FailureKind.TIMEOUT,
    sqlite3.SQLITE_LOCKED: FailureKind.UNAVAILABLE,
    sqlite3.SQLITE_NOTADB: FailureKind.NO_DATABASE,
    sqlite3.SQLITE_PERM: FailureKind.PERMISSION,
    sqlite3.SQLITE_READONLY: FailureKind.NOT_READ_ONLY,
}


def build_sqlite_uri(url: sqlalchemy.URL, base_directory: Path, mode: str) -> str:
    if url.host:  # as in sqlite://cases.db, which lacks a slash
        raise DatabaseError(FailureKind.NO_DATABASE)
    filename, options = url.database or "", dict(url.query)
    try:
        is_uri = sqlalchemy.util.asbool(options.pop("uri", False))
    except ValueError as error:
        raise DatabaseError(FailureKind.INVALID_OPTIONS) from error
    if is_uri:
        filename = filename.removeprefix("file:").removeprefix("//localhost")
    path = (base_directory / Path(filename).expanduser()).resolve()
    return f"{path.as_uri()}?{urlencode(options | {'mode': mode}, doseq=True)}"


def create_read_only_engine(
    url: sqlalchemy.URL, base_directory: Path, timeout: float
) -> sqlalchemy.Engine:
    """Open the file read-only, and interrupt any statement that runs over `timeout` seconds."""
    uri = build_sqlite_uri(url, base_directory, "ro")
    busy_timeout = min(timeout, _MAX_BUSY_TIMEOUT_SECONDS)
    engine = sqlalchemy.create_engine(
        "sqlite://",
        creator=lambda: sqlite3.connect(uri, timeout=busy_timeout, uri=True),
        poolclass=sqlalchemy.NullPool,
    )

    @sqlalchemy.event.listens_for(engine, "before_cursor_execute")
    def restrict_statement(_: Any, cursor: sqlite3.Cursor, *__: Any) -> None:
        deadline = time.monotonic() + timeout
        cursor.connection.set_authorizer(_authorize_action)
        cursor.connection.set_progress_handler(
            lambda: time.monotonic() > deadline, _INSTRUCTIONS_PER_DEADLINE_CHECK
        )

    return engine


def classify_sqlite_error(error: sqlite3.Error) -> FailureKind:
    # Errors that the Python module raises itself have no code.
    primary_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
    return _KINDS_BY_RESULT_CODE.get(primary_code, FailureKind.INVALID_QUERY)


def _authorize_action(action: int, name: str | None, argument: str | None, *_: str | None) -> int:
    """Deny what a read-only file still allows: writing other files, and changing settings.

    ATTACH covers VACUUM INTO. Virtual tables such as FTS5 read pragmas, which takes no argument.
    """
    has_argument = action == sqlite3.SQLITE_PRAGMA and argument is not None
    sets_pragma = has_argument and not _SCHEMA_PRAGMA.fullmatch(name or "")
    is_denied = action == sqlite3.SQLITE_ATTACH or sets_pragma
    return sqlite3.SQLITE_DENY if is_denied else sqlite3.SQLITE_OK
