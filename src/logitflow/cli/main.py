"""The entry point. The command modules import lazily, so that each loads only what it uses."""

import gc
import os
import signal
import sys
from typing import Any, NoReturn

import click

from logitflow.cli import data, export, predict, score, service, status, train, versions


@click.group(
    commands=[
        data.write_spec,
        data.validate_sources,
        train.train_model,
        train.monitor_drift,
        predict.predict_cases,
        export.export_model,
        score.score_sources,
        score.trace_case,
        service.serve_live_models,
        service.schedule_retraining,
        status.print_status,
        versions.list_versions,
        versions.open_report,
        versions.print_comparison,
        versions.promote_version,
        versions.roll_back_version,
        versions.pin_version,
        versions.unpin_version,
        versions.delete_old_versions,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Example: logitflow train",
)
@click.version_option(package_name="logitflow")
def main() -> None:
    """Keep a binary risk model retrained, validated and explained.

    DATASET is a spec file (.toml) or a built-in name; the default is horse-colic. The exit code is
    0 on success, 1 if the command finished but its result needs review, and 2 on failure.
    """


def run() -> NoReturn:
    """Run `main` as the console script, with the settings that affect the whole process."""
    # A shell's background job inherits an ignored SIGINT, so both signals are set explicitly.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    # Importing Prefect allocates many objects and no garbage. This saves `train` about 0.25 s.
    gc.set_threshold(200_000, 20, 20)
    exit_code: Any = 0
    try:
        main()
    except SystemExit as system_exit:
        exit_code = system_exit.code or 0
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(exit_code)  # every file is closed, and finalizing the libraries takes 0.25 s
