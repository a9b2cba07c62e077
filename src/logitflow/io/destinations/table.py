"""A database table as a destination. It is created if absent, and otherwise only appended to."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import ClassVar, Protocol

import pyarrow as pa
import sqlalchemy

from logitflow.errors import DataError, DownloadError, build_missing_extra_error
from logitflow.io.destinations.base import RUN_ID_COLUMN
from logitflow.io.destinations.sql import open_sqlalchemy_table
from logitflow.io.sources.database_errors import DatabaseError, FailureKind, redact_quotations
from logitflow.io.sources.locations import expand_variables, redact_location
from logitflow.io.sources.redaction import build_url_redactor, redact_exceptions
from logitflow.io.sources.sql import parse_database_url
from logitflow.io.spool import TableSpool
from logitflow.schemas.spec import DatabaseTable
from logitflow.text import format_list, quote_text, sanitize_line
lazy from logitflow.io.destinations.postgres import open_postgres_table

_DESCRIPTIONS_BY_KIND = {
    FailureKind.PERMISSION: "its user may not write that table",
    FailureKind.NOT_READ_ONLY: "it is read-only",
    FailureKind.TIMEOUT: "it cancelled the statement",
}


class TableTransaction(Protocol):
    """A transaction on one table, which commits if its context exits without an exception."""

    def normalize_name(self, name: str) -> str:
        """Return a column's name as the database stores it."""

    def read_columns(self) -> Mapping[str, bool] | None:
        """Return whether each column holds only integers, or None if the table is absent."""

    def has_run(self, run_id: str) -> bool: ...

    def create_table(self, schema: pa.Schema) -> None: ...

    def append_tables(self, tables: Iterable[pa.Table]) -> None: ...


@dataclass(frozen=True)
class TableDestination:
    table: DatabaseTable
    base_directory: Path  # of a relative SQLite path
    accumulates_runs: ClassVar[bool] = True

    @property
    def name(self) -> str:
        database = redact_location(expand_variables(self.table.url))
        return f"the table {sanitize_line(self.table.table)} of {database}"

    def write_run(self, run_id: str, tables: Iterator[pa.Table]) -> None:
        first_table = next(tables)
        schema = _convert_schema(first_table.schema)
        with self._open_transaction() as transaction:  # to fail before the scoring
            self._check_columns(transaction, schema)
        # The rows wait on disk, so that the transaction holds its locks only while it inserts.
        spool = TableSpool(self.name)
        for table in chain([first_table], tables):
            spool.append(table.cast(schema))
        with self._open_transaction() as transaction:
            if not self._check_columns(transaction, schema):
                transaction.create_table(schema)
            elif transaction.has_run(run_id):
                return
            transaction.append_tables(filter(len, map(spool.load, range(len(spool)))))

    def has_run(self, run_id: str) -> bool:
        with self._open_transaction() as transaction:
            columns = transaction.read_columns() or {}
            return RUN_ID_COLUMN in columns and transaction.has_run(run_id)

    def _check_columns(self, transaction: TableTransaction, schema: pa.Schema) -> bool:
        """Return False if the table is absent. Raise DataError if it does not match `schema`."""
        columns = transaction.read_columns()
        if columns is None:
            return False
        types = {transaction.normalize_name(field.name): field.type for field in schema}
        names_by_problem = {
            "it lacks {}": [name for name in types if name not in columns],
            "it also has {}": [name for name in columns if name not in types],
            "it would round {} to integers": [
                name for name in types if columns.get(name) and pa.types.is_floating(types[name])
            ],
        }
        problems = [
            template.format(format_list(map(sanitize_line, names)))
            for template, names in names_by_problem.items()
            if names
        ]
        if problems:
            raise DataError(
                f"The columns of {self.name} do not match the scores: {'; '.join(problems)}. "
                "Nothing was written. Name a new table, or alter this one."
            )
        return True

    @contextmanager
    def _open_transaction(self) -> Iterator[TableTransaction]:
        url = parse_database_url(expand_variables(self.table.url))
        redact_url = build_url_redactor(self.table.url)
        with redact_exceptions(lambda message: redact_quotations(redact_url(message))):
            try:
                with self._connect(url) as transaction:
                    yield transaction
            except DatabaseError as error:
                # A driver's message can quote a row, in quotes or on its later lines.
                detail = redact_quotations(redact_url(error.detail).strip().partition("\n")[0])
                description = _DESCRIPTIONS_BY_KIND.get(error.kind, error.kind.value)
                if error.kind is FailureKind.INVALID_QUERY:
                    description = sanitize_line(detail)
                message = f"The scores cannot be written to {self.name}: {description}."
                raise DownloadError(message, error.kind is FailureKind.UNAVAILABLE) from None

    def _connect(self, url: sqlalchemy.URL) -> AbstractContextManager[TableTransaction]:
        schema_name, _, table_name = self.table.table.rpartition(".")
        if not table_name:
            raise DataError(f"{quote_text(self.table.table)} is not `table` or `schema.table`.")
        if url.get_backend_name() not in ("postgresql", "postgres"):
            return open_sqlalchemy_table(url, self.base_directory, schema_name, table_name)
        try:
            return open_postgres_table(url, schema_name, table_name)
        except ImportError as error:  # from the lazy import
            raise build_missing_extra_error("Writing to PostgreSQL", "postgres") from error


def _convert_schema(schema: pa.Schema) -> pa.Schema:
    """Use only types that every database has. A decimal is text, which keeps all of its digits."""

    def convert_type(data_type: pa.DataType) -> pa.DataType:
        if pa.types.is_decimal(data_type) or data_type == pa.uint64():
            return pa.string()
        return pa.int64() if pa.types.is_integer(data_type) else data_type

    return pa.schema((field.name, convert_type(field.type)) for field in schema)
