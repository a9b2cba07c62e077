"""Detecting a Prefect API that the user has configured, and querying it without Prefect's client.

Importing Prefect takes over a second, so that is done only if a settings file configures the API.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any
lazy import base64
lazy import ssl
lazy import uuid

lazy import httpx
lazy from prefect.settings import Settings

from logitflow.errors import LogitflowError
from logitflow.orchestration.identifiers import MANAGED_API_VARIABLE

_TIMEOUT_SECONDS = 5

# It takes an endpoint's path and a JSON body, and returns the JSON response.
type PostFunction = Callable[[str, dict[str, Any]], Any]


def is_managed_api_configured() -> bool:
    """Return True if logitflow has pointed this process, or its parent, at its own server."""
    api_url = os.environ.get("PREFECT_API_URL")
    return bool(api_url) and api_url == os.environ.get(MANAGED_API_VARIABLE)


def has_external_api() -> bool:
    """Return True if the user has configured a Prefect API."""
    if "PREFECT_API_URL" in os.environ:
        return bool(os.environ["PREFECT_API_URL"]) and not is_managed_api_configured()
    return _has_settings_file() and bool(Settings().api.url)


@contextmanager
def connect_external_api() -> Iterator[PostFunction]:
    """Yield a function that posts to the user's API. Any failure is a LogitflowError."""
    with _build_client() as client:

        def post(path: str, body: dict[str, Any]) -> Any:
            try:
                response = client.post(path, json=body)
                if response.status_code == HTTPStatus.FORBIDDEN:
                    _add_csrf_token(client)
                    response = client.post(path, json=body)
                return response.raise_for_status().json()
            except (httpx.HTTPError, ValueError) as error:
                raise build_external_api_error(client.base_url, error) from error

        yield post


def build_external_api_error(url: httpx.URL, error: Exception) -> LogitflowError:
    status_text = ""
    if isinstance(error, httpx.HTTPStatusError):
        status_text = f" ({error.response.status_code})"
    return LogitflowError(
        f"The Prefect API at {url.netloc.decode()} cannot be used{status_text}. Check that it is "
        "running and accepts your credentials, or unset PREFECT_API_URL to use logitflow's server."
    )


def _build_client() -> httpx.Client:
    settings = dict(os.environ)
    if _has_settings_file():
        settings |= Settings().to_environment_variables(exclude_unset=True)
    headers = json.loads(settings.get("PREFECT_CLIENT_CUSTOM_HEADERS") or "{}")
    if credentials := settings.get("PREFECT_API_AUTH_STRING"):
        headers["Authorization"] = f"Basic {base64.b64encode(credentials.encode()).decode()}"
    elif api_key := settings.get("PREFECT_API_KEY"):
        headers["Authorization"] = f"Bearer {api_key}"
    verify: bool | ssl.SSLContext = True
    if settings.get("PREFECT_API_TLS_INSECURE_SKIP_VERIFY", "").lower() in ("1", "true", "yes"):
        verify = False
    elif certificate_path := settings.get("PREFECT_API_SSL_CERT_FILE"):
        verify = ssl.create_default_context(cafile=certificate_path)
    return httpx.Client(
        base_url=settings["PREFECT_API_URL"],
        headers=headers,
        verify=verify,
        timeout=_TIMEOUT_SECONDS,
        follow_redirects=True,
    )


def _add_csrf_token(client: httpx.Client) -> None:
    client_id = str(uuid.uuid4())
    response = client.get("/csrf-token", params={"client": client_id})
    if response.is_success:
        client.headers["Prefect-Csrf-Client"] = client_id
        client.headers["Prefect-Csrf-Token"] = response.json()["token"]


def _has_settings_file() -> bool:
    """Return True if one of Prefect's settings files may configure the API."""
    prefect_home = os.environ.get("PREFECT_HOME", "~/.prefect")
    profiles_path = os.environ.get("PREFECT_PROFILES_PATH", f"{prefect_home}/profiles.toml")
    patterns_by_path = {
        # Unlike `Path.expanduser`, this accepts a user without a home directory.
        os.path.expanduser(profiles_path): rb"PREFECT_(API|CLIENT)_",  # noqa: PTH111
        ".env": rb"PREFECT_(API|CLIENT)_",
        "prefect.toml": rb"api|client",
        "pyproject.toml": rb"tool\.prefect|(?m:^\s*\"?prefect\"?\s*[.=]\s*[{a])",
    }
    return any(_file_matches(Path(path), pattern) for path, pattern in patterns_by_path.items())


def _file_matches(path: Path, pattern: bytes) -> bool:
    try:
        return bool(re.search(pattern, path.read_bytes(), re.IGNORECASE))
    except OSError:
        return False
