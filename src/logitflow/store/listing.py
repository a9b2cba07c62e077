"""One summary row for each version."""

from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from logitflow.errors import CorruptFileError
from logitflow.store.history import derive_statuses
from logitflow.store.serialization import declare_keys
from logitflow.store.version import Version
from logitflow.store.versions import VersionStore

_MAX_CACHED_VERSION_COUNT = 10_000


@dataclass(frozen=True)
class VersionSummary:
    version: str
    status: str  # as in the history, or "unrecorded" or "damaged"
    is_live: bool
    path: str
    reason: str  # the gate's, from when the version was trained
    row_count: int | None = None
    auc: float | None = None
    log_loss: float | None = None


declare_keys(
    VersionSummary, "version", "status", "path", "reason", "auc", "log_loss",
    live="is_live", cases="row_count",
)  # fmt: skip


@dataclass(frozen=True)
class VersionQuality:
    row_count: int
    auc: float
    log_loss: float
    is_forward: bool  # the metrics are from forward validation


def read_version_quality(version: Version) -> VersionQuality:
    """Return the headline metrics, which are cached until metrics.json changes."""
    try:
        change_time = (version.directory / "metrics.json").stat().st_ctime_ns
    except OSError:
        change_time = None
    return _read_quality(version.directory, change_time)


@lru_cache(_MAX_CACHED_VERSION_COUNT)
def _read_quality(directory: Path, _change_time: int | None) -> VersionQuality:
    metrics = Version(directory).metrics
    auc, log_loss = metrics.headline["auc"], metrics.headline["log_loss"]
    return VersionQuality(metrics.row_count, auc, log_loss, metrics.forward is not None)


def summarize_versions(
    store: VersionStore, max_count: int | None = None, verify: bool = False
) -> list[VersionSummary]:
    """Summarize the newest `max_count` versions and the live one, oldest first."""
    history, live_id, versions = store.read_history(), store.get_live_id(), store.list_versions()
    statuses = derive_statuses(history)
    if live_id and live_id not in (version.id for version in versions):  # its directory is gone
        versions.append(Version(store.directory / "versions" / live_id))
    first_index = len(versions) - max_count if max_count else 0
    summaries = []
    for index, version in enumerate(versions):
        is_live = version.id == live_id
        if index < first_index and not is_live:
            continue
        summarize = partial(
            VersionSummary, version.id, is_live=is_live, path=str(version.directory)
        )
        try:
            if verify:
                version.verify()
            summary = summarize(
                status=statuses.get(version.id, "unrecorded"),
                reason=version.manifest.reason,
                row_count=version.metrics.row_count,
                auc=version.metrics.headline["auc"],
                log_loss=version.metrics.headline["log_loss"],
            )
        except CorruptFileError as error:
            summary = summarize(status="damaged", reason=str(error))
        summaries.append(summary)
    return summaries
