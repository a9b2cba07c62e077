"""The store's format number, and the migrations that update an older document as it is read.

A stored version is never rewritten. A migration takes one file's JSON from its format to the next.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from logitflow.errors import StoreError
from logitflow.store.migrations import format_1, format_2

CURRENT_FORMAT = 3

type Json = dict[str, Any]

# By the format that they read, and then by file name.
_MIGRATIONS: dict[int, dict[str, Callable[[Json], Json]]] = {
    1: format_1.MIGRATIONS,
    2: format_2.MIGRATIONS,
}


def check_format(directory: Path, format_number: int) -> None:
    if format_number > CURRENT_FORMAT:
        raise StoreError(
            f"{directory} has store format {format_number}, newer than the {CURRENT_FORMAT} that "
            "this release knows. Upgrade logitflow."
        )


def migrate_document(file_name: str, document: Json, format_number: int) -> Json:
    for source_format in range(format_number, CURRENT_FORMAT):
        if migrate := _MIGRATIONS[source_format].get(file_name):
            document = migrate(document)
    return document
