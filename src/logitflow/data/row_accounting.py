"""Counts of the rows that were read, excluded and trained on."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from logitflow.text import format_count, format_list, quote_text

_MAX_LISTED_OUTLIER_COLUMNS = 20


@dataclass(frozen=True)
class ImmaturePeriod:
    """The most recent rows, in which one class may be labeled sooner than the other."""

    row_count: int
    unlabeled_count: int  # how many of them are unlabeled
    start_time: str
    is_inferred: bool  # from missing or late labels, and not from the spec's `outcome_after`

    def describe(self) -> str:
        unlabeled = f", {self.unlabeled_count:,} of them unlabeled" if self.unlabeled_count else ""
        advice = (
            " The label delay is inferred; to override it, set outcome_after."
            if self.is_inferred
            else ""
        )
        return (
            f"Left out as immature: {format_count(self.row_count, 'row')} from "
            f"{self.start_time} on{unlabeled}.{advice}"
        )


@dataclass(frozen=True)
class RowAccounting:
    """What happened to each input row. It is stored, so it holds no invalid or outlying value."""

    input_row_count: int
    unlabeled_count: int
    invalid_row_count: int
    row_count: int
    event_count: int
    group_count: int
    duplicate_count: int  # duplicates, and rows superseded by a newer file
    changes: list[tuple[str, str, int]]  # (column, change, value count)
    validation_errors: list[tuple[str, int, str, str]]  # (file, line, column, rule)
    undeclared_columns: list[str]  # columns that are not in the spec
    outliers: list[tuple[str, int, str]] = field(default_factory=list)  # (file, line, column)
    new_levels: list[tuple[str, str, int]] = field(default_factory=list)  # (column, level, count)
    is_id_reused: bool = False  # files give one ID to different records
    reader_warnings: list[str] = field(default_factory=list)  # the readers' warnings
    immature: ImmaturePeriod | None = None
    undated_count: int = 0  # training rows whose time is missing or an early outlier
    clipped_times: tuple[int, str] | None = None  # (row count, the time that they were clipped to)

    @property
    def event_rate(self) -> float:
        return self.event_count / self.row_count

    @property
    def is_imbalanced(self) -> bool:
        return is_imbalanced(self.event_rate)

    def format_warnings(self) -> Iterator[str]:
        """Yield a warning for each automatic change to the data."""
        yield from self.reader_warnings
        if self.duplicate_count:
            duplicates = format_count(self.duplicate_count, "row")
            yield f"Left out as duplicates, so that each case counts once: {duplicates}."
        if self.immature:
            yield self.immature.describe()
        if self.undated_count:
            yield (
                "With no time, or one far before all the others, and so fitted but not tested "
                f"forward: {format_count(self.undated_count, 'case')}."
            )
        if self.clipped_times:
            clipped_count, latest_time = self.clipped_times
            yield (
                f"The dates thin out after {latest_time}, so the later ones count as of then: "
                f"{format_count(clipped_count, 'row')}."
            )
        if self.is_id_reused:
            yield "The files give the same ID to different cases, so those are kept apart."
        for column, level, count in self.new_levels:
            yield f"A new level of {column}: {quote_text(level)}, in {format_count(count, 'case')}."
        if self.outliers:
            yield self._describe_outliers()

    def _describe_outliers(self) -> str:
        lines_by_column: dict[str, list[str]] = {}
        for file_name, line_number, column in self.outliers:
            lines_by_column.setdefault(f"{column} in {file_name}", []).append(str(line_number))
        locations = [
            f"{column}, {'lines' if len(lines) > 1 else 'line'} {format_list(lines)}"
            for column, lines in lines_by_column.items()
        ]
        return (
            "Far beyond all other values, so counted as missing: "
            f"{'; '.join(locations[:_MAX_LISTED_OUTLIER_COLUMNS])}. "
            "If such a value is real, give its column a range."
        )


def is_imbalanced(event_rate: float) -> bool:
    """Return True if one class is so rare that most probabilities are on one side of 0.5."""
    return not 0.2 < event_rate < 0.8
