"""Scoring the partitions of a Parquet source on a cluster, whose workers read and write them."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa

from logitflow.batch.passes import HeadEvaluator, iterate_chunk_results
from logitflow.batch.run import BatchSummary, ChunkScorer, RunStamp, ScoredRows
from logitflow.errors import DataError
from logitflow.io.destinations.paths import PartitionedDestination
from logitflow.io.table_context import TableStatistics
from logitflow.io.table_stream import TableStream
from logitflow.schemas.spec import Spec
from logitflow.scoring.served_model import ServedModel
from logitflow.text import DATA_PLACEHOLDER, mark_data, record_quotations


@dataclass(frozen=True)
class Cluster:
    submit: Callable[..., Any]  # like `Executor.submit`; it reruns the task of a lost worker
    thread_count: int


@dataclass(frozen=True)
class ClusterJob:
    """All that a worker needs. It has no access to the store."""

    model: ServedModel
    spec: Spec
    stamp: RunStamp
    stream: TableStream
    destination: PartitionedDestination | None  # None if the workers return their tables


@dataclass(frozen=True)
class _PartitionResult:
    outcome: ScoredRows | DataError
    statistics: TableStatistics
    quotations: dict[str, str]  # the data that its messages quote, as `record_quotations` gives


def iterate_partition_results(
    cluster: Cluster, job: ClusterJob, prior: TableStatistics
) -> Generator[tuple[ScoredRows, TableStatistics]]:
    """Make one pass, with a bounded number of unconsumed results."""
    partitions = job.stream.split_partitions()
    if partitions is None:
        raise DataError(
            "--dask needs `sources` that are Parquet files or directories, on a disk that the "
            "workers share or in a bucket. Score other sources without it."
        )
    # Each task carries the job, since scattered data would be lost with a worker.
    payload, futures = pickle.dumps(job), deque[Any]()
    try:
        for index, partition in enumerate(partitions):
            futures.append(cluster.submit(_score_partition, payload, index, partition, prior))
            if len(futures) > 2 * cluster.thread_count:
                yield _unpack_result(futures.popleft().result())
        while futures:
            yield _unpack_result(futures.popleft().result())
    finally:
        for future in futures:
            future.cancel()


def _unpack_result(result: _PartitionResult) -> tuple[ScoredRows, TableStatistics]:
    for quotation, masked_text in result.quotations.items():
        suffix = masked_text.removeprefix(DATA_PLACEHOLDER)
        mark_data(quotation.removesuffix(suffix), suffix)
    if isinstance(result.outcome, DataError):
        raise result.outcome
    return result.outcome, result.statistics


@lru_cache(1)
def _load_job(payload: bytes) -> tuple[ClusterJob, ChunkScorer, HeadEvaluator]:
    job: ClusterJob = pickle.loads(payload)
    return job, ChunkScorer(job.model, job.spec, job.stamp), HeadEvaluator(job.stream)


def _score_partition(
    payload: bytes, index: int, partition: TableStream, prior: TableStatistics
) -> _PartitionResult:
    job, score_chunk, evaluate_on_head = _load_job(payload)
    rows, totals = ScoredRows([], [], BatchSummary()), TableStatistics()

    def iterate_tables() -> Iterator[pa.Table]:
        results = iterate_chunk_results(partition, score_chunk, evaluate_on_head, prior, 1)
        for chunk_rows, statistics in results:
            totals.merge(statistics)
            rows.summary.add(chunk_rows.summary)
            rows.entries += chunk_rows.entries
            yield from chunk_rows.tables

    outcome: ScoredRows | DataError = rows
    with record_quotations() as quotations:
        try:
            if job.destination:
                rows.part_name = job.destination.write_part(
                    job.stamp.run_id, index, iterate_tables()
                )
            else:
                rows.tables = list(iterate_tables())
        except DataError as error:
            outcome = error
    message = f"{outcome if isinstance(outcome, DataError) else ''}\n{rows.summary.first_unscored}"
    quoted = {text: masked for text, masked in quotations.items() if text in message}
    return _PartitionResult(outcome, totals, quoted)
