"""The browser sessions that are open, as files, so that a restart neither ends nor revives one."""

import logging
import time
from contextlib import suppress
from pathlib import Path

_logger = logging.getLogger("logitflow")


class SessionStore:
    """Each file is named by a session's key, and holds its expiry time.

    Without a writable `directory`, sessions are in memory, and end with the process.
    """

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._unsaved_expiry_times: dict[str, float] = {}

    def add_session(self, key: str, lifetime_seconds: float) -> None:
        expiry_time = time.time() + lifetime_seconds
        if self._directory:
            try:
                self._directory.mkdir(0o700, exist_ok=True)
                for path in self._directory.iterdir():
                    if 0 < self._read_expiry_time(path.name) < time.time():
                        path.unlink(missing_ok=True)
                (self._directory / key).write_text(str(expiry_time))
                return
            except OSError as error:
                _logger.warning("A restart will end this session. %s", error)
        self._unsaved_expiry_times[key] = expiry_time

    def has_session(self, key: str) -> bool:
        return self._read_expiry_time(key) > time.time()

    def delete_session(self, key: str) -> None:
        if self._unsaved_expiry_times.pop(key, None) is None and self._directory:
            (self._directory / key).unlink(missing_ok=True)

    def _read_expiry_time(self, key: str) -> float:
        if self._directory:
            with suppress(OSError, ValueError):
                return float((self._directory / key).read_text())
        return self._unsaved_expiry_times.get(key, 0)
