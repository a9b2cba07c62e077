"""The spec's settings for the prediction log, copied to the store for the app and `trace`."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from logitflow.errors import CorruptFileError, DataError
from logitflow.schemas.loading import load_dataset
from logitflow.schemas.spec import Spec
from logitflow.store.prediction_log import PredictionLog
from logitflow.store.versions import VersionStore

_FILE_NAME = "settings.json"


@dataclass(frozen=True)
class LogSettings:
    id: list[str]
    retention_days: float
    log_requests: bool


def read_log_settings(log: PredictionLog) -> LogSettings | None:
    path = log.directory / _FILE_NAME
    try:
        return LogSettings(**json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError) as error:
        raise CorruptFileError(f"{path} is corrupt. The spec's next run rewrites it.") from error


def save_log_settings(log: PredictionLog, spec: Spec) -> None:
    """Save the settings of a dataset that has a log or needs one, and apply its retention."""
    scoring = spec.scoring
    if not (scoring.sources or scoring.log_requests or log.directory.is_dir()):
        return
    saved_settings, retention_days = None, spec.retention_days
    with suppress(CorruptFileError):
        saved_settings = read_log_settings(log)
    if saved_settings and "scoring" not in spec.model_fields_set:
        retention_days = saved_settings.retention_days  # another spec of this name may have set it
    settings = LogSettings(spec.id, retention_days, scoring.log_requests)
    if settings != saved_settings:
        log.write_file(_FILE_NAME, json.dumps(asdict(settings)).encode())
    log.delete_expired(retention_days)


def sync_log_settings(dataset: str | Path, store: VersionStore) -> None:
    """Save the settings if `dataset` is a valid spec of a dataset that the store has."""
    try:
        spec = load_dataset(dataset).spec
    except DataError:  # it is only a name, or its own command reports the error
        return
    if store.directory.is_dir():
        save_log_settings(PredictionLog(store.directory), spec)


def delete_expired_entries(log: PredictionLog) -> None:
    if settings := read_log_settings(log):
        log.delete_expired(settings.retention_days)
