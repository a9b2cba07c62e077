"""How each operation's duration grows with ten times the rows or the features."""

from functools import partial

import httpx
import pandas as pd
from harness import (
    APP_TOKEN,
    LOGITFLOW,
    format_duration,
    measure_median_seconds,
    print_header,
    print_row,
    run_command,
    run_server,
    use_temporary_directory,
)
from training_tables import write_simulated_csv

import logitflow
from logitflow.store.versions import VersionStore

REPEAT_COUNT = 3


def time_operations(row_count, feature_count):
    """Return the seconds of each command, Python call and page, by its label."""
    name = f"cases-{row_count}-{feature_count}"
    csv_path, spec_path = f"{name}.csv", f"{name}.toml"
    write_simulated_csv(csv_path, row_count, feature_count=feature_count)
    commands = {
        "`init`": ["init", csv_path, "--target", "outcome", "--event", "yes", "--force"],
        "`validate`": ["validate", spec_path],
        "`train`": ["train", spec_path, "--force"],
        "`train --dask local`": ["train", spec_path, "--force", "--dask", "local"],
        "`train`, unchanged": ["train", spec_path],
        "`monitor`": ["monitor", spec_path, "--input", csv_path],
        "`predict`": ["predict", spec_path, "--input", csv_path, "--output", "scores.csv"],
        "`versions`": ["versions", spec_path],
    }
    seconds = {label: run_command(LOGITFLOW, *args).seconds for label, args in commands.items()}
    old_id, new_id = (version.id for version in VersionStore(None, name).list_versions())
    comparison = run_command(LOGITFLOW, "compare", spec_path, "--old", old_id, "--new", new_id)
    seconds["`compare`"] = comparison.seconds

    live_model, frame = logitflow.load(spec_path), pd.read_csv(csv_path, engine="pyarrow")
    calls = {
        "`logitflow.load`": partial(logitflow.load, spec_path),
        "`model.predict`": partial(live_model.predict, frame),
        "`model.explain`": partial(live_model.explain, frame),
        "`model.drift`": partial(live_model.drift, frame),
    }
    seconds |= {label: measure_median_seconds(call, REPEAT_COUNT) for label, call in calls.items()}
    return seconds | time_pages(name, live_model.version)


def time_pages(name, version_id):
    client = httpx.Client(headers={"Authorization": f"Bearer {APP_TOKEN}"}, timeout=60)

    def time_page(url):
        return measure_median_seconds(lambda: client.get(url).raise_for_status(), REPEAT_COUNT)

    with run_server(LOGITFLOW, "app", name) as port, client:
        form_url = f"http://127.0.0.1:{port}/datasets/{name}"
        report_url = f"{form_url}/versions/{version_id}"
        return {"The app's form": time_page(form_url), "Its report": time_page(report_url)}


def main(row_count=100_000, feature_count=50):
    shapes = [
        (row_count, feature_count),
        (10 * row_count, feature_count),
        (row_count, 10 * feature_count),
    ]
    base_name, long_name, wide_name = ("{:,} × {:,}".format(*shape) for shape in shapes)
    print_header("Work", base_name, long_name, "Ratio", wide_name, "Ratio")
    with use_temporary_directory():
        run_command(LOGITFLOW, "train")  # creates Prefect's database, and compiles the kernels
        base_result, *larger_results = [time_operations(*shape) for shape in shapes]
    for label, base_seconds in base_result.items():
        cells = []
        for result in larger_results:
            cells += [format_duration(result[label]), f"{result[label] / base_seconds:.1f}"]
        print_row(label, format_duration(base_seconds), *cells)


if __name__ == "__main__":
    main()
