"""The commands that read a table without training on it: `init` and `validate`."""

import shlex
from pathlib import Path

import click

from logitflow.cli.command import dataset_argument, define_command, query_option, source_option
from logitflow.cli.output import print_json, print_table, print_text
from logitflow.errors import DataError
from logitflow.text import format_count, format_list, format_percent
lazy from logitflow.data.training_data import InvalidValuesError, load_training_data
lazy from logitflow.io.sources.fetching import fetch_with_retries
lazy from logitflow.io.sources.locations import build_locations
lazy from logitflow.schemas.loading import load_dataset
lazy from logitflow.spec_inference.source import suggest_spec_name
lazy from logitflow.spec_inference.spec import infer_spec
lazy from logitflow.spec_inference.target import TargetOptions
lazy from logitflow.store.records import encode_row_accounting


@define_command("init", examples=["cases.csv --target outcome --event died --output cases.toml"])
@click.argument("source")
@query_option
@click.option("--target", required=True, metavar="COLUMN", help="The column with the outcome.")
@click.option("--event", required=True, multiple=True, metavar="VALUE", help="What to predict.")
@click.option("--non-event", multiple=True, metavar="VALUE", help="An outcome of the other class.")
@click.option("--unknown", multiple=True, metavar="VALUE", help="A value that means no outcome.")
@click.option("--adverse", default="", metavar="VALUE", help="The outcome to detect.")
@click.option("--output", type=Path, metavar="SPEC", help="[default: SOURCE's name, with .toml]")
@click.option("--encoding", default="", help="The file's encoding, such as cp1251, if misdetected.")
@click.option("--force", is_flag=True, help="Overwrite the spec if it exists.")
def write_spec(
    source: str,
    query: str,
    target: str,
    event: tuple[str, ...],
    non_event: tuple[str, ...],
    unknown: tuple[str, ...],
    adverse: str,
    output: Path | None,
    encoding: str,
    force: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Infer a spec from a table of your own.

    SOURCE is a path, glob or URL. --event, --non-event and --unknown can each be repeated.
    """
    [location] = build_locations([source], query)
    output = output or Path(f"{suggest_spec_name(location)}.toml")
    if output.suffix.lower() != ".toml":
        raise DataError(f"--output must end in .toml; got {output}.")
    if output.exists() and not force:
        raise DataError(f"{output} exists. Choose another --output, or overwrite it with --force.")
    target_options = TargetOptions(target, event, non_event, unknown, adverse)
    inferred = infer_spec(location, output, target_options, encoding)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.touch(0o600 if inferred.may_contain_secret else 0o666)
    output.write_text(inferred.toml, encoding="utf-8")
    if as_json:
        spec = inferred.spec
        roles = {"group": spec.group, "id": spec.id, "count": spec.count, "time": spec.time}
        role_columns = {role: column or None for role, column in roles.items()}
        print_json({"path": output, **role_columns, "columns": inferred.columns})
        return
    rows = [
        (name, column.role, " ".join(column.notes)) for name, column in inferred.columns.items()
    ]
    print_table(["Column", "Use", "Notes"], rows)
    print_text("\n" + "\n".join(inferred.notes))
    print_text(f"Wrote {output}. Check it, then run: logitflow train {shlex.quote(str(output))}")


@define_command("validate", examples=["clinic.toml --source exports/march.csv"])
@dataset_argument
@source_option
@query_option
def validate_sources(
    dataset: str, sources: tuple[str, ...], query: str, store: str | None, as_json: bool
) -> None:
    """Check data against a spec, without training."""
    loaded_dataset = load_dataset(dataset, build_locations(list(sources), query))
    spec = loaded_dataset.spec
    snapshots = fetch_with_retries(spec.sources, loaded_dataset.sources_directory, spec.checksums)
    try:
        data = load_training_data(snapshots, spec)
    except InvalidValuesError as error:
        if as_json:
            print_json({"valid": False, "faults": error.validation_errors.to_dict("records")})
        raise
    accounting = data.row_accounting
    if as_json:
        print_json({"valid": True} | encode_row_accounting(accounting))
        return
    print_text(
        f"Valid: {accounting.row_count:,} cases, of which {accounting.event_count:,} are "
        f"“{spec.target.format_class()}”."
    )
    if data.design_weight is not None:
        print_text(
            f"Weighted by {spec.weight}, the event rate is {format_percent(data.event_rate)} and "
            f"the effective sample size is {data.effective_case_count:,}."
        )
    if accounting.unlabeled_count:
        print_text(f"Excluded as unlabeled: {format_count(accounting.unlabeled_count, 'row')}.")
    for warning in accounting.format_warnings():
        print_text(warning)
    if accounting.undeclared_columns:
        print_text(f"Not in the spec, so not used: {format_list(accounting.undeclared_columns)}.")
    for column, change, value_count in accounting.changes:
        print_text(f"Changed in {column}: {change}, in {format_count(value_count, 'cell')}.")
    for file, line_number, column, rule in accounting.validation_errors:
        print_text(f"Excluded as invalid: {file}, line {line_number}, where {column} {rule}.")
