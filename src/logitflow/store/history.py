"""The log of runs' decisions, manual moves and pins, and the state that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from pydantic_core import to_json

from logitflow.store.records import Manifest
from logitflow.store.serialization import declare_keys, encode_record

HISTORY_NAME = "history.jsonl"
BACKUP_NAME = "history.backup.jsonl"  # no version's manifest records a pin, a user or a note

Action = Literal["promoted", "held", "waiting", "rolled back", "pinned", "unpinned"]
Status = Literal["live", "held", "waiting", "superseded", "replaced", "rolled back"]


@dataclass(frozen=True)
class HistoryEntry:
    time: str
    action: Action
    version: str  # the one that the action applies to; for a rollback, the restored one
    reason: str
    is_manual: bool
    live_id: str | None  # after the action
    reference_id: str | None  # the version that the gate compares with, after the action
    user: str | None = None  # the login name behind a manual entry, if it is known
    note: str = ""

    @property
    def is_move(self) -> bool:
        """True if the entry makes its version live."""
        return self.action in ("promoted", "rolled back")

    def describe(self) -> str:
        """Return the reason, followed by the user and the note if they are known."""
        user = f" User: {self.user}." if self.user else ""
        return self.reason + user + (f" Note: {self.note}" if self.note else "")


declare_keys(
    HistoryEntry, "time", "action", "version", "reason", "user", "note",
    by_hand="is_manual", live="live_id", benchmark="reference_id",
)  # fmt: skip


@dataclass(frozen=True)
class LiveState:
    """What a person saw before a manual change. A version that is held or waits leaves it equal."""

    live_id: str | None
    revision: int  # the number of moves and pins, which differs even if `live_id` is restored

    @classmethod
    def from_history(cls, history: Sequence[HistoryEntry]) -> LiveState:
        revision = sum(entry.action not in ("held", "waiting") for entry in history)
        return cls(history[-1].live_id if history else None, revision)


def format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def serialize_history(history: Sequence[HistoryEntry]) -> dict[str, bytes]:
    """Return the content of the history file and of its backup, by name."""
    content = b"".join(to_json(encode_record(entry)) + b"\n" for entry in history)
    return dict.fromkeys((HISTORY_NAME, BACKUP_NAME), content)


def find_pin(history: Sequence[HistoryEntry]) -> HistoryEntry | None:
    """Return the entry that pinned the live version, or None if it is not pinned."""
    pin, live_id = None, None
    for entry in history:
        if entry.action == "pinned" or _is_reversion(entry, live_id):
            pin = entry
        elif entry.action in ("promoted", "unpinned"):
            pin = None
        live_id = entry.live_id or live_id
    return pin


def find_last_decision(history: Sequence[HistoryEntry]) -> HistoryEntry | None:
    """Return the latest entry that set a version's status, which a pin does not."""
    decisions = (entry for entry in reversed(history) if entry.action not in ("pinned", "unpinned"))
    return next(decisions, None)


def list_waiting_ids(history: Sequence[HistoryEntry]) -> list[str]:
    """Return the versions that wait for a manual promotion, oldest first."""
    return [id_ for id_, status in derive_statuses(history).items() if status == "waiting"]


def get_active_promotions(history: Sequence[HistoryEntry]) -> list[HistoryEntry]:
    """Return the promotions that no rollback has undone. The last is the live version's."""
    promotions: list[HistoryEntry] = []
    for entry in history:
        if entry.action == "promoted":
            promotions.append(entry)
        elif entry.action == "rolled back":
            del promotions[-1:]
            if not promotions:  # the history has lost its first lines
                promotions.append(entry)
    return promotions


def derive_statuses(history: Sequence[HistoryEntry]) -> dict[str, Status]:
    """Return each version's status, ordered by when it was last set.

    A version is rolled back if a person made an older one live in its place. A waiting version is
    superseded once a newer one goes live.
    """
    statuses: dict[str, Status] = {}

    def set_status(version_id: str, status: Status) -> None:
        statuses.pop(version_id, None)
        statuses[version_id] = status

    live_id = None
    waiting_ids: set[str] = set()
    for entry in history:
        if entry.action == "held":
            set_status(entry.version, "held")
        elif entry.action == "waiting":
            set_status(entry.version, "waiting")
            waiting_ids.add(entry.version)
        elif entry.is_move:
            for version_id in sorted(id_ for id_ in waiting_ids if id_ <= entry.version):
                set_status(version_id, "superseded")
                waiting_ids.remove(version_id)
            is_reversion = _is_reversion(entry, live_id)
            if live_id and not is_reversion:
                set_status(live_id, "replaced")
            set_status(entry.version, "live")
            if live_id and is_reversion:
                set_status(live_id, "rolled back")
            live_id = entry.version
    return statuses


def build_run_entry(history: Sequence[HistoryEntry], manifest: Manifest, time: str) -> HistoryEntry:
    """Return the entry that follows `history` for a new version."""
    live_id, reference_id = None, None
    if manifest.status == "promoted":
        live_id, reference_id = manifest.version, manifest.reference_id or manifest.version
    elif history:
        live_id, reference_id = history[-1].live_id, history[-1].reference_id
    return HistoryEntry(
        time, manifest.status, manifest.version, manifest.reason, False, live_id, reference_id
    )


def reconstruct_history(
    recorded: Sequence[HistoryEntry], unrecorded: Sequence[Manifest], live_id: str | None
) -> list[HistoryEntry]:
    """Append the entries that history.jsonl has lost, from the `unrecorded` versions' manifests.

    Where the live version changed between two runs, a person changed it. Where a version waited
    without `approval`, the live one was pinned.
    """
    history = list(recorded)
    for manifest in unrecorded:
        history += _infer_manual_entries(history, manifest.previous_live_id, manifest.created)
        was_pinned = manifest.status == "waiting" and not manifest.spec.gate.approval
        if was_pinned and manifest.previous_live_id and not find_pin(history):
            pin = replace(history[-1], version=manifest.previous_live_id, time=manifest.created)
            history.append(replace(pin, action="pinned", reason="Pinned manually.", is_manual=True))
        history.append(build_run_entry(history, manifest, manifest.created))
    if history:
        history += _infer_manual_entries(history, live_id, history[-1].time)
    return history


def _is_reversion(entry: HistoryEntry, previous_live_id: str | None) -> bool:
    """Return True for a rollback, or a promotion of a version older than `previous_live_id`."""
    is_older = entry.version < (previous_live_id or "")
    return entry.action == "rolled back" or (entry.action == "promoted" and is_older)


def _infer_manual_entries(
    history: list[HistoryEntry], live_id: str | None, time: str
) -> list[HistoryEntry]:
    """Return the rollbacks, or else the promotion, that lead from `history` to `live_id`."""
    if live_id is None or (history and history[-1].live_id == live_id):
        return []

    def build_entry(action: Action, version_id: str, reference_id: str | None) -> HistoryEntry:
        reason = f"{action.capitalize()} manually."
        return HistoryEntry(time, action, version_id, reason, True, version_id, reference_id)

    promotions = get_active_promotions(history)
    indices = [index for index, entry in enumerate(promotions) if entry.version == live_id]
    if not indices:
        return [build_entry("promoted", live_id, live_id)]
    targets = reversed(promotions[indices[-1] : -1])
    return [build_entry("rolled back", entry.version, entry.reference_id) for entry in targets]
