"""A version's status as it is now, and its insertion into a stored report, which is immutable."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from html import escape

from logitflow.errors import StoreError
from logitflow.monitoring.active_alarm import is_alarm_active
from logitflow.report.escaping import escape_markdown
from logitflow.store.history import HistoryEntry, derive_statuses, find_pin
from logitflow.store.records import MonitorRecord
from logitflow.store.version import Version
from logitflow.store.versions import VersionStore

# The slot of a report, in markdown and HTML alike. Users' text cannot contain it: "<" is escaped.
SLOT_START, SLOT_END = "<!-- status -->", "<!-- /status -->"
_SLOT_PATTERN = re.compile(f"{SLOT_START}.*?{SLOT_END}", re.DOTALL)
# Before format 3, a bold paragraph after the title combined the verdict with the gate's decision.
_LEGACY_HTML_ADVICE_PATTERN = re.compile(r"(?<=</h1>\n)<p><strong>[^<]*</strong></p>\n")
_LEGACY_MARKDOWN_ADVICE_PATTERN = re.compile(r"^(# .*\n\n)\*\*.*\*\*\n\n", re.MULTILINE)
# Inline, since a page of an earlier format has no rule for it.
_BANNER_STYLE = (
    "margin: .6rem 0; padding: .45rem .8rem; border-radius: 6px; "
    "border-left: 4px solid {color}; background: {color}22"
)
_LIVE_COLOR, _WARNING_COLOR, _INACTIVE_COLOR = "#1a9a6c", "#d55e00", "#7d8794"


class StatusCode(StrEnum):
    """The history's statuses, with the live one split by its alarm and pin."""

    LIVE = "live"
    LIVE_WITH_ALARM = "live with alarm"  # takes precedence over LIVE_PINNED
    LIVE_PINNED = "live and pinned"
    WAITING = "waiting"
    HELD = "held"
    ROLLED_BACK = "rolled back"
    REPLACED = "replaced"  # was live until a newer version was promoted
    SUPERSEDED = "superseded"  # waited until a newer version was promoted
    UNRECORDED = "unrecorded"


_LABELS = {StatusCode.LIVE_WITH_ALARM: "Live, with a drift alarm"}
_LIVE_CODES = StatusCode.LIVE, StatusCode.LIVE_WITH_ALARM, StatusCode.LIVE_PINNED
_WARNING_CODES = StatusCode.LIVE_WITH_ALARM, StatusCode.HELD, StatusCode.ROLLED_BACK


@dataclass(frozen=True)
class VersionStatus:
    version_id: str
    code: StatusCode
    message: str  # plain text that follows the label. It may quote a user's note.
    was_held: bool = False  # by the gate, when it was trained

    @property
    def label(self) -> str:
        return _LABELS.get(self.code, self.code.capitalize())

    @property
    def is_live(self) -> bool:
        return self.code in _LIVE_CODES

    @property
    def is_warning(self) -> bool:
        return self.code in _WARNING_CODES


def get_version_status(store: VersionStore, version_id: str) -> VersionStatus:
    return get_version_statuses(store, [version_id])[version_id]


def get_version_statuses(
    store: VersionStore,
    version_ids: Iterable[str] | None = None,
    history: Sequence[HistoryEntry] | None = None,
) -> dict[str, VersionStatus]:
    """Return the statuses of `version_ids`, or by default of every version in the history.

    Pass `history` if it has been read already.
    """
    history = store.read_history() if history is None else history
    codes = {id_: StatusCode(status) for id_, status in derive_statuses(history).items()}
    held_ids = {entry.version for entry in history if entry.action == "held"}
    # By version, the entry that set its status. A move also sets that of the version it replaces.
    entries: dict[str, HistoryEntry] = {}
    live_id = None
    for entry in history:
        if entry.is_move:
            entries[live_id or entry.version] = entry
            live_id = entry.version
        if entry.action not in ("pinned", "unpinned"):
            entries[entry.version] = entry

    statuses = {}
    for version_id in codes if version_ids is None else version_ids:
        code = codes.get(version_id, StatusCode.UNRECORDED)
        if code is StatusCode.LIVE:
            code, message = _describe_live_version(store, entries[version_id], history)
        else:
            is_outdated = live_id is not None and version_id < live_id
            message = _describe_inactive_version(code, entries.get(version_id), is_outdated)
            message += f" The live version is {live_id}." if live_id else " No version is live."
        statuses[version_id] = VersionStatus(version_id, code, message, version_id in held_ids)
    return statuses


def insert_status_into_html(
    html: str, status: VersionStatus | None, navigation_html: str = ""
) -> str:
    """Return a stored report.html with `status`, and with `navigation_html` first in its body.

    `navigation_html` is not escaped. `status` is None for a drift report.
    """
    if status:
        if _contradicts_legacy_advice(status):
            html = _LEGACY_HTML_ADVICE_PATTERN.sub("", html, count=1)
        if SLOT_START not in html:
            html = html.replace("<body>", f"<body>\n{SLOT_START}{SLOT_END}", 1)
        color = _LIVE_COLOR if status.is_live else _INACTIVE_COLOR
        style = _BANNER_STYLE.format(color=_WARNING_COLOR if status.is_warning else color)
        banner = (
            f'<p id="status" data-status="{status.code}" style="{style}">'
            f"<strong>{status.label}.</strong> {escape(status.message)}</p>"
        )
        html = _fill_slot(html, banner)
    return html.replace("<body>", f"<body>{navigation_html}", 1)


def insert_status_into_markdown(markdown: str, status: VersionStatus) -> str:
    """Return a report.md with `status`, which replaces any that was inserted before."""
    if _contradicts_legacy_advice(status):
        markdown = _LEGACY_MARKDOWN_ADVICE_PATTERN.sub(r"\1", markdown, count=1)
    if SLOT_START not in markdown:
        markdown = f"{SLOT_START}{SLOT_END}\n\n{markdown}"
    return _fill_slot(markdown, f"> **{status.label}.** {escape_markdown(status.message)}")


def _fill_slot(report: str, content: str) -> str:
    return _SLOT_PATTERN.sub(lambda _: f"{SLOT_START}\n\n{content}\n\n{SLOT_END}", report, count=1)


def _contradicts_legacy_advice(status: VersionStatus) -> bool:
    """Return False only while the gate's decision, which that advice assumes, still stands."""
    if status.was_held:
        return status.code is not StatusCode.HELD
    return status.code not in (StatusCode.LIVE, StatusCode.LIVE_PINNED)


def _describe_live_version(
    store: VersionStore, move: HistoryEntry, history: Sequence[HistoryEntry]
) -> tuple[StatusCode, str]:
    code, pin = StatusCode.LIVE, find_pin(history)
    sentences = [f"Version {move.version} has served predictions since {_format_date(move)}."]
    if move.is_manual:
        sentences.append(_describe_entry(move))
    holds = (e for e in history if e.action == "held" and e.version == move.version)
    if hold := next(holds, None):
        sentences.append(f"It failed the gate when it was trained. {hold.reason}")
    if pin:
        code = StatusCode.LIVE_PINNED
        if pin is not move:
            sentences.append(_describe_entry(pin))
        sentences.append("Newer versions wait for a manual promotion.")
    if alarm := _find_active_alarm(store, move.version, history):
        code = StatusCode.LIVE_WITH_ALARM
        sentences.insert(0, f"Review it before you rely on its predictions. {alarm.reason}")
    return code, " ".join(sentences)


def _describe_inactive_version(
    code: StatusCode, entry: HistoryEntry | None, is_outdated: bool
) -> str:
    if entry is None:
        return "The history has no entry for this version."
    match code:
        case StatusCode.HELD if is_outdated:
            return f"It was never served. {entry.reason}"
        case StatusCode.HELD:
            return (
                f"Do not use it yet. {entry.reason} If the export is wrong, correct it and train "
                "again; if the change is real, promote this version."
            )
        case StatusCode.WAITING:
            return "It passed the gate, and is not served until someone promotes it."
        case StatusCode.ROLLED_BACK:
            date = _format_date(entry)
            return f"Do not use it: it was withdrawn on {date}. {_describe_entry(entry)}"
        case StatusCode.REPLACED:
            return f"It was served until {_format_date(entry)}."
    return "It was never served: a newer version was promoted while it waited."


def _find_active_alarm(
    store: VersionStore, live_id: str, history: Sequence[HistoryEntry]
) -> MonitorRecord | None:
    last_run = store.get_last_monitor_run()
    if last_run is None:
        return None
    record, live = last_run[0], Version(store.directory / "versions" / live_id)
    try:
        return record if is_alarm_active(record, live, history) else None
    except StoreError:  # the live version's manifest is unreadable, so the alarm is not ruled out
        return record


def _describe_entry(entry: HistoryEntry) -> str:
    """Return the entry's description, with a full stop even if its note has none."""
    description = entry.describe()
    return description if description.endswith((".", "!", "?")) else description + "."


def _format_date(entry: HistoryEntry) -> str:
    return entry.time.partition("T")[0]
