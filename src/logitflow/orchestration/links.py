"""The addresses of the Prefect UI's pages and of the dashboard."""

from contextlib import suppress
from uuid import UUID

from prefect.settings import get_current_settings

from logitflow.orchestration.external_api import is_managed_api_configured
from logitflow.orchestration.home import find_service_url, get_home_directory

_DEFAULT_SERVICE_URL = "http://127.0.0.1:4200"


def build_artifact_url(artifact_id: UUID) -> str:
    """Return an absolute URL, which is the only kind that the UI turns into a link in a log."""
    ui_url = get_current_settings().ui_url or ""
    if is_managed_api_configured():  # an embedded server has no UI, so `serve` shows its runs
        ui_url = _DEFAULT_SERVICE_URL
        with suppress(FileNotFoundError):
            ui_url = (get_home_directory() / "address").read_text()
    version_prefix = "" if "/workspace/" in ui_url else "/v2"  # Prefect Cloud has none
    return f"{ui_url.rstrip('/')}{version_prefix}/artifacts/artifact/{artifact_id}"


def find_dashboard_url() -> str:
    """Return the URL of the app that `serve` is running, or ""."""
    if is_managed_api_configured() and find_service_url():
        with suppress(FileNotFoundError):
            return (get_home_directory() / "app-address").read_text()
    return ""


def save_dashboard_url(url: str | None) -> None:
    (get_home_directory() / "app-address").write_text(url or "")
