"""The commands that list, compare, promote and delete the versions in the store."""

lazy import tempfile
lazy import webbrowser
lazy from pathlib import Path

import click

from logitflow.cli.command import (
    ExitCode,
    dataset_argument,
    define_command,
    get_exit_code,
    open_store,
)
from logitflow.cli.output import print_json, print_message, print_table, print_text
from logitflow.text import format_count, format_list, format_number
lazy from logitflow.report.current_status import get_version_status, insert_status_into_html
lazy from logitflow.service.notification import notify_prefect
lazy from logitflow.store.diff import compare_versions
lazy from logitflow.store.history import HistoryEntry, find_last_decision, find_pin
lazy from logitflow.store.listing import VersionSummary, summarize_versions
lazy from logitflow.store.pruning import prune_versions
lazy from logitflow.store.records import METRIC_LABELS
lazy from logitflow.store.versions import VersionStore

_note_option = click.option("--note", default="", metavar="TEXT", help="Why, for the history.")


@define_command("versions", examples=["clinic.toml"])
@dataset_argument
def list_versions(dataset: str, store: str | None, as_json: bool) -> ExitCode:
    """List the versions, and verify their checksums."""
    version_store = open_store(dataset, store)
    summaries = summarize_versions(version_store, verify=True)
    corrupt_summaries = [summary for summary in summaries if summary.status == "damaged"]
    for summary in corrupt_summaries:
        print_message(summary.reason)
    if as_json:
        print_json(summaries)
    elif summaries:
        header = ["Version", "Status", "Cases", "AUC", "Log loss", "Reason"]
        print_table(header, map(_format_summary_row, summaries))
        if pin := find_pin(version_store.read_history()):
            print_text(f"\n{pin.version} is pinned. {pin.describe()}")
    else:
        print_text(f"{version_store.directory} has no versions. `logitflow train` makes one.")
    return get_exit_code(needs_review=bool(corrupt_summaries))


@define_command("report", examples=["", "clinic.toml --version 20270102T020000Z"])
@dataset_argument
@click.option(
    "--version", metavar="ID", help="[default: the newest if held or waiting, else the live one]"
)
def open_report(dataset: str, version: str | None, store: str | None, as_json: bool) -> None:
    """Open a version's report in the browser, with its current status."""
    version_store = open_store(dataset, store)
    last_decision = find_last_decision(version_store.read_history())
    if not version and last_decision and not last_decision.is_move:
        version = last_decision.version
    stored_version = version_store.get_version(version)
    html = stored_version.read_file("report.html").decode()
    path = stored_version.directory / "report.html"
    if as_json:
        print_json({"version": stored_version.id, "path": path})
        return
    status = get_version_status(version_store, stored_version.id)
    print_text(str(path))
    print_message(f"{status.label}. {status.message}")
    # The stored report is immutable. The copy must outlive this process, for the browser.
    prefix = f"logitflow-{stored_version.id}-"
    with tempfile.NamedTemporaryFile(prefix=prefix, suffix="-report.html", delete=False) as copy:
        copy.write(insert_status_into_html(html, status).encode())
    webbrowser.open(Path(copy.name).as_uri())


@define_command("compare", examples=["clinic.toml --old 20270102T020000Z --new 20270202T020000Z"])
@dataset_argument
@click.option("--old", required=True, metavar="ID")
@click.option("--new", required=True, metavar="ID")
def print_comparison(dataset: str, old: str, new: str, store: str | None, as_json: bool) -> None:
    """Compare two versions' data, metrics and effects."""
    version_store = open_store(dataset, store)
    diff = compare_versions(
        version_store.get_version(old).record, version_store.get_version(new).record
    )
    if as_json:
        print_json(diff)
        return
    metric_rows = [["Cases", *diff.row_counts], ["Events", *diff.event_counts]]
    for name, values in diff.metrics.items():
        metric_rows.append([METRIC_LABELS[name], *(f"{value:.3f}" for value in values)])
    print_table(["", old, new], metric_rows, numeric_column_count=2)
    print_text(f"\nThe cases {'are the same' if diff.has_same_data else 'differ'}.")
    print_text(f"Files: {format_list(diff.sources) or 'the same'}.")
    print_text(f"Spec and settings: {format_list(diff.settings, max_count=40) or 'the same'}.\n")

    effect_rows = []
    for effect in diff.effects:
        ratios = [
            "–" if ratio is None else format_number(ratio, 3) for ratio in (effect.old, effect.new)
        ]
        change = "–" if effect.standard_errors is None else f"{effect.standard_errors:.1f}"
        effect_rows.append([effect.column, effect.contrast, *ratios, change])
    header = ["Odds ratio", "", "Old", "New", "Change, in SEs"]
    print_table(header, effect_rows, numeric_column_count=3)
    print_text("")
    curve_rows = [[name, f"×{format_number(factor, 3)}"] for name, factor in diff.curves.items()]
    print_table(["Curve or pair", "Change in odds"], curve_rows, numeric_column_count=1)


@define_command("promote", examples=["clinic.toml --version 20270202T020000Z"])
@dataset_argument
@click.option("--version", required=True, metavar="ID")
@_note_option
def promote_version(
    dataset: str, version: str, note: str, store: str | None, as_json: bool
) -> None:
    """Make a version live, regardless of the gate's decision.

    An older version than the live one is pinned. A newer one ends a pin.
    """
    version_store = open_store(dataset, store)
    _report_entry(version_store.promote(version, note), version_store, as_json)


@define_command("rollback", examples=['clinic.toml --note "Wrong units in the March export"'])
@dataset_argument
@click.option(
    "--from", "from_id", metavar="ID", help="The version to leave.  [default: the live one]"
)
@_note_option
def roll_back_version(
    dataset: str, from_id: str | None, note: str, store: str | None, as_json: bool
) -> None:
    """Restore the previous live version, and pin it."""
    version_store = open_store(dataset, store)
    _report_entry(version_store.roll_back(from_id, note), version_store, as_json)


@define_command("pin", examples=['clinic.toml --note "Frozen for the audit"'])
@dataset_argument
@_note_option
def pin_version(dataset: str, note: str, store: str | None, as_json: bool) -> None:
    """Keep the live version live. New versions wait for `promote`."""
    version_store = open_store(dataset, store)
    _report_entry(version_store.set_pinned(True, note), version_store, as_json)


@define_command("unpin", examples=["clinic.toml"])
@dataset_argument
@_note_option
def unpin_version(dataset: str, note: str, store: str | None, as_json: bool) -> None:
    """End the pin. The next run checks the current export afresh."""
    version_store = open_store(dataset, store)
    _report_entry(version_store.set_pinned(False, note), version_store, as_json)


@define_command("prune", examples=["clinic.toml --keep 10"])
@dataset_argument
@click.option(
    "--keep", required=True, type=click.IntRange(1), metavar="N", help="Promoted versions to keep."
)
def delete_old_versions(dataset: str, keep: int, store: str | None, as_json: bool) -> None:
    """Delete old versions. A rollback target is kept, and holds still apply."""
    version_store = open_store(dataset, store)
    deleted_ids = prune_versions(version_store, keep)
    if error_message := notify_prefect(version_store):
        print_message(f"Prefect could not be notified, so its UI may be stale. {error_message}")
    kept_ids = [version.id for version in version_store.list_versions()]
    if as_json:
        print_json({"deleted": deleted_ids, "kept": kept_ids})
    else:
        print_text(
            f"Deleted {format_count(len(deleted_ids), 'version')}, and kept {len(kept_ids):,}."
        )


def _format_summary_row(summary: VersionSummary) -> list[str]:
    if summary.status == "damaged":
        return [summary.version, summary.status, "", "", "", ""]
    numbers = f"{summary.row_count:,}", f"{summary.auc:.3f}", f"{summary.log_loss:.3f}"
    return [summary.version, summary.status, *numbers, summary.reason]


def _report_entry(entry: HistoryEntry, version_store: VersionStore, as_json: bool) -> None:
    """Print a manual history entry, and notify Prefect of it."""
    if as_json:
        print_json(entry)
    else:
        print_text(f"{entry.version} is live. {entry.reason}")
        if entry.action == "unpinned":
            print_text("The next run checks the current export afresh, even a rolled-back one.")
        elif find_pin(version_store.read_history()):
            print_text(
                "It is pinned until `logitflow unpin`, or `logitflow promote` of a newer version."
            )
    error_message = notify_prefect(version_store, entry)
    if error_message:
        print_message(f"Prefect could not be notified, so its UI may be stale. {error_message}")
