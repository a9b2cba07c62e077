"""The sections of a spec that describe one column: a feature, or the target."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_serializer,
    model_validator,
)

from logitflow.model.features import MAX_INDICATOR_COUNT
from logitflow.schemas import limits
from logitflow.schemas.learned_levels import LearnedLevels
from logitflow.schemas.missing_tokens import parse_missing_codes
from logitflow.schemas.vocabulary import Vocabulary
from logitflow.text import (
    format_list,
    format_number,
    format_suggestion,
    normalize_label,
    quote_text,
)

Shape = Literal["auto", "linear"]

MISSING_LEVEL_INDEX = -1

_BOOLEAN_LABELS = {"yes", "no", "y", "n", "true", "false", "t", "f"}


def _coerce_to_strings(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value])]


def _coerce_to_levels(value: Any) -> Any:
    return value if isinstance(value, dict) else {name: [] for name in _coerce_to_strings(value)}


StringList = Annotated[list[str], BeforeValidator(_coerce_to_strings)]
# Each level's name, with its alternative codes. A plain list gives names without codes.
Levels = Annotated[dict[str, StringList], BeforeValidator(_coerce_to_levels)]


def _check_unique_spellings(
    levels: Iterable[tuple[str, list[str]]], normalize: Callable[[str], str]
) -> None:
    level_indices: dict[str, int] = {}
    for index, (name, codes) in enumerate(levels):
        for spelling in (name, *codes):
            if level_indices.setdefault(normalize(spelling), index) != index:
                raise ValueError(f"{quote_text(spelling)} stands for two values; list it once")


_build_cached_vocabulary = lru_cache(4096)(Vocabulary[int])


class SpecSection(BaseModel):
    """An immutable table of a spec, which rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_unknown_keys(cls, raw_section: Any) -> Any:
        if not isinstance(raw_section, dict):
            return raw_section
        for name in raw_section:
            if name not in cls.model_fields:
                advice = format_suggestion(name, cls.model_fields)
                choices = f"; the keys are {format_list(cls.model_fields, max_count=30)}"
                raise ValueError(f"unknown key {quote_text(name)}{advice or choices}")
        return raw_section


class Conversion(SpecSection):
    """Converts the values above or below a threshold from `unit`: value * factor + offset."""

    unit: str
    above: float | None = None
    below: float | None = None
    factor: float = 1
    offset: float = 0

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("a conversion needs `above` or `below`, to select the values")
        return self


class Column(SpecSection):
    """An entry of [columns]: how a feature is parsed, validated and encoded."""

    kind: Literal["number", "ordered", "category"] = "number"
    shape: Shape | None = None  # overrides the spec's `shape`
    monotonic: Literal["increasing", "decreasing"] | None = None  # of the event's probability
    special: list[float] = []  # codes, each with an effect of its own
    label: str = ""  # the name that reasons and plots show
    reason: str = ""  # the sentence that a reason gives when it points to the adverse class
    unit: str = ""
    range: tuple[float, float] | None = None
    convert: list[Conversion] = []
    censored: bool = False  # "<0.5" and ">200" are read as their limits, 0.5 and 200
    levels: Levels = {}  # a category without any learns them from the training rows
    # A value that is neither a level nor a misspelling of one is a new level. Among numbers, a
    # stray text is missing.
    open: bool = False
    pool: str = ""  # the level that takes every value not listed
    missing: StringList = []
    aliases: StringList = []  # alternative headers
    allow_leak: bool = False  # it is known at prediction time, however strong
    ignore: str = ""  # the reason that the column is not a feature

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.ignore:
            return self
        if self.kind == "number" and (self.levels or self.pool):
            raise ValueError('a number has no levels; set kind = "category" or "ordered"')
        if self.kind != "number" and (self.range or self.convert or self.censored or self.special):
            raise ValueError("only a number can have `range`, `convert`, `censored` or `special`")
        if self.monotonic and self.kind == "category":
            raise ValueError("only a number or an ordered column can be `monotonic`")
        if self.open and self.kind == "ordered":
            raise ValueError("only a category or a number can be `open`")
        if self.kind == "ordered" and not self.levels:
            raise ValueError(f'kind = "{self.kind}" needs `levels`; list its levels')
        if len(self.levels) > limits.MAX_LEVEL_COUNT:
            raise ValueError(
                f"{len(self.levels):,} levels are over the limit of {limits.MAX_LEVEL_COUNT}; "
                f"a category without `levels` learns up to {limits.MAX_LEARNED_LEVEL_COUNT:,}"
            )
        if self.pool and self.pool not in self.levels:
            raise ValueError(f"the pool {quote_text(self.pool)} must be one of the levels")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError(f"range must be [lowest, highest]; got {list(self.range)}")
        _check_unique_spellings(self.levels.items(), str.strip)
        self.check_special_values(self.missing)
        return self

    @field_serializer("levels")
    def _dump_declared_levels(self, levels: dict[str, list[str]]) -> dict[str, list[str]]:
        return {} if self.is_high_cardinality else levels

    @property
    def is_high_cardinality(self) -> bool:
        """Whether the levels are learned in training, and fitted as random effects."""
        return self.kind == "category" and not self.levels

    @property
    def coefficient_count(self) -> int:
        """In a linear model, at most."""
        if self.is_high_cardinality:
            return MAX_INDICATOR_COUNT
        return len(self.levels) if self.kind == "category" else 1

    def check_special_values(self, missing_tokens: list[str]) -> None:
        """Raise if a special value is listed twice, or is also one of `missing_tokens`."""
        for index, value in enumerate(self.special):
            code = format_number(value, 15)
            if value in self.special[:index]:
                raise ValueError(f"`special` lists {code} twice; list it once")
            if value in parse_missing_codes(missing_tokens).values():
                raise ValueError(
                    f"{code} is in both `special` and `missing`; keep it in `special` for an "
                    "effect of its own, or in `missing` if it means no value"
                )

    @property
    def vocabulary(self) -> Vocabulary[int]:
        """The mapping from names and codes to level indices, or to `MISSING_LEVEL_INDEX`."""
        levels = enumerate(self.levels.items())
        entries = [(text, index) for index, (name, codes) in levels for text in (name, *codes)]
        return _build_cached_vocabulary(
            (*entries, *((token, MISSING_LEVEL_INDEX) for token in self.missing))
        )

    def find_level_index(self, text: str) -> int | None:
        return self.vocabulary.find_unique(text)


class LearnedColumn(Column):
    """A high-cardinality category after training. It is serialized as it was declared.

    Its `levels` has a placeholder for each rare name, so that no output can show one.
    """

    learned: LearnedLevels

    @classmethod
    def from_column(cls, column: Column, learned: LearnedLevels) -> Self:
        no_codes: list[str] = []
        levels = dict.fromkeys(learned.list_public_names(), no_codes)
        keys: dict[str, Any] = dict(column) | {"levels": levels, "learned": learned}
        return cls.model_construct(**keys)

    @property
    def is_high_cardinality(self) -> bool:
        return True


class Target(SpecSection):
    """The [target] section: the label column, and the values of each class."""

    column: str
    event: Levels = Field(min_length=1)
    non_event: Levels = Field(min_length=1)
    missing: StringList = []
    aliases: StringList = []
    adverse: Literal["event", "non-event"] = "event"

    @model_validator(mode="after")
    def _check_distinct_classes(self) -> Self:
        _check_unique_spellings([*self.non_event.items(), *self.event.items()], normalize_label)
        return self

    @property
    def column_spec(self) -> Column:
        levels = self.non_event | self.event
        return Column(kind="category", levels=levels, missing=self.missing, aliases=self.aliases)

    def format_class(self, event: bool = True) -> str:
        """Name a class for a sentence: `lived`, or `admit = 1` if the value alone is unclear."""
        names = self.event if event else self.non_event
        text = format_list(names, "or")
        has_boolean = any(normalize_label(name) in _BOOLEAN_LABELS for name in names)
        has_number = any(not any(map(str.isalpha, name)) for name in names)
        return f"{self.column} = {text}" if has_boolean or has_number else text
