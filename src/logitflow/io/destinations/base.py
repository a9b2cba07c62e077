"""What every destination does."""

from collections.abc import Iterator
from typing import Protocol

import pyarrow as pa

RUN_ID_COLUMN = "run_id"


class Destination(Protocol):
    @property
    def name(self) -> str:
        """Its description, without secrets."""

    @property
    def accumulates_runs(self) -> bool:
        """True if a run is added to the earlier ones, and False if it replaces them."""

    def write_run(self, run_id: str, tables: Iterator[pa.Table]) -> None:
        """Commit one or more `tables` of one schema after the last, or nothing if they raise."""

    def has_run(self, run_id: str) -> bool:
        """Return True if the run was committed."""
