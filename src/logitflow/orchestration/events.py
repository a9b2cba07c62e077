"""The events that users' automations subscribe to."""

import uuid
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from prefect import get_client
from prefect.events import emit_event

from logitflow.orchestration.identifiers import build_dataset_key
from logitflow.store.history import HistoryEntry


class DatasetEvent(StrEnum):
    VERSION_PROMOTED = "logitflow.version.promoted"
    VERSION_HELD = "logitflow.version.held"
    VERSION_WAITING = "logitflow.version.waiting"
    VERSION_PINNED = "logitflow.version.pinned"
    VERSION_UNPINNED = "logitflow.version.unpinned"
    VERSION_ROLLED_BACK = "logitflow.version.rolled-back"
    DRIFT_DETECTED = "logitflow.drift.detected"


EVENTS_BY_ACTION = {
    "promoted": DatasetEvent.VERSION_PROMOTED,
    "held": DatasetEvent.VERSION_HELD,
    "waiting": DatasetEvent.VERSION_WAITING,
    "pinned": DatasetEvent.VERSION_PINNED,
    "unpinned": DatasetEvent.VERSION_UNPINNED,
    "rolled back": DatasetEvent.VERSION_ROLLED_BACK,
}


def emit_dataset_event(event: DatasetEvent, dataset_name: str, **payload: Any) -> None:
    emit_event(event.value, _build_resource(dataset_name), payload=payload)


def send_manual_event(dataset_name: str, entry: HistoryEntry, unique_key: str) -> None:
    """Send the event of a manual `entry`. Unlike `emit_event`, this raises unless it is received.

    The event's id follows from `unique_key` and `entry`, so the server ignores a repetition.
    """
    payload = {"version": entry.version, "reason": entry.reason, "by_hand": True}
    event = {
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, ascii((unique_key, entry)))),
        "event": EVENTS_BY_ACTION[entry.action].value,
        "occurred": datetime.now(UTC).isoformat(),  # a trigger may ignore an old event
        "resource": _build_resource(dataset_name),
        "payload": payload | {"user": entry.user, "note": entry.note, "time": entry.time},
    }
    with get_client(sync_client=True) as client:
        client.request("POST", "/events", json=[event])


def _build_resource(dataset_name: str) -> dict[str, str]:
    return {
        "prefect.resource.id": f"logitflow.dataset.{build_dataset_key(dataset_name)}",
        "prefect.resource.name": dataset_name,
    }
