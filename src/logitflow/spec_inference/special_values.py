"""Finding the codes among a column's numbers, such as -9 for "no record".

A value is a code if it has a code's digits, and either a gap separates it from the other values
of its column, or it is in the same rows as that code in other columns.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.significance import compute_fisher_p_value

_MAX_DIGIT_COUNT = 12
# What surveys and bureaus write for "refused", "not known" and the like: -9, 99, 998, -7777, 99.9.
_MAGNITUDES = [
    float(text)
    for count in range(1, _MAX_DIGIT_COUNT)
    for text in (
        *("9" * count + digit for digit in "56789"),
        *(digit * (count + 1) for digit in "78"),
        *("9" * (count + 1) + "." + "9" * n for n in range(1, _MAX_DIGIT_COUNT - count)),
    )
]
_CANDIDATES = np.unique([*range(-9, 0), *_MAGNITUDES, *np.negative(_MAGNITUDES)])

_MIN_GAP_STEP_COUNT = 5  # in units of the column's resolution
_GAP_SIGNIFICANCE_LEVEL = 1e-3
# Gaps as multiples of the other values' range: for a repeated value, and for any value.
_MIN_RELATIVE_GAP, _DISTANT_RELATIVE_GAP = 0.5, 3
_MAX_PERCENTAGE = 100
_MAX_ADJACENT_CODE_COUNT = 3  # more negative numbers next to 0 are a signed quantity
_MIN_SHARED_FRACTION = 2 / 3  # of a value's rows, in which another column has it as a code
_MIN_SHARED_ODDS_RATIO, _SHARED_SIGNIFICANCE_LEVEL = 20, 1e-5
_MAX_COMPARED_COLUMN_COUNT = 50  # each is compared with every other
# For a code that no column shows by itself: the other columns, and the Jaccard index of the rows.
_MIN_MATCHING_COLUMN_COUNT, _MIN_JACCARD_INDEX = 2, 0.9
_MAX_CORRELATION = 0.9  # above it, two columns measure one quantity, and share any value's rows


@dataclass(frozen=True)
class ColumnCodes:
    certain: list[float] = field(default_factory=list)
    possible: list[float] = field(default_factory=list)
    row_indices: dict[float, IntArray] = field(default_factory=dict)  # of each candidate


def find_codes(
    values: FloatArray,
    unique_values: FloatArray,
    counts: IntArray,
    is_percentage: bool,
    shared_codes: Sequence[float],
) -> ColumnCodes:
    """Return one column's codes. `counts` has the frequency of each of sorted `unique_values`."""
    positions = np.searchsorted(unique_values, _CANDIDATES).clip(max=len(unique_values) - 1)
    candidate_mask = np.zeros(len(unique_values), dtype=bool)
    candidate_mask[positions[unique_values[positions] == _CANDIDATES]] = True
    row_indices: dict[float, IntArray] = {
        v: np.flatnonzero(values == v) for v in unique_values[candidate_mask].tolist()
    }
    if is_percentage:
        candidate_mask &= (unique_values < 0) | (unique_values > _MAX_PERCENTAGE)
    certain, possible = set(shared_codes), set[float]()
    for value, is_certain in _judge_extremes(unique_values, counts, candidate_mask):
        (certain if is_certain else possible).add(value)
    return ColumnCodes(sorted(certain), sorted(possible - certain), row_indices)


def _judge_extremes(
    unique_values: FloatArray, counts: IntArray, candidate_mask: BoolArray
) -> Iterator[tuple[float, bool]]:
    """Yield each possible code beyond all other values, and whether it is certain.

    The candidates are judged outwards. Those beyond a code are codes, so none can mask another.
    """
    other_indices = np.flatnonzero(~candidate_mask)
    if len(other_indices) < 2:
        return
    first, last = other_indices[[0, -1]]
    inliers = unique_values[first : last + 1]
    are_integers = (unique_values == np.round(unique_values)).all() and np.ptp(unique_values) < 1e15
    for indices, neighbors in (
        (np.arange(first)[::-1], inliers[:11]),
        (np.arange(last + 1, len(unique_values)), inliers[::-1][:11]),
    ):
        candidates = unique_values[indices].tolist()
        if not candidates:
            continue
        step = min(float(np.median(np.abs(np.diff(neighbors)))), 1)
        if are_integers:
            step = float(np.gcd.reduce(np.diff(unique_values).astype(np.int64)))
        boundary, inlier_range = neighbors[0], np.ptp(inliers)
        for index, value in enumerate(candidates):
            gap, outer_counts = abs(value - boundary), counts[indices[index:]]
            is_only_negative = value < 0 <= inliers[0]
            is_isolated = gap > _MIN_GAP_STEP_COUNT * step
            if _is_code(value, gap / inlier_range, is_only_negative, gap / step, outer_counts):
                yield from ((code, True) for code in candidates[index:])
                break
            if is_only_negative:
                is_possible = len(candidates) <= _MAX_ADJACENT_CODE_COUNT and len(inliers) > 3
            else:
                is_possible = is_isolated and gap > _MIN_GAP_STEP_COUNT * inlier_range / len(
                    inliers
                )
            if is_possible or (is_only_negative and is_isolated):
                yield value, False
            else:
                boundary, inlier_range = value, inlier_range + gap


def _is_code(
    value: float, relative_gap: float, is_only_negative: bool, step_count: float, counts: IntArray
) -> bool:
    """Return True if no tail explains a gap before `value`. `counts` are from `value` outwards."""
    if step_count <= _MIN_GAP_STEP_COUNT:
        return False
    if relative_gap > _DISTANT_RELATIVE_GAP and not -9 <= value < 0:
        return True
    # A tail's density does not increase outwards, so its rows would also fall into the gap.
    p_value = (len(counts) / (len(counts) + step_count - 1)) ** counts.sum()
    # A scale often ends at 99 or so, and its maximum is often frequent.
    is_apart = relative_gap > _MIN_RELATIVE_GAP and not 0 < value <= _MAX_PERCENTAGE
    return bool(p_value < _GAP_SIGNIFICANCE_LEVEL and (is_only_negative or is_apart))


def find_shared_codes(
    columns: Mapping[str, ColumnCodes], samples: Mapping[str, FloatArray], row_count: int
) -> dict[str, list[float]]:
    """Return, by column name, the further codes that the other columns' rows show."""
    shared_codes = defaultdict(list)
    for code in sorted(
        {c for codes in columns.values() for c in (*codes.certain, *codes.possible)}
    ):
        rows = {n: c.row_indices[code] for n, c in columns.items() if code in c.row_indices}
        names = [name for name in rows if code not in columns[name].certain]
        anchors = [rows[name] for name in rows if code in columns[name].certain]
        if not anchors:
            possible_rows = {name: rows[name] for name in names if code in columns[name].possible}
            anchors = _find_coinciding_rows(code, possible_rows, samples, row_count)
        for anchor in {indices.tobytes(): indices for indices in anchors}.values():
            anchor_mask = np.bincount(anchor, minlength=row_count) > 0
            for name in [name for name in names if _is_within(rows[name], anchor_mask)]:
                shared_codes[name].append(code)
                names.remove(name)
    return dict(shared_codes)


def _is_within(row_indices: IntArray, anchor_mask: BoolArray) -> bool:
    """Return True if most of `row_indices` are in `anchor_mask`, and chance does not explain it."""
    shared_count, count = int(anchor_mask[row_indices].sum()), len(row_indices)
    if shared_count < _MIN_SHARED_FRACTION * count:
        return False
    other_shared_count, other_count = (
        int(anchor_mask.sum()) - shared_count,
        len(anchor_mask) - count,
    )
    # An odds ratio rules out a mere correlation where the code fills most rows.
    odds_ratio = (shared_count * (other_count - other_shared_count)) / (
        (count - shared_count + 0.5) * (other_shared_count + 0.5)
    )
    p_value = compute_fisher_p_value(shared_count, count, other_shared_count, other_count)
    return odds_ratio >= _MIN_SHARED_ODDS_RATIO and p_value < _SHARED_SIGNIFICANCE_LEVEL


def _find_coinciding_rows(
    code: float, rows: Mapping[str, IntArray], samples: Mapping[str, FloatArray], row_count: int
) -> list[IntArray]:
    """Return each set of `rows` that several columns share, though their other values differ."""

    def are_correlated(name: str, other: str) -> bool:
        pair = np.array([samples[name], samples[other]])
        pair = pair[:, (np.isfinite(pair) & (pair != code)).all(axis=0)]
        if not pair.size or not np.ptp(pair, axis=1).all():
            return True
        return bool(abs(np.corrcoef(pair)[0, 1]) > _MAX_CORRELATION)

    anchors = []
    names = list(rows)[:_MAX_COMPARED_COLUMN_COUNT]
    while names:
        name = names.pop(0)
        mask = np.bincount(rows[name], minlength=row_count) > 0
        matches = []
        for other in names:
            shared_count = mask[rows[other]].sum()
            union_count = len(rows[name]) + len(rows[other]) - shared_count
            if shared_count >= _MIN_JACCARD_INDEX * union_count and not are_correlated(name, other):
                matches.append(other)
        if len(matches) >= _MIN_MATCHING_COLUMN_COUNT:
            anchors.append(rows[name])
            names = [other for other in names if other not in matches]
    return anchors
