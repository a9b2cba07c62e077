"""Dividing work on large arrays among threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

MIN_THREADED_ELEMENT_COUNT = 1_000_000

_MIN_ELEMENTS_PER_ITEM = 10_000  # on smaller items, threads only contend for the GIL
_MAX_THREAD_COUNT = 16


def split_into_chunks(row_count: int, chunk_size: int) -> list[slice]:
    starts = range(0, row_count, chunk_size)
    return [slice(start, min(start + chunk_size, row_count)) for start in starts]


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], element_count: int
) -> list[Result]:
    """Apply `function`, which should release the GIL, to each item in order.

    `element_count` is the number of array elements in the whole job. A small job runs serially.
    """
    min_element_count = max(MIN_THREADED_ELEMENT_COUNT, _MIN_ELEMENTS_PER_ITEM * len(items))
    if element_count < min_element_count or len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT)) as pool:
        return list(pool.map(function, items))
