"""A process that imports the flows once, and is forked for each run that `run_launcher` requests.

Imports would otherwise take half of a small run's time. Each run still has its own process.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import threading
from contextlib import chdir, suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from logitflow.orchestration.identifiers import TIMEOUT_VARIABLE
from logitflow.orchestration.prefect_internals import reload_settings
from logitflow.service.run_launcher import STREAM_DESCRIPTORS, exec_engine, get_socket_path
lazy from logitflow.model.numba_cache import load_compiler

_SHARED_MODULES = ("prefect.flow_engine", "prefect.workers.process")  # the worker needs them too
_RUN_MODULES = (
    "logitflow.flows.train",
    "logitflow.flows.monitor",
    "logitflow.flows.score",
    "pandera.backends.pandas.container",
    "PIL.ImageDraw",
    "scipy.linalg",
    "scipy.sparse",
    "scipy.special",
)


def start_fork_server() -> None:
    """Fork the server from this process, which must have no threads. Only the parent returns."""
    if sys.platform != "linux":  # macOS's system libraries do not survive a fork
        return
    fingerprint, socket_path = _read_fingerprint(), get_socket_path()
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            socket_path.unlink(missing_ok=True)
            with chdir(socket_path.parent):
                listener.bind(socket_path.name)
        except OSError:  # the file system has no sockets, so each run starts from nothing
            return
        listener.listen()
        gc.disable()  # the imports create no garbage
        for module_name in _SHARED_MODULES:
            import_module(module_name)
        if os.fork():
            gc.enable()
            return
        # Arrow would start a thread on import. A run's own environment replaces this one.
        os.environ["JE_ARROW_MALLOC_CONF"] = "background_thread:false"
        for module_name in _RUN_MODULES:
            import_module(module_name)
        load_compiler()
        gc.freeze()
        gc.enable()
        connection = _accept_in_child(listener)
    _run_engine(connection, fingerprint)


def _accept_in_child(listener: socket.socket) -> socket.socket:
    """Accept connections indefinitely, and return each in a new process."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that they leave no zombie
    while True:
        connection, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()


def _run_engine(connection: socket.socket, server_fingerprint: object) -> NoReturn:
    """Run Prefect's engine in a child, as if the launcher had started it."""
    _, descriptors, _, _ = socket.recv_fds(connection, 1, len(STREAM_DESCRIPTORS))
    with connection.makefile("rb", buffering=0) as stream:  # signal numbers follow the line
        request = json.loads(stream.readline())
    if process_id := os.fork():
        threading.Thread(
            target=_forward_signals, args=[connection, process_id], daemon=True
        ).start()
        exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
        with suppress(OSError):
            connection.sendall(f"{exit_code}\n".encode())
        os._exit(0)
    connection.close()
    for descriptor, stream_descriptor in zip(descriptors, STREAM_DESCRIPTORS, strict=True):
        os.dup2(descriptor, stream_descriptor)
        os.close(descriptor)
    os.chdir(request["directory"])
    os.environ.clear()
    os.environ |= request["environment"]
    if _read_fingerprint() != server_fingerprint:
        exec_engine()
    reload_settings()
    del sys.argv[1:]
    sys.modules.pop("prefect.engine", None)
    runpy.run_module("prefect.engine", run_name="__main__")
    sys.exit()


def _forward_signals(connection: socket.socket, process_id: int) -> None:
    with suppress(OSError):
        while signal_number := connection.recv(1):
            os.kill(process_id, signal_number[0])
    with suppress(OSError):
        os.kill(process_id, signal.SIGKILL)  # the launcher was killed


def _read_fingerprint() -> object:
    """Return what an import may depend on: a run's `env` job variables, and installed packages."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PREFECT_") and name != TIMEOUT_VARIABLE
    }
    return environment, [path.stat().st_mtime_ns for path in map(Path, sys.path) if path.exists()]
