"""The population stability index (PSI) of a feature against its training distribution."""

import numpy as np

from logitflow.schemas.columns import Column, LearnedColumn
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.profile import Distribution, count_special_values

_MAX_ROW_COUNT = 50_000
_QUANTILE_BIN_COUNT = 10
# Rarer levels are pooled, since each bin adds sampling noise to the index.
_MIN_LEVEL_FRACTION, _MIN_LEARNED_LEVEL_ROW_COUNT = 0.01, 30


def compute_psi(column: Column, baseline: Distribution, values: FloatArray) -> float:
    """Return Σ (q − p) log(q / p) over deciles or levels, special values and missing values."""
    values = values[:: len(values) // _MAX_ROW_COUNT + 1]
    old_counts: list[float] = [baseline.missing_count, *baseline.special_counts]
    new_counts = [np.isnan(values).sum(), *count_special_values(values, baseline.special_values)]
    if baseline.ordinary_count:
        new = baseline.count_in_bins(values)
        old = compute_expected_counts(column, baseline, new)
        bin_indices = _assign_deciles(old) if baseline.edges else _pool_rare_levels(column, old)
        old_counts += np.bincount(bin_indices, old).tolist()
        new_counts += np.bincount(bin_indices, new).tolist()
    else:
        old_counts.append(0)
        new_counts.append(len(values) - sum(new_counts))
    counts = np.array([old_counts, new_counts], dtype=float)
    totals = counts.sum(axis=1, keepdims=True)
    # An empty bin gets half a row, but never a larger fraction than the other sample has in it.
    fractions = counts / totals
    fractions = np.maximum(fractions, np.minimum(0.5 / totals, fractions.max(axis=0)))
    p, q = fractions[:, fractions.any(axis=0)]
    return float((q - p) @ np.log(q / p))


def compute_expected_counts(
    column: Column, baseline: Distribution, batch_counts: IntArray
) -> FloatArray:
    """Return the training counts after the normal turnover of a high-cardinality category.

    The rarest levels give their rows to the new level, up to the fraction that training expects.
    """
    counts = np.array(baseline.counts, dtype=float)
    if not isinstance(column, LearnedColumn):
        return counts
    batch_fraction = batch_counts[-1] / max(batch_counts.sum(), 1)
    new_fraction, total = min(column.learned.expected_new_fraction, batch_fraction), counts.sum()
    order = np.argsort(-counts, kind="stable")
    counts[order] = np.diff(counts[order].cumsum().clip(max=total * (1 - new_fraction)), prepend=0)
    counts[-1] += total * new_fraction
    return counts


def _assign_deciles(counts: FloatArray) -> IntArray:
    """Return each stored bin's decile. The bins outside the training range stay separate."""
    midpoints = (counts.cumsum() - counts / 2) / counts.sum()
    bin_indices = 1 + (midpoints * _QUANTILE_BIN_COUNT).astype(int).clip(0, _QUANTILE_BIN_COUNT - 1)
    bin_indices[0], bin_indices[-1] = 0, _QUANTILE_BIN_COUNT + 1
    return bin_indices


def _pool_rare_levels(column: Column, counts: FloatArray) -> IntArray:
    is_separate = counts >= _MIN_LEVEL_FRACTION * counts.sum()
    if isinstance(column, LearnedColumn):
        is_separate &= counts >= _MIN_LEARNED_LEVEL_ROW_COUNT
        is_separate[-1] = True
    return is_separate.cumsum() * is_separate
