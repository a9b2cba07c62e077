"""The steps that compare a batch with a version's training data."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from logitflow.api import LiveModel
from logitflow.data.parsed_rows import read_raw_tables
from logitflow.errors import DataError, StoreError
from logitflow.io.sources.fetching import call_with_retries, open_stream
from logitflow.io.sources.snapshot import SourceSnapshot
from logitflow.monitoring.alarms import MAX_COUNTED_BATCH_COUNT, compute_scheduled_rate
from logitflow.monitoring.check import Check
from logitflow.monitoring.drift import Drift, check_drift
from logitflow.monitoring.sampling import sample_unlabeled_rows
from logitflow.orchestration.privacy import allow_spec_texts
from logitflow.orchestration.steps import log_info, step
from logitflow.schemas.loading import Dataset
from logitflow.store.history import format_current_time, get_active_promotions
from logitflow.store.version import Version
from logitflow.store.versions import VersionStore


@step("check")
def check_batch(
    store: VersionStore,
    version: Version,
    sources: list[SourceSnapshot],
    false_alarm_rate: float,
    allow_earlier_version: bool,
) -> tuple[Version, Drift]:
    """Check against `version` or, if that was trained on the whole batch, an earlier live one."""

    def check_against(version: Version) -> Drift:
        model = version.model.drop_unselected()
        allow_spec_texts(model.spec)
        log_info(f"Checking the batch against version {version.id}")
        return check_drift(model, read_raw_tables(sources, model.spec), version, false_alarm_rate)

    drift = check_against(version)
    if not allow_earlier_version or drift.tested or not drift.untested.trained_on:
        return version, drift
    for earlier_version in _list_earlier_versions(store):
        with suppress(StoreError, DataError):  # it is corrupt, or it needs other columns
            earlier_drift = check_against(earlier_version)
            if "outcomes" in earlier_drift.tested:
                reason = (
                    f"{earlier_drift.reason} This tests version {earlier_version.id}, because the "
                    "live one was trained on these cases."
                )
                return earlier_version, replace(earlier_drift, reason=reason)
    return version, drift


@step("check")
def check_scoring_sources(
    version: Version, dataset: Dataset, false_alarm_rate: float
) -> tuple[Drift | None, list[str]]:
    """Return the drift of the rows that `score` reads, if any, and their source's name."""
    live = LiveModel(version.model)
    allow_spec_texts(live.model.spec)
    log_info(f"Checking the scoring sources against version {version.id}")
    locations, directory = dataset.spec.scoring.sources, dataset.scoring_directory
    table = call_with_retries(
        lambda: sample_unlabeled_rows(
            open_stream(locations, directory, live.read_options), live.model.spec.target.column
        )
    )
    if not len(table.line_numbers):
        return None, []
    return check_drift(live.model, [table], version, false_alarm_rate), [table.name]


def summarize_check(
    check: Check, source_names: list[str], sources: list[SourceSnapshot], is_manual: bool
) -> dict[str, Any]:
    """Return the content of drift.json."""
    return check.summary() | {
        "time": format_current_time(),
        "by_hand": is_manual,
        "sources": source_names,
        "checksum": _compute_checksum(sources),
    }


def choose_scheduled_rate(store: VersionStore, sources: list[SourceSnapshot]) -> float:
    """Return the batch's false alarm rate, which checking the same batch again does not change."""
    checksum, start_time = _compute_checksum(sources), datetime.now(UTC) - timedelta(days=365)
    batch_keys: set[str] = set()
    for check in store.iterate_checks():
        is_old = datetime.fromisoformat(check.time) < start_time
        if is_old or len(batch_keys) == MAX_COUNTED_BATCH_COUNT:
            break
        if check.row_count and not check.is_manual and (check.checksum or check.id) != checksum:
            batch_keys.add(check.checksum or check.id)
    return compute_scheduled_rate(len(batch_keys))


def _compute_checksum(sources: list[SourceSnapshot]) -> str:
    source_checksums = "".join(sorted(source.sha256 for source in sources))
    return hashlib.sha256(source_checksums.encode()).hexdigest() if sources else ""


def _list_earlier_versions(store: VersionStore) -> list[Version]:
    """Return those that were live 1, 2, 4, … promotions ago, and the first, if they are stored."""
    versions = {version.id: version for version in store.list_versions()}
    ids = [entry.version for entry in reversed(get_active_promotions(store.read_history())[:-1])]
    earlier = [versions[version_id] for version_id in dict.fromkeys(ids) if version_id in versions]
    return [v for n, v in enumerate(earlier, 1) if n.bit_count() == 1 or n == len(earlier)]
