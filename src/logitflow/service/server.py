"""A Prefect server on a socket that the parent has bound: `python -m … DESCRIPTOR [--ui]`.

Prefect's temporary server has no password, loses task runs, and outlives a killed parent.
"""

import asyncio
import gc
import json
import os
import random
import re
import socket
import sqlite3
import sys
from contextlib import closing
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import uvicorn
from sqlalchemy import Engine, event
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from logitflow.orchestration.home import get_database_path, get_migration_marker_path, hold_lock
from logitflow.orchestration.prefect_internals import create_server_app
from logitflow.service.database import (
    erase_overwritten_content,
    get_sqlite_code,
    trim_home,
)
from logitflow.service.processes import call_on_stdin_close
lazy from logitflow.orchestration.prefect_event_delivery import wait_for_consumers

# On a busy machine, each attempt may conflict with another write.
_RETRY_DELAYS_SECONDS = (0.05, 0.1, 0.2, *[0.4] * 40)
_PERMANENT_SQLITE_CODES = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
)
_DRAIN_TIMEOUT_SECONDS = 20  # under the timeout of `ChildProcess.stop`
_FLOW_RUN_PATH = re.compile(r"/api/flow_runs/[^/]+")


class _RetryMiddleware:
    """Repeats a request whose response is 503, which Prefect sends on an SQLite write conflict.

    Prefect's Python client retries, but its UI and users' scripts do not.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received_messages: list[Message] = []
        if scope["type"] == "http":
            for delay_seconds in _RETRY_DELAYS_SECONDS:
                if await self._try_request(scope, _replay(received_messages, receive), send):
                    return
                await asyncio.sleep(delay_seconds * random.uniform(0.5, 1.5))
        await self._app(scope, _replay(received_messages, receive), send)

    async def _try_request(self, scope: Scope, receive: Receive, send: Send) -> bool:
        """Return False, having sent nothing, if the request is to be repeated."""
        is_unavailable = False

        async def send_if_available(message: Message) -> None:
            nonlocal is_unavailable
            is_unavailable |= message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE
            if not is_unavailable:
                await send(message)

        try:
            await self._app(dict(scope), receive, send_if_available)
        except ClientDisconnect:
            return True
        except Exception as error:  # Starlette raises it again after sending its response
            if not is_unavailable or get_sqlite_code(error) in _PERMANENT_SQLITE_CODES:
                raise
        return not is_unavailable


class _ErasureMiddleware:
    """Erases a run's earlier parameters from the database's files when they are overwritten.

    The run form may have had secrets. The response waits, so they are gone before the run goes on.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "PATCH" or not _FLOW_RUN_PATH.fullmatch(scope["path"]):
            await self._app(scope, receive, send)
            return
        received_messages: list[Message] = []

        async def erase_and_send(message: Message) -> None:
            if message.get("status") == HTTPStatus.NO_CONTENT:
                body = b"".join(part.get("body", b"") for part in received_messages)
                if "parameters" in json.loads(body):
                    await asyncio.to_thread(erase_overwritten_content)
            await send(message)

        await self._app(scope, _replay(received_messages, receive), erase_and_send)


def _enable_secure_delete(connection: Any, _: Any) -> None:
    """Make SQLite zero what is deleted, such as a scheduled run with secrets that never starts."""
    with closing(connection.cursor()) as cursor:
        cursor.execute("pragma secure_delete = on")


def _replay(received_messages: list[Message], receive: Receive) -> Receive:
    """Return a `receive` that repeats `received_messages`, and then appends new ones to it."""
    pending_messages = list(received_messages)

    async def receive_message() -> Message:
        if pending_messages:
            return pending_messages.pop(0)
        received_messages.append(await receive())
        return received_messages[-1]

    return receive_message


async def _run_server(listener: socket.socket, with_ui: bool) -> None:
    gc.disable()  # the imports create no garbage, and collecting during them costs 0.2 s
    # Only one server may create or migrate the database, and checking its schema costs a second.
    with hold_lock("database"):
        marker_path = get_migration_marker_path()
        prefect_version = version("prefect")
        has_tables = get_database_path().is_file() and get_database_path().stat().st_size
        if has_tables and marker_path.exists() and marker_path.read_text() == prefect_version:
            trim_home()
            os.environ["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = "false"
        else:
            marker_path.unlink(missing_ok=True)
        if not with_ui:
            os.environ["PREFECT_SERVER_REGISTER_BLOCKS_ON_START"] = "false"
            os.environ["PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION"] = "false"

        event.listen(Engine, "connect", _enable_secure_delete)
        # This is the first import of Prefect.
        app = _ErasureMiddleware(_RetryMiddleware(create_server_app(with_ui)))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2))
        server_task = asyncio.create_task(server.serve([listener]))
        while not (server.started or server_task.done()):
            await asyncio.sleep(0.01)
        if server.started:
            marker_path.write_text(prefect_version)
    gc.freeze()
    gc.enable()

    stop_event, loop = asyncio.Event(), asyncio.get_running_loop()
    call_on_stdin_close(lambda: loop.call_soon_threadsafe(stop_event.set))
    stop_task = asyncio.create_task(stop_event.wait())
    await asyncio.wait([server_task, stop_task], return_when=asyncio.FIRST_COMPLETED)
    await wait_for_consumers(_DRAIN_TIMEOUT_SECONDS)  # task runs and notifications
    server.should_exit = True
    await server_task


if __name__ == "__main__":
    asyncio.run(_run_server(socket.socket(fileno=int(sys.argv[1])), "--ui" in sys.argv))
    os._exit(0)  # everything is saved, and finalization would delay the command by 0.6 s
