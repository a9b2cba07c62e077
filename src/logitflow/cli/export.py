"""The `export` command."""

from pathlib import Path
from typing import Any
lazy from dataclasses import asdict

import click
from click.core import ParameterSource

from logitflow.cli.command import (
    dataset_argument,
    define_command,
    open_store,
    query_option,
)
from logitflow.cli.output import print_json, print_message, print_text
from logitflow.errors import DataError, DownloadError
lazy from logitflow.export.description import ModelDescription
lazy from logitflow.export.dialects import get_dialect
lazy from logitflow.export.files import write_file
lazy from logitflow.export.onnx_model import build_onnx
lazy from logitflow.export.points import PointsModel, Scaling
lazy from logitflow.export.rows import ScorecardRows
lazy from logitflow.export.scorecard import Scorecard, check_suffix
lazy from logitflow.export.sql import build_sql
lazy from logitflow.io.raw_table import concatenate_tables
lazy from logitflow.io.read_options import ReadOptions
lazy from logitflow.io.sources.fetching import fetch_with_retries, read_location, read_snapshot
lazy from logitflow.io.sources.locations import build_locations
lazy from logitflow.schemas.loading import load_dataset
lazy from logitflow.scoring.served_model import ServedModel

_SCALING_PARAMETERS = "base_score", "base_odds", "points_to_double_odds"
_PARAMETERS_BY_FORMAT = {
    "sql": ("dialect", "table", "column"),
    "onnx": (),
    "scorecard": (*_SCALING_PARAMETERS, "max_bin_count", "source", "query"),
}


@define_command(
    "export",
    examples=[
        "clinic.toml --format sql --dialect postgres --table visits --output risk.sql",
        "clinic.toml --format onnx --output risk.onnx",
        "clinic.toml --format scorecard --output scorecard.html",
    ],
)
@dataset_argument
@click.option("--format", "format_name", type=click.Choice(_PARAMETERS_BY_FORMAT), required=True)
@click.option(
    "--output",
    type=Path,
    metavar="FILE",
    required=True,
    help="A scorecard's ends in .csv, .xlsx, .html or .sql.",
)
@click.option("--version", metavar="ID", help="[default: the live version]")
@click.option(
    "--dialect",
    default="sqlite",
    show_default=True,
    metavar="NAME",
    help="SQL: sqlite, postgres, duckdb, snowflake, bigquery or tsql.",
)
@click.option(
    "--table", default="cases", show_default=True, metavar="NAME", help="SQL: the table to score."
)
@click.option(
    "--column",
    metavar="NAME",
    help="SQL: the added column.  [default: probability, or total_points]",
)
@click.option(
    "--base-score", default=600.0, show_default=True, help="Scorecard: the total at --base-odds."
)
@click.option(
    "--base-odds", default=50.0, show_default=True, help="Scorecard: favorable to adverse."
)
@click.option(
    "--points-to-double-odds", "--pdo", default=20.0, show_default=True, help="Scorecard."
)
@click.option(
    "--max-bins", "max_bin_count", default=10, show_default=True, help="Scorecard: for one number."
)
@click.option(
    "--input",
    "source",
    metavar="SOURCE",
    help="Scorecard: the cases on which to measure it.  [default: the spec's sources]",
)
@query_option
def export_model(
    dataset: str,
    format_name: str,
    output: Path,
    version: str | None,
    store: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Write a version as SQL, as ONNX or as a points scorecard."""
    is_points_query = format_name == "scorecard" and output.suffix.lower() == ".sql"
    _check_options({format_name, "sql"} if is_points_query else {format_name}, format_name)
    model = open_store(dataset, store).get_version(version).model
    description = ModelDescription.from_served_model(model)
    result: dict[str, Any] = {
        "dataset": description.dataset,
        "version": description.version,
        "format": format_name,
        "path": str(output),
        "unscored_columns": description.list_unscored_columns(),
        "rare_level_counts": description.rare_level_counts,
    }
    if format_name == "sql":
        dialect = get_dialect(options["dialect"])
        query = build_sql(description, options["table"], dialect.name, options["column"])
        write_file(output, lambda file: file.write(query.encode()))
        column = options["column"] or description.output_name
        result |= {"column": column, "dialect": dialect.name, "is_tested": dialect.is_tested}
        notes = [f"The query adds the column {column}.", *description.format_notes("NULL")]
        notes += dialect.format_notes()
    elif format_name == "onnx":
        content = build_onnx(description).SerializeToString()
        write_file(output, lambda file: file.write(content))
        result["column"] = description.output_name
        notes = [f"Its output is {description.output_name}.", *description.format_notes("NaN")]
    else:
        scorecard = _build_scorecard(description, model.drop_unselected(), dataset, output, options)
        result["accuracy"] = asdict(scorecard.accuracy)
        notes = [scorecard.format_accuracy(), *description.format_notes("no score")]
        if is_points_query:
            query = scorecard.export_sql(
                options["table"], options["dialect"], column=options["column"]
            )
            write_file(output, lambda file: file.write(query.encode()))
            notes += get_dialect(options["dialect"]).format_notes()
        else:
            scorecard.save(output)

    if as_json:
        print_json(result)
        for note in description.format_privacy_notes():
            print_message(note)
        return
    print_text(f"Wrote {description.dataset}, version {description.version}, to {output}")
    print_text("\n".join(notes))


def _check_options(allowed_formats: set[str], format_name: str) -> None:
    context = click.get_current_context()
    for other_format, names in _PARAMETERS_BY_FORMAT.items():
        for parameter in context.command.params:
            is_given = context.get_parameter_source(parameter.name or "") != ParameterSource.DEFAULT
            if is_given and parameter.name in names and other_format not in allowed_formats:
                raise click.UsageError(
                    f"{parameter.opts[0]} needs --format {other_format}; got {format_name}."
                )


def _build_scorecard(
    description: ModelDescription,
    model: ServedModel,
    dataset: str,
    output: Path,
    options: dict[str, Any],
) -> Scorecard:
    check_suffix(output)
    scaling = Scaling(*(options[name] for name in _SCALING_PARAMETERS))
    points_model = PointsModel.from_description(description, scaling, options["max_bin_count"])
    read_options = ReadOptions.from_spec(model.spec)

    def encode_source(location: Any) -> ScorecardRows:
        return ScorecardRows.from_raw_table(model, read_location(location, read_options))

    if options["source"]:
        if Path(options["source"]).resolve() == output.resolve():
            raise click.UsageError("--output would overwrite --input. Choose another name.")
        [location] = build_locations([options["source"]], options["query"])
        accuracy = points_model.measure_accuracy(encode_source(location))
    else:
        try:
            accuracy = points_model.measure_accuracy(_read_sources(dataset, model, read_options))
        except (DataError, DownloadError) as error:
            print_message(
                f"The spec's sources were not used, so give --input for real rows. {error}"
            )
            accuracy = points_model.measure_accuracy(ScorecardRows.from_simulation(model))
    return Scorecard(points_model, accuracy, encode_source)


def _read_sources(dataset: str, model: ServedModel, read_options: ReadOptions) -> ScorecardRows:
    loaded = load_dataset(dataset)
    spec = loaded.spec
    snapshots = fetch_with_retries(spec.sources, loaded.sources_directory, spec.checksums)
    tables = [read_snapshot(snapshot, read_options) for snapshot in snapshots]
    return ScorecardRows.from_raw_table(model, concatenate_tables(tables, "the sources"))
