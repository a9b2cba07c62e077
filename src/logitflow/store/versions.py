"""One dataset's directory in the store: its versions, its history and its monitor runs."""

import getpass
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

from logitflow.errors import ConflictError, CorruptFileError, StoreError
from logitflow.store import transaction
from logitflow.store.checksums import MANIFEST_NAME, ChecksummedDirectory
from logitflow.store.history import (
    BACKUP_NAME,
    HISTORY_NAME,
    Action,
    HistoryEntry,
    LiveState,
    build_run_entry,
    find_pin,
    format_current_time,
    get_active_promotions,
    list_waiting_ids,
    reconstruct_history,
    serialize_history,
)
from logitflow.store.records import Manifest, MonitorRecord
from logitflow.store.serialization import decode_record
from logitflow.store.version import Version
from logitflow.text import format_list, format_suggestion, quote_text
lazy from logitflow.store.check_series import CheckRecord, build_series_file, iterate_checks

_MAX_CACHED_ENTRY_COUNT = 50_000  # one page or command reads the history several times
_ID_FORMAT = "%Y%m%dT%H%M%SZ"
_ID_PATTERN = re.compile(r"[0-9]{8}T[0-9]{6}Z")


def resolve_store_path(store: str | Path | None) -> Path:
    return Path(store or os.environ.get("LOGITFLOW_STORE") or "artifacts").expanduser().absolute()


def list_dataset_names(store_path: Path) -> list[str]:
    return [directory.parent.name for directory in store_path.glob("*/versions")]


class VersionStore:
    """The versions of the dataset `name`. Readers need no lock; every change takes one."""

    def __init__(
        self, store: str | Path | None, name: str, *, lock_timeout_seconds: float | None = None
    ) -> None:
        self.name, self.directory = name, resolve_store_path(store) / name
        self._lock_timeout_seconds = lock_timeout_seconds
        transaction.recover_pending(self.directory)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Serialize the writers, so that each decides on the state that the last one left."""
        with ExitStack() as stack:
            try:
                self.directory.mkdir(parents=True, exist_ok=True)
                stack.enter_context(
                    transaction.lock_directory(self.directory, self._lock_timeout_seconds)
                )
            except BlockingIOError:
                raise ConflictError(
                    f"A run holds the lock of {self.name}, so nothing was changed. Try again when "
                    "it has finished."
                ) from None
            except OSError as error:
                message = f"{self.directory} cannot be written: {error.strerror}."
                raise StoreError(message) from error
            self._check_format()
            yield

    def lock_existing(self) -> AbstractContextManager[None]:
        """Like `acquire_lock`, but raise instead of creating the dataset's directory."""
        if not self.directory.is_dir():
            raise self._build_empty_store_error()
        return self.acquire_lock()

    def list_ids(self, kind: str = "versions") -> list[str]:
        """Return the ids under `versions`, `pruned` or `monitor`, oldest first."""
        try:
            names = os.listdir(self.directory / kind)  # noqa: PTH208 - paths take 5 times as long
        except OSError:
            return []
        return sorted(filter(_ID_PATTERN.fullmatch, names))

    def list_directories(self, kind: str) -> list[Path]:
        parent = self.directory / kind
        return [parent / directory_id for directory_id in self.list_ids(kind)]

    def list_versions(self) -> list[Version]:
        return list(map(Version, self.list_directories("versions")))

    def list_pruned_versions(self) -> list[Version]:
        """Return those whose manifest was kept, because a hold or a rollback depends on it."""
        return list(map(Version, self.list_directories("pruned")))

    def get_latest_version(self) -> Version | None:
        version_ids = self.list_ids()
        return Version(self.directory / "versions" / version_ids[-1]) if version_ids else None

    def get_version(self, version_id: str | None = None) -> Version:
        """Return the version with this id, or by default the live one."""
        version_ids = self.list_ids()
        if not version_ids:
            raise self._build_empty_store_error()
        target_id = version_id or self.get_live_id()
        if target_id is None:
            raise self._build_no_live_version_error(version_ids[-1])
        if target_id in version_ids:
            return Version(self.directory / "versions" / target_id)
        if version_id:
            raise StoreError(
                f"{self.name} has no version {quote_text(version_id)}. `logitflow versions` lists "
                "them."
            )
        raise CorruptFileError(
            f"The live version, {target_id}, is gone from {self.directory}. Restore it, or use "
            "`logitflow rollback` or `logitflow train --force`."
        )

    def get_live_id(self) -> str | None:
        """Read the file `live`. If it names no version, use the history, if that is complete."""
        path = self.directory / "live"
        live_id = path.read_text(errors="replace").strip() if path.is_file() else ""
        if _ID_PATTERN.fullmatch(live_id) and (self.directory / "versions" / live_id).is_dir():
            return live_id
        recorded, latest = self._read_history_file(), self.get_latest_version()
        if not recorded or (latest and latest.id not in (entry.version for entry in recorded)):
            return None
        return recorded[-1].live_id

    def read_history(self) -> list[HistoryEntry]:
        """Read history.jsonl, and rebuild any lost entries from the manifests and `live`."""
        recorded, live_id = self._read_history_file(), self.get_live_id()
        kinds = {id_: kind for kind in ("pruned", "versions") for id_ in self.list_ids(kind)}
        last_recorded_id = max((entry.version for entry in recorded), default="")
        unrecorded = []
        for version_id, kind in sorted(kinds.items()):
            if version_id > last_recorded_id:
                with suppress(CorruptFileError):
                    unrecorded.append(Version(self.directory / kind / version_id).manifest)
        return reconstruct_history(recorded, unrecorded, live_id if live_id in kinds else None)

    def generate_id(self, kind: str = "versions") -> str:
        """Return the time in UTC, or a second past the last id, so that ids sort and are unique."""
        time = datetime.now(UTC).replace(tzinfo=None)
        used_ids = self.list_ids(kind)
        if kind == "versions":
            used_ids += [entry.version for entry in self._read_history_file()]
        if used_ids:
            time = max(time, datetime.strptime(max(used_ids), _ID_FORMAT) + timedelta(seconds=1))
        return time.strftime(_ID_FORMAT)

    def add_version(
        self, manifest: Manifest, files: Mapping[str, bytes], private_files: Mapping[str, bytes]
    ) -> Path:
        """Save a new version, and make it live if it is promoted. The caller holds the lock."""
        prefix = f"versions/{manifest.version}"
        entry = build_run_entry(self.read_history(), manifest, format_current_time())
        if not entry.is_move:
            entry = replace(entry, live_id=self.get_live_id())
        new_files = {f"{prefix}/{name}": content for name, content in files.items()}
        self._commit_entries([entry], **new_files, **private_files)
        return self.directory / prefix

    def promote(
        self, version_id: str, note: str = "", user: str = "", expected: LiveState | None = None
    ) -> HistoryEntry:
        """Make a version live manually. One that is older than the live version is pinned.

        In each manual change, `user` defaults to the login name, and a state other than `expected`
        raises ConflictError.
        """
        with self.lock_existing():
            self.check_state(expected)
            version = self.get_version(version_id)
            version.verify()
            if self.get_live_id() == version_id:
                raise StoreError(f"{version_id} is already live.")
            # Overruling the gate accepts the version's data, so it becomes the reference. An
            # approval keeps the gate's reference, against which unconfirmed rows accumulate.
            history, reference_id = self.read_history(), version.manifest.reference_id
            is_approval = version_id in list_waiting_ids(history)
            if not (is_approval and reference_id == history[-1].reference_id):
                reference_id = version_id
            entry = _build_manual_entry(
                "promoted", version_id, reference_id, "Promoted manually.", note, user
            )
            self._commit_entries([entry])
            return entry

    def roll_back(
        self,
        from_id: str | None = None,
        note: str = "",
        user: str = "",
        expected: LiveState | None = None,
    ) -> HistoryEntry:
        """Restore and pin the last intact version that was live before `from_id`.

        `from_id` defaults to the version that is live before the lock is acquired. Any automatic
        promotions since then are undone too.
        """
        from_id = from_id or self.get_live_id()
        with self.lock_existing():
            self.check_state(expected)
            with suppress(CorruptFileError):
                self.get_version()  # raises if no version is live
            promotions = get_active_promotions(self.read_history())
            if not promotions:
                raise self._build_empty_store_error()
            from_index = len(promotions) - 1
            while promotions[from_index].version != from_id:
                if from_index == 0 or promotions[from_index].is_manual:
                    raise self._build_conflict_error(from_id)
                from_index -= 1
            target_index = self.find_rollback_index(promotions, from_index)
            if target_index is None:
                raise StoreError(
                    f"No version {'is left that ' if from_index else ''}was live before "
                    f"{from_id}. To make a new one, run `logitflow train --force`."
                )
            undone_ids = format_list(entry.version for entry in promotions[from_index:])
            reason = f"Rolled back manually from {undone_ids}."
            entries = [  # each undoes one promotion
                _build_manual_entry(
                    "rolled back", entry.version, entry.reference_id, reason, note, user
                )
                for entry in reversed(promotions[target_index:-1])
            ]
            self._commit_entries(entries)
            return entries[-1]

    def find_rollback_index(
        self, promotions: Sequence[HistoryEntry], from_index: int
    ) -> int | None:
        """Return the index of the promotion that a rollback from `from_index` restores."""
        undone_ids = {entry.version for entry in promotions[from_index:]}
        for index in reversed(range(from_index)):
            version_id = promotions[index].version
            if version_id not in undone_ids and self._is_intact(version_id):
                return index
        return None

    def set_pinned(
        self, is_pinned: bool, note: str = "", user: str = "", expected: LiveState | None = None
    ) -> HistoryEntry:
        """Pin or unpin the version that is live before the lock is acquired."""
        expected_id = self.get_live_id()
        with self.lock_existing():
            self.check_state(expected)
            live_id = self.get_live_id()
            if is_pinned or live_id is None:
                self.get_version().verify()
            if live_id is None or live_id != expected_id:
                raise self._build_conflict_error(expected_id)
            history = self.read_history()
            if bool(find_pin(history)) == is_pinned:
                raise StoreError(f"{live_id} is {'already' if is_pinned else 'not'} pinned.")
            action: Action = "pinned" if is_pinned else "unpinned"
            reason = f"{action.capitalize()} manually."
            entry = _build_manual_entry(
                action, live_id, history[-1].reference_id, reason, note, user
            )
            self._commit_entries([entry])
            return entry

    def check_state(self, expected: LiveState | None) -> None:
        """Raise ConflictError if a version was moved or pinned since `expected` was read."""
        if expected is None:
            return
        state = LiveState.from_history(self.read_history())
        if state.live_id != expected.live_id:
            raise ConflictError(
                f"The live version is now {state.live_id or 'none'}, and not "
                f"{expected.live_id or 'none'} as expected, so nothing was changed."
            )
        if state != expected:
            raise ConflictError(
                f"A version of {self.name} was promoted, rolled back, pinned or unpinned in the "
                "meantime, so nothing was changed."
            )

    def has_intact_version(self) -> bool:
        return any(self._is_intact(version.id) for version in self.list_versions())

    def add_monitor_run(self, record: MonitorRecord, files: Mapping[str, bytes]) -> Path:
        """Save a run's files, and append it to the time series, in one transaction."""
        with self.acquire_lock():
            run_id = self.generate_id("monitor")
            prefix = f"monitor/{run_id}"
            new_files = {f"{prefix}/{name}": content for name, content in files.items()}
            new_files |= build_series_file(self.directory, CheckRecord.from_run(run_id, record))
            transaction.commit_files(self.directory, new_files)
        return self.directory / prefix

    def read_checks(self, max_count: int | None = None) -> list[CheckRecord]:
        """Return the time series of the last `max_count` monitor runs, oldest first."""
        return list(islice(self.iterate_checks(), max_count))[::-1]

    def iterate_checks(self) -> Iterator[CheckRecord]:
        """Yield the time series of monitor runs, newest first."""
        return iterate_checks(self.directory, self.list_directories("monitor"))

    def iterate_monitor_runs(self) -> Iterator[tuple[MonitorRecord, Path]]:
        """Yield the monitor runs that tested something, with their directories, newest first."""
        decode = partial(decode_record, MonitorRecord)
        for directory in reversed(self.list_directories("monitor")):
            with suppress(CorruptFileError):
                record = ChecksummedDirectory(directory).read_record("drift.json", decode)
                if record.is_conclusive or record.tested:
                    yield record, directory

    def get_last_monitor_run(self) -> tuple[MonitorRecord, Path] | None:
        """Return the last run on the spec's `recent` sources. A manual one may be of any file."""
        runs = self.iterate_monitor_runs()
        return next(((record, path) for record, path in runs if not record.is_manual), None)

    def _read_history_file(self) -> list[HistoryEntry]:
        """Read the history, or its backup if the history is only a part of that."""
        path, backup_path = self.directory / HISTORY_NAME, self.directory / BACKUP_NAME
        content, backup = (p.read_bytes() if p.is_file() else b"" for p in (path, backup_path))
        if len(content) < len(backup) and content in backup:
            path, content = backup_path, backup
        entries = []
        for line_number, line in enumerate(content.splitlines(), 1):
            try:
                entries.append(_parse_entry(line))
            except ValueError as error:
                self._check_format()
                raise CorruptFileError(
                    f"{path} is corrupt at line {line_number}. Restore it, or delete it to have it "
                    "rebuilt."
                ) from error
        return entries

    def _commit_entries(self, entries: Sequence[HistoryEntry], **new_files: bytes) -> None:
        """Append to the history and update `live`, in one transaction with `new_files`."""
        files = new_files | serialize_history([*self.read_history(), *entries])
        if live_id := entries[-1].live_id:
            files["live"] = f"{live_id}\n".encode()
        transaction.commit_files(self.directory, files)

    def _is_intact(self, version_id: str) -> bool:
        try:
            Version(self.directory / "versions" / version_id).verify()
        except StoreError:
            return False
        return True

    def _check_format(self) -> None:
        """Raise if a newer release wrote the latest version."""
        if latest := self.get_latest_version():
            with suppress(CorruptFileError):  # which must not block the commands that recover
                latest.read_json(MANIFEST_NAME)

    def _build_empty_store_error(self) -> StoreError:
        if self._read_history_file():
            return CorruptFileError(
                f"{self.directory} has lost all its versions. Restore them, or run `logitflow "
                "train --force`."
            )
        suggestion = format_suggestion(self.name, list_dataset_names(self.directory.parent))
        return StoreError(
            f"{self.directory.parent} has no version of {quote_text(self.name)}{suggestion or '.'} "
            "Run `logitflow train` first, or pass --store."
        )

    def _build_conflict_error(self, expected_id: str | None) -> StoreError:
        return ConflictError(
            f"The live version is {self.get_live_id()}, and not {expected_id or 'none'} as "
            "expected, so nothing was changed. Choose from `logitflow versions`, and run "
            "`logitflow promote --version ID`, which pins an older version."
        )

    def _build_no_live_version_error(self, latest_id: str) -> StoreError:
        name = shlex.quote(self.name)
        history = self.read_history()
        if get_active_promotions(history):
            return StoreError(
                f"{self.directory} has lost history.jsonl, and `live` names none of its versions. "
                f"Restore them, or choose from `logitflow versions {name}` and run `logitflow "
                f"promote {name} --version ID`."
            )
        if waiting_ids := list_waiting_ids(history):
            return StoreError(
                f"No version of {self.name} is live, and {waiting_ids[-1]} is waiting for "
                f"approval. Run `logitflow promote {name} --version {waiting_ids[-1]}`."
            )
        return StoreError(
            f"No version of {self.name} is live, because each was held. Read `logitflow report "
            f"{name}`; to use it anyway, run `logitflow promote {name} --version {latest_id}`."
        )


@lru_cache(_MAX_CACHED_ENTRY_COUNT)
def _parse_entry(line: bytes) -> HistoryEntry:
    return decode_record(HistoryEntry, json.loads(line))


def _build_manual_entry(
    action: Action, version_id: str, reference_id: str | None, reason: str, note: str, user: str
) -> HistoryEntry:
    note = note.encode(errors="replace").decode()  # an argument may hold undecodable bytes
    time, user = format_current_time(), user or _get_user_name()
    return HistoryEntry(
        time, action, version_id, reason, True, version_id, reference_id, user, note
    )


def _get_user_name() -> str:
    """Return the login name of the person, also under `sudo -u` with a service account."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except OSError:  # a container's user may have no name
        return f"uid {os.getuid()}"
