"""Reading a delimited file in chunks, with the result that `read_delimited` gives."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import IO

import numpy as np
import pyarrow as pa

from logitflow.io import table_stream
from logitflow.io.kernels import split_lines
from logitflow.io.raw_table import RawTable, drop_empty_rows
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers import delimited
from logitflow.io.readers.encoding import convert_file_to_utf8
from logitflow.io.readers.header import (
    build_table_from_columns,
    is_blank_column,
    is_column_name,
    iterate_row_batches,
)
from logitflow.io.readers.totals import drop_lines, find_total_lines, format_totals_warning
from logitflow.io.spool import TableSpool, read_head
from logitflow.io.table_stream import ChunkLoader, IrregularLayoutError, TableStream
from logitflow.schemas.limits import check_shape
from logitflow.stats.arrays import IntArray

type _BlockLoader = Callable[[], tuple[Sequence[pa.ChunkedArray], IntArray]]  # with line numbers

_MIN_COMPILED_CHUNK_COUNT = 2  # fewer do not repay the loading of numba


class DelimitedStream(TableStream):
    """Arrow parses blocks of lines. If one line is irregular, all are parsed into a spool."""

    def __init__(self, name: str, file: IO[bytes], options: ReadOptions) -> None:
        self._name, self._options = name, options
        self._errors_by_line: dict[int, str] = {}
        self._file, detected_encoding = convert_file_to_utf8(name, file, options)
        self._head = read_head(self._file, delimited.HEAD_BYTES).decode(errors="ignore")
        self._separator, self._header = delimited.inspect_head(
            name, self._head, detected_encoding, options
        )
        try:
            self._plan_chunks(list(self._split_lines()))
        except IrregularLayoutError:
            self._plan_chunks(self._spool_rows())
        self._head = ""

    def iterate_loaders(self) -> Iterator[ChunkLoader]:
        for index, load_chunk in enumerate(self._chunks):
            yield partial(self._drop_totals, load_chunk, is_first=index == 0)

    def verify_layout(self) -> None:
        try:
            for load_chunk in self._chunks:
                load_chunk()
        except IrregularLayoutError:
            self._plan_chunks(self._spool_rows())

    def _plan_chunks(self, blocks: Sequence[_BlockLoader]) -> None:
        """Make the decisions that depend on all rows: the unnamed columns, and the totals."""
        names = list(self._header.names)
        blank_indices = {index for index, text in enumerate(names) if not is_column_name(text)}
        for load_block in blocks:
            if not blank_indices:
                break
            columns, _ = load_block()
            for index in [i for i in blank_indices if not is_blank_column(columns[i])]:
                names[index] = f"column {index + 1}"
                blank_indices.remove(index)
        header = replace(self._header, names=names)

        def load_chunk(load_block: _BlockLoader) -> RawTable:
            table = build_table_from_columns(self._name, header, *load_block(), self._separator)
            return drop_empty_rows(table.attach_errors(self._errors_by_line))

        self._chunks = [partial(load_chunk, load_block) for load_block in blocks]
        load_cached = lru_cache(2)(load_chunk)
        cached_chunks = [partial(load_cached, load_block) for load_block in blocks]
        self._total_lines = find_total_lines(cached_chunks, self._options)
        self._headers_by_name = cached_chunks[0]().match_columns(self._options).headers_by_name

    def _drop_totals(self, load_chunk: ChunkLoader, is_first: bool) -> RawTable:
        table = replace(load_chunk(), headers_by_name=self._headers_by_name)
        if not self._total_lines:
            return table
        warnings = [format_totals_warning(self._name, self._total_lines)] if is_first else []
        return replace(drop_lines(table, self._total_lines), warnings=warnings)

    def _split_lines(self) -> Iterator[_BlockLoader]:
        if not delimited.is_arrow_compatible(self._head, self._separator):
            raise IrregularLayoutError
        if self._header.names[-1]:
            check_shape(self._name, 0, len(self._header.names))
        offset, newline = delimited.locate_body(self._head, self._header)
        line_number, file_size = self._header.line_number + 1, self._file.seek(0, os.SEEK_END)
        self._is_compiled = file_size > _MIN_COMPILED_CHUNK_COUNT * table_stream.CHUNK_BYTES
        if offset >= file_size:
            raise IrregularLayoutError
        while offset < file_size:
            byte_count, line_count = self._measure_block(offset, newline)
            yield partial(self._load_block, offset, byte_count, line_number, line_count)
            offset, line_number = offset + byte_count, line_number + line_count

    def _measure_block(self, offset: int, newline: bytes) -> tuple[int, int]:
        """Return the byte count and the line count of the whole lines that start at `offset`."""
        read_size = table_stream.CHUNK_BYTES
        while read_size <= 2 * delimited.ARROW_BLOCK_BYTES:
            block = os.pread(self._file.fileno(), read_size, offset)
            if len(block) < read_size:
                return len(block), block.count(newline) + (not block.endswith(newline))
            end = block.rfind(newline) + 1
            # Arrow would accept a quote that is still open at the end of a block.
            while end and block.count(b'"', start := block.rfind(newline, 0, end - 1) + 1, end) % 2:
                end = start
            if end:
                return end, int(np.count_nonzero(np.frombuffer(block, np.uint8, end) == newline[0]))
            read_size *= 2
        raise IrregularLayoutError

    def _load_block(
        self, offset: int, byte_count: int, line_number: int, line_count: int
    ) -> tuple[Sequence[pa.ChunkedArray], IntArray]:
        block = os.pread(self._file.fileno(), byte_count, offset)
        arguments = block, line_count, len(self._header.names), self._separator
        columns = split_lines(*arguments) if self._is_compiled else None
        columns = columns or delimited.parse_lines(*arguments)
        if columns is None:
            raise IrregularLayoutError
        return columns, np.arange(line_number, line_number + line_count)

    def _spool_rows(self) -> list[_BlockLoader]:
        spool = TableSpool(self._name)
        self._file.seek(0)
        lines = io.TextIOWrapper(self._file, encoding="utf-8", newline="")
        try:
            rows = delimited.parse_rows(self._name, lines, self._separator)
            row_count = table_stream.count_chunk_rows(2 * len(self._header.names))
            errors = self._errors_by_line if self._options.allows_ragged_rows else None
            for batch in iterate_row_batches(self._name, self._header, rows, row_count, errors):
                columns = [*batch.columns, batch.line_numbers]
                spool.append(pa.table(columns, list(map(str, range(len(columns))))))
        finally:
            lines.detach()

        def load_block(index: int) -> tuple[Sequence[pa.ChunkedArray], IntArray]:
            *columns, line_numbers = spool.load(index).columns
            return columns, line_numbers.to_numpy()

        return [partial(load_block, index) for index in range(len(spool))]
