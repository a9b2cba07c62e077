"""Appending to a PostgreSQL table through ADBC, which copies Arrow's rows in binary."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import pyarrow as pa
import sqlalchemy
from adbc_driver_postgresql import dbapi

from logitflow.io.destinations.base import RUN_ID_COLUMN
from logitflow.io.sources.postgres import classify_postgres_error, connect_postgres

_MAX_NAME_BYTES = 63
_STAGING_TABLE = "logitflow_staging"
_TYPE_NAMES = {
    pa.int64(): "bigint",
    pa.float64(): "double precision",
    pa.string(): "text",
    pa.timestamp("us", "UTC"): "timestamp with time zone",
}
_INTEGER_TYPE_NAMES = ("smallint", "integer", "bigint")
_COLUMNS_QUERY = """
select attname::text, format_type(atttypid, -1), nspname::text from pg_catalog.pg_attribute
join pg_catalog.pg_class on pg_class.oid = attrelid
join pg_catalog.pg_namespace on pg_namespace.oid = relnamespace
where attrelid = to_regclass($1) and attnum > 0 and not attisdropped"""


@contextmanager
def open_postgres_table(
    url: sqlalchemy.URL, schema_name: str, table_name: str
) -> Iterator[_Transaction]:
    with connect_postgres(url) as connection, connection.cursor() as cursor:
        try:
            cursor.execute("begin")
            cursor.execute("set local timezone = 'UTC'")  # for a `timestamp` without a zone
            transaction = _Transaction(cursor, schema_name, table_name)
            # A retry waits for an earlier attempt, whose commit may still be in progress.
            cursor.execute("select pg_advisory_xact_lock(hashtext($1))::text", [table_name])
            cursor.fetchall()
            yield transaction
            cursor.execute("commit")
        except dbapi.Error as error:
            raise classify_postgres_error(error) from None


class _Transaction:
    def __init__(self, cursor: Any, schema_name: str, table_name: str) -> None:
        self._cursor, self._schema_name, self._table_name = cursor, schema_name, table_name
        self._quoted_name = ".".join(map(_quote_name, filter(None, [schema_name, table_name])))

    def normalize_name(self, name: str) -> str:
        return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")

    def read_columns(self) -> Mapping[str, bool] | None:
        types = self._read_types()
        return {name: types[name] in _INTEGER_TYPE_NAMES for name in types} or None

    def has_run(self, run_id: str) -> bool:
        query = f"select 1 from {self._quoted_name} where {RUN_ID_COLUMN}::text = $1 limit 1"
        self._cursor.execute(query, [run_id])
        return bool(self._cursor.fetchall())

    def create_table(self, schema: pa.Schema) -> None:
        self._cursor.execute(f"create table {self._quoted_name} ({_define_columns(schema)})")
        # A run's rows are adjacent, so this index is tiny and barely slows an insert.
        self._cursor.execute(f"create index on {self._quoted_name} using brin ({RUN_ID_COLUMN})")

    def append_tables(self, tables: Iterable[pa.Table]) -> None:
        """Send one stream, so that the server inserts a batch while the next one is encoded."""
        types = self._read_types()
        renamed = (t.rename_columns(list(map(self.normalize_name, t.column_names))) for t in tables)
        first_table = next(renamed, None)
        if first_table is None:
            return
        batches = (batch for table in chain([first_table], renamed) for batch in table.to_batches())
        rows = pa.RecordBatchReader.from_batches(first_table.schema, batches)
        if all(types[field.name] == _TYPE_NAMES[field.type] for field in rows.schema):
            self._cursor.adbc_ingest(
                self._table_name, rows, "append", db_schema_name=self._schema_name
            )
        else:
            self._append_with_casts(rows, types)

    def _append_with_casts(self, rows: pa.RecordBatchReader, types: Mapping[str, str]) -> None:
        """Insert through a temporary table, since a binary copy converts no types."""
        column_names = rows.schema.names
        self._cursor.adbc_ingest(_STAGING_TABLE, rows, "create", temporary=True)
        names = ", ".join(map(_quote_name, column_names))
        values = ", ".join(f"{_quote_name(name)}::{types[name]}" for name in column_names)
        source = f"pg_temp.{_STAGING_TABLE}"
        self._cursor.execute(
            f"insert into {self._quoted_name} ({names}) select {values} from {source}"
        )
        self._cursor.execute(f"drop table {source}")

    def _read_types(self) -> dict[str, str]:
        """Return the columns' types, and note the schema in which the search path finds them."""
        self._cursor.execute(_COLUMNS_QUERY, [self._quoted_name])
        types = {}
        for name, type_name, schema_name in self._cursor.fetchall():
            types[name], self._schema_name = type_name, schema_name
        return types


def _define_columns(schema: pa.Schema) -> str:
    return ", ".join(f"{_quote_name(field.name)} {_TYPE_NAMES[field.type]}" for field in schema)


def _quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
