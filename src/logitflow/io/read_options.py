"""What is known about a file before it is read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from logitflow.errors import DataError
from logitflow.schemas.columns import Column
from logitflow.schemas.spec import Spec
from logitflow.schemas.vocabulary import Vocabulary
from logitflow.text import format_list, normalize_label, quote_text

# Scoring appends these columns, and renames an input column of such a name with the prefix.
_PREDICTION_HEADERS = frozenset(["low", "high", "band", "reasons", "notes", "version"])
RENAMED_INPUT_PREFIX = "input_"


@dataclass(frozen=True)
class ReadOptions:
    """The information that locates a file's header, matches its columns and decodes its text."""

    headers_by_column: Mapping[str, Sequence[str]]  # a column's name, and then its aliases
    levels: Sequence[str] = ()
    headerless_names: Sequence[str] = ()
    encoding: str = ""
    has_header: bool = True  # if False, the columns are numbered
    column_specs: Mapping[str, Column] = field(default_factory=dict)
    http_encoding: str = ""  # a server's charset, for the formats that are text
    sas_catalog: bytes = b""  # the file that holds a SAS file's value labels
    # If True, a row of text with too few or too many fields is in `row_errors`, and not an error.
    allows_ragged_rows: bool = False

    @classmethod
    def from_spec(cls, spec: Spec) -> ReadOptions:
        column_specs = {**spec.columns, spec.target.column: spec.target.column_spec}
        declared_columns = (c for c in column_specs.values() if not c.is_high_cardinality)
        levels = [level for column in declared_columns for level in column.levels]
        return cls(
            spec.headers_by_column, levels, spec.names, spec.encoding, column_specs=column_specs
        )

    @property
    def expected_headers(self) -> list[str]:
        return [header for headers in self.headers_by_column.values() for header in headers]

    def find_column_spec(self, header: str) -> Column | None:
        return self.column_specs.get(self.find_column_name(header) or "")

    def find_column_name(self, header: str) -> str | None:
        """Return the column that `header` matches, or None unless there is exactly one."""
        return self._header_vocabulary.find_unique(header)

    def match_headers(self, file_name: str, headers: Iterable[str]) -> dict[str, str | None]:
        """Return each column's header: its exact name, or else the only header that matches it."""
        candidates_by_column: dict[str, list[str]] = {name: [] for name in self.headers_by_column}
        headers = list(headers)
        is_scored = _PREDICTION_HEADERS.issubset(headers)
        for header in headers:
            name = self.find_column_name(header)
            if is_scored and name is None:
                name = self.find_column_name(header.removeprefix(RENAMED_INPUT_PREFIX))
            elif is_scored and header in _PREDICTION_HEADERS:
                renamed_key = normalize_label(RENAMED_INPUT_PREFIX + header)
                name = None if renamed_key in map(normalize_label, headers) else name
            if name is not None:
                candidates_by_column[name].append(header)
        matches: dict[str, str | None] = {}
        for name, candidates in candidates_by_column.items():
            exact_header = " ".join(name.split())
            if exact_header in candidates:
                matches[name] = exact_header
            elif len(candidates) > 1:
                raise DataError(
                    f"{file_name}: the headers {format_list(map(quote_text, candidates))} could "
                    f"each be {quote_text(name)}. Rename or remove one."
                )
            else:
                matches[name] = candidates[0] if candidates else None
        return matches

    @cached_property
    def _header_vocabulary(self) -> Vocabulary[str]:
        columns = self.headers_by_column.items()
        return Vocabulary((header, name) for name, headers in columns for header in headers)
