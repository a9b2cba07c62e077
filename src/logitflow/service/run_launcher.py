"""The command that the worker starts for a run.

It has the fork server run Prefect's engine, and stands for that process: it passes on its
environment, its streams and its signals, and exits as the engine does.
"""

import json
import os
import signal
import socket
import sys
from contextlib import chdir, suppress
from pathlib import Path
from typing import NoReturn

from logitflow.orchestration.home import get_home_directory

STREAM_DESCRIPTORS = (0, 1, 2)


def get_socket_path() -> Path:
    return get_home_directory() / "prefect" / "runs.sock"  # only its owner can enter the directory


def exec_engine() -> NoReturn:
    """Replace this process with an engine that starts from nothing."""
    os.execv(sys.executable, [sys.executable, "-P", "-m", "prefect.engine"])


def _launch_run(socket_path: Path) -> NoReturn:
    request = {"directory": str(Path.cwd()), "environment": dict(os.environ)}
    try:
        connection = socket.socket(socket.AF_UNIX)
        with chdir(socket_path.parent):  # a socket's path has at most 108 bytes
            connection.connect(socket_path.name)
        socket.send_fds(connection, [b"\0"], STREAM_DESCRIPTORS)
        connection.sendall(json.dumps(request).encode() + b"\n")
    except OSError:
        exec_engine()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda number, _: connection.send(bytes([number])))
    exit_code = 1
    with suppress(OSError, ValueError):  # the fork server was killed
        exit_code = int(connection.makefile().readline())
    if exit_code < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-exit_code, signal.SIG_DFL)
        signal.raise_signal(-exit_code)
    sys.exit(exit_code)


if __name__ == "__main__":
    _launch_run(get_socket_path())
