"""Expanding the rows of a table with a `count` into a bounded number of weighted rows.

A row is repeated in proportion to its count, and `frequency_weight` makes up the rest. Those are
therefore nearly equal, and a summary that ignores them is still about right.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from logitflow.data.linkage.fingerprints import MISSING_ID, encode_groups
from logitflow.data.parsed_rows import ParsedRows
from logitflow.stats.arrays import BoolArray, FloatArray, HashArray, IntArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT
from logitflow.stats.weighting import take_weight

_MAX_MEAN_COPY_COUNT = 16
_ROW_BUDGET = 20_000  # of an expanded frequency table, or twice its rows
# If a class is rare, the budget grows to give it enough rows for an AUC.
_MIN_MINORITY_ROW_COUNT, _MAX_ROW_BUDGET = 500, 400_000
_MAX_FACTOR_LEVEL_COUNT = 12
_MIN_FILLED_CELL_FRACTION = 0.25
# Independent cases give 1 − R² of the true probabilities, and copies give 0.
_MIN_DISCORDANCE_RATIO = 0.4


@dataclass(frozen=True)
class ExpandedRows:
    """Each array has one entry for each expanded row."""

    row_indices: IntArray  # among the parsed rows
    groups: IntArray  # zero-based; the copies of one row share a group
    support_keys: IntArray  # see `count_level_support`
    frequency_weight: FloatArray | None  # the number of cases; None if it is 1 in every row

    def select(self, mask: BoolArray) -> ExpandedRows:
        """Return the rows in `mask`, with their groups renumbered."""
        weights = take_weight(self.frequency_weight, mask)
        groups = pd.factorize(self.groups[mask])[0]
        return ExpandedRows(self.row_indices[mask], groups, self.support_keys[mask], weights)


def expand_frequencies(parsed: ParsedRows, row_indices: IntArray) -> ExpandedRows:
    """Repeat each of `row_indices` by its count, divided by a power of 2 if there are many."""
    if not parsed.spec.count:
        groups = encode_groups(parsed.group_hashes[row_indices])
        return ExpandedRows(row_indices, groups, groups, None)
    row_indices = row_indices[parsed.frequencies[row_indices] > 0]
    counts = parsed.frequencies[row_indices].astype(np.int64)
    is_independent = _are_cases_independent(parsed, row_indices)
    divisor = _choose_divisor(counts, parsed.outcome[row_indices], is_independent)
    min_repeats = np.minimum(counts, MIN_SUPPORT_ROW_COUNT if is_independent else 1)
    repeats = np.maximum(np.rint(counts / divisor).astype(np.int64), min_repeats)

    group_hashes = parsed.group_hashes[row_indices]
    groups = support_keys = np.repeat(encode_groups(group_hashes), repeats)
    if is_independent:
        group_hashes = np.repeat(group_hashes, repeats)
        groups = encode_groups(group_hashes)
        support_keys = build_cell_support_keys(support_keys, group_hashes)
    frequency_weight = np.repeat(counts / repeats, repeats) if divisor > 1 else None
    return ExpandedRows(np.repeat(row_indices, repeats), groups, support_keys, frequency_weight)


def count_cases(mask: BoolArray | FloatArray, frequency_weight: FloatArray | None) -> int:
    """Return the number of cases that the rows in `mask` stand for."""
    return round(float(mask.sum() if frequency_weight is None else frequency_weight @ mask))


def build_cell_support_keys(source_groups: IntArray, group_hashes: HashArray) -> IntArray:
    """Return keys for an expanded frequency table, of which one source row never has enough."""
    key_count = MIN_SUPPORT_ROW_COUNT - 1
    offsets = np.arange(len(source_groups)) % key_count * (group_hashes == MISSING_ID)
    return source_groups * key_count + offsets


def count_level_support(
    level_indices: FloatArray | IntArray, support_keys: IntArray, level_count: int
) -> IntArray:
    """Return each level's number of distinct `support_keys`, which stand for distinct people.

    A level from the data is named only if that is at least MIN_SUPPORT_ROW_COUNT.
    """
    is_present = ~np.isnan(level_indices)
    pairs = support_keys[is_present] * level_count + level_indices[is_present].astype(np.int64)
    return np.bincount(pd.unique(pairs) % level_count, minlength=level_count)


def _choose_divisor(counts: IntArray, outcome: FloatArray, is_independent: bool) -> int:
    """Return a power of 2, which seldom changes as a table grows, so that two exports match."""
    case_count, row_budget = int(counts.sum()), max(_ROW_BUDGET, 2 * len(counts))
    minority_count = min(int(counts[outcome == label].sum()) for label in (0, 1))
    if not is_independent:
        row_budget = _MAX_MEAN_COPY_COUNT * max(len(counts), 1)
    elif minority_count:
        required_row_count = 2 * _MIN_MINORITY_ROW_COUNT * case_count // minority_count
        row_budget = max(row_budget, min(required_row_count, _MAX_ROW_BUDGET))
    return 2 ** math.ceil(math.log2(max(case_count / row_budget, 1)))


def _are_cases_independent(parsed: ParsedRows, row_indices: IntArray) -> bool:
    """Return True for a frequency table's cells, and False if a count stands for copies of a case.

    Separate cases agree in every feature only if few combinations exist, and then they sometimes
    differ in the outcome. Copies never do.
    """
    if not len(row_indices):
        return False
    cells = pd.factorize(parsed.fingerprints.feature_hashes[row_indices])[0]
    level_counts = [len(pd.unique(column[row_indices])) for column in parsed.values.T]
    is_factorial = (cells.max() + 1) / math.prod(level_counts) >= _MIN_FILLED_CELL_FRACTION
    if is_factorial and max(level_counts) <= _MAX_FACTOR_LEVEL_COUNT:
        return True
    outcome, counts = parsed.outcome[row_indices], parsed.frequencies[row_indices]
    event_counts, non_event_counts = (np.bincount(cells, counts * (outcome == y)) for y in (1, 0))
    is_shared = event_counts + non_event_counts > 1
    event_counts, non_event_counts = event_counts[is_shared], non_event_counts[is_shared]
    if not (event_counts * non_event_counts).any():
        return False
    totals = event_counts + non_event_counts
    discordance = np.mean(event_counts * non_event_counts / (totals * (totals - 1)))
    event_rate = np.mean(event_counts / totals)
    return bool(discordance >= _MIN_DISCORDANCE_RATIO * event_rate * (1 - event_rate))
