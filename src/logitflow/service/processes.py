"""Child processes that cannot outlive their parent, their restart loop, and their sockets."""

import logging
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from logitflow.errors import LogitflowError
from logitflow.orchestration.home import get_home_directory
from logitflow.service.database import check_database_integrity

POLL_SECONDS = 0.2

_RESTART_WINDOW_SECONDS = 600
_BIND_RETRY_COUNT = 30
_BIND_RETRY_SECONDS = 0.1

_logger = logging.getLogger("logitflow")


def build_module_command(module_name: str, *arguments: str) -> list[str]:
    # With -P, a file in the working directory cannot shadow a library.
    return [sys.executable, "-P", "-m", module_name, *arguments]


class ChildProcess:
    """A module of this package that runs in its own process group, with its output in a log.

    The descriptor of `listener`, if any, is its first argument.
    """

    def __init__(self, name: str, *arguments: str, listener: socket.socket | None = None) -> None:
        self.name = name
        self.log_path = get_home_directory() / f"{name}.log"
        descriptors = [listener.fileno()] if listener else []
        command = build_module_command(f"{__package__}.{name}", *map(str, descriptors), *arguments)
        log_descriptor = os.open(self.log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        with os.fdopen(log_descriptor, "ab") as log_file:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                cwd=get_home_directory(),
                pass_fds=descriptors,
                start_new_session=True,  # SIGINT reaches only the parent, which stops it in order
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def build_exit_error(self) -> LogitflowError:
        """Return the error for an unexpected exit. Raise instead if the database is the cause."""
        check_database_integrity()
        return LogitflowError(f"The Prefect {self.name} stopped. Its log is {self.log_path}")

    def stop(self, timeout_seconds: float = 30) -> None:
        """Close its standard input, wait for it to exit, and kill what remains of its group."""
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=timeout_seconds)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def call_on_stdin_close(callback: Callable[[], object]) -> None:
    """In a child, call `callback` when the parent stops it or dies, which closes standard input."""

    def wait_and_call() -> None:
        while os.read(0, 1):
            pass
        callback()

    threading.Thread(target=wait_and_call, daemon=True).start()


def run_with_restarts(
    run_until_exit: Callable[[], ChildProcess | None],
    stop_event: threading.Event,
    max_restart_count: float = math.inf,
    max_delay_seconds: float = 0,
) -> None:
    """Call `run_until_exit` repeatedly, with exponential backoff, until `stop_event` is set.

    It returns the child that exited, or None if none could start. After more than
    `max_restart_count` exits in `_RESTART_WINDOW_SECONDS`, the last child's error is raised.
    """
    exit_times: list[float] = []
    delay_seconds = 0.0
    while not stop_event.wait(delay_seconds):
        start_time = time.monotonic()
        child = run_until_exit()
        now = time.monotonic()
        if child and not stop_event.is_set():
            exit_times = [each for each in exit_times if now - each < _RESTART_WINDOW_SECONDS]
            exit_times.append(now)
            if len(exit_times) > max_restart_count:
                raise child.build_exit_error()
            _logger.warning(
                "The %s stopped, and is being restarted. Its log is %s", child.name, child.log_path
            )
        was_stable = now - start_time > max_delay_seconds
        delay_seconds = 0 if was_stable else min(2 * delay_seconds + 0.5, max_delay_seconds)


def bind_listener(port: int, host: str = "127.0.0.1") -> socket.socket:
    """Return a listening socket, on which requests queue until its server has started."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=512)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each response waits 40 ms
    return listener


def bind_listener_with_retries(
    port: int, option_name: str, host: str = "127.0.0.1"
) -> socket.socket:
    """Retry `bind_listener`, since the child of a killed service holds its port for a moment."""
    for _ in range(_BIND_RETRY_COUNT):
        with suppress(OSError):
            return bind_listener(port, host)
        time.sleep(_BIND_RETRY_SECONDS)
    try:
        return bind_listener(port, host)
    except OSError as error:
        # `create_server` wraps the error of `bind` in one that repeats the address.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise LogitflowError(
            f"Port {port} of {host} cannot be used: {str(cause.strerror).lower()}. "
            f"Try another {option_name}."
        ) from None


def format_listener_url(listener: socket.socket) -> str:
    """Return the URL at which clients reach `listener`."""
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
