"""One dataset's state, as one request may see it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from logitflow.app.models import LiveModels
from logitflow.app.rendering import format_dataset_url, render_page
from logitflow.errors import StoreError
from logitflow.report.current_status import VersionStatus, get_version_statuses
from logitflow.report.labels import ColumnLabels
from logitflow.scoring.served_model import ServedModel
from logitflow.store.history import HistoryEntry, LiveState
from logitflow.store.version import Version
from logitflow.store.versions import VersionStore
from logitflow.text import quote_text

_LOCK_TIMEOUT_SECONDS = 5  # a change must not take effect long after its page has timed out


class DatasetView:
    """Reads the store once, so that all parts of a page agree. By default, the URL's dataset."""

    def __init__(self, request: Request, name: str = "") -> None:
        self._request = request
        self.models: LiveModels = request.app.models
        self.name = name or request.path_params["name"]
        self.models.check_name(self.name)
        self.store = VersionStore(
            self.models.store_directory, self.name, lock_timeout_seconds=_LOCK_TIMEOUT_SECONDS
        )
        self.url = format_dataset_url(request, self.name)

    @cached_property
    def history(self) -> list[HistoryEntry]:
        """Without the admin token, it has no users and no notes."""
        history = self.store.read_history()
        if self._request.auth.is_admin:
            return history
        return [replace(e, user=None, note="") if e.is_manual else e for e in history]

    @cached_property
    def state(self) -> LiveState:
        return LiveState.from_history(self.history)

    @cached_property
    def version_ids(self) -> list[str]:
        return self.store.list_ids()

    @cached_property
    def live_status(self) -> VersionStatus | None:
        """None if no version is live, or if the history is unreadable."""
        with suppress(StoreError, OSError):
            return self.get_status(self.state.live_id) if self.state.live_id else None
        return None

    @property
    def loaded_model(self) -> ServedModel | None:
        live_model = self.models.loaded.get(self.name)
        return live_model.model if live_model else None

    @cached_property
    def labels(self) -> Mapping[str, str]:
        """The served spec's label of each column."""
        return ColumnLabels(self.loaded_model.spec) if self.loaded_model else {}

    def get_status(self, version_id: str) -> VersionStatus:
        return self.get_statuses([version_id])[version_id]

    def get_statuses(self, version_ids: list[str]) -> dict[str, VersionStatus]:
        return get_version_statuses(self.store, version_ids, self.history)

    def get_version(self, version_id: str) -> Version:
        if version_id not in self.version_ids:
            raise HTTPException(
                404,
                f"{self.name} has no version {quote_text(version_id)}. It may have been pruned.",
            )
        return Version(self.store.directory / "versions" / version_id)

    def format_action_url(self, action: str, version_id: str = "") -> str:
        """Return the URL of a confirmation page, with the state that the current page shows."""
        query = {
            "version": version_id,
            "live": self.state.live_id or "",
            "revision": self.state.revision,
        }
        return f"{self.url}/actions/{action}?{urlencode(query)}"

    def render_page(self, template_name: str, /, **context: Any) -> Response:
        return render_page(self._request, template_name, dataset=self, **context)
