"""The spec: the description of a table, which determines its parsing, validation and encoding."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from logitflow.schemas import limits
from logitflow.schemas.columns import Column, Shape, SpecSection, StringList, Target
from logitflow.text import format_suggestion, normalize_label, quote_text

Optimizer = Literal["newton", "batch", "sga", "improved-sga"]
_DELAY_PATTERN = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(?:(hour|day|week|month|year)s?)?")
UnitInterval = Annotated[float, Field(ge=0, le=1)]
_DAYS_PER_UNIT = {"hour": 1 / 24, "day": 1, "week": 7, "month": 30.4375, "year": 365.25}
_DEFAULT_RETENTION_DAYS = 400


class Query(SpecSection):
    """A database source. `url` is a SQLAlchemy URL."""

    url: str = Field(repr=False)
    query: str = Field(min_length=1, repr=False)
    timeout: float = Field(default=1800, gt=0, le=86_400)  # seconds


def _coerce_to_sources(value: Any) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    return [Query.model_validate(s) if isinstance(s, dict | Query) else str(s) for s in items]


Sources = Annotated[list[str | Query], BeforeValidator(_coerce_to_sources)]


class Training(SpecSection):
    """The settings that the command line can override."""

    optimizer: Optimizer = "newton"
    seed: int = Field(default=0, ge=0)
    step_size: float | None = Field(default=None, gt=0)
    epochs: int | None = Field(default=None, ge=1, le=100_000)
    comparison_rows: int = Field(default=5_000, ge=100)


class Gate(SpecSection):
    """The thresholds that a new version must meet to be promoted."""

    min_new_cases: int = Field(default=30, ge=10)
    tolerance: float = Field(default=0.02, ge=0)  # extra log loss, as a fraction of the base rate's
    min_size: UnitInterval = 0.8  # as a fraction of the earlier export's row count
    rolling_window: bool = False
    leak_auc: UnitInterval = 0.95
    approval: bool = False  # a version that passes waits for `promote`


class DatabaseTable(SpecSection):
    """A destination in a database. `url` is a SQLAlchemy URL, and `table` may name a schema."""

    url: str = Field(repr=False)
    table: str = Field(min_length=1)


def _coerce_to_destination(value: Any) -> Any:
    return DatabaseTable.model_validate(value) if isinstance(value, dict) else value


def _parse_days(duration: str) -> float | None:
    """Return the length of a duration such as "30 days", or None if it has no unit."""
    match = _DELAY_PATTERN.fullmatch(normalize_label(duration))
    return float(match[1]) * _DAYS_PER_UNIT[match[2]] if match and match[2] else None


class Scoring(SpecSection):
    """The settings of the `score` flow, and of the prediction log."""

    sources: Sources = []
    destination: Annotated[str | DatabaseTable, BeforeValidator(_coerce_to_destination)] = ""
    max_bad_rows: UnitInterval = 0.05
    retention: Annotated[str, BeforeValidator(str)] = ""
    log_requests: bool = False

    @field_validator("retention")
    @classmethod
    def _check_retention(cls, retention: str) -> str:
        if retention and not _parse_days(retention):
            raise ValueError(
                'write it like "400 days", in hours, days, weeks, months or years; '
                f"got {quote_text(retention)}"
            )
        return retention


class Spec(SpecSection):
    """A validated spec. docs/spec.md describes each field."""

    name: str = Field(max_length=60)
    description: str = ""
    sources: Sources = []
    checksums: dict[str, str] = {}
    recent: Sources = []
    encoding: str = ""
    decimal: Literal["", ".", ","] = ""
    names: list[str] = []
    missing: StringList = []
    target: Target
    id: StringList = []
    group: str = ""
    count: str = ""
    weight: str = ""
    time: str = ""
    day_first: bool | None = None
    rows_in_time_order: bool = False
    outcome_after: Annotated[str, BeforeValidator(str)] = ""
    subgroups: StringList = []
    columns: dict[str, Column]
    max_bad_rows: UnitInterval = 0
    penalty: Literal["auto"] | float = "auto"
    shape: Shape = "auto"
    pairs: Literal["auto"] | list[tuple[str, str]] = "auto"
    max_features: int | None = Field(default=None, ge=1)
    boosting: bool = False
    bands: tuple[UnitInterval, UnitInterval] = (0.3, 0.7)
    cost_ratio: float | None = Field(default=None, gt=0)
    caveats: StringList = []
    training: Training = Field(default_factory=Training)
    gate: Gate = Field(default_factory=Gate)
    # No version stores it: it can hold secrets, and an edit to it must not cause a retraining.
    scoring: Scoring = Field(default_factory=Scoring, exclude=True)

    @property
    def features(self) -> dict[str, Column]:
        """The feature columns, without `time`: that has a separate term, and a row may lack it."""
        columns = {name: column for name, column in self.columns.items() if not column.ignore}
        if not self.time:
            return columns
        time_key = normalize_label(self.time)
        return {name: c for name, c in columns.items() if normalize_label(name) != time_key}

    @property
    def label_delay(self) -> tuple[float, str]:
        """`outcome_after` as an amount and a unit, which is "" if it has none."""
        match = _DELAY_PATTERN.fullmatch(normalize_label(self.outcome_after))
        return (float(match[1]), match[2] or "") if match else (0.0, "")

    @property
    def retention_days(self) -> float:
        """How long the prediction log keeps an entry. The default outlasts `outcome_after`."""
        default_days = max(_DEFAULT_RETENTION_DAYS, 2 * (_parse_days(self.outcome_after) or 0))
        return _parse_days(self.scoring.retention) or default_days

    @property
    def is_additive(self) -> bool:
        """True if the additive model is served, and False if the linear model is."""
        return self.training.optimizer == "newton" and self.penalty == "auto"

    @property
    def coefficient_count(self) -> int:
        return sum(column.coefficient_count for column in self.features.values())

    @property
    def required_columns(self) -> list[str]:
        """The columns that a training table must have."""
        names = [self.target.column, self.group, self.count, *self.features, *self.id]
        names += [self.weight, self.time, *self.subgroups]
        return list(dict.fromkeys(filter(None, names)))

    def replace_columns(self, columns: Mapping[str, Column]) -> Self:
        return self.model_copy(update={"columns": self.columns | dict(columns)})

    def has_column(self, name: str) -> bool:
        """Return True if `name` matches a column of the spec, or an alias."""
        return normalize_label(name) in map(
            normalize_label, chain(*self.headers_by_column.values())
        )

    @property
    def headers_by_column(self) -> dict[str, list[str]]:
        """The accepted headers of each column in the spec: its name, and then its aliases."""
        aliases = {name: column.aliases for name, column in self.columns.items()}
        aliases[self.target.column] = self.target.aliases
        described_names = set(map(normalize_label, aliases))
        roles = [
            name for name in self.required_columns if normalize_label(name) not in described_names
        ]
        return {name: [name, *aliases.get(name, ())] for name in (*aliases, *roles)}

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not is_dataset_name(name):
            raise ValueError(
                f"{quote_text(name)} cannot name a directory; use letters, digits, - and _"
            )
        return name

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f'{quote_text(encoding)} is not a known encoding; use a name such as "cp1252"'
            ) from None
        return encoding

    @field_validator("outcome_after")
    @classmethod
    def _check_outcome_after(cls, delay: str) -> str:
        if delay and not _DELAY_PATTERN.fullmatch(normalize_label(delay)):
            raise ValueError(
                f'write it like "30 days", in hours, days, weeks, months or years; '
                f"got {quote_text(delay)}"
            )
        return delay

    @field_validator("penalty", mode="before")
    @classmethod
    def _check_penalty(cls, penalty: Any) -> Any:
        if penalty != "auto" and not (isinstance(penalty, int | float) and 0 <= penalty < 1e100):
            raise ValueError(f'must be "auto" or a number of 0 or more; got {penalty!r}')
        return penalty

    @field_validator("pairs", mode="before")
    @classmethod
    def _check_pairs(cls, pairs: Any) -> Any:
        if pairs == "auto":
            return pairs
        are_pairs = isinstance(pairs, list) and all(
            isinstance(pair, list | tuple) and len(set(map(str, pair))) == len(pair) == 2
            for pair in pairs
        )
        if not are_pairs or len(pairs) > limits.MAX_PAIR_COUNT:
            raise ValueError(
                f'must be "auto", or up to {limits.MAX_PAIR_COUNT} pairs such as [["age", "sex"]]'
            )
        if len({frozenset(map(str, pair)) for pair in pairs}) < len(pairs):
            raise ValueError("a pair is listed twice")
        return pairs

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        features = self.features
        paired_names = () if self.pairs == "auto" else chain(*self.pairs)
        for name in paired_names:
            if name not in features:
                suggestion = format_suggestion(name, features)
                raise ValueError(f"pairs: {quote_text(name)} is not a feature{suggestion}")
        for first, second in () if self.pairs == "auto" else self.pairs:
            pair = features[first], features[second]
            if any(c.is_high_cardinality for c in pair) and any(c.monotonic for c in pair):
                raise ValueError(
                    f"pairs: {quote_text(first)} and {quote_text(second)} cannot be a pair, since "
                    "one is `monotonic` and the other is a category without `levels`; remove the "
                    "pair or the constraint"
                )
        if not features:
            raise ValueError("there is no usable feature: every column is ignored")
        for name, column in features.items():
            try:
                column.check_special_values(self.missing)
            except ValueError as error:
                raise ValueError(f"columns.{name}: {error}") from None
        return self

    @model_validator(mode="after")
    def _check_column_roles(self) -> Self:
        role_names = list(filter(None, [self.target.column, self.group, self.count, self.weight]))
        reserved_keys: set[str] = set()
        for name in (*role_names, *self.features):
            if normalize_label(name) in reserved_keys:
                raise ValueError(
                    f"{quote_text(name)} is used twice, as target, group, count, weight or feature"
                )
            if name in role_names:
                reserved_keys.add(normalize_label(name))
        names_by_header: dict[str, str] = {}
        for name, headers in self.headers_by_column.items():
            for header in headers:
                if names_by_header.setdefault(header, name) != name:
                    raise ValueError(f"the header {quote_text(header)} stands for two columns")
        names_by_role = {"id": self.id, "time": [self.time], "subgroups": self.subgroups}
        for role, names in names_by_role.items():
            if normalize_label(self.target.column) in map(normalize_label, names):
                raise ValueError(f"the outcome cannot be part of the `{role}`")
        if self.weight and normalize_label(self.weight) in map(
            normalize_label, [*self.id, self.time]
        ):
            raise ValueError(f"the weight {quote_text(self.weight)} cannot be the `id` or `time`")
        return self

    @model_validator(mode="after")
    def _check_scoring(self) -> Self:
        scoring = self.scoring
        if bool(scoring.sources) != bool(scoring.destination):
            raise ValueError("[scoring] needs both `sources` and a `destination`")
        if (scoring.sources or scoring.log_requests) and not self.id:
            raise ValueError("[scoring] needs the spec's `id`, which identifies each prediction")
        if self.retention_days <= (_parse_days(self.outcome_after) or 0):
            raise ValueError(
                f"scoring.retention = {quote_text(scoring.retention)} must be longer than "
                f"outcome_after = {quote_text(self.outcome_after)}, or no prediction would be "
                "kept until its outcome is known"
            )
        return self

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if self.time and self.rows_in_time_order:
            raise ValueError("rows_in_time_order is for a table without a `time`; keep one of them")
        if self.outcome_after and not self.time:
            raise ValueError("outcome_after needs a `time` to count from")
        if self.id and self.count:
            raise ValueError("an `id` names one case, so it cannot go with a `count`")
        is_constrained = any(column.monotonic for column in self.features.values())
        if (is_constrained or self.max_features or self.boosting) and not self.is_additive:
            raise ValueError(
                '`monotonic`, `max_features` and `boosting` need optimizer = "newton" and '
                f'penalty = "auto"; got {self.training.optimizer} and {self.penalty}'
            )
        if self.bands[0] > self.bands[1]:
            raise ValueError(f"bands must be [lower, upper]; got {list(self.bands)}")
        if self.coefficient_count > limits.MAX_COEFFICIENT_COUNT:
            raise ValueError(
                f"these columns need {self.coefficient_count:,} coefficients, over the limit of "
                f"{limits.MAX_COEFFICIENT_COUNT:,}; ignore some columns or pool their levels"
            )
        return self


def is_dataset_name(text: str) -> bool:
    return text[:1].isalnum() and all(c.isalnum() or c in "-_. " for c in text)
