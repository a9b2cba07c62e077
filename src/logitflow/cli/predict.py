"""The `predict` command."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click
lazy import pyarrow as pa

from logitflow.cli.command import (
    ExitCode,
    dataset_argument,
    define_command,
    get_exit_code,
    query_option,
)
from logitflow.cli.output import print_message, print_text
from logitflow.errors import DataError
from logitflow.text import format_count, quote_text
lazy from logitflow.api import LiveModel, load
lazy from logitflow.batch.prediction import predict_stream
lazy from logitflow.batch.run import RunStamp
lazy from logitflow.io.destinations.selection import is_among_sources, select_destination
lazy from logitflow.io.raw_table import RawTable
lazy from logitflow.io.sources.fetching import call_with_retries, open_stream
lazy from logitflow.io.sources.locations import build_locations
lazy from logitflow.io.table_stream import LoadedTable, TableStream
lazy from logitflow.io.writers.atomic import open_deferred
lazy from logitflow.io.writers.files import stream_csv, stream_json
lazy from logitflow.schemas.spec import DatabaseTable, Spec


@define_command(
    "predict",
    examples=[
        "--case pulse=88 --case pain=depressed",
        "clinic.toml --input today.xlsx --output scores.xlsx",
    ],
)
@dataset_argument
@click.option("--input", "source", metavar="SOURCE", help="The cases: a path, glob or URL.")
@query_option
@click.option(
    "--case", "assignments", multiple=True, metavar="COLUMN=VALUE", help="One feature's value."
)
@click.option(
    "--output",
    metavar="DESTINATION",
    help="A .csv, .xlsx, .parquet or .json file or a directory/, on disk or in a bucket; or a "
    "database's URL.",
)
@click.option("--table", metavar="NAME", help="The table to append to, if --output is a database.")
@click.option("--version", metavar="ID", help="[default: the live version]")
def predict_cases(
    dataset: str,
    source: str | None,
    query: str,
    assignments: tuple[str, ...],
    output: str | None,
    table: str | None,
    version: str | None,
    store: str | None,
    as_json: bool,
) -> ExitCode:
    """Score a file of cases, or one case given as options."""
    if bool(source) == bool(assignments):
        raise click.UsageError("Give either --input FILE or --case COLUMN=VALUE.")
    if table and not output:
        raise click.UsageError("--table needs a database's URL as --output.")
    destination = None
    if output:
        location = DatabaseTable(url=output, table=table) if table else output
        destination = select_destination(location, Path.cwd(), as_json, is_durable=False)
        if (
            source
            and not query
            and is_among_sources(destination, [source], Path.cwd(), recurs=False)
        ):
            raise click.UsageError("--output would overwrite --input. Choose another name.")
    stamp = RunStamp()

    live_model = load(dataset, store, version)
    stream: TableStream
    if source:
        locations, options = build_locations([source], query), live_model.read_options
        stream = call_with_retries(partial(open_stream, locations, Path.cwd(), options))
    else:
        stream = LoadedTable(_read_case(assignments, live_model))

    def write_output(tables: Iterator[pa.Table]) -> None:
        if destination:
            destination.write_run(stamp.run_id, tables)
        elif assignments and not as_json and sys.stdout.isatty():
            _print_prediction(pa.concat_tables(tables), stream)
        else:
            with open_deferred(sys.stdout.buffer) as file:
                (stream_json if as_json else stream_csv)(tables, file)

    summary = predict_stream(
        stream,
        live_model.scorer,
        live_model.formatter,
        write_output,
        is_file=bool(source),
        stamp=stamp if destination and destination.accumulates_runs else None,
    )
    for warning in summary.warnings:
        print_message(warning)
    if destination:
        run_note = f", as run {stamp.run_id}" if destination.accumulates_runs else ""
        row_count = format_count(summary.row_count, "row")
        print_message(f"Wrote {row_count} to {destination.name}{run_note}")
    if summary.unscored_count:
        print_message(
            f"{summary.unscored_count:,} of {summary.row_count:,} not scored: see the column "
            "`notes`."
        )
    return get_exit_code(needs_review=summary.unscored_count > 0)


def _print_prediction(table: pa.Table, case: TableStream) -> None:
    input_column_count = len(case.read_head(1).columns)
    for name, value in list(table.to_pylist()[0].items())[input_column_count:]:
        text = f"{value:.3g}" if isinstance(value, float) else value
        print_text(f"{name}: {text or '–'}")


def _read_case(assignments: tuple[str, ...], live_model: LiveModel) -> RawTable:
    spec = live_model.model.spec
    case: dict[str, str] = {}
    for assignment in assignments:
        name, value = _split_assignment(assignment, spec)
        if name in case:
            raise click.UsageError(f"--case names the column {quote_text(name)} twice.")
        case[name] = value
    raw_table = live_model.read_input(case)
    for header in raw_table.columns.keys() - set(map(raw_table.find_header, spec.features)):
        print_message(f"{header} is not a feature, so it is ignored.")
    return raw_table


def _split_assignment(assignment: str, spec: Spec) -> tuple[str, str]:
    """Split at the first "=" that ends a column's name, since a name can itself contain one."""
    splits = [
        (assignment[:index], assignment[index + 1 :])
        for index, character in enumerate(assignment)
        if character == "="
    ]
    if not splits:
        raise DataError(f"--case {quote_text(assignment)} has no value. Write it as COLUMN=VALUE.")
    return next((split for split in splits if spec.has_column(split[0])), splits[0])
