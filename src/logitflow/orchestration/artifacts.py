"""The Prefect artifacts that show a dataset's versions. The store remains the record."""

from collections.abc import Mapping, Sequence
from typing import Any

from prefect import get_client
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.objects import Artifact
from prefect.client.schemas.sorting import ArtifactSort
from prefect.runtime import flow_run, task_run
from pydantic_core import to_json

from logitflow.orchestration.identifiers import (
    MAX_ARTIFACT_COUNT,
    PROMOTION_TIME_KEY,
    VERSION_KEY,
    build_dataset_key,
)
from logitflow.orchestration.legacy import parse_legacy_metadata, remove_legacy_warning
from logitflow.report.current_status import VersionStatus, insert_status_into_markdown
from logitflow.report.document import Document
from logitflow.store.history import HistoryEntry, find_last_decision
from logitflow.store.records import Coefficients, Metrics
from logitflow.store.versions import VersionStore


def create_artifact(
    key: str | None,
    content: str | list[dict[str, Any]],
    description: str,
    metadata: dict[str, str],
    original: Artifact | None = None,
) -> Artifact:
    """Create a markdown artifact from text, or a table from rows, in the current run if any.

    A copy belongs to the run of its `original`, by whose name the UI lists it.
    The functions in `prefect.artifacts` are deprecated outside a run.
    """
    is_markdown = isinstance(content, str)
    artifact = ArtifactCreate(
        key=key,
        type="markdown" if is_markdown else "table",
        data=content if is_markdown else to_json(content, inf_nan_mode="null").decode(),
        description=description,
        metadata_=metadata,
        flow_run_id=original.flow_run_id if original else flow_run.id,
        task_run_id=original.task_run_id if original else task_run.id,
    )
    with get_client(sync_client=True) as client:
        return client.create_artifact(artifact)


def upsert_artifact(key: str, markdown: str, description: str) -> Artifact:
    """Create or overwrite the only artifact of `key`, so that its URL never changes."""
    with get_client(sync_client=True) as client:
        artifacts = _read_artifacts(key)
        if not artifacts:
            return client.create_artifact(
                ArtifactCreate(key=key, type="markdown", data=markdown, description=description)
            )
        _update_artifact(artifacts[-1], data=markdown, description=description)
        for duplicate in artifacts[:-1]:  # concurrent runs may each have created one
            client.delete_artifact(duplicate.id)
        return artifacts[-1]


def reserve_artifact(key: str) -> Artifact:
    """Return the artifact that `upsert_artifact` writes for `key`, and create it if necessary."""
    artifacts = _read_artifacts(key)
    return artifacts[-1] if artifacts else upsert_artifact(key, "", "")


def create_version_artifacts(
    dataset_name: str,
    status: VersionStatus,
    report: Document,
    metrics: Metrics,
    coefficients: Coefficients,
    promotion_time: str = "",
    original_report: Artifact | None = None,
) -> Artifact:
    """Create a version's artifacts, and return its report's. `promotion_time` is a manual one's."""
    key, metadata = build_dataset_key(dataset_name), {VERSION_KEY: status.version_id}
    if promotion_time:
        metadata[PROMOTION_TIME_KEY] = promotion_time
    description = f"Version {status.version_id}"
    create_artifact(f"{key}-metrics", _build_metric_rows(metrics), description, metadata)
    create_artifact(f"{key}-weights", _build_coefficient_rows(coefficients), description, metadata)
    markdown = insert_status_into_markdown(report.inline_plots(), status)
    status_id = reserve_artifact(f"{key}-status").id
    markdown = f"[All versions, and the current status](./{status_id})\n\n{markdown}"
    description = _describe_report(status)
    return create_artifact(f"{key}-report", markdown, description, metadata, original_report)


def sync_report_artifacts(
    store: VersionStore, history: Sequence[HistoryEntry], statuses: Mapping[str, VersionStatus]
) -> dict[str, str]:
    """Show its version's status on each report, and return the reports' ids by version.

    After a manual promotion or rollback, the live version's report also becomes the newest one.
    """
    entry = find_last_decision(history)
    manual_move = entry if entry and entry.is_manual else None
    reports: dict[str, Artifact] = {}
    for report in _read_artifacts(f"{build_dataset_key(store.name)}-report"):
        metadata = report.metadata_ or parse_legacy_metadata(report.description or "")
        status = statuses.get(metadata.get(VERSION_KEY, ""))
        if not status:  # it belongs to another store
            continue
        reports.setdefault(status.version_id, report)
        if manual_move and status.is_live and metadata.get(PROMOTION_TIME_KEY) == manual_move.time:
            manual_move = None
        markdown = insert_status_into_markdown(remove_legacy_warning(str(report.data)), status)
        if markdown != report.data:
            description = _describe_report(status)
            _update_artifact(report, data=markdown, description=description, metadata_=metadata)
    if manual_move:
        live = store.get_version(manual_move.version)
        plot_names = [name for name in live.file_names if name.startswith("plots/")]
        plots = {name: live.read_file(name) for name in plot_names}
        document = Document("", live.read_file("report.md").decode(), plots)
        reports[live.id] = create_version_artifacts(
            store.name,
            statuses[live.id],
            document,
            live.metrics,
            live.coefficients,
            manual_move.time,
            reports.get(live.id),
        )
    return {version_id: str(report.id) for version_id, report in reports.items()}


def _describe_report(status: VersionStatus) -> str:
    return f"Version {status.version_id}: {status.label.lower()}"


def _read_artifacts(key: str) -> list[Artifact]:
    """Return the latest artifacts of `key`, newest first."""
    key_filter = ArtifactFilter.model_validate({"key": {"any_": [key]}})
    with get_client(sync_client=True) as client:
        return client.read_artifacts(
            artifact_filter=key_filter, sort=ArtifactSort.CREATED_DESC, limit=MAX_ARTIFACT_COUNT
        )


def _update_artifact(artifact: Artifact, **changes: Any) -> None:
    # `client.update_artifact` also sends the data as an event, and raises if it exceeds 1.5 MB.
    with get_client(sync_client=True) as client:
        client.request("PATCH", "/artifacts/{id}", path_params={"id": artifact.id}, json=changes)


def _build_metric_rows(metrics: Metrics) -> list[dict[str, Any]]:
    served_method = metrics.served_method
    return [
        {"model": f"{method} (this version)" if method == served_method else method}
        | {name: round(summary.mean, 4) for name, summary in vars(metrics.models[method]).items()}
        for method in sorted(metrics.models, key=lambda method: method != served_method)
    ]


def _build_coefficient_rows(coefficients: Coefficients) -> list[dict[str, Any]]:
    """Return a row for each coefficient, with a column for each method, the served one first."""
    rows_by_name: dict[str, dict[str, Any]] = {}
    methods = sorted(coefficients.models, key=lambda method: method != coefficients.served_method)
    for method in methods:
        fit = coefficients.models[method]
        for name, value in {"(intercept)": fit.intercept, **fit.coefficients}.items():
            empty_row = {"weight": name} | dict.fromkeys(methods, "")
            rows_by_name.setdefault(name, empty_row)[method] = f"{value:+.4f}"
    return list(rows_by_name.values())
