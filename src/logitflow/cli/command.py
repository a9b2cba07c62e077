"""The options, error handling and exit codes that all commands share."""

import functools
import logging
import sys
import traceback
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import click

from logitflow.cli.output import print_message
from logitflow.errors import LogitflowError
lazy from logitflow.schemas.loading import resolve_dataset_name
lazy from logitflow.store.versions import VersionStore

DEFAULT_DATASET = "horse-colic"

dataset_argument = click.argument("dataset", default=DEFAULT_DATASET)
source_option = click.option(
    "--source",
    "sources",
    multiple=True,
    metavar="PATH_OR_URL",
    help="Read this instead of the spec's sources. Repeatable.",
)
query_option = click.option(
    "--query", default="", metavar="SQL", help="The query to run, if the source is a database URL."
)


class ExitCode(IntEnum):
    SUCCESS = 0
    REVIEW_REQUIRED = 1
    FAILURE = 2
    INTERRUPTED = 130


type Callback = Callable[..., ExitCode | None]


def define_command(name: str, examples: Sequence[str]) -> Callable[[Callback], click.Command]:
    """Return a decorator that makes a command with the options --store, --json and --debug.

    The callback receives the first two as `store` and `as_json`, and may return an exit code.
    Each of `examples` is an argument string for the command's help.
    """

    def build_command(callback: Callback) -> click.Command:
        @functools.wraps(callback)
        def run_callback(debug: bool, **arguments: Any) -> None:
            _configure_logging()
            try:
                exit_code = callback(**arguments)
            except click.ClickException, BrokenPipeError:
                raise
            except KeyboardInterrupt:
                print_message("Interrupted.")
                exit_code = ExitCode.INTERRUPTED
            except Exception as error:
                _print_error(error, debug)
                exit_code = ExitCode.FAILURE
            sys.exit(int(exit_code or ExitCode.SUCCESS))

        example_lines = (f"  logitflow {name} {arguments}".rstrip() for arguments in examples)
        epilog = "\b\nExample:\n" + "\n".join(example_lines)
        command = click.command(name, epilog=epilog)(run_callback)
        store_help = "[default: LOGITFLOW_STORE, or ./artifacts]"
        command.params += [
            click.Option(["--store"], metavar="DIR", help=store_help),
            click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON."),
            click.Option(["--debug"], is_flag=True, help="Show tracebacks and Prefect's log."),
        ]
        return command

    return build_command


def get_exit_code(needs_review: bool) -> ExitCode:
    return ExitCode.REVIEW_REQUIRED if needs_review else ExitCode.SUCCESS


def is_debug_enabled() -> bool:
    return bool(click.get_current_context().params["debug"])


def open_store(dataset: str, store: str | None) -> VersionStore:
    return VersionStore(store, resolve_dataset_name(dataset))


def _print_error(error: Exception, debug: bool) -> None:
    if debug or not isinstance(error, LogitflowError | OSError | MemoryError):
        traceback.print_exception(error)
    elif isinstance(error, OSError) and error.filename:
        print_message(f"{error.filename} cannot be used: {error.strerror}.")
    else:
        print_message(str(error) or "There is not enough memory for this table.")


def _configure_logging() -> None:
    logger = logging.getLogger("logitflow")
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
