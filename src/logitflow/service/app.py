"""The tokens, and the app as a child of `serve`: `python -m … DESCRIPTOR STORE DATASET...`."""

import logging
import os
import secrets
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from logitflow.errors import LogitflowError
from logitflow.service.home import get_home_directory, read_or_create_secret
from logitflow.service.processes import (
    POLL_SECONDS,
    ChildProcess,
    bind_listener_with_retries,
    call_on_stdin_close,
    format_listener_url,
    run_with_restarts,
)
lazy from logitflow.app.credentials import Credentials
lazy from logitflow.app.models import LiveModels
lazy from logitflow.app.server import create_server
lazy from logitflow.service.notification import notify_prefect

SCORING_TOKEN_VARIABLE = "LOGITFLOW_APP_TOKEN"
ADMIN_TOKEN_VARIABLE = "LOGITFLOW_ADMIN_TOKEN"

_TOKEN_FILE_NAMES = {SCORING_TOKEN_VARIABLE: "app-token", ADMIN_TOKEN_VARIABLE: "admin-token"}
_MAX_RESTART_DELAY_SECONDS = 60

_logger = logging.getLogger("logitflow")


def get_token_path(variable: str = SCORING_TOKEN_VARIABLE) -> Path | None:
    """Return the path of a token's file, or None if the environment's `variable` sets the token."""
    if os.environ.get(variable, "").strip():
        return None
    return get_home_directory() / _TOKEN_FILE_NAMES[variable]


def read_credentials() -> Credentials:
    """Return the two tokens. They must differ from each other, and from Prefect's password."""
    scoring_token = _read_token(SCORING_TOKEN_VARIABLE)
    admin_token = session_directory = None
    with suppress(LogitflowError, OSError):  # scoring needs no home directory
        session_directory = get_home_directory() / "app-sessions"
    if session_directory or os.environ.get(ADMIN_TOKEN_VARIABLE, "").strip():
        with suppress(OSError):
            admin_token = _read_token(ADMIN_TOKEN_VARIABLE)
    if admin_token == scoring_token:
        source = get_token_path(ADMIN_TOKEN_VARIABLE) or ADMIN_TOKEN_VARIABLE
        raise LogitflowError(f"{source} is also the scoring token. Set a different admin token.")
    return Credentials(scoring_token, admin_token, session_directory)


def _read_token(variable: str) -> str:
    path = get_token_path(variable)
    if path:
        token = read_or_create_secret(path, secrets.token_urlsafe(24))
    else:
        token = os.environ[variable].strip()
    passwords = [os.environ.get("PREFECT_API_AUTH_STRING", "")]  # which allow running code
    with suppress(LogitflowError, OSError):
        passwords.append((get_home_directory() / "password").read_text().strip())
    if any(token in (password, password.partition(":")[2]) for password in passwords):
        raise LogitflowError(
            f"{path or variable} is Prefect's password. Give the app a different token."
        )
    return token


@contextmanager
def supervise_app(store: Path, dataset_names: Sequence[str], port: int) -> Iterator[str | None]:
    """Keep the app running, and yield its URL or None. Its failures never reach the caller."""
    try:
        read_credentials()
        # The socket outlives each child, so a request during a restart waits for the next one.
        listener = bind_listener_with_retries(port, "--app-port")
    except (LogitflowError, OSError) as error:
        _logger.warning("The app is not started, but retraining is. %s", error)
        yield None
        return
    stop_event = threading.Event()

    def run_until_exit() -> ChildProcess | None:
        try:
            child = ChildProcess("app", str(store), *dataset_names, listener=listener)
        except OSError:  # memory or disk space may be available at the next attempt
            return None
        while child.is_alive and not stop_event.wait(POLL_SECONDS):
            pass
        child.stop(timeout_seconds=12)
        return child

    thread = threading.Thread(
        target=run_with_restarts,
        args=[run_until_exit, stop_event],
        kwargs={"max_delay_seconds": _MAX_RESTART_DELAY_SECONDS},
    )
    with listener:
        thread.start()
        try:
            yield format_listener_url(listener)
        finally:
            stop_event.set()
            thread.join()


def _run_app(descriptor: str, store: str, *dataset_names: str) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    _logger.setLevel(logging.INFO)
    models = LiveModels(Path(store), dataset_names)
    models.reload_versions()
    app_server = create_server(models, read_credentials(), notify_prefect)
    call_on_stdin_close(lambda: setattr(app_server, "should_exit", True))
    app_server.run([socket.socket(fileno=int(descriptor))])
    models.request_log.flush()


if __name__ == "__main__":
    _run_app(*sys.argv[1:])
