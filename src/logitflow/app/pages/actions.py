"""Approving, promoting, rolling back, pinning and unpinning, each after a confirmation."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import StrEnum, auto

from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from logitflow.app.access import check_admin, check_csrf_token
from logitflow.app.dataset_view import DatasetView
from logitflow.app.messages import read_form
from logitflow.errors import CorruptFileError, StoreError
from logitflow.store.history import (
    HistoryEntry,
    LiveState,
    find_last_decision,
    find_pin,
    get_active_promotions,
    list_waiting_ids,
)
from logitflow.store.listing import read_version_quality
from logitflow.store.versions import VersionStore
from logitflow.text import format_list, quote_text, sanitize_line

type Notifier = Callable[[VersionStore, HistoryEntry], str]  # returns an error message, or ""

_MAX_LISTED_ENTRY_COUNT = 30
_MAX_CHOICE_COUNT = 50
_MAX_NAME_LENGTH, _MAX_NOTE_LENGTH = 80, 1000

_logger = logging.getLogger("logitflow")


class Action(StrEnum):
    APPROVE = auto()  # promotes a version that is waiting
    PROMOTE = auto()
    ROLLBACK = auto()
    PIN = auto()
    UNPIN = auto()


def get_actions(request: Request) -> Response:
    dataset = DatasetView(request)
    history, version_ids = dataset.history, dataset.version_ids
    decision = find_last_decision(history)
    other_ids = [id_ for id_ in reversed(version_ids) if id_ != dataset.state.live_id]
    return dataset.render_page(
        "actions.html",
        is_done="done" in request.query_params,
        has_admin_token=request.app.has_admin_token,
        waiting_id=max(set(list_waiting_ids(history)) & set(version_ids), default=None),
        held_id=decision.version if decision and decision.action == "held" else None,
        rollback_id=_find_rollback_target(dataset),
        pin=find_pin(history),
        choices=list(dataset.get_statuses(other_ids[:_MAX_CHOICE_COUNT]).values()),
        entries=history[-_MAX_LISTED_ENTRY_COUNT:],
    )


def get_confirmation(request: Request) -> Response:
    dataset, query = DatasetView(request), request.query_params
    action = _parse_action(request.path_params["action"])
    if not request.auth.is_admin:
        return dataset.render_page("unlock.html", has_admin_token=request.app.has_admin_token)
    if "revision" in query:
        dataset.store.check_state(_parse_state(query))
    live_id = target_id = dataset.state.live_id
    if action in (Action.APPROVE, Action.PROMOTE):
        target_id = dataset.get_version(query.get("version", "")).id
        if target_id == live_id:
            raise HTTPException(409, f"{target_id} is already live.")
        is_waiting = target_id in list_waiting_ids(dataset.history)
        action = Action.APPROVE if is_waiting else Action.PROMOTE
    elif action is Action.ROLLBACK:
        target_id = _find_rollback_target(dataset)
    if target_id is None:
        raise HTTPException(409, f"{dataset.name} has no version for {action}.")
    version_ids = list(dict.fromkeys(filter(None, [live_id, target_id])))
    qualities = {}
    for version_id in set(version_ids) & set(dataset.version_ids):
        with suppress(CorruptFileError):  # which a rollback is the remedy for
            qualities[version_id] = read_version_quality(dataset.get_version(version_id))
    return dataset.render_page(
        "confirmation.html",
        action=action,
        target_id=target_id,
        statuses=dataset.get_statuses(version_ids),
        qualities=qualities,
        pin=find_pin(dataset.history),
        max_name_length=_MAX_NAME_LENGTH,
        max_note_length=_MAX_NOTE_LENGTH,
    )


async def post_action(request: Request) -> Response:
    check_admin(request)
    form = await read_form(request)
    check_csrf_token(request, form)
    dataset = DatasetView(request)
    entry = await run_in_threadpool(_apply_action, dataset, form)
    notification = BackgroundTask(_notify_safely, request.app.notify, dataset.store, entry)
    return RedirectResponse(f"{dataset.url}/actions?done", 303, background=notification)


def _apply_action(dataset: DatasetView, form: Mapping[str, str]) -> HistoryEntry:
    action, expected, store = (
        _parse_action(form.get("action", "")),
        _parse_state(form),
        dataset.store,
    )
    # The token is shared, so the name is only what the person has typed.
    name = sanitize_line(form.get("user", ""), _MAX_NAME_LENGTH).strip()
    user = f"{name} (dashboard)" if name else "dashboard"
    note = sanitize_line(form.get("note", ""), _MAX_NOTE_LENGTH).strip()
    try:
        if action in (Action.APPROVE, Action.PROMOTE):
            version = dataset.get_version(form.get("version", ""))
            entry = store.promote(version.id, note, user, expected)
        elif action is Action.ROLLBACK:
            entry = store.roll_back(expected.live_id, note, user, expected)
        else:
            entry = store.set_pinned(action is Action.PIN, note, user, expected)
    except StoreError as error:
        raise HTTPException(409, str(error)) from None
    dataset.models.reload_versions()
    return entry


def _notify_safely(notify: Notifier | None, store: VersionStore, entry: HistoryEntry) -> None:
    try:
        message = notify(store, entry) if notify else ""
    except OSError as error:
        message = str(error)
    if message:
        _logger.warning("Prefect could not be notified, so its UI may be stale. %s", message)


def _find_rollback_target(dataset: DatasetView) -> str | None:
    promotions = get_active_promotions(dataset.history)
    index = dataset.store.find_rollback_index(promotions, len(promotions) - 1)
    return None if index is None else promotions[index].version


def _parse_action(text: str) -> Action:
    if text not in Action:
        choices = format_list(Action, "or")
        raise HTTPException(404, f"action must be {choices}; got {quote_text(text)}.")
    return Action(text)


def _parse_state(fields: Mapping[str, str]) -> LiveState:
    text = fields.get("revision", "")
    try:
        return LiveState(fields.get("live") or None, int(text))
    except ValueError:
        raise HTTPException(422, f"revision must be an integer; got {quote_text(text)}.") from None
