"""Scoring a stream into the table that `predict` writes."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from logitflow.batch.passes import process_stream
from logitflow.batch.run import BatchSummary, RunStamp
from logitflow.io.raw_table import RawTable
from logitflow.io.table_stream import TableStream
from logitflow.scoring.output import PredictionFormatter, append_predictions
from logitflow.scoring.scorer import Scorer


def predict_stream(
    stream: TableStream,
    scorer: Scorer,
    formatter: PredictionFormatter,
    write_tables: Callable[[Iterator[pa.Table]], None],
    is_file: bool = True,
    stamp: RunStamp | None = None,
) -> BatchSummary:
    """Write each row with its predictions. A file, unlike one case, must have every feature.

    `write_tables` must discard its output if its iterator raises. It may then be called again.
    """

    def score_chunk(chunk: RawTable) -> tuple[pa.Table, BatchSummary]:
        if is_file:
            chunk.require_columns(scorer.model.spec.features)
        predictions = scorer.score(chunk)
        added = formatter.format_flat(predictions)
        table = append_predictions(chunk, stamp.append_columns(added) if stamp else added)
        summary = BatchSummary(len(table), predictions.unscored_count, warnings=[*chunk.warnings])
        return table, summary

    def write_results(results: Iterable[tuple[pa.Table, BatchSummary]]) -> BatchSummary:
        summary = BatchSummary()

        def iterate_tables() -> Iterator[pa.Table]:
            for table, chunk_summary in results:
                summary.add(chunk_summary)
                yield table

        write_tables(iterate_tables())
        return summary

    return process_stream(stream, score_chunk, write_results)
