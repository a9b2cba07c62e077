"""Whole-table statistics, for the parsing rules that look beyond one row.

A decimal mark or a percent scale may show only in a table's last rows. So each chunk of a stream
reports its counts, and records what it assumed about their totals. If the totals contradict an
assumption, the stream is read again with those totals, and so it parses as the whole table would.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

MAX_DISTINCT_TEXT_COUNT = 200


@dataclass
class TableStatistics:
    counts: Counter[Hashable] = field(default_factory=Counter)
    # The first distinct texts in row order: at most one more than MAX_DISTINCT_TEXT_COUNT.
    texts: dict[Hashable, tuple[str, ...]] = field(default_factory=dict)
    # A count's key, a threshold, and whether the total was assumed to exceed it.
    assumptions: set[tuple[Hashable, float, bool]] = field(default_factory=set)

    def add_texts(self, key: Hashable, texts: Iterable[str]) -> None:
        max_count = MAX_DISTINCT_TEXT_COUNT + 1
        distinct_texts = dict.fromkeys([*self.texts.get(key, ()), *islice(texts, max_count)])
        self.texts[key] = tuple(distinct_texts)[:max_count]

    def merge(self, later: TableStatistics) -> None:
        self.counts.update(later.counts)
        self.assumptions |= later.assumptions
        for key, texts in later.texts.items():
            self.add_texts(key, texts)

    def is_consistent(self, prior: TableStatistics) -> bool:
        """Return True if these totals confirm all that was assumed from `prior` or from a chunk."""
        for key, threshold, was_exceeded in self.assumptions:
            if (self.counts[key] > threshold) != was_exceeded:
                return False
        for key, texts in self.texts.items():
            prior_texts = prior.texts.get(key, ())
            if texts != prior_texts and max(len(texts), len(prior_texts)) > MAX_DISTINCT_TEXT_COUNT:
                return False
        return True


@dataclass(frozen=True)
class TableContext:
    """One chunk's view of its table. By default the chunk is the whole table.

    Attributes:
        observed: This chunk's statistics.
        prior: The totals of the previous pass, if any.
        evaluate_on_head: For a chunk of a stream, applies a function to the table's first rows,
            once for each key. None for a whole table.
        scope: Prefixes every key.
    """

    observed: TableStatistics = field(default_factory=TableStatistics)
    prior: TableStatistics = field(default_factory=TableStatistics)
    evaluate_on_head: Callable[[str, Callable[[Any], Any]], Any] | None = None
    scope: str = ""

    @property
    def is_chunk(self) -> bool:
        return self.evaluate_on_head is not None

    def for_column(self, name: str) -> TableContext:
        return TableContext(self.observed, self.prior, self.evaluate_on_head, name)

    def add_count(self, key: str, count: Any) -> None:
        """Report this chunk's part of a total. Every chunk must, even if it needs no total."""
        self.observed.counts[self.scope, key] += int(count)

    def is_total_above(self, key: str, threshold: float = 0) -> bool:
        scoped_key = self.scope, key
        is_above = self.prior.counts.get(scoped_key, self.observed.counts[scoped_key]) > threshold
        self.observed.assumptions.add((scoped_key, threshold, is_above))
        return is_above

    def gather_texts(self, key: str, distinct_texts: Iterable[str]) -> tuple[str, ...]:
        """Report this chunk's texts, and return the table's first ones if those are too many."""
        scoped_key = self.scope, key
        self.observed.add_texts(scoped_key, distinct_texts)
        prior_texts = self.prior.texts.get(scoped_key, ())
        is_truncated = len(prior_texts) > MAX_DISTINCT_TEXT_COUNT
        return prior_texts if is_truncated else self.observed.texts[scoped_key]
