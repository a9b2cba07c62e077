"""Applying a function to each chunk of a stream, with the result of parsing the table whole."""

import os
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

from logitflow.data.parsing.numbers import DECIMAL_MARK_ROW_COUNT
from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable
from logitflow.io.table_context import TableContext, TableStatistics
from logitflow.io.table_stream import ChunkLoader, IrregularLayoutError, TableStream
from logitflow.scoring.blas import limit_blas_threads

# One pass over a stream. From the previous pass's totals, it yields each chunk's result.
type Pass[Result] = Callable[[TableStatistics], Generator[tuple[Result, TableStatistics]]]

_MAX_THREAD_COUNT = 4  # each holds a chunk in memory


class _InconsistentPassError(Exception):
    """The whole table contradicts what a chunk assumed."""


@dataclass
class HeadEvaluator:
    """Implements `TableContext.evaluate_on_head` for a stream."""

    stream: TableStream
    _results: dict[str, Any] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __call__(self, key: str, function: Callable[[RawTable], Any]) -> Any:
        with self._lock:
            if key not in self._results:
                self._results[key] = function(self.stream.read_head(DECIMAL_MARK_ROW_COUNT))
            return self._results[key]


def process_stream[Result, Output](
    stream: TableStream,
    process_chunk: Callable[[RawTable], Result],
    consume_results: Callable[[Iterator[Result]], Output],
) -> Output:
    """Process the chunks in threads, and pass the results in order to `consume_results`.

    If later rows change how earlier ones are read, the iterator raises, and `consume_results` is
    called again. So it must discard its work on any exception, and commit only after the last item.
    """
    run_pass = partial(iterate_chunk_results, stream, process_chunk, HeadEvaluator(stream))
    return repeat_until_consistent(stream, run_pass, consume_results)


def repeat_until_consistent[Result, Output](
    stream: TableStream,
    run_pass: Pass[Result],
    consume_results: Callable[[Iterator[Result]], Output],
) -> Output:
    """Repeat `run_pass`. It ends, since each pass fixes the statistics of one more rule."""

    def iterate_results(prior: TableStatistics, totals: TableStatistics) -> Generator[Result]:
        try:
            with closing(run_pass(prior)) as results:
                for result, statistics in results:
                    totals.merge(statistics)
                    yield result
        except DataError:
            stream.verify_unchanged()  # a change would be the cause
            raise
        stream.verify_unchanged()
        if not totals.is_consistent(prior):
            raise _InconsistentPassError

    prior = TableStatistics()
    while True:
        totals = TableStatistics()
        try:
            with closing(iterate_results(prior, totals)) as results:
                return consume_results(results)
        except _InconsistentPassError:
            prior = totals
        except IrregularLayoutError:
            stream.verify_unchanged()
            stream.verify_layout()


def iterate_chunk_results[Result](
    stream: TableStream,
    process_chunk: Callable[[RawTable], Result],
    evaluate_on_head: HeadEvaluator,
    prior: TableStatistics,
    max_thread_count: int = _MAX_THREAD_COUNT,
) -> Generator[tuple[Result, TableStatistics]]:
    """Make one pass over `stream`, which is all or a part of `evaluate_on_head.stream`."""

    def load_and_process(load_chunk: ChunkLoader) -> tuple[Result, TableStatistics]:
        context = TableContext(prior=prior, evaluate_on_head=evaluate_on_head)
        return process_chunk(replace(load_chunk(), context=context)), context.observed

    loaders = stream.iterate_loaders()
    first_loaders = list(islice(loaders, 2))
    if len(first_loaders) == 1 and stream is evaluate_on_head.stream:
        yield process_chunk(first_loaders[0]()), TableStatistics()
        return
    loaders = chain(first_loaders, loaders)
    thread_count = min(os.process_cpu_count() or 1, max_thread_count)
    # The threads of BLAS would contend with these.
    with limit_blas_threads(), ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(load_and_process, loaders, buffersize=thread_count)
