"""Reading Parquet and Arrow files in chunks, with the result of reading them whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, Protocol

import pyarrow as pa

from logitflow.errors import DataError, DownloadError
from logitflow.io.raw_table import RawTable
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers import parquet
from logitflow.io.readers.arrow import translate_arrow_errors
from logitflow.io.readers.header import is_column_name
from logitflow.io.readers.typed import TypeUnifier, convert_arrow_table
from logitflow.io.spool import open_independently, read_head
from logitflow.io.table_stream import ChunkLoader, TableStream, count_chunk_rows

_COLUMN_BUFFER_BYTES = 2**18  # without a buffer, Arrow loads each column's whole row group
_MIN_PARTITION_VALUE_COUNT = 25_000_000  # row groups of one file are combined up to this size


class SourceFile(Protocol):
    def open(self) -> AbstractContextManager[IO[bytes]]: ...

    def verify_unchanged(self) -> None: ...


@dataclass(frozen=True)
class _OpenFile:
    """A private copy, which only this process can read."""

    file: IO[bytes]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with open_independently(self.file) as source:
            yield source

    def verify_unchanged(self) -> None:
        pass


@dataclass(frozen=True)
class _Segment:
    """Consecutive row groups of one Parquet file."""

    name: str
    file: SourceFile
    row_groups: range
    row_offset: int  # in the whole table


@dataclass(frozen=True)
class ParquetStream(TableStream):
    """One Parquet file, or the parts of a directory."""

    name: str
    options: ReadOptions
    segments: Sequence[_Segment]
    column_names: list[str]
    unifier: TypeUnifier
    list_parts: Callable[[], list[str]] | None = None  # of a directory
    part_paths: Sequence[str] = ()  # what that returned at first

    @classmethod
    def from_file(cls, name: str, file: SourceFile, options: ReadOptions) -> ParquetStream | None:
        """Return None unless `file` is Parquet with a name for each column."""
        with file.open() as source:
            if source.read(5) != b"PAR1\x15":
                return None
        stream = cls._from_files(name, {"": file}, options)
        return stream if all(map(is_column_name, stream.column_names)) else None

    @classmethod
    def from_open_file(
        cls, name: str, file: IO[bytes], options: ReadOptions
    ) -> ParquetStream | None:
        return cls.from_file(name, _OpenFile(file), options)

    @classmethod
    def from_directory(
        cls,
        name: str,
        parts: Mapping[str, SourceFile],
        list_parts: Callable[[], list[str]],
        options: ReadOptions,
    ) -> ParquetStream:
        if not parts:
            raise DataError(f"{name} is an empty directory.")
        stream = cls._from_files(name, parts, options)
        return replace(stream, list_parts=list_parts, part_paths=list(parts))

    @classmethod
    def _from_files(
        cls, name: str, files_by_path: Mapping[str, SourceFile], options: ReadOptions
    ) -> ParquetStream:
        segments, unifier, row_offset = [], TypeUnifier(), 0
        first_table = None
        for path, file in files_by_path.items():
            part_name = f"{name}/{path}" if path else name
            with file.open() as source, parquet.translate_parquet_errors(part_name):
                parquet.check_part_signature(name, path, read_head(source, 4))
                reader = parquet.open_parquet(source)
                table = reader.read_row_groups([])
            table = parquet.decode_parquet_table(part_name, table, reader.schema)
            first_table = table if first_table is None else first_table
            parquet.check_part_columns(name, path, table, first_table)
            unifier.add_types(_order_columns(table, first_table.column_names))
            for row_groups, row_count in _group_row_groups(reader.metadata):
                segments.append(_Segment(part_name, file, row_groups, row_offset))
                row_offset += row_count
        assert first_table is not None
        return cls(name, options, segments, first_table.column_names, unifier)

    def iterate_loaders(self) -> Iterator[ChunkLoader]:
        for segment in self.segments:
            with segment.file.open() as source, parquet.translate_parquet_errors(segment.name):
                reader = parquet.open_parquet(
                    source, buffer_size=_COLUMN_BUFFER_BYTES, pre_buffer=False
                )
                row_count, row_offset = count_chunk_rows(len(self.column_names)), segment.row_offset
                for batch in reader.iter_batches(row_count, segment.row_groups, use_threads=False):
                    table = pa.Table.from_batches([batch])
                    yield partial(self._convert, segment.name, table, reader.schema, row_offset)
                    row_offset += len(batch)
                if row_offset == segment.row_offset:
                    table = reader.read_row_groups([])
                    yield partial(self._convert, segment.name, table, reader.schema, row_offset)

    def verify_unchanged(self) -> None:
        for segment in self.segments:
            segment.file.verify_unchanged()
        if self.list_parts and self.list_parts() != self.part_paths:
            raise DownloadError(f"{self.name} changed while it was read.", transient=True)

    def split_partitions(self) -> Sequence[TableStream] | None:
        if isinstance(self.segments[0].file, _OpenFile):
            return None
        return [replace(self, segments=[s], list_parts=None, part_paths=()) for s in self.segments]

    def _convert(self, part_name: str, table: pa.Table, schema: Any, row_offset: int) -> RawTable:
        table = parquet.decode_parquet_table(part_name, table, schema)
        table = self.unifier.unify_types(_order_columns(table, self.column_names))
        # Every chunk must have the same columns, so an unnamed one is kept even if it is blank.
        headers = [
            text if is_column_name(text) else f"column {number}"
            for number, text in enumerate(self.column_names, 1)
        ]
        if headers != self.column_names:
            table = table.rename_columns(headers)
        return convert_arrow_table(self.name, table, row_offset).match_columns(self.options)


@dataclass(frozen=True)
class ArrowStream(TableStream):
    """An Arrow IPC file, such as the copy of a query's result."""

    name: str
    options: ReadOptions
    file: SourceFile

    @classmethod
    def from_open_file(cls, name: str, file: IO[bytes], options: ReadOptions) -> ArrowStream | None:
        """Return None if a column has no name, or may have a type that only `read_arrow` loads."""
        source_file = _OpenFile(file)
        with source_file.open() as source:
            try:
                schema = pa.ipc.open_file(source).schema
            except Exception:  # `read_arrow` reports the cause
                return None
        has_pandas_types = b"\0\0\0pandas." in schema.serialize().to_pybytes()
        if has_pandas_types or not all(map(is_column_name, schema.names)):
            return None
        return cls(name, options, source_file)

    def iterate_loaders(self) -> Iterator[ChunkLoader]:
        with self.file.open() as source, translate_arrow_errors(self.name):
            reader, row_offset = pa.ipc.open_file(source), 0
            row_count = count_chunk_rows(len(reader.schema))
            for batch in map(reader.get_batch, range(reader.num_record_batches)):
                batch.validate(full=True)
                part_count = round(len(batch) / row_count) or 1
                part_size = -(-len(batch) // part_count) or 1
                for start in range(0, len(batch), part_size):
                    table = pa.Table.from_batches([batch.slice(start, part_size)])
                    yield partial(self._convert, table, row_offset + start)
                row_offset += len(batch)
            if not row_offset:
                yield partial(self._convert, pa.Table.from_batches([], reader.schema), 0)

    def _convert(self, table: pa.Table, row_offset: int) -> RawTable:
        return convert_arrow_table(self.name, table, row_offset).match_columns(self.options)


def _order_columns(table: pa.Table, column_names: list[str]) -> pa.Table:
    return table if table.column_names == column_names else table.select(column_names)


def _group_row_groups(metadata: Any) -> Iterator[tuple[range, int]]:
    """Yield one or more ranges of row groups, with their row counts."""
    start = row_count = 0
    for index in range(metadata.num_row_groups):
        if row_count * metadata.num_columns >= _MIN_PARTITION_VALUE_COUNT:
            yield range(start, index), row_count
            start, row_count = index, 0
        row_count += metadata.row_group(index).num_rows
    yield range(start, metadata.num_row_groups), row_count
