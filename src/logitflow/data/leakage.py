"""Applying the leak detector to a dataset's features, and describing what it finds."""

from collections.abc import Sequence

from logitflow.data.training_data import TrainingData
from logitflow.stats.arrays import IntArray
from logitflow.stats.leakage import Leak, detect_leak
from logitflow.stats.parallel import map_in_threads
from logitflow.stats.regions import Region, RegionKind
from logitflow.text import format_count, format_list, format_number, quote_text


def find_leaks(data: TrainingData, rows: IntArray | slice = slice(None)) -> dict[str, Leak]:
    """Return the evidence for each feature that leaks the label in `rows`, unless it is allowed."""
    spec, y, columns = data.spec, data.outcome[rows], data.feature_columns
    names = [name for name, column in spec.features.items() if not column.allow_leak]

    def detect_feature_leak(name: str) -> Leak | None:
        column = spec.columns[name]
        is_category = column.kind == "category"
        return detect_leak(
            columns[name][rows],
            y,
            is_category,
            spec.gate.leak_auc,
            data.groups[rows],
            column.special,
            column.is_high_cardinality,
        )

    leaks = map_in_threads(detect_feature_leak, names, len(y) * len(names))
    return {name: leak for name, leak in zip(names, leaks, strict=True) if leak}


def describe_region(region: Region, levels: Sequence[str]) -> str:
    """Return a predicate such as "is missing". A range's ends are rows' values, so are rounded."""
    if region.kind is RegionKind.PRESENT and region.excluded_values:
        return "is neither missing nor special"
    if region.kind in (RegionKind.MISSING, RegionKind.PRESENT):
        return f"is {region.kind.name.lower()}"
    if levels:
        indices = region.levels or range(int(region.low), int(region.high) + 1)
        return f"is {format_list([quote_text(levels[i]) for i in indices], 'or', max_count=4)}"
    if region.kind is RegionKind.LEVELS:
        return f"is in a set of {format_count(len(region.levels), 'level')}"
    if region.low == region.high:
        return f"is {format_number(region.low)}"
    low, high = (format_number(end, 3) for end in (region.low, region.high))
    return f"is from about {low} to {high}"
