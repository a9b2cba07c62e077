"""The commands that run a flow: `train` and `monitor`."""

from pathlib import Path
from typing import Any

import click

from logitflow.cli.command import (
    ExitCode,
    dataset_argument,
    define_command,
    get_exit_code,
    is_debug_enabled,
    query_option,
    source_option,
)
from logitflow.cli.output import print_json, print_table, print_text
from logitflow.text import format_count, format_percent
lazy from logitflow.evaluation.metrics import sort_methods
lazy from logitflow.evaluation.ranking import compute_gini
lazy from logitflow.gate.candidate import TrainingResult
lazy from logitflow.report.challenger import describe_challenger
lazy from logitflow.report.number_formats import format_estimate
lazy from logitflow.service.connection import run_flow
lazy from logitflow.store.records import Metrics
lazy from logitflow.store.serialization import encode_record
lazy from logitflow.store.version import Version
lazy from logitflow.store.versions import resolve_store_path

_QUALITY_LABELS = {
    "served": {"auc": "AUC", "log_loss": "Log loss", "observed_over_expected": "Observed/expected"},
    "estimated": {
        "auc": "AUC",
        "log_loss": "Log loss",
        "precision": "Precision",
        "recall": "Recall",
    },
}


@define_command("train", examples=["", "clinic.toml --source exports/march.csv"])
@dataset_argument
@source_option
@query_option
@click.option(
    "--optimizer",
    type=click.Choice(["newton", "batch", "sga", "improved-sga"]),
    help="The optimizer to serve; all are compared.  [default: newton]",
)
@click.option("--seed", type=click.IntRange(0), help="Seeds splits and shuffles.  [default: 0]")
@click.option(
    "--step-size",
    type=click.FloatRange(0, min_open=True),
    help="The learning rate of the three textbook optimizers.",
)
@click.option(
    "--epochs", type=click.IntRange(1, 100_000), help="The textbook optimizers' epoch count."
)
@click.option("--force", is_flag=True, help="Train even if nothing has changed.")
@click.option("--dask", default="", metavar="local|ADDRESS", help="Train on a Dask cluster.")
def train_model(as_json: bool, **parameters: Any) -> ExitCode:
    """Train and report, and promote if the gate's checks pass."""
    result: TrainingResult = _run_command_flow("train", **parameters)
    if as_json:
        print_json(encode_record(result))
    else:
        report_path = Path(result.path) / "report.html"
        is_pruned = not report_path.exists()
        if result.status != "unchanged" and not is_pruned:
            metrics = Version(report_path.parent).metrics
            _print_headline(metrics)
            _print_method_comparison(metrics)
        print_text(f"{result.version} {result.status}: {result.reason}")
        if not is_pruned:
            print_text(f"Report: {report_path}")
    return get_exit_code(needs_review=result.status == "held")


@define_command("monitor", examples=["clinic.toml", "clinic.toml --input this-week.csv"])
@dataset_argument
@click.option(
    "--input",
    "sources",
    multiple=True,
    metavar="SOURCE",
    help="The batch; repeatable.  [default: the spec's `recent`, or its scoring sources]",
)
@query_option
@click.option("--version", default="", metavar="ID", help="Check only this version.")
def monitor_drift(as_json: bool, **parameters: Any) -> ExitCode:
    """Check recent cases for drift, and served predictions against outcomes."""
    result = _run_command_flow("monitor", **parameters)
    if as_json:
        print_json(result)
    else:
        _print_monitor_summary(result)
    return get_exit_code(needs_review=result["alarm"])


def _run_command_flow(
    flow_name: str, store: str | None, sources: tuple[str, ...], **parameters: Any
) -> Any:
    parameters |= {"store": str(resolve_store_path(store)), "sources": list(sources)}
    return run_flow(flow_name, is_debug_enabled(), **parameters)


def _print_headline(metrics: Metrics) -> None:
    performance = metrics.forward.performance if metrics.forward else metrics.performance
    estimates = {"AUC": performance.auc, "Gini": compute_gini(performance.auc)}
    if performance.ranking:
        estimates["KS"] = performance.ranking.ks
    if metrics.forward:  # otherwise the table below has it
        estimates["Log loss"] = performance.log_loss
    estimates["Calibration slope"] = performance.slope
    header = [
        "Forward in time" if metrics.forward else "Cross-validated",
        "This version (95% interval)",
    ]
    print_table(header, [[label, format_estimate(value)] for label, value in estimates.items()])
    print_text("")


def _print_method_comparison(stored_metrics: Metrics) -> None:
    rows = []
    for method, metrics in sort_methods(
        stored_metrics.models, stored_metrics.served_method
    ).items():
        label = f"{method} (this version)" if method == stored_metrics.served_method else method
        summaries = metrics.error, metrics.auc, metrics.log_loss, metrics.brier
        rows.append([label, *(f"{summary.mean:.3f}" for summary in summaries)])
    split_count = len(stored_metrics.served_metrics.auc.split_values)
    header = [f"Mean of {split_count} splits", "Error", "AUC", "Log loss", "Brier"]
    print_table(header, rows, numeric_column_count=4)
    if challenger := stored_metrics.challenger:
        print_text(f"\n{describe_challenger(challenger)}")
    print_text("")


def _print_monitor_summary(result: dict[str, Any]) -> None:
    print_text(result["reason"])
    outcomes = result["outcomes"]
    if outcomes:
        observed = format_percent(outcomes["observed"]["value"])
        expected = format_percent(outcomes["expected"])
        print_text(f"Event rate in {outcomes['cases']:,} cases: {observed}, predicted {expected}")
    for key, label in (("auc", "AUC"), ("slope", "Calibration slope")):
        interval = result["performance"] and result["performance"][key]
        if interval:
            print_text("{}: {value:.2f} ({low:.2f} to {high:.2f})".format(label, **interval))
    for key, label in (("served", "Served"), ("estimated", "Estimated without outcomes")):
        if result[key] and result[key]["case_count"]:
            print_text(f"{label}, {format_count(result[key]['case_count'], 'case')}:")
            _print_quality(result[key], _QUALITY_LABELS[key])
    if result["estimated"]:
        print_text("  The estimate cannot see a change in how the features relate to the outcome.")
    print_text(f"Report: {Path(result['path']) / 'report.html'}")


def _print_quality(metrics: dict[str, Any], labels: dict[str, str]) -> None:
    for key, label in labels.items():
        if metrics[key]:
            print_text("  {}: {value:.3f} ({low:.3f} to {high:.3f})".format(label, **metrics[key]))
