"""Authentication by bearer token or session cookie, and the checks against forged requests."""

import hmac
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from logitflow.app.credentials import Credentials
from logitflow.app.messages import read_form
from logitflow.app.rendering import get_root_url, render_page
from logitflow.app.sessions import SessionStore

AUTHENTICATION_CHALLENGE = {"WWW-Authenticate": "Bearer"}  # RFC 9110 requires one with each 401

_SESSION_SECONDS = 30 * 86_400
_ADMIN_SESSION_SECONDS = 12 * 3600


@dataclass(frozen=True)
class Identity:
    """Who sent a request. It is the request's `auth`."""

    is_admin: bool
    session_key: str = ""  # empty for a bearer token
    csrf_token: str = ""


class Authenticator:
    """A session's key is its cookie's HMAC under a token, so a new token ends its sessions."""

    def __init__(self, credentials: Credentials) -> None:
        scoring_token = credentials.scoring_token.encode()
        self._identities = {scoring_token: Identity(is_admin=False)}
        if credentials.admin_token:
            self._identities.setdefault(credentials.admin_token.encode(), Identity(is_admin=True))
        self._sessions = SessionStore(credentials.session_directory)
        # A browser shares cookies between ports, and two apps must not overwrite each other's.
        self._cookie_name = f"logitflow-{_sign_text(scoring_token, 'name')[:4]}"

    def identify(self, request: Request) -> Identity | None:
        scheme, _, text = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._match_token(text.strip().encode("latin-1"))
        cookie = request.cookies.get(self._cookie_name, "")
        for token, identity in self._identities.items():
            key = _sign_text(token, f"session {cookie}")
            if self._sessions.has_session(key):
                return Identity(identity.is_admin, key, _sign_text(token, f"csrf {cookie}"))
        return None

    async def sign_in(self, request: Request) -> Response:
        """Serve the sign-in form at the requested page's URL, and accept its POST to that URL."""
        if request.method != "POST":
            return _render_sign_in(request, is_token_invalid=False)
        token = (await read_form(request)).get("token", "").strip().encode()
        identity = self._match_token(token)
        if identity is None:
            return _render_sign_in(request, is_token_invalid=True)
        self._end_session(request)
        cookie = secrets.token_urlsafe(32)
        lifetime_seconds = _ADMIN_SESSION_SECONDS if identity.is_admin else _SESSION_SECONDS
        self._sessions.add_session(_sign_text(token, f"session {cookie}"), lifetime_seconds)
        # A relative URL works behind a proxy, and cannot redirect to another site.
        url = "./" + quote(request.scope["path"].rpartition("/")[2])
        if query := request.scope["query_string"].decode("latin-1"):
            url += f"?{query}"
        response = RedirectResponse(url, 303)
        response.set_cookie(
            self._cookie_name,
            cookie,
            max_age=lifetime_seconds,
            httponly=True,
            secure=request.headers.get("origin", "").startswith("https:"),
        )
        return response

    async def sign_out(self, request: Request) -> Response:
        check_csrf_token(request, await read_form(request))
        self._end_session(request)
        response = RedirectResponse(get_root_url(request), 303)
        response.delete_cookie(self._cookie_name)
        return response

    def _match_token(self, text: bytes) -> Identity | None:
        for token, identity in self._identities.items():
            if hmac.compare_digest(text, token):
                return identity
        return None

    def _end_session(self, request: Request) -> None:
        if request.auth and request.auth.session_key:
            self._sessions.delete_session(request.auth.session_key)


def check_same_origin(request: Request) -> None:
    """Raise 403 for a cross-origin request.

    Browsers set Origin on every request that can send or read data, and other clients omit it.
    """
    headers = request.headers
    if "origin" not in headers or headers.get("sec-fetch-site") == "same-origin":
        return
    if headers["origin"].partition("://")[2] != headers.get("host"):
        raise HTTPException(403, "Cross-origin requests are not allowed.")


def check_csrf_token(request: Request, form: Mapping[str, str]) -> None:
    """Raise 403 unless `form` is from a page of this session. A bearer token is exempt."""
    if not hmac.compare_digest(form.get("csrf", "").encode(), request.auth.csrf_token.encode()):
        raise HTTPException(403, "This form is from another session. Reload the page.")


def check_admin(request: Request) -> None:
    if not request.auth.is_admin:
        raise HTTPException(403, "This needs the admin token. Enter it on the Actions page.")


def _sign_text(token: bytes, text: str) -> str:
    return hmac.new(token, text.encode(), "sha256").hexdigest()


def _render_sign_in(request: Request, is_token_invalid: bool) -> Response:
    response = render_page(request, "sign-in.html", 401, is_token_invalid=is_token_invalid)
    response.headers.update(AUTHENTICATION_CHALLENGE)
    return response
