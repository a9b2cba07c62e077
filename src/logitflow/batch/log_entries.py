"""The prediction log's entries for scored rows: their ids, times and known outcomes."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import numpy as np

from logitflow.data.encoder import encode_target
from logitflow.data.linkage.case_keys import hash_table_ids
from logitflow.data.parsing.dates import parse_times
from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable
from logitflow.io.table_context import TableContext
from logitflow.schemas.missing_tokens import DEFAULT_MISSING_TOKENS
from logitflow.schemas.rules import validate_with_numpy
from logitflow.schemas.spec import Spec
from logitflow.stats.arrays import FloatArray
from logitflow.store.prediction_log import LogEntries


def build_log_entries(
    table: RawTable, spec: Spec, probabilities: FloatArray, scored_at: datetime
) -> LogEntries:
    """A time or an outcome that is absent or invalid is logged as unknown, and fails nothing."""
    case_times = source_labels = None
    if len(probabilities) and spec.time and table.find_column(spec.time) is not None:
        case_times = _parse_case_times(table, spec)
    if len(probabilities) and table.find_column(spec.target.column) is not None:
        with suppress(DataError):
            encoded = encode_target(replace(table, context=None), spec, validate_with_numpy)
            source_labels = encoded.values[:, 0]
    id_hashes = hash_table_ids(table, spec)
    return LogEntries(id_hashes, probabilities, scored_at, case_times, source_labels)


def _parse_case_times(table: RawTable, spec: Spec) -> FloatArray:
    """Resolve the date order as `read_times` does, but leave an ambiguous date unknown."""
    column = spec.columns.get(spec.time)
    missing_tokens = [*DEFAULT_MISSING_TOKENS, *spec.missing, *(column.missing if column else ())]
    parsed = parse_times(table.find_column(spec.time), missing_tokens, table.separator)
    context = (table.context or TableContext()).for_column(spec.time)
    evidence = parsed.find_order_evidence() if table.has_uniform_format else {}
    keys_by_order = {True: "day first", False: "month first"}
    for order, key in keys_by_order.items():
        context.add_count(key, order in evidence)
    times = np.fmin(parsed.day_first, parsed.month_first)  # an invalid reading is infinite
    is_ambiguous = np.isfinite(parsed.day_first + parsed.month_first)
    is_ambiguous &= parsed.day_first != parsed.month_first
    if is_ambiguous.any():
        orders = [order for order, key in keys_by_order.items() if context.is_total_above(key)]
        day_first = orders[0] if len(orders) == 1 else spec.day_first
        resolved = parsed.day_first if day_first else parsed.month_first
        times[is_ambiguous] = np.nan if day_first is None else resolved[is_ambiguous]
    return np.where(np.isfinite(times) & (not parsed.may_be_year_first), times, np.nan)
