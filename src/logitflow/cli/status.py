"""The `status` command."""

import textwrap
from datetime import datetime
from typing import Any
lazy from dataclasses import asdict

from logitflow.cli.command import (
    ExitCode,
    dataset_argument,
    define_command,
    get_exit_code,
    open_store,
)
from logitflow.cli.output import format_local_time, print_json, print_text
lazy from logitflow.orchestration.run_overview import RunSummary
lazy from logitflow.orchestration.run_records import read_run_records
lazy from logitflow.orchestration.status import (
    DatasetStatus,
    compute_entry_age,
    format_entry_age,
    read_status,
)


@define_command("status", examples=["clinic.toml"])
@dataset_argument
def print_status(dataset: str, store: str | None, as_json: bool) -> ExitCode:
    """Show the live version, its pin, the last and next run, and drift.

    Exits with 0 only if the live model can score, the last run that was due succeeded, the schedule
    is on, and no drift alarm affects predictions.
    """
    version_store = open_store(dataset, store)
    status = read_status(version_store, read_run_records(version_store.name), must_score=True)
    if as_json:
        print_json(_encode_status(status))
    else:
        _print_status_text(status)
    return get_exit_code(needs_review=bool(status.problems))


def _encode_status(status: DatasetStatus) -> dict[str, Any]:
    drift = None
    if status.last_monitor_run:
        monitor_run, directory = status.last_monitor_run
        drift = {
            "version": monitor_run.version,
            "alarm": monitor_run.alarm,
            "reason": monitor_run.reason,
            "path": directory,
        }
    pin = None
    if status.pin:
        pin = {
            "version": status.pin.version,
            "time": status.pin.time,
            "age_seconds": int(compute_entry_age(status.pin).total_seconds()),
            "reason": status.pin.reason,
            "user": status.pin.user,
            "note": status.pin.note,
        }
    return {
        "ok": not status.problems,
        "live": status.live.id if status.live else None,
        "pin": pin,
        "waiting": status.waiting_id,
        **asdict(status.runs),
        "drift": drift,
        "problems": status.problems,
    }


def _print_status_text(status: DatasetStatus) -> None:
    live_id = status.live.id if status.live else None
    print_text(f"Live version: {live_id or 'none'}")
    if not live_id:
        print_text(textwrap.indent(status.problems[0], "  "))
    if status.manual_entry:
        change_time = datetime.fromisoformat(status.manual_entry.time)
        print_text(f"  {status.manual_entry.describe()} ({format_local_time(change_time)})")
    if status.pin:
        pin_time = format_local_time(datetime.fromisoformat(status.pin.time))
        print_text(f"Pinned:       for {format_entry_age(status.pin)}, since {pin_time}")
        print_text(f"  {status.pin.describe()}")
    if status.waiting_id:
        print_text(f"Waiting:      {status.waiting_id}; `logitflow promote` makes it live")

    runs = status.runs
    _print_run("Last run:    ", runs.last_run)
    if runs.last_check and runs.last_check.result in ("failed", "crashed"):
        _print_run("Last monitor:", runs.last_check)
    if runs.running:
        print_text("A run is in progress.")
    if runs.last_score:
        _print_run("Last scoring:", runs.last_score)
    overdue_note = ", overdue" if runs.overdue else ""
    worker_note = "" if status.has_worker else "; `logitflow serve` is not running"
    print_text(f"Next run:     {format_local_time(runs.next_run)}{overdue_note}{worker_note}")

    if status.last_monitor_run:
        monitor_run, _ = status.last_monitor_run
        prefix = "" if monitor_run.is_conclusive else "Inconclusive. "
        if monitor_run.alarm:
            prefix = "ALARM. "
        version_note = "" if monitor_run.version == live_id else f" (against {monitor_run.version})"
        print_text(f"Drift:        {prefix}{monitor_run.reason}{version_note}")
    for problem in status.schedule_problems:
        print_text(problem)


def _print_run(label: str, run: RunSummary | None) -> None:
    if run:
        print_text(f"{label} {run.result}, {format_local_time(run.time)}")
        print_text(textwrap.indent(run.message, "  "))
    else:
        print_text(f"{label} none")
