"""Dropping the rows of totals that a spreadsheet has above, among or below its data."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitflow.io.raw_table import RawTable, concatenate_tables, drop_empty_rows
from logitflow.io.read_options import ReadOptions
from logitflow.io.table_stream import ChunkLoader
from logitflow.stats.arrays import FloatArray
from logitflow.text import format_list, normalize_label

_TOTAL = r"(grand |sub ?)?totale?s?|sum(me)?|gesamt(summe|ergebnis)?|ergebnis|[合总小總][计計]"
_TOTAL_LABEL = re.compile(
    rf"({_TOTAL}|totaal|итого|overall|average|avg|mean|median|count)\b.{{0,20}}"
)
_SUBTOTAL_LABEL = rf"(?i)(^| )({_TOTAL})\s*$"
_NUMBER = r"-?[0-9]{1,30}(\.[0-9]+)?"
_MAX_TRAILING_TOTAL_COUNT = 4
_MAX_SUBTOTAL_COUNT = 5000
_SUBTOTAL_LABEL_COLUMN_COUNT = 3
_MIN_SUMMAND_COUNT = 3
_SCREENING_ROW_COUNT = 50


def drop_empty_and_total_rows(table: RawTable, options: ReadOptions) -> RawTable:
    """Drop those rows from a table of text, and add a warning that lists the totals."""
    table = drop_empty_rows(table)
    total_lines = find_total_lines([lambda: table], options)
    if not total_lines:
        return table
    warning = format_totals_warning(table.name, total_lines)
    return replace(drop_lines(table, total_lines), warnings=(warning,))


def find_total_lines(chunks: Sequence[ChunkLoader], options: ReadOptions) -> list[int]:
    """Return the sorted line numbers of the totals in a table of text without empty rows.

    Unless a row resembles a total, only the first and the last chunks are loaded.
    """
    finder = _TotalFinder(chunks, set(map(normalize_label, options.levels)))
    tail = _load_rows(chunks, _SCREENING_ROW_COUNT + _MAX_TRAILING_TOTAL_COUNT, from_end=True)
    row_count = len(tail.line_numbers)
    total_lines: list[int] = []
    for row_index in reversed(range(max(row_count - _MAX_TRAILING_TOTAL_COUNT, 1), row_count)):
        if not finder.is_labeled_total(tail, row_index) and not finder.has_sums(tail, row_index, 2):
            break
        total_lines.append(int(tail.line_numbers[row_index]))
    if total_lines:
        total_lines += finder.find_subtotal_lines()
    if row_count > 1 and finder.is_labeled_total(head := _load_rows(chunks, 1), 0):
        total_lines.append(int(head.line_numbers[0]))
    return sorted(set(total_lines))


def drop_lines(table: RawTable, line_numbers: Sequence[int]) -> RawTable:
    is_dropped = np.isin(table.line_numbers, line_numbers)
    return table.take_rows(np.flatnonzero(~is_dropped)) if is_dropped.any() else table


def format_totals_warning(name: str, line_numbers: Sequence[int]) -> str:
    lines = format_list(map(str, line_numbers))
    return f"Skipped as a row of totals, and no case: {name}, line {lines}."


@dataclass(frozen=True)
class _TotalFinder:
    """Tests a row of some consecutive rows of a table against all of the table's `chunks`."""

    chunks: Sequence[ChunkLoader]
    levels: set[str]

    def is_labeled_total(self, rows: RawTable, row_index: int) -> bool:
        """Return True if the row starts with a label such as "Total", and has a blank or a sum."""
        for header, text in _get_row(rows, row_index).items():
            if text.strip():
                label = normalize_label(text)
                if not _TOTAL_LABEL.fullmatch(label) or label in self.levels:
                    return False
                is_total = _has_blank_value(rows, row_index) or self.has_sums(rows, row_index, 1)
                return is_total and self._count_occurrences(header, text) == 1
        return False

    def has_sums(self, rows: RawTable, row_index: int, min_count: int) -> bool:
        """Return True if `min_count` of the row's numbers equal the sum of those above them."""
        if row_index < _MIN_SUMMAND_COUNT:
            return False
        # This screen avoids parsing a whole column in nearly every table.
        screened_rows = slice(max(row_index - _SCREENING_ROW_COUNT, 0), row_index)
        totals = {}
        for header, text in _get_row(rows, row_index).items():
            total = float(text) if re.fullmatch(_NUMBER, text) else 0
            preceding = rows.columns[header][screened_rows]
            if total and abs(total) > 2 * np.abs(_parse_summands(preceding)).max():
                totals[header] = total
        if len(totals) < min_count:
            return False
        sums = dict.fromkeys(totals, 0.0)
        for load_chunk in self.chunks:
            chunk = load_chunk()
            stop = int(np.searchsorted(chunk.line_numbers, rows.line_numbers[row_index]))
            for header in totals:
                sums[header] += _parse_summands(chunk.columns[header][:stop]).sum()
        return sum(math.isclose(sums[h], totals[h], rel_tol=1e-4) for h in totals) >= min_count

    def find_subtotal_lines(self) -> list[int]:
        """Return the lines that have a unique label such as "north Total", and a blank value."""
        row_count = 0
        label_counts = defaultdict[str, Counter[str]](Counter)  # by header
        candidates: list[tuple[str, str, int]] = []  # header, label and line number
        for load_chunk in self.chunks:
            chunk = load_chunk()
            row_count += len(chunk.line_numbers)
            for header, column in list(chunk.columns.items())[:_SUBTOTAL_LABEL_COLUMN_COUNT]:
                counts = label_counts[header]
                if counts.total() > _MAX_SUBTOTAL_COUNT:
                    continue
                is_label = pc.match_substring_regex(column, _SUBTOTAL_LABEL).to_numpy()
                row_indices = np.flatnonzero(is_label)[: _MAX_SUBTOTAL_COUNT + 1]
                labels = column.take(row_indices).to_pylist()
                counts.update(labels)
                for row_index, label in zip(row_indices.tolist(), labels, strict=True):
                    if counts[label] == 1 and _has_blank_value(chunk, row_index):
                        candidates.append((header, label, int(chunk.line_numbers[row_index])))
        max_count = min(row_count / 3, _MAX_SUBTOTAL_COUNT)
        headers = {header for header, counts in label_counts.items() if counts.total() <= max_count}
        return [
            line_number
            for header, label, line_number in candidates
            if header in headers
            and label_counts[header][label] == 1
            and normalize_label(label) not in self.levels
        ]

    def _count_occurrences(self, header: str, text: str) -> int:
        columns = (load_chunk().columns[header] for load_chunk in self.chunks)
        return sum(pc.sum(pc.equal(column, text), min_count=0).as_py() for column in columns)


def _load_rows(chunks: Sequence[ChunkLoader], min_count: int, from_end: bool = False) -> RawTable:
    """Return the fewest first or last chunks that have `min_count` rows, as one table."""
    tables: list[RawTable] = []
    for load_chunk in reversed(chunks) if from_end else chunks:
        tables.append(load_chunk())
        if sum(len(table.line_numbers) for table in tables) >= min_count:
            break
    return concatenate_tables(tables[::-1] if from_end else tables, tables[0].name)


def _get_row(table: RawTable, row_index: int) -> dict[str, str]:
    return {header: column[row_index].as_py() for header, column in table.columns.items()}


def _has_blank_value(table: RawTable, row_index: int) -> bool:
    return not all(text.strip() for text in _get_row(table, row_index).values())


def _parse_summands(texts: pa.ChunkedArray) -> FloatArray:
    number_mask = pc.match_substring_regex(texts, f"^{_NUMBER}$")
    return pc.if_else(number_mask, texts, "0").cast(pa.float64()).to_numpy()
