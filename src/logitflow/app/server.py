"""The ASGI application, with its routes, authentication and error handling, and its server."""

import asyncio
import gc
import logging
import threading
import traceback
from contextlib import suppress

import uvicorn
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from logitflow.app.access import AUTHENTICATION_CHALLENGE, Authenticator, check_same_origin
from logitflow.app.api import ApiEndpoints
from logitflow.app.credentials import Credentials
from logitflow.app.messages import build_json_response
from logitflow.app.models import LiveModels
from logitflow.app.pages import actions, downloads, monitoring, overview, score, versions
from logitflow.app.rendering import CONTENT_SECURITY_POLICY, compile_templates, render_page
from logitflow.app.run_cache import RunCache
from logitflow.errors import ConflictError, LogitflowError, StoreError
from logitflow.schemas.limits import UploadTooLargeError
from logitflow.store.listing import read_version_quality
from logitflow.store.versions import VersionStore

_SECURITY_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"content-security-policy", CONTENT_SECURITY_POLICY.encode()),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),  # with no-referrer, a form's Origin would be "null"
    (b"x-content-type-options", b"nosniff"),
]

_logger = logging.getLogger("logitflow")


class Application:
    """An endpoint reaches the public attributes as `request.app`."""

    def __init__(
        self, models: LiveModels, credentials: Credentials, notify: actions.Notifier | None = None
    ) -> None:
        self.models, self.notify, self.run_cache = models, notify, RunCache()
        self.has_admin_token = bool(credentials.admin_token)
        api, self._authenticator = ApiEndpoints(models), Authenticator(credentials)
        self._router = Router(
            [
                Route("/api/{name}/predict", api.predict_cases, methods=["POST"]),
                Route("/api/{name}/scores", api.score_file, methods=["POST"]),
                Route("/api/{name}/openapi.json", api.get_schema),
                Route("/health", api.get_health),
                Route("/", overview.get_overview),
                Route("/datasets/{name}", score.get_form),
                Route("/datasets/{name}/", score.remove_trailing_slash),
                Route("/datasets/{name}/versions", versions.get_versions),
                Route("/datasets/{name}/versions/{id}/details", versions.get_version_details),
                Route("/datasets/{name}/versions/{id}/export", downloads.get_export),
                Route("/datasets/{name}/compare", versions.get_comparison),
                Route("/datasets/{name}/monitoring", monitoring.get_monitoring),
                Route("/datasets/{name}/actions", actions.get_actions),
                Route("/datasets/{name}/actions/{action}", actions.get_confirmation),
                Route("/datasets/{name}/{kind}/{id}", downloads.get_report),
                # A POST to a page's own URL is the sign-in form, so the others have this prefix.
                Route("/forms/sign-out", self._authenticator.sign_out, methods=["POST"]),
                Route("/forms/{name}/action", actions.post_action, methods=["POST"]),
                Route("/forms/{name}/case.json", score.post_case, methods=["POST"]),
            ],
            redirect_slashes=False,  # its redirects are absolute, and wrong behind a proxy
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if "headers" in message:
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        scope["app"] = self  # makes the router raise its 404 and 405, which are formatted below
        request = Request(scope, receive)
        scope["auth"], path = None, scope["path"]
        is_api, is_form = path.startswith("/api/"), path.startswith("/forms/")
        is_sign_in = not (is_api or is_form) and request.method == "POST"
        try:
            check_same_origin(request)
            scope["auth"] = self._authenticator.identify(request)
            if path == "/health" or (request.auth and not is_sign_in):
                return await self._router(scope, receive, send_with_headers)
            if is_api:
                message = "Send the app's token as `Authorization: Bearer TOKEN`."
                raise HTTPException(401, message, AUTHENTICATION_CHALLENGE)
            if is_form:
                message = "You are signed out, so nothing was changed. Sign in again."
                raise HTTPException(401, message, AUTHENTICATION_CHALLENGE)
            response = await self._authenticator.sign_in(request)
        except ClientDisconnect:
            return None
        except Exception as error:
            response = _build_error_response(
                request,
                _convert_to_http_error(error),
                is_api or (is_form and path.endswith(".json")),
            )
        return await response(scope, receive, send_with_headers)


def create_server(
    models: LiveModels, credentials: Credentials, notify: actions.Notifier
) -> uvicorn.Server:
    """Start polling the store, and return a server to run on a socket that is already bound."""
    threading.Thread(target=models.poll_store, daemon=True).start()
    threading.Thread(target=_warm_caches, args=[models], daemon=True).start()
    models.request_log.start()
    config = uvicorn.Config(
        Application(models, credentials, notify),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # a client might put a case's data in a URL
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than proxies and clients reuse an idle connection
        timeout_graceful_shutdown=10,
    )
    gc.freeze()  # or a full collection, which traverses every imported module, delays a request
    return uvicorn.Server(config)


def _warm_caches(models: LiveModels) -> None:
    """Do the first visit's imports, template compilation and schema building ahead of it."""
    compile_templates()
    asyncio.run(run_in_threadpool(int))  # imports the thread pool's backend
    for name in models.dataset_names:
        with suppress(StoreError, OSError):  # the pages report it
            store = VersionStore(models.store_directory, name)
            store.read_history()
            store.read_checks(1)
            store.get_last_monitor_run()
            read_version_quality(store.get_version())


def _convert_to_http_error(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, ConflictError):
        return HTTPException(409, str(error))
    if isinstance(error, StoreError):
        _logger.warning("%s", error)
        return HTTPException(503, "The store is corrupt. The app's log names the file.")
    if isinstance(error, UploadTooLargeError):
        return HTTPException(413, str(error))
    if isinstance(error, LogitflowError):
        return HTTPException(422, str(error))
    # The exception's message is not logged, since it may quote a case's data.
    stack_trace = "".join(traceback.format_tb(error.__traceback__))
    _logger.error("A request failed with %s\n%s", type(error).__name__, stack_trace)
    return HTTPException(500, "logitflow failed on this request. The app's log has the traceback.")


def _build_error_response(request: Request, error: HTTPException, as_json: bool) -> Response:
    if as_json:
        response = build_json_response({"error": error.detail}, error.status_code)
    else:
        context = {"error": error, "dataset_name": request.path_params.get("name", "")}
        response = render_page(request, "error.html", error.status_code, **context)
    response.headers.update(error.headers or {})  # RFC 9110 requires some, such as Allow
    return response
