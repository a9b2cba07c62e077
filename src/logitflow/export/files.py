"""Writing an export to a file."""

from collections.abc import Callable
from pathlib import Path
from typing import IO

import pyarrow as pa

from logitflow.io.writers.files import write_table


def write_file(path: Path, write_content: Callable[[IO[bytes]], object]) -> None:
    """Write atomically, as every output table is written."""

    def ignore_table(_: pa.Table, file: IO[bytes]) -> None:
        write_content(file)

    write_table(pa.table({}), path, ignore_table)
