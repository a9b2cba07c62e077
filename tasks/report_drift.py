"""The step that renders the report of a monitor run."""

from itertools import islice
from typing import Any

from logitflow.monitoring.check import Check
from logitflow.orchestration.steps import step
from logitflow.report.document import Document
from logitflow.report.drift import MAX_BATCH_COUNT, build_monitor_report
from logitflow.store.check_series import CheckRecord
from logitflow.store.records import MonitorRecord
from logitflow.store.serialization import decode_record
from logitflow.store.version import Version
from logitflow.store.versions import VersionStore

_MAX_CHECK_COUNT = 400


@step("report")
def report_drift(
    store: VersionStore, version: Version, check: Check, summary: dict[str, Any]
) -> Document:
    """Render the report with the earlier batches. One that was checked repeatedly counts once."""
    current_record = decode_record(MonitorRecord, summary)
    records_by_checksum = {current_record.checksum: current_record}  # newest first
    earlier_runs = store.iterate_monitor_runs() if current_record.checksum else ()
    for record, _ in islice(earlier_runs, _MAX_CHECK_COUNT):
        if len(records_by_checksum) == MAX_BATCH_COUNT:
            break
        if record.checksum:
            records_by_checksum.setdefault(record.checksum, record)
    checks = [*store.read_checks(_MAX_CHECK_COUNT), CheckRecord.from_run("", current_record)]
    batches = list(records_by_checksum.values())[::-1]
    return build_monitor_report(version.model.drop_unselected(), check, batches, checks)
