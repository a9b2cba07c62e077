"""The step that saves a monitor run, and then shows it in Prefect."""

import math
from pathlib import Path
from typing import Any

from logitflow.orchestration.artifacts import create_artifact
from logitflow.orchestration.events import DatasetEvent, emit_dataset_event
from logitflow.orchestration.identifiers import VERSION_KEY, build_dataset_key
from logitflow.orchestration.steps import is_in_run, step
from logitflow.report.document import Document
from logitflow.report.drift import format_verdict
from logitflow.report.number_formats import format_estimate
from logitflow.store.check_series import CheckRecord
from logitflow.store.checksums import add_manifest
from logitflow.store.records import MonitorRecord
from logitflow.store.serialization import decode_record, format_json
from logitflow.store.versions import VersionStore

_MAX_LISTED_CHECK_COUNT = 100


@step("publish")
def publish_drift(store: VersionStore, summary: dict[str, Any], document: Document) -> Path:
    record = decode_record(MonitorRecord, summary)
    version_id = record.version
    files = document.render_files() | {"drift.json": format_json(summary)}
    directory = store.add_monitor_run(record, add_manifest(files, {"version": version_id}))
    if is_in_run():
        key, metadata = build_dataset_key(store.name), {VERSION_KEY: version_id}
        description = f"{format_verdict(record)} against version {version_id}"
        create_artifact(f"{key}-drift", document.inline_plots(), description, metadata)
        rows = list(map(_build_table_row, reversed(store.read_checks(_MAX_LISTED_CHECK_COUNT))))
        create_artifact(f"{key}-checks", rows, "The latest checks, newest first", metadata)
        if record.alarm:
            emit_dataset_event(
                DatasetEvent.DRIFT_DETECTED,
                store.name,
                version=version_id,
                reason=record.reason,
            )
    return directory


def _build_table_row(check: CheckRecord) -> dict[str, Any]:
    """Return text for each column, since the UI shows null as "None"."""
    served, estimated = check.served, check.estimated
    intervals = {
        "served AUC": served.auc if served else None,
        "served log loss": served.log_loss if served else None,
        "observed / expected": served.observed_over_expected if served else None,
        "estimated AUC": estimated.auc if estimated else None,
        "batch AUC": check.outcomes.auc if check.outcomes else None,
    }
    return {
        "time (UTC)": check.time[:16].replace("T", " "),
        "version": check.version,
        "result": format_verdict(check) + (" (manual)" if check.is_manual else ""),
        "served cases": f"{served.case_count:,}" if served else "",
        **{name: format_estimate(value) if value else "" for name, value in intervals.items()},
        "largest PSI": "" if math.isnan(check.max_psi) else f"{check.max_psi:.2f}",
    }
