"""Drawing a batch of bounded size from the scoring sources, which can exceed memory."""

from dataclasses import replace

import numpy as np

from logitflow.io.raw_table import RawTable, concatenate_tables
from logitflow.io.table_stream import IrregularLayoutError, TableStream
from logitflow.stats.arrays import FloatArray

_MAX_VALUE_COUNT = 5_000_000
_MAX_ROW_COUNT = 200_000


def sample_unlabeled_rows(stream: TableStream, target_column: str) -> RawTable:
    """Return all rows or a uniform sample, without labels: the prediction log tests those."""
    try:
        table = _sample_rows(stream)
    except IrregularLayoutError:
        stream.verify_layout()
        table = _sample_rows(stream)
    headers_by_name = {**table.headers_by_name, target_column: None}
    return replace(table, headers_by_name=headers_by_name, context=None)


def _sample_rows(stream: TableStream) -> RawTable:
    """Keep the rows whose random draw is below a fraction that is halved as the sample fills."""
    rng, fraction = np.random.default_rng(0), 1.0
    parts: list[tuple[RawTable, FloatArray]] = []

    def filter_rows(table: RawTable, draws: FloatArray) -> tuple[RawTable, FloatArray]:
        indices = np.flatnonzero(draws < fraction)
        return table.take_rows(indices), draws[indices]

    for load_chunk in stream.iterate_loaders():
        chunk = load_chunk().blank_unreadable_rows()
        parts.append(filter_rows(chunk, rng.random(len(chunk.line_numbers))))
        max_row_count = min(_MAX_ROW_COUNT, _MAX_VALUE_COUNT // max(len(chunk.columns), 1))
        while sum(len(draws) for _, draws in parts) > max_row_count:
            fraction /= 2
            parts = [filter_rows(*part) for part in parts]
    return concatenate_tables([table for table, _ in parts], parts[0][0].name)
