"""The result of inferring one column's entry in the spec."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from logitflow.store.serialization import declare_keys

TIME_COLUMN_REASON = "the date of each case"  # the `ignore` of the column that `time` names

_MATCH_SAMPLE_SIZE = 1000


class PrivateNote(str):
    """A note that quotes a rare value. It is printed, and not written into the spec."""


@dataclass
class InferredColumn:
    spec_keys: dict[str, Any]  # of the column's entry in [columns]
    notes: list[str] = field(default_factory=list)  # for the user to review
    is_id: bool = False
    is_date: bool = False

    @property
    def is_high_cardinality(self) -> bool:
        keys = self.spec_keys
        return keys.get("kind") == "category" and not keys.keys() & {"levels", "ignore"}

    @property
    def role(self) -> str:
        if self.spec_keys.get("ignore") == TIME_COLUMN_REASON:
            return "the time"
        if "ignore" in self.spec_keys:
            return f"excluded: {self.spec_keys['ignore']}"
        if self.is_high_cardinality:
            return "high-cardinality category"
        levels = f" of {len(self.spec_keys['levels'])} levels" if "levels" in self.spec_keys else ""
        return self.spec_keys["kind"] + levels


declare_keys(InferredColumn, "notes", "is_id", "is_date", keys="spec_keys")  # of `init --json`


def exclude_column(reason: str, is_id: bool = False) -> InferredColumn:
    return InferredColumn({"ignore": reason}, is_id=is_id)


def exclude_id_column() -> InferredColumn:
    return exclude_column("an ID", is_id=True)


def exclude_date_column() -> InferredColumn:
    return InferredColumn({"ignore": "a date or time"}, is_date=True)


def subsample_texts(texts: Sequence[str], max_count: int) -> Sequence[str]:
    """Return at most `max_count` evenly spaced texts."""
    return texts[:: len(texts) // max_count + 1]


def estimate_match_fraction(pattern: str, texts: Sequence[str]) -> float:
    """Return the fraction of a subsample of `texts` that fully match `pattern`, in any case."""
    sample = subsample_texts(texts, _MATCH_SAMPLE_SIZE)
    matches = map(re.compile(pattern, re.IGNORECASE).fullmatch, sample)
    return sum(map(bool, matches)) / max(len(sample), 1)
