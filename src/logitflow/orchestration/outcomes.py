"""The outcome of a flow run, and the Prefect state that records it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

lazy from prefect import State
lazy from prefect.states import Completed, Failed

from logitflow.errors import LogitflowError


class RunOutcome(StrEnum):
    """The values are printed by `status --json`."""

    PROMOTED = "promoted"
    SCORED = "scored"
    UNCHANGED = "unchanged"
    WAITING = "waiting"
    HELD = "held"
    NO_DRIFT = "no drift"
    DRIFTED = "drifted"
    INCONCLUSIVE = "inconclusive"
    FAILED = "failed"
    CRASHED = "crashed"
    CANCELLED = "cancelled"

    @property
    def requires_review(self) -> bool:
        return self in (RunOutcome.HELD, RunOutcome.DRIFTED)

    @property
    def is_error(self) -> bool:
        return self in (RunOutcome.FAILED, RunOutcome.CRASHED)


# The other outcomes have the default name of their state's type.
_STATE_NAMES = {
    RunOutcome.UNCHANGED: "Unchanged",
    RunOutcome.WAITING: "Waiting",
    RunOutcome.HELD: "Held",
    RunOutcome.DRIFTED: "Drifted",
    RunOutcome.INCONCLUSIVE: "Inconclusive",
}


@dataclass(frozen=True)
class FlowResult:
    outcome: RunOutcome
    reason: str
    value: Any  # what the flow's caller receives, or the exception of a failed run


class ReviewRequiredError(LogitflowError):
    """A hold or a drift alarm. Prefect shows the run as failed, and the caller gets `value`."""

    value: Any


def encode_state(result: FlowResult, message: str) -> State[Any]:
    name = _STATE_NAMES.get(result.outcome)
    if result.outcome.requires_review:
        error = ReviewRequiredError(result.reason)
        error.value = result.value
        return Failed(name=name, message=message, data=error)
    if result.outcome.is_error:
        return Failed(message=message, data=result.value)
    return Completed(name=name or "Completed", message=message, data=result.value)


def decode_outcome(state_type: str, state_name: str, success_outcome: RunOutcome) -> RunOutcome:
    """Return the outcome of a final state. A plain Completed state means `success_outcome`."""
    for outcome, name in _STATE_NAMES.items():
        if state_name == name:
            return outcome
    return success_outcome if state_type == "COMPLETED" else RunOutcome[state_type]
