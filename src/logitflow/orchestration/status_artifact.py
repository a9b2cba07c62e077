"""The artifact that shows a dataset's status in the Prefect UI."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from prefect import get_client
from prefect.client.schemas.objects import Artifact

from logitflow.errors import StoreError
from logitflow.orchestration.artifacts import upsert_artifact
from logitflow.orchestration.external_api import is_managed_api_configured
from logitflow.orchestration.identifiers import build_dataset_key
from logitflow.orchestration.links import find_dashboard_url
from logitflow.orchestration.parameters import uses_store
from logitflow.orchestration.run_records import RunRecords, fetch_run_records, read_run_records
from logitflow.orchestration.status import format_entry_age, read_status
from logitflow.report.document import render_template
from logitflow.store.listing import summarize_versions
from logitflow.store.versions import VersionStore

_MAX_LISTED_VERSION_COUNT = 20


def update_status_artifact(store: VersionStore, report_ids: Mapping[str, str]) -> Artifact:
    """Rewrite the status. `report_ids` has the id of each version's report artifact."""
    records = _read_current_records(store.name)
    status = read_status(store, records)
    now = datetime.now(UTC)
    dataset_key = build_dataset_key(store.name)
    versions = []
    with suppress(StoreError):
        versions = summarize_versions(store, _MAX_LISTED_VERSION_COUNT)[::-1]
    age_days = None
    if status.live:
        age_days = max((now - datetime.fromisoformat(status.live.manifest.created)).days, 0)
    context = {
        "status": status,
        "versions": versions,
        "now": now,
        "age": age_days,
        "pin_age": status.pin and format_entry_age(status.pin),
        "key": dataset_key,
        "report_ids": report_ids,
        "dashboard_url": find_dashboard_url(),
    }
    markdown = render_template("logitflow.report", "status.md", store=store, **context)

    description = f"Live: {status.live.id if status.live else 'none'}"
    if status.pin:
        description += ", pinned"
    if status.waiting_id:
        description += f". Waiting: {status.waiting_id}"
    if status.problems or (status.last_monitor_run and status.last_monitor_run[0].alarm):
        description += ". Needs a look"
    key = f"{dataset_key}-status"
    deployments = [each for each in records.deployments if each.name == store.name]
    if deployments and not any(uses_store(each.parameters, store) for each in deployments):
        key += "-of-another-store"
    return upsert_artifact(key, markdown, description)


def _read_current_records(dataset_name: str) -> RunRecords:
    """Read from the server of Prefect's client, which may also be a temporary one."""
    if is_managed_api_configured():
        return read_run_records(dataset_name)
    with get_client(sync_client=True) as client:
        return fetch_run_records(
            lambda path, body: client.request("POST", path, json=body).json(),  # type: ignore[arg-type]
            dataset_name,
        )
