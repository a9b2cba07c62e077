"""Choosing a dataset's last and next runs among its run records."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from logitflow.orchestration.identifiers import ACTIVE_STATES, FINISHED_STATES, REASON_LABEL
from logitflow.orchestration.legacy import parse_legacy_reason
from logitflow.orchestration.outcomes import RunOutcome, decode_outcome
from logitflow.orchestration.parameters import uses_store
from logitflow.orchestration.run_records import RunRecord, RunRecords
from logitflow.store.versions import VersionStore

_WORKER_GRACE_PERIOD = timedelta(minutes=1)


@dataclass(frozen=True)
class RunSummary:
    """The summary of a finished run. `status --json` prints these fields under these names."""

    time: datetime | None
    result: RunOutcome
    message: str


@dataclass(frozen=True)
class RunOverview:
    """A dataset's last and next runs. `status --json` prints these fields under these names."""

    last_run: RunSummary | None
    last_check: RunSummary | None  # of the monitor flow
    last_score: RunSummary | None  # of the score flow
    running: bool
    next_run: datetime | None
    overdue: bool


def build_run_overview(records: RunRecords, store: VersionStore) -> RunOverview:
    runs = [
        run
        for run in sorted(records.runs, key=lambda run: run.start_time)
        if uses_store(run.parameters, store) and not _is_manual_check(run)
    ]

    def select_runs(flow_name: str, state_types: Sequence[str]) -> list[RunRecord]:
        return [run for run in runs if run.flow_name == flow_name and run.state_type in state_types]

    def find_last_run(flow_name: str, state_types: Sequence[str]) -> RunRecord | None:
        return next(reversed(select_runs(flow_name, state_types)), None)

    last_run = find_last_run("train", FINISHED_STATES)
    cancelled_run = find_last_run("train", ["CANCELLED"])
    if cancelled_run and not (last_run and _supersedes(last_run, cancelled_run)):
        last_run = cancelled_run
    next_time = next((run.start_time for run in select_runs("train", ["SCHEDULED"])), None)
    grace_period = _WORKER_GRACE_PERIOD if records.has_worker else timedelta()
    return RunOverview(
        last_run=_summarize_run(last_run, RunOutcome.PROMOTED),
        last_check=_summarize_run(find_last_run("monitor", FINISHED_STATES), RunOutcome.NO_DRIFT),
        last_score=_summarize_run(find_last_run("score", FINISHED_STATES), RunOutcome.SCORED),
        running=bool(select_runs("train", ACTIVE_STATES)),
        next_run=next_time,
        overdue=bool(next_time and next_time < datetime.now(UTC) - grace_period),
    )


def _is_manual_check(run: RunRecord) -> bool:
    return run.flow_name == "monitor" and any(map(run.parameters.get, ("sources", "version")))


def _supersedes(finished_run: RunRecord, cancelled_run: RunRecord) -> bool:
    """Return True if `finished_run` ended later, or has a failure or a hold that still stands."""
    if finished_run.state_type != "COMPLETED":
        return True
    return bool(finished_run.end_time and finished_run.end_time > cancelled_run.start_time)


def _summarize_run(run: RunRecord | None, success_outcome: RunOutcome) -> RunSummary | None:
    if not run:
        return None
    message, reason = run.message, run.labels.get(REASON_LABEL)
    if not isinstance(reason, str):
        message = parse_legacy_reason(message)
    elif reason and message.startswith(reason):  # or else a retry or a crash replaced the state
        message = reason
    outcome = decode_outcome(run.state_type, run.state_name, success_outcome)
    return RunSummary(run.start_time, outcome, message)
