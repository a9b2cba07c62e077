"""Parsing all rows of the source files into one table, before any row is excluded."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from logitflow.data.encoder import (
    UNKNOWN_SCALES,
    FractionRates,
    encode_columns,
    encode_target,
    encode_times,
)
from logitflow.data.learned_levels import hash_level_names
from logitflow.data.linkage.comparison import LinkageTable
from logitflow.data.linkage.fingerprints import (
    MISSING_ID,
    RecordFingerprints,
    combine_identifiers,
    hash_identifiers,
)
from logitflow.data.timeline import Timeline, read_times
from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable, cast_to_text, factorize_texts
from logitflow.io.read_options import ReadOptions
from logitflow.io.sources.fetching import read_snapshot
from logitflow.io.sources.snapshot import SourceSnapshot
from logitflow.schemas import limits
from logitflow.schemas.columns import Column
from logitflow.schemas.rules import ValueValidator, validate_with_numpy
from logitflow.schemas.spec import Spec
from logitflow.stats.arrays import FloatArray, HashArray, IntArray
from logitflow.text import quote_text, sanitize_line


@dataclass(frozen=True)
class ParsedRows:
    """The encoded rows of `raw_tables`, concatenated in order."""

    spec: Spec
    raw_tables: list[RawTable]
    values: FloatArray  # (row_count, feature_count)
    outcome: FloatArray  # NaN for an unlabeled row
    group_hashes: HashArray  # hash of the group, or else of the ID
    id_hashes: HashArray
    frequencies: IntArray  # the spec's `count` column, or ones
    validation_errors: pd.DataFrame
    change_counts: Counter[tuple[str, str]]
    timeline: Timeline | None = None
    weights: FloatArray | None = None  # the spec's `weight` column, with NaN if invalid

    @cached_property
    def file_indices(self) -> IntArray:
        """Each row's index in `raw_tables`."""
        row_counts = [len(raw_table.line_numbers) for raw_table in self.raw_tables]
        return np.repeat(np.arange(len(row_counts)), row_counts)

    @cached_property
    def line_numbers(self) -> IntArray:
        return np.concatenate([raw_table.line_numbers for raw_table in self.raw_tables])

    @cached_property
    def fingerprints(self) -> RecordFingerprints:
        id_hashes = self.id_hashes if self.spec.id else self.group_hashes
        return RecordFingerprints.from_values(
            self.build_hashable_values(), self.outcome, id_hashes, list(self.spec.features)
        )

    def build_hashable_values(self) -> FloatArray:
        """Return `values` with a hash of each learned level's name in place of its index."""
        values = self.values
        for index, (name, column) in enumerate(self.spec.features.items()):
            if column.is_high_cardinality and self.has_column(name):
                if values is self.values:
                    values = values.copy("F")
                hashes = [hash_level_names(table.find_column(name)) for table in self.raw_tables]
                np.copyto(values[:, index], np.concatenate(hashes), where=values[:, index] >= 0)
        return values

    def has_column(self, name: str) -> bool:
        """Return True if every file has the column."""
        return all(raw_table.find_column(name) is not None for raw_table in self.raw_tables)

    def to_record_table(self) -> LinkageTable:
        return LinkageTable(
            values=self.values,
            is_numeric=[column.kind == "number" for column in self.spec.features.values()],
            outcome=self.outcome,
            fingerprints=self.fingerprints,
            has_id=bool(self.spec.id),
            id_hashes=self.id_hashes,
            group_hashes=self.group_hashes,
            file_names=[raw_table.name for raw_table in self.raw_tables],
            file_indices=self.file_indices,
            line_numbers=self.line_numbers,
            encode_metadata=self._encode_metadata,
        )

    def _encode_metadata(self) -> list[IntArray]:
        """Dictionary-encode the other columns that describe a record, such as its ID or date."""
        first_table = self.raw_tables[0]
        used_headers = set(
            map(first_table.find_header, (self.spec.target.column, *self.spec.features))
        )
        names_by_header = {header: name for name, header in first_table.headers_by_name.items()}
        codes = []
        for header in first_table.columns:
            name = names_by_header.get(header, header)
            parts = [raw_table.find_column(name) for raw_table in self.raw_tables]
            if header in used_headers or None in parts or all(map(_is_file_metadata, parts)):
                continue
            chunks = [chunk for part in parts for chunk in cast_to_text(part).chunks]
            codes.append(factorize_texts(pa.chunked_array(chunks, pa.string()))[1])
        return codes


def read_raw_tables(sources: Sequence[SourceSnapshot], spec: Spec) -> list[RawTable]:
    options = ReadOptions.from_spec(spec)
    return [read_snapshot(source, options) for source in sources]


def parse_rows(
    raw_tables: list[RawTable],
    spec: Spec,
    check: ValueValidator = validate_with_numpy,
    fraction_rates: FractionRates = UNKNOWN_SCALES,
    non_boolean_names: Container[str] = (),
) -> ParsedRows:
    """Encode the features, target and identifiers of `raw_tables` as one table."""
    offsets = np.cumsum([0, *(len(raw_table.line_numbers) for raw_table in raw_tables)])
    _check_size(int(offsets[-1]), spec)
    matrices, outcomes, error_frames = [], [], []
    change_counts: Counter[tuple[str, str]] = Counter()
    for raw_table, offset in zip(raw_tables, offsets, strict=False):
        features = encode_columns(
            raw_table, spec.features, spec, check, fraction_rates, non_boolean_names
        )
        target = encode_target(raw_table, spec, check)
        errors = pd.concat([features.validation_errors, target.validation_errors]).sort_values(
            "row", kind="stable"
        )
        error_frames.append(add_locations(errors, raw_table, offset))
        matrices.append(features.values)
        outcomes.append(target.values[:, 0])
        change_counts += features.count_changes()
    values = matrices[0]
    if len(matrices) > 1:  # transposed, to keep the column-major layout
        values = np.concatenate([matrix.T for matrix in matrices], axis=1).T
    id_hashes = group_hashes = _hash_key_columns(raw_tables, spec.id, spec)
    if spec.group and [spec.group] != spec.id:
        group_hashes = _hash_key_columns(raw_tables, [spec.group], spec)
    return ParsedRows(
        spec=spec,
        raw_tables=raw_tables,
        values=values,
        outcome=np.concatenate(outcomes),
        group_hashes=group_hashes,
        id_hashes=id_hashes,
        frequencies=np.concatenate([_parse_frequencies(table, spec) for table in raw_tables]),
        validation_errors=pd.concat(error_frames, ignore_index=True),
        change_counts=change_counts,
    )


def add_timeline(parsed: ParsedRows, check: ValueValidator = validate_with_numpy) -> ParsedRows:
    """Return `parsed` with the spec's `time` column parsed, which scoring does not need."""
    if not parsed.spec.time:
        return parsed
    times_by_file, scale = read_times(parsed.raw_tables, parsed.spec)
    valid_times, error_frames = [], [parsed.validation_errors]
    offset = 0
    for raw_table, times in zip(parsed.raw_tables, times_by_file, strict=True):
        encoded = encode_times(raw_table, times, parsed.spec, check)
        valid_times.append(encoded.values[:, 0])
        error_frames.append(add_locations(encoded.validation_errors, raw_table, offset))
        offset += len(times)
    errors = pd.concat(error_frames).sort_values("row", kind="stable", ignore_index=True)
    timeline = Timeline(np.concatenate(valid_times), scale)
    return replace(parsed, validation_errors=errors, timeline=timeline)


def add_locations(errors: pd.DataFrame, raw_table: RawTable, row_offset: int) -> pd.DataFrame:
    return errors.assign(
        file=raw_table.name,
        line=raw_table.line_numbers[errors["row"]],
        row=errors["row"] + row_offset,
    )


def _check_size(row_count: int, spec: Spec) -> None:
    if (
        row_count * spec.coefficient_count > limits.MAX_VALUE_COUNT
        or row_count > limits.MAX_ROW_COUNT
    ):
        raise DataError(
            f"{row_count:,} rows with {spec.coefficient_count:,} coefficients are over the limit "
            f"of "
            f"{limits.MAX_ROW_COUNT:,} rows and {limits.MAX_VALUE_COUNT:,} values. Ignore some "
            "columns, pool their levels, or use fewer rows."
        )


def _hash_key_columns(raw_tables: list[RawTable], names: list[str], spec: Spec) -> HashArray:
    hashes_by_file = []
    for raw_table in raw_tables:
        columns = [raw_table.find_column(name) for name in names]
        if columns and None not in columns:
            column_hashes = [hash_identifiers(column, spec.missing) for column in columns]
            hashes_by_file.append(combine_identifiers(column_hashes))
        else:
            hashes_by_file.append(np.full(len(raw_table.line_numbers), MISSING_ID))
    return np.concatenate(hashes_by_file)


def _parse_frequencies(raw_table: RawTable, spec: Spec) -> IntArray:
    raw_values = raw_table.find_column(spec.count) if spec.count else None
    if raw_values is None:
        return np.ones(len(raw_table.line_numbers), dtype=np.int32)
    frequencies = encode_columns(
        raw_table, {spec.count: Column(range=(0, 2**31 - 1))}, spec
    ).values[:, 0]
    is_invalid = frequencies != np.round(frequencies)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise DataError(
            f"{raw_table.name}, line {raw_table.line_numbers[index]}, {sanitize_line(spec.count)}: "
            f"{quote_text(cast_to_text(raw_values)[index].as_py())} is not a valid count. It must "
            f"be "
            "an integer, 0 or more."
        )
    return frequencies.astype(np.int32)


def _is_file_metadata(raw_values: pa.ChunkedArray) -> bool:
    """Return True for a constant column, such as an export date, or for a row number."""
    texts = cast_to_text(raw_values)
    if pc.count_distinct(texts).as_py() <= 1:
        return True
    if not pc.all(pc.match_substring_regex(texts, r"^[0-9]{1,15}$")).as_py():
        return False
    numbers = texts.cast(pa.int64()).to_numpy()
    return bool(numbers[0] <= 1 and (np.diff(numbers) == 1).all())
