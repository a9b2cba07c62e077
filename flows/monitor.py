"""The flow that checks recent rows for drift, and the served predictions against their outcomes."""

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from logitflow.errors import DataError, DownloadError, LogitflowError
from logitflow.io.sources.locations import SourceLocation
from logitflow.monitoring.alarms import FALSE_ALARM_RATE
from logitflow.monitoring.check import Check
from logitflow.orchestration.outcomes import FlowResult, RunOutcome
from logitflow.orchestration.parameters import DEFAULT_DATASET, PathString, Unset, resolve_locations
from logitflow.orchestration.pipeline import pipeline
from logitflow.schemas.loading import Dataset, load_dataset, resolve_dataset_name
from logitflow.store.prediction_log import PredictionLog
from logitflow.store.versions import VersionStore
from logitflow.tasks.check_drift import (
    check_batch,
    check_scoring_sources,
    choose_scheduled_rate,
    summarize_check,
)
from logitflow.tasks.check_served import check_served, estimate_metrics
from logitflow.tasks.download import download_sources
from logitflow.tasks.publish_drift import publish_drift
from logitflow.tasks.report_drift import report_drift


@pipeline
def monitor(
    dataset: PathString = DEFAULT_DATASET,
    store: PathString = "",
    sources: list[PathString] | Unset = None,
    query: str = "",
    version: str = "",
) -> FlowResult:
    """Check recent rows for drift, and the logged predictions against their outcomes.

    Args:
        dataset: A dataset's name, or the path of a spec file.
        store: The directory that holds the versions.
        sources: Paths, globs or URLs of the batch. They override the spec's `recent`.
        query: The SQL to run if `sources` is a database URL.
        version: The id of the only version to check.
    """
    version_store = VersionStore(store, resolve_dataset_name(dataset))
    locations = resolve_locations(dataset, store, sources, query)
    summary = run_monitoring_steps(dataset, version_store, locations, version)
    outcome = RunOutcome.NO_DRIFT if summary["conclusive"] else RunOutcome.INCONCLUSIVE
    return FlowResult(
        RunOutcome.DRIFTED if summary["alarm"] else outcome, summary["reason"], summary
    )


def run_monitoring_steps(
    dataset: str, store: VersionStore, manual_locations: list[SourceLocation], version_id: str = ""
) -> dict[str, Any]:
    """Run the steps. The batch is `manual_locations`, else `recent`, else the scoring sources."""
    logged_ids = _list_logged_versions(store, version_id)
    loaded = _load_dataset(dataset, bool(manual_locations), bool(logged_ids))
    version = store.get_version(version_id)

    drift, sources, served = None, [], None
    if manual_locations:
        sources = download_sources(manual_locations, Path.cwd(), {})
    elif loaded and loaded.spec.recent:
        sources = download_sources(loaded.spec.recent, loaded.recent_directory, {})
    source_names = [source.name for source in sources]
    rate = FALSE_ALARM_RATE if manual_locations else choose_scheduled_rate(store, sources)
    if sources:
        version, drift = check_batch(store, version, sources, rate, not version_id)
    elif loaded and loaded.spec.scoring.sources:
        drift, source_names = check_scoring_sources(version, loaded, rate)
    if loaded and loaded.spec.id and logged_ids:
        # A manual batch is checked even where the training sources cannot be reached.
        with suppress(DownloadError) if manual_locations else nullcontext():
            outcome_sources = download_sources(loaded.spec.sources, loaded.sources_directory, {})
            served = check_served(store, version, logged_ids, outcome_sources, loaded.spec)

    check = Check(version.id, drift, served, estimate_metrics(store, version, logged_ids, drift))
    summary = summarize_check(check, source_names, sources, bool(manual_locations or version_id))
    directory = publish_drift(store, summary, report_drift(store, version, check, summary))
    return summary | {"path": str(directory)}


def _list_logged_versions(store: VersionStore, version_id: str) -> tuple[str, ...]:
    logged_ids = {file.version_id for file in PredictionLog(store.directory).list_files()}
    return tuple(sorted(logged_ids & {version_id} if version_id else logged_ids))


def _load_dataset(dataset: str, has_batch: bool, has_log: bool) -> Dataset | None:
    """Load the spec. A manual batch can do without one, as when the dataset is given by name."""
    if has_batch:
        with suppress(LogitflowError):
            return load_dataset(dataset) if has_log else None
        return None
    loaded = load_dataset(dataset)
    spec = loaded.spec
    if not (spec.recent or spec.scoring.sources or spec.scoring.log_requests or has_log):
        raise DataError(
            "No batch is specified, and no prediction is logged. Pass --input, or set `recent` or "
            "[scoring] in the spec."
        )
    return loaded
