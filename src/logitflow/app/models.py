"""The live model of each dataset, reloaded when the store changes."""

import logging
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from starlette.exceptions import HTTPException

from logitflow.api import LiveModel
from logitflow.app.batching import predict_records
from logitflow.app.request_log import RequestLog
from logitflow.errors import LogitflowError
from logitflow.scoring.served_model import check_model_is_finite
from logitflow.store.versions import VersionStore, list_dataset_names
from logitflow.text import format_suggestion, quote_text

_POLL_INTERVAL_SECONDS = 1

_logger = logging.getLogger("logitflow")


class LiveModels:
    """A model replaces another only after it has loaded and scored, so no request waits for it.

    Attributes:
        loaded: By dataset name, the last version that loaded.
        load_errors: By dataset name, why its live version is not the loaded one.
    """

    def __init__(self, store_directory: Path, dataset_names: Sequence[str]) -> None:
        """If `dataset_names` is empty, serve every dataset in the store, including later ones."""
        self.store_directory = store_directory
        self._requested_names = dataset_names
        self.request_log = RequestLog(store_directory)
        self.loaded: dict[str, LiveModel] = {}
        self.load_errors: dict[str, str] = {}
        self._reload_lock = threading.Lock()

    @property
    def dataset_names(self) -> list[str]:
        return sorted(self.loaded | self.load_errors)

    def __getitem__(self, name: str) -> LiveModel:
        if name in self.loaded:
            return self.loaded[name]
        self.check_name(name)
        raise HTTPException(503, f"No version of {name} is live. `logitflow status` says why.")

    def check_name(self, name: str) -> None:
        if name not in self.loaded and name not in self.load_errors:
            suggestion = format_suggestion(name, self.dataset_names)
            raise HTTPException(404, f"There is no dataset {quote_text(name)}{suggestion or '.'}")

    def poll_store(self) -> NoReturn:
        while True:
            time.sleep(_POLL_INTERVAL_SECONDS)
            self.reload_versions()

    def reload_versions(self) -> None:
        """Load each live version that has changed, and log each new error once."""
        names = self._requested_names
        for name in names or {*list_dataset_names(self.store_directory), *self.dataset_names}:
            try:
                with self._reload_lock:  # an action reloads too, and the later read must win
                    self._load_live_version(name)
                self.load_errors.pop(name, None)
            except Exception as error:  # no corrupt file may stop the polling
                message = str(error) if isinstance(error, LogitflowError) else repr(error)
                if message != self.load_errors.get(name):
                    previous = self.loaded.get(name)
                    suffix = f" Still serving version {previous.version}." if previous else ""
                    _logger.warning("%s: %s%s", name, message, suffix)
                self.load_errors[name] = message

    def _load_live_version(self, name: str) -> None:
        store = VersionStore(self.store_directory, name)
        if name in self.loaded and self.loaded[name].version == store.get_live_id():
            return
        version = store.get_version()
        _ = version.manifest  # cached now, so that the page renders if the store becomes unreadable
        live_model = LiveModel(version.model, version)
        check_model_is_finite(live_model.model)
        predict_records(live_model, [{}])  # warms the caches
        self.loaded[name] = live_model
        _logger.info("%s: serving version %s", name, live_model.version)
