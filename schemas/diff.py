"""The differences between two specs, each given as nested dictionaries of JSON values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

type KeyPath = tuple[str, ...]


@dataclass(frozen=True)
class SpecChange:
    path: KeyPath
    kind: Literal["added", "removed", "changed", "reordered"]
    old_value: Any  # None if the key was added
    new_value: Any  # None if the key was removed


def diff_specs(
    old: Mapping[str, Any], new: Mapping[str, Any], parent_path: KeyPath = ()
) -> Iterator[SpecChange]:
    """Yield one change for each deepest key path whose value differs.

    Key order is significant only in a column's `levels`, where it defines an ordinal scale or the
    reference level. The values of a "reordered" change are the two lists of level names.
    """
    if is_levels_path(parent_path):
        old_order = [level for level in old if level in new]
        new_order = [level for level in new if level in old]
        if old_order != new_order:
            yield SpecChange(parent_path, "reordered", list(old), list(new))
    for key in {**old, **new}:
        path = (*parent_path, key)
        if key not in old:
            yield SpecChange(path, "added", None, new[key])
        elif key not in new:
            yield SpecChange(path, "removed", old[key], None)
        elif isinstance(old[key], dict) and isinstance(new[key], dict):
            yield from diff_specs(old[key], new[key], path)
        elif old[key] != new[key]:
            yield SpecChange(path, "changed", old[key], new[key])


def is_levels_path(path: KeyPath) -> bool:
    """Return True if `path` is `columns.<name>.levels`."""
    return len(path) == 3 and path[0] == "columns" and path[2] == "levels"
