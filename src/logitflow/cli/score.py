"""The commands of scheduled scoring: `score` and `trace`."""

import click
lazy import pyarrow as pa

from logitflow.cli.command import dataset_argument, define_command, is_debug_enabled, open_store
from logitflow.cli.output import format_local_time, print_json, print_table, print_text
from logitflow.errors import DataError
from logitflow.text import format_count, format_list
lazy from logitflow.data.linkage.case_keys import hash_case_ids
lazy from logitflow.data.linkage.fingerprints import MISSING_ID
lazy from logitflow.service.connection import run_flow
lazy from logitflow.store.log_settings import read_log_settings
lazy from logitflow.store.prediction_log import PredictionLog
lazy from logitflow.store.versions import resolve_store_path


@define_command("score", examples=["churn.toml", "churn.toml --dask local"])
@dataset_argument
@click.option("--dask", default="", metavar="local|ADDRESS", help="Score on a Dask cluster.")
@click.option(
    "--run-id", default="", metavar="ID", help="Names the run, so that a repeat adds nothing."
)
def score_sources(dataset: str, dask: str, run_id: str, store: str | None, as_json: bool) -> None:
    """Score the spec's [scoring] sources into its destination."""
    parameters = {"dataset": dataset, "dask": dask, "run_id": run_id}
    result = run_flow(
        "score", is_debug_enabled(), store=str(resolve_store_path(store)), **parameters
    )
    if as_json:
        print_json(result)
    else:
        print_text(f"{result.reason}\nRun: {result.run_id}")


@define_command("trace", examples=["churn.toml --id 10442", "churn.toml --id 10442 --erase"])
@dataset_argument
@click.option(
    "--id",
    "id_values",
    required=True,
    multiple=True,
    metavar="VALUE",
    help="The case's id. Give one for each of the spec's `id` columns, in order.",
)
@click.option("--erase", is_flag=True, help="Delete the case's entries from the prediction log.")
def trace_case(
    dataset: str, id_values: tuple[str, ...], erase: bool, store: str | None, as_json: bool
) -> None:
    """Show a case's logged predictions: what, when, and by which version."""
    version_store = open_store(dataset, store)
    if not version_store.list_versions():
        version_store.get_version()  # raises, with the remedy
    log = PredictionLog(version_store.directory)
    settings = read_log_settings(log)
    if settings and settings.id and len(settings.id) != len(id_values):
        raise DataError(
            f"Give --id once for each of {format_list(settings.id)}, in that order; got "
            f"{format_count(len(id_values), 'value')}."
        )
    [id_hash] = hash_case_ids([pa.chunked_array([[value]]) for value in id_values])
    if id_hash == MISSING_ID:
        raise DataError("--id is blank or means a missing value, so it identifies no case.")
    if erase:
        erased_count = log.erase_id(id_hash)
        if as_json:
            print_json({"erased": erased_count})
        else:
            print_text(f"Erased {format_count(erased_count, 'prediction')} from the log.")
        return
    columns = ["scored_at", "version", "probability", "run_id"]
    entries = log.find_entries(id_hash).select(columns).to_pylist()
    if as_json:
        print_json({"predictions": entries})
    elif not entries:
        print_text("The log has no prediction for that id.")
    else:
        rows = [
            [
                format_local_time(entry["scored_at"]),
                entry["version"],
                entry["run_id"] or "API request",
                "not scored" if entry["probability"] is None else f"{entry['probability']:.4g}",
            ]
            for entry in entries
        ]
        print_table(["Scored at", "Version", "Run", "Probability"], rows, numeric_column_count=1)
