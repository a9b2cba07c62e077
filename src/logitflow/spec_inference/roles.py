"""Inferring the spec's `id`, `group` and `count` columns."""

import math

import numpy as np

from logitflow.data.linkage.fingerprints import combine_hashes, encode_groups, hash_identifiers
from logitflow.data.parsing.numbers import parse_numbers
from logitflow.io.raw_table import RawTable, factorize_texts
from logitflow.schemas.limits import MIN_GROUP_COUNT
from logitflow.spec_inference.inferred_column import InferredColumn
from logitflow.spec_inference.names import is_count_name, is_row_number_name
from logitflow.stats.arrays import FloatArray, IntArray


def infer_id_and_group(
    table: RawTable, columns: dict[str, InferredColumn], labels: FloatArray
) -> dict[str, str]:
    """Return `id`, the first unique ID, and `group`, the finest repeating ID or else the same."""
    unique_names, group_counts = [], {}
    # A later export may list a record again, so an ID need only be unique within each file.
    file_indices = np.cumsum(np.diff(table.line_numbers, prepend=0) <= 0)
    for name, column in columns.items():
        if not column.is_id:
            continue
        groups = encode_groups(hash_identifiers(table.columns[name]))
        if len(np.unique(combine_hashes(file_indices, groups))) == len(groups):
            unique_names.append(name)
        elif all(len(np.unique(groups[labels == c])) >= 2 * MIN_GROUP_COUNT for c in (0, 1)):
            group_counts[name] = groups.max() + 1
    id_name = unique_names[0] if unique_names else ""
    group_name = max(group_counts, key=group_counts.__getitem__, default=id_name)
    return {"id": id_name, "group": group_name}


def find_count_column(table: RawTable, target_name: str) -> tuple[str, IntArray]:
    """Return the name and values of a frequency table's count column, or else "" and ones.

    A frequency table lists each combination of its other columns at most once, and has at least a
    quarter of the possible combinations.
    """
    for name, raw_values in table.columns.items():
        if name == target_name or not is_count_name(name):
            continue
        counts = parse_numbers(raw_values, (), "", table.separator, lambda: None)
        if not (np.isfinite(counts) & (counts >= 0) & (counts == np.round(counts))).all():
            continue
        factor_codes = [
            factorize_texts(values)[1]
            for other_name, values in table.columns.items()
            if other_name != name and not is_row_number_name(other_name)
        ]
        possible_count = math.prod(int(codes.max()) + 1 for codes in factor_codes)
        if len(np.unique(combine_hashes(*factor_codes))) == len(counts) >= possible_count / 4:
            return name, counts.astype(np.int64)
    return "", np.ones(len(table.line_numbers), dtype=np.int64)
