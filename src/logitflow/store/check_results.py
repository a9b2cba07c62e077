"""The result of one of the gate's checks, as a version's manifest records it."""

from dataclasses import dataclass
from enum import StrEnum, auto

from logitflow.store.serialization import declare_keys


class CheckStatus(StrEnum):
    PASSED = auto()
    FAILED = auto()
    SKIPPED = auto()  # the check does not apply to this candidate


@dataclass(frozen=True)
class CheckResult:
    """A check's status, with its main statistic. Some checks fail only if other conditions hold."""

    check_id: str
    status: CheckStatus
    statistic: float | None
    threshold: float | None
    message: str


declare_keys(CheckResult, "check_id", "status", "statistic", "threshold", "message")
