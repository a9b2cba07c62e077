"""Choosing the Prefect API for one command, and running a flow against it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import StrEnum
from http import HTTPStatus
from importlib import import_module
from typing import Any

lazy import httpx
lazy from prefect import tags

from logitflow.errors import LogitflowError
from logitflow.orchestration.external_api import build_external_api_error, has_external_api
from logitflow.orchestration.home import find_service_url, get_home_directory, hold_lock
from logitflow.orchestration.identifiers import COMMAND_TAG
from logitflow.orchestration.prefect_internals import flush_events, flush_logs
from logitflow.service.database import check_database_integrity, check_free_space
from logitflow.service.home import generate_password, read_password
from logitflow.service.processes import ChildProcess, bind_listener, format_listener_url
from logitflow.service.settings import apply_settings, configure_managed_server

_FLUSH_TIMEOUT_SECONDS = 30
_PRELOADED_MODULES = ("PIL.ImageDraw", "logitflow.model.numba_cache")


class ApiKind(StrEnum):
    EXTERNAL = "external"  # the server that the user has configured
    SERVICE = "service"  # the server of `logitflow serve`
    EMBEDDED = "embedded"  # a server that is started for one command


@contextmanager
def connect_api(debug: bool = False, flow_name: str = "") -> Iterator[ApiKind]:
    """Connect to the first ApiKind that is available. Pass `flow_name` if a flow is to run."""
    server = None
    with ExitStack() as stack:
        if has_external_api():
            api_kind = ApiKind.EXTERNAL
        else:
            check_free_space()
            if flow_name:  # while this lock is held, an active command run may be alive
                stack.enter_context(hold_lock("commands", shared=True))
            if service_url := find_service_url():
                api_kind = ApiKind.SERVICE
                configure_managed_server(service_url, read_password())
            else:
                api_kind = ApiKind.EMBEDDED
                with bind_listener(0) as listener:
                    server_url = format_listener_url(listener)
                    configure_managed_server(server_url, generate_password())
                    server = ChildProcess("server", listener=listener)
                stack.callback(server.stop)
        apply_settings(quiet=not debug)
        if flow_name:
            import_module(f"logitflow.flows.{flow_name}")
        if server:
            # These imports overlap with the server's start, so they add no time.
            for module_name in _PRELOADED_MODULES if flow_name else ():
                import_module(module_name)
            wait_for_server(server, server_url)
        try:
            yield api_kind
        except LogitflowError:
            raise
        except Exception as error:
            if server and not server.is_alive:
                raise server.build_exit_error() from error
            if http_error := _find_http_error(error):
                raise _translate_http_error(http_error, api_kind) from error
            raise
        finally:
            flush_events(_FLUSH_TIMEOUT_SECONDS)
            flush_logs(_FLUSH_TIMEOUT_SECONDS)


def wait_for_server(server: ChildProcess, url: str) -> None:
    with httpx.Client(verify=False, trust_env=False, timeout=1) as client:  # it is plain HTTP
        while server.is_alive:
            with suppress(httpx.TransportError):
                if client.get(f"{url}/api/health").is_success:
                    return
    raise server.build_exit_error()


def run_flow(flow_name: str, debug: bool, **parameters: Any) -> Any:
    """Run a flow in this process, and return its result or raise its error."""
    with connect_api(debug, flow_name), tags(COMMAND_TAG):
        flow = getattr(import_module(f"logitflow.flows.{flow_name}"), flow_name)
        return flow(**parameters)


def _find_http_error(error: BaseException | None) -> httpx.HTTPError | None:
    while error and not isinstance(error, httpx.HTTPError):
        error = error.__cause__
    return error if isinstance(error, httpx.HTTPError) else None


def _translate_http_error(error: httpx.HTTPError, api_kind: ApiKind) -> LogitflowError:
    status_code = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
    status_text = f" ({status_code})" if status_code else ""
    if api_kind == ApiKind.EXTERNAL:
        return build_external_api_error(error.request.url, error)
    if api_kind == ApiKind.SERVICE and status_code == HTTPStatus.UNAUTHORIZED:
        return LogitflowError(
            f"{get_home_directory()}/password has changed since `logitflow serve` started. Restart "
            f"it."
        )
    check_database_integrity()
    log_path = get_home_directory() / "server.log"
    return LogitflowError(f"The Prefect server failed{status_text}. Its log is {log_path}")
