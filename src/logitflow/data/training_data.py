"""Loading source files into validated, deduplicated training data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from logitflow.data.design_weights import (
    compute_kish_weight,
    compute_relative_weights,
    normalize_weights,
)
from logitflow.data.encoder import add_new_levels
from logitflow.data.frequencies import ExpandedRows, count_cases, expand_frequencies
from logitflow.data.learned_levels import collect_levels
from logitflow.data.linkage.duplicates import drop_duplicates
from logitflow.data.linkage.fingerprints import (
    UNLABELED,
    RecordFingerprints,
    hash_rows,
    mix_hashes,
    quantize_floats,
)
from logitflow.data.linkage.overlaps import merge_overlapping_files
from logitflow.data.new_levels import drop_rare_levels
from logitflow.data.outliers import mask_outliers
from logitflow.data.parsed_rows import ParsedRows, add_timeline, parse_rows, read_raw_tables
from logitflow.data.row_accounting import ImmaturePeriod, RowAccounting
from logitflow.data.subgroups import Partition, partition_rows
from logitflow.data.timeline import (
    Timeline,
    check_time_leakage,
    clip_outlying_times,
    find_immature_labels,
    list_delay_prone_classes,
)
from logitflow.data.weight_column import add_weights
from logitflow.errors import DataError
from logitflow.io.raw_table import MAX_LISTED_ERROR_COUNT, RawTable, compute_blank_mask
from logitflow.io.sources.snapshot import SourceSnapshot
from logitflow.model.time_effect import TimeConfig
from logitflow.schemas import limits
from logitflow.schemas.columns import Target
from logitflow.schemas.spec import Spec
from logitflow.schemas.validation import validate_with_pandera
from logitflow.stats.arrays import BoolArray, FloatArray, HashArray, IntArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT
from logitflow.stats.weighting import apply_weight, take_weight
from logitflow.text import format_count, format_list, quote_text, sanitize_line


class InvalidValuesError(DataError):
    """`validation_errors` has a row for each value: file, line, column, rule, value and problem."""

    validation_errors: pd.DataFrame


@dataclass(frozen=True)
class ExportRecords:
    """Every distinct valid record of an export with times, the immature ones too."""

    fingerprints: RecordFingerprints
    times: FloatArray


@dataclass(frozen=True)
class TrainingData:
    """The labeled rows that a model is trained on, and their provenance."""

    spec: Spec  # includes the new levels of open columns, and the learned levels
    values: FloatArray  # (row_count, feature_count): a number, a level index, or NaN
    outcome: FloatArray  # 1 for the event, else 0
    groups: IntArray  # zero-based
    frequency_weight: FloatArray | None  # the cases that each row stands for; None if all are 1
    design_weight: FloatArray | None  # each case's `weight`, on Kish's scale; None if all are equal
    row_hashes: HashArray  # equal for equal rows
    duplicate_hashes: HashArray  # of the labeled rows that were dropped as duplicates
    fingerprints: RecordFingerprints  # of the training rows and the unlabeled rows
    fingerprint_row_indices: IntArray  # each fingerprint's index among the parsed rows
    row_accounting: RowAccounting
    timeline: Timeline | None
    partitions: list[Partition]  # one for each of the spec's subgroups
    outliers: list[tuple[int, str]]  # (row index, feature name) of each masked outlier
    export: ExportRecords | None = None  # None without a timeline
    delayed_classes: tuple[int, ...] = ()  # whose latest labels may still be incomplete

    @property
    def feature_columns(self) -> dict[str, FloatArray]:
        """The columns of `values`, by feature name."""
        return dict(zip(self.spec.features, self.values.T, strict=True))

    @property
    def sample_weight(self) -> FloatArray | None:
        """The product of both weights. It sums to Kish's effective sample size."""
        if self.design_weight is None:
            return self.frequency_weight
        return apply_weight(self.design_weight, self.frequency_weight)

    @property
    def likelihood_weight(self) -> FloatArray | None:
        """`sample_weight` with each class scaled to its Kish size. None without a design weight."""
        if self.design_weight is None:
            return None
        weights = self.design_weight.copy()
        for mask in (self.outcome == 0, self.outcome == 1):
            frequencies = take_weight(self.frequency_weight, mask)
            weights[mask] /= compute_kish_weight(weights[mask], frequencies)
        return apply_weight(weights, self.frequency_weight)

    @property
    def support_counts(self) -> FloatArray | None:
        """The unweighted cases of each row, for privacy thresholds. None if `sample_weight` is."""
        if self.design_weight is None:
            return self.frequency_weight
        return apply_weight(np.ones(len(self.outcome)), self.frequency_weight)

    @property
    def event_rate(self) -> float:
        """The weighted event rate. That of `row_accounting` is of the sample."""
        if self.design_weight is None:
            return self.row_accounting.event_rate
        return float(np.average(self.outcome, weights=self.sample_weight))

    @property
    def effective_case_count(self) -> int:
        """Kish's effective sample size."""
        return count_cases(np.ones(len(self.outcome)), self.sample_weight)

    def get_normalized_weights(
        self, rows: IntArray | BoolArray | slice = slice(None)
    ) -> FloatArray | None:
        """Return some rows' `sample_weight` with a mean of 1, or None without a `design_weight`."""
        if self.design_weight is None:
            return None
        return normalize_weights(take_weight(self.sample_weight, rows))

    def get_weights(self, rows: IntArray | BoolArray) -> FloatArray | None:
        """Return the `sample_weight` of some rows."""
        return take_weight(self.sample_weight, rows)

    @property
    def mean_weight(self) -> float:
        """The mean number of cases that a row stands for."""
        return 1.0 if self.frequency_weight is None else float(self.frequency_weight.mean())

    @property
    def fit_groups(self) -> IntArray | None:
        """The `groups`, or None if a weight stands for independent cases and not for a cluster."""
        has_clusters = self.spec.group or self.groups.max() + 1 < len(self.groups)
        return self.groups if has_clusters or self.frequency_weight is None else None

    @property
    def time_config(self) -> TimeConfig | None:
        if self.timeline is None:
            return None
        return TimeConfig(
            self.timeline.year_length, self.delayed_classes, self.timeline.max_label_delay
        )

    @property
    def row_indices(self) -> IntArray:
        """Each training row's index among the parsed rows."""
        return self.fingerprint_row_indices[self.fingerprints.outcome != UNLABELED]


@dataclass(frozen=True)
class _RowSelection:
    """The parsed rows that are kept and excluded. All indices refer to the parsed rows."""

    record_indices: IntArray  # kept, with or without a label; repeated by frequency
    training_rows: ExpandedRows  # the labeled `record_indices`
    unique_indices: IntArray  # the valid rows without duplicates, the immature ones too
    duplicate_indices: IntArray
    validation_errors: pd.DataFrame  # of the rows excluded as invalid
    unlabeled_count: int
    immature: ImmaturePeriod | None
    is_id_reused: bool
    timeline: Timeline | None  # of all parsed rows; NaN for invalid and duplicate rows


def load_training_data(
    sources: Sequence[SourceSnapshot], declared_spec: Spec, mature_until: float = np.inf
) -> TrainingData:
    """Read, validate and deduplicate `sources`. One error lists all invalid values.

    A row whose time is after `mature_until` is left out as immature.
    """
    parsed = _parse_sources(sources, declared_spec)
    selection = _select_rows(parsed, mature_until)
    parsed = drop_rare_levels(parsed, selection.training_rows, declared_spec)
    training_data = _build_training_data(parsed, selection, declared_spec)
    del parsed
    pa.default_memory_pool().release_unused()  # the raw text is as large as the matrix
    return training_data


def check_class_counts(outcome: FloatArray, groups: IntArray, target: Target) -> None:
    """Raise DataError unless each class occurs in at least MIN_GROUP_COUNT groups."""
    column = quote_text(target.column)
    if not len(outcome):
        raise DataError(f"No row has an outcome in {column}: nothing to train on.")
    for label, names in ((1, target.event), (0, target.non_event)):
        class_name = format_list(map(quote_text, names), "or")
        class_groups = groups[outcome == label]
        if not len(class_groups):
            raise DataError(
                f"There is only one class: no case has {class_name} in {column}. "
                "A model needs cases of both outcomes."
            )
        group_count = len(pd.unique(class_groups))
        if group_count < limits.MIN_GROUP_COUNT:
            unit = "case" if group_count == len(class_groups) else "group"
            raise DataError(
                f"Too few cases have {class_name} in {column}: {format_count(group_count, unit)}, "
                f"and at least {limits.MIN_GROUP_COUNT} are needed so that every split has one. "
                "Add cases."
            )


def _parse_sources(sources: Sequence[SourceSnapshot], declared_spec: Spec) -> ParsedRows:
    raw_tables = read_raw_tables(sources, declared_spec)
    for raw_table in raw_tables:
        raw_table.require_columns(declared_spec.required_columns)
    spec = collect_levels(add_new_levels(declared_spec, raw_tables), raw_tables)
    parsed = parse_rows(raw_tables, spec, validate_with_pandera)
    return add_weights(add_timeline(parsed, validate_with_pandera), validate_with_pandera)


def _select_rows(parsed: ParsedRows, mature_until: float) -> _RowSelection:
    """Exclude invalid rows, then duplicates, then rows whose labels are immature."""
    valid_indices, validation_errors = _select_valid_rows(parsed)
    records = parsed.to_record_table()
    unique_indices = drop_duplicates(records, valid_indices)
    unique_indices, is_id_reused = merge_overlapping_files(records, unique_indices)
    timeline = _build_timeline(parsed, unique_indices)
    mature_indices, immature = _select_mature_rows(parsed, unique_indices, timeline, mature_until)
    expanded = expand_frequencies(parsed, mature_indices)
    is_unlabeled = np.isnan(parsed.outcome)
    return _RowSelection(
        record_indices=expanded.row_indices,
        training_rows=expanded.select(~is_unlabeled[expanded.row_indices]),
        unique_indices=unique_indices,
        duplicate_indices=np.setdiff1d(valid_indices, unique_indices, assume_unique=True),
        validation_errors=validation_errors,
        unlabeled_count=int(is_unlabeled[mature_indices].sum()),
        immature=immature,
        is_id_reused=is_id_reused,
        timeline=timeline,
    )


def _select_valid_rows(parsed: ParsedRows) -> tuple[IntArray, pd.DataFrame]:
    """Return the valid rows and the others' errors, or raise if `max_bad_rows` is exceeded."""
    spec, errors = parsed.spec, parsed.validation_errors
    has_label = ~np.isnan(parsed.outcome)
    has_label[errors["row"][errors["column"] == spec.target.column]] = True
    # An unlabeled row is not trained on, so its invalid values are ignored.
    errors = errors[has_label[errors["row"]]]
    is_invalid = np.zeros_like(has_label)
    is_invalid[errors["row"]] = True
    if is_invalid.sum() > spec.max_bad_rows * has_label.sum():
        raise _build_validation_error(errors, spec, is_invalid.sum() / has_label.sum())
    return np.flatnonzero(~is_invalid), errors


def _build_timeline(parsed: ParsedRows, row_indices: IntArray) -> Timeline | None:
    """Return the times of all parsed rows, with NaN outside `row_indices`."""
    times = np.full(len(parsed.outcome), np.nan)
    if parsed.timeline:
        times[row_indices] = clip_outlying_times(parsed.timeline.times[row_indices])
        return Timeline(times, parsed.timeline.scale)
    if parsed.spec.rows_in_time_order:
        times[row_indices] = np.arange(1, len(row_indices) + 1)
        return Timeline(times, "row")
    return None


def _select_mature_rows(
    parsed: ParsedRows, row_indices: IntArray, timeline: Timeline | None, mature_until: float
) -> tuple[IntArray, ImmaturePeriod | None]:
    """Exclude immature rows as if not yet exported, so that the gate later sees them as new."""
    if not timeline:
        return row_indices, None
    spec = parsed.spec
    timeline = timeline.take(row_indices)
    is_unlabeled = np.isnan(parsed.outcome[row_indices])
    is_immature = find_immature_labels(timeline, is_unlabeled, spec) | (
        timeline.times > mature_until
    )
    if not is_immature.any():
        return row_indices, None
    return row_indices[~is_immature], ImmaturePeriod(
        row_count=int(is_immature.sum()),
        unlabeled_count=int(is_unlabeled[is_immature].sum()),
        start_time=timeline.format_time(timeline.times[is_immature].min()),
        is_inferred=bool(spec.time and not spec.outcome_after),
    )


def _build_training_data(
    parsed: ParsedRows, selection: _RowSelection, declared_spec: Spec
) -> TrainingData:
    """Gather and check the selected rows. This overwrites `parsed.values`."""
    spec, rows = parsed.spec, selection.training_rows
    row_indices, groups = rows.row_indices, rows.groups
    outcome = parsed.outcome[row_indices]
    try:
        check_class_counts(outcome, groups, spec.target)
    except DataError:
        if selection.immature:
            raise DataError(f"Too few cases are mature. {selection.immature.describe()}") from None
        raise

    partitions = partition_rows(parsed, rows)
    fingerprints = parsed.fingerprints.take(selection.record_indices)
    hashes = hash_rows(
        parsed.build_hashable_values(), parsed.outcome, parsed.group_hashes, list(spec.features)
    )
    if rows.frequency_weight is not None:
        hashes = mix_hashes(hashes, parsed.frequencies.astype(np.uint64))
    design_weight = None
    if parsed.weights is not None:
        design_weight = compute_relative_weights(parsed.weights[row_indices])
    if design_weight is not None:
        hashes[row_indices] = mix_hashes(hashes[row_indices], quantize_floats(design_weight))
        design_weight /= compute_kish_weight(design_weight, rows.frequency_weight)
    event_rate = float(np.average(outcome, weights=design_weight))
    timeline = export = None
    if selection.timeline:
        export = ExportRecords(
            parsed.fingerprints.take(selection.unique_indices),
            selection.timeline.times[selection.unique_indices],
        )
        timeline = selection.timeline.take(row_indices)
        check_time_leakage(timeline.times, outcome, spec)
        hashes = mix_hashes(hashes, quantize_floats(selection.timeline.times))

    values = _take_rows_in_place(parsed.values, row_indices)
    outliers = mask_outliers(values, spec)
    if not any(np.fmin.reduce(column) < np.fmax.reduce(column) for column in values.T):
        raise DataError("There is no usable feature: every column is empty or constant.")
    new_levels = list(_count_new_levels(declared_spec, spec, values, rows.frequency_weight))
    duplicates = selection.duplicate_indices
    return TrainingData(
        spec=spec,
        values=values,
        outcome=outcome,
        groups=groups,
        frequency_weight=rows.frequency_weight,
        design_weight=design_weight,
        row_hashes=hashes[row_indices],
        duplicate_hashes=hashes[duplicates[~np.isnan(parsed.outcome[duplicates])]],
        fingerprints=fingerprints,
        fingerprint_row_indices=selection.record_indices,
        row_accounting=_build_row_accounting(parsed, selection, outliers, new_levels),
        timeline=timeline,
        partitions=partitions,
        outliers=outliers,
        export=export,
        delayed_classes=list_delay_prone_classes(event_rate, spec) if timeline else (),
    )


def _build_row_accounting(
    parsed: ParsedRows,
    selection: _RowSelection,
    outliers: list[tuple[int, str]],
    new_levels: list[tuple[str, str, int]],
) -> RowAccounting:
    """Count the rows that each step left out, and collect its warnings."""
    raw_tables, timeline = parsed.raw_tables, selection.timeline
    rows, errors = selection.training_rows, selection.validation_errors
    row_indices, weights = rows.row_indices, rows.frequency_weight
    row_count = count_cases(np.ones(len(row_indices)), weights)
    group_count = int(rows.groups.max()) + 1
    if group_count == len(row_indices) and not parsed.spec.group:
        group_count = row_count
    clipped_times = None
    if timeline and parsed.timeline:
        clipped_count = int((parsed.timeline.times > timeline.times).sum())
        if clipped_count:
            clipped_times = clipped_count, timeline.format_time(np.nanmax(timeline.times))
    # A row with a frequency above 1 is reported once.
    source_outliers = dict.fromkeys((row_indices[index], name) for index, name in outliers)
    return RowAccounting(
        input_row_count=len(parsed.outcome),
        unlabeled_count=selection.unlabeled_count,
        invalid_row_count=errors["row"].nunique(),
        row_count=row_count,
        event_count=count_cases(parsed.outcome[row_indices], weights),
        group_count=group_count,
        duplicate_count=len(selection.duplicate_indices),
        changes=[(*change, count) for change, count in sorted(parsed.change_counts.items())],
        validation_errors=list(
            errors[["file", "line", "column", "rule"]].itertuples(index=False, name=None)
        ),
        undeclared_columns=list(
            dict.fromkeys(
                name
                for table in raw_tables
                for name in _list_undeclared_columns(table, parsed.spec)
            )
        ),
        outliers=[
            (raw_tables[parsed.file_indices[index]].name, int(parsed.line_numbers[index]), name)
            for index, name in source_outliers
        ],
        new_levels=new_levels,
        is_id_reused=selection.is_id_reused,
        reader_warnings=[warning for table in raw_tables for warning in table.warnings],
        immature=selection.immature,
        undated_count=count_cases(np.isnan(timeline.times[row_indices]), weights)
        if timeline
        else 0,
        clipped_times=clipped_times,
    )


def _list_undeclared_columns(table: RawTable, spec: Spec) -> Iterator[str]:
    """Yield the unmatched headers, or the position of one that may be a case's value.

    That is any header if the header row is data, and that of a column with almost no values.
    """
    unmatched_headers = set(table.list_unmatched_headers())
    is_data_row = unmatched_headers and table.is_header_among_values(spec.target.column)
    for number, (header, values) in enumerate(table.columns.items(), 1):
        if header in unmatched_headers:
            value_count = len(values) - np.count_nonzero(compute_blank_mask(values).to_numpy())
            is_named = value_count >= MIN_SUPPORT_ROW_COUNT and not is_data_row
            yield header if is_named else f"column {number}"


def _take_rows_in_place(values: FloatArray, row_indices: IntArray) -> FloatArray:
    """Return `values[row_indices]`, reusing the memory of `values` if the result fits."""
    if len(row_indices) > len(values):
        return values.T[:, row_indices].T
    if not np.array_equal(row_indices, np.arange(len(values))):
        for column in values.T:
            column[: len(row_indices)] = column[row_indices]
    return values[: len(row_indices)]


def _count_new_levels(
    declared_spec: Spec, spec: Spec, values: FloatArray, frequency_weight: FloatArray | None
) -> Iterator[tuple[str, str, int]]:
    for (name, column), level_indices in zip(spec.features.items(), values.T, strict=True):
        if column.is_high_cardinality:
            continue
        for index, level in enumerate(column.levels):
            if level not in declared_spec.columns[name].levels:
                yield name, level, count_cases(level_indices == index, frequency_weight)


def _build_validation_error(
    errors: pd.DataFrame, spec: Spec, fraction: float
) -> InvalidValuesError:
    lines = []
    for file_name, file_errors in errors.groupby("file", sort=False):
        lines.append(f"{file_name}: {format_count(len(file_errors), 'cell')} cannot be used")
        shown_errors = file_errors.head(max(MAX_LISTED_ERROR_COUNT - len(lines), 3))
        for line, column, problem in shown_errors[["line", "column", "problem"]].to_numpy():
            lines.append(f"  line {line}, {sanitize_line(column)}: {problem}")
        omitted_count = len(file_errors) - len(shown_errors)
        if omitted_count:
            lines.append(f"  and {omitted_count:,} more: `validate --json` lists all")
    if spec.max_bad_rows:
        lines.append(
            f"That is {fraction:.1%} of the rows; the spec allows {spec.max_bad_rows:.1%}."
        )
    lines.append(
        "Nothing was changed. Correct them, widen the spec's range or levels, or set max_bad_rows."
    )
    error = InvalidValuesError("\n".join(lines))
    error.validation_errors = errors.drop(columns="row")
    return error
