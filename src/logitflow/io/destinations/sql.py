"""Appending to a table of any database that SQLAlchemy supports."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy

from logitflow.io.destinations.base import RUN_ID_COLUMN
from logitflow.io.sources.database_errors import DatabaseError
from logitflow.io.sources.locations import redact_location
from logitflow.io.sources.sql import classify_driver_error, create_engine
from logitflow.io.sources.sqlite import build_sqlite_uri

_SQLITE_BUSY_TIMEOUT_SECONDS = 30
_VALUES_PER_INSERT = 100_000
_RUN_ID_LENGTH = 64  # some databases cannot index a text without a length


@contextmanager
def open_sqlalchemy_table(
    url: sqlalchemy.URL, base_directory: Path, schema_name: str, table_name: str
) -> Iterator[_Transaction]:
    if url.get_backend_name() == "sqlite":
        engine = _create_sqlite_engine(build_sqlite_uri(url, base_directory, "rwc"))
    else:
        engine = create_engine(url, redact_location(str(url)))
    try:
        with engine.begin() as connection:
            yield _Transaction(connection, schema_name or None, table_name)
    except sqlalchemy.exc.DBAPIError as error:
        raise DatabaseError(classify_driver_error(error), str(error.orig)) from None


def _create_sqlite_engine(uri: str) -> sqlalchemy.Engine:
    """By default, the driver would create a table outside the transaction."""
    engine = sqlalchemy.create_engine(
        "sqlite://",
        creator=lambda: sqlite3.connect(
            uri, timeout=_SQLITE_BUSY_TIMEOUT_SECONDS, uri=True, isolation_level=None
        ),
        poolclass=sqlalchemy.NullPool,
    )

    @sqlalchemy.event.listens_for(engine, "begin")
    def begin_transaction(connection: sqlalchemy.Connection) -> None:
        connection.exec_driver_sql("begin immediate")

    return engine


class _Transaction:
    def __init__(
        self, connection: sqlalchemy.Connection, schema_name: str | None, table_name: str
    ) -> None:
        self._connection, self._schema_name, self._table_name = connection, schema_name, table_name

    def normalize_name(self, name: str) -> str:
        return name.lower()

    def read_columns(self) -> Mapping[str, bool] | None:
        inspector = sqlalchemy.inspect(self._connection)
        if not inspector.has_table(self._table_name, self._schema_name):
            return None
        return {
            column["name"].lower(): isinstance(column["type"], sqlalchemy.Integer)
            for column in inspector.get_columns(self._table_name, self._schema_name)
        }

    def has_run(self, run_id: str) -> bool:
        run_ids = self._define_table(pa.schema({RUN_ID_COLUMN: pa.string()})).c[RUN_ID_COLUMN]
        query = sqlalchemy.select(run_ids).where(run_ids == run_id).limit(1)
        return self._connection.execute(query).first() is not None

    def create_table(self, schema: pa.Schema) -> None:
        self._define_table(schema).create(self._connection)

    def append_tables(self, tables: Iterable[pa.Table]) -> None:
        for table in tables:
            statement = self._define_table(table.schema).insert()
            for batch in table.to_batches(_VALUES_PER_INSERT // table.num_columns + 1):
                self._connection.execute(statement, batch.to_pylist())

    def _define_table(self, schema: pa.Schema) -> sqlalchemy.Table:
        types: dict[Any, Any] = {
            pa.int64(): sqlalchemy.BigInteger(),
            pa.float64(): sqlalchemy.Double(),
        }
        types[pa.timestamp("us", "UTC")] = sqlalchemy.DateTime(timezone=True)
        columns = [
            sqlalchemy.Column(field.name, sqlalchemy.String(_RUN_ID_LENGTH), index=True)
            if field.name == RUN_ID_COLUMN
            else sqlalchemy.Column(field.name, types.get(field.type, sqlalchemy.UnicodeText()))
            for field in schema
        ]
        metadata = sqlalchemy.MetaData(self._schema_name)
        return sqlalchemy.Table(self._table_name, metadata, *columns)
