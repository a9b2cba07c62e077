"""Printing text, tables and JSON. Results go to stdout, and messages to stderr."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any
lazy from dataclasses import is_dataclass

import click
lazy from rich.box import SIMPLE_HEAD
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from logitflow.text import sanitize_line
lazy from logitflow.store.serialization import encode_record

_MAX_LINE_LENGTH = 2000
_MAX_CELL_LENGTH = 400
_REDIRECTED_TABLE_WIDTH = 200


def print_text(text: str) -> None:
    click.echo(_sanitize_text(text))


def print_message(text: str) -> None:
    click.echo(_sanitize_text(text), err=True)


def print_json(result: Any) -> None:
    """Print `result`, with each dataclass in it encoded by `encode_record`."""
    click.echo(json.dumps(result, indent=2, default=_encode_value))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], numeric_column_count: int = 0
) -> None:
    """Print a table whose last `numeric_column_count` columns are right-aligned."""
    table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        is_numeric = index >= len(header) - numeric_column_count
        table.add_column(Text(name), justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(sanitize_line(str(value), _MAX_CELL_LENGTH)) for value in row))
    Console(width=None if sys.stdout.isatty() else _REDIRECTED_TABLE_WIDTH).print(table)


def format_local_time(time: datetime | None) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z") if time else "none"


def _sanitize_text(text: str) -> str:
    """Remove control characters, with which a user's data could send terminal escape sequences."""
    return "\n".join(sanitize_line(line, _MAX_LINE_LENGTH) for line in text.split("\n"))


def _encode_value(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return encode_record(value)
    return value.isoformat() if isinstance(value, datetime) else str(value)
