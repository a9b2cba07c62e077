"""Why a version that passes the gate waits for a manual promotion."""

from enum import Enum, auto

from logitflow.gate.candidate import Candidate
from logitflow.store.history import find_pin


class WaitCause(Enum):
    PIN = auto()
    APPROVAL = auto()


def find_wait_cause(candidate: Candidate, force: bool = False) -> WaitCause | None:
    """Return None if `candidate` may go live. `force` lifts a pin only if no version is intact."""
    store = candidate.store
    if find_pin(store.read_history()) and (not force or store.has_intact_version()):
        return WaitCause.PIN
    return WaitCause.APPROVAL if candidate.provenance.spec.gate.approval else None


def describe_wait(candidate: Candidate, cause: WaitCause) -> str:
    """Return the cause and the remedy, to follow the gate's reason."""
    remedy = "`logitflow promote` makes it live"
    pin = find_pin(candidate.store.read_history())
    if cause is WaitCause.APPROVAL or pin is None:
        return f"It is waiting for approval: {remedy}."
    return (
        f"It is waiting, because {pin.version} was pinned on {pin.time[:10]}: {remedy}, "
        "and `logitflow unpin` ends the pin."
    )
