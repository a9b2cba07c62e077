"""Comparisons of two versions' inputs, which distinguish a user's edit from a new default."""

from typing import Any

from logitflow.schemas.diff import KeyPath, SpecChange, diff_specs, is_levels_path
from logitflow.schemas.loading import Dataset, drop_inherited_keys
from logitflow.store.records import Provenance

# These keys locate and decode the data. The data is compared by checksum instead.
_SOURCE_KEYS = {"sources", "checksums", "description", "recent", "encoding", "names"}
_MODEL_KEYS = {"columns", "missing", "penalty", "shape", "pairs", "time", "rows_in_time_order"}


def extract_explicit_keys(dataset: Dataset) -> dict[str, Any]:
    """Return the spec keys that the user set. A built-in spec's values count as defaults."""
    keys = dataset.spec.model_dump(mode="json", exclude_defaults=not dataset.built_in_spec)
    if dataset.built_in_spec:
        keys = drop_inherited_keys(keys, dataset.built_in_spec.model_dump(mode="json"))
    return {key: value for key, value in keys.items() if key not in _SOURCE_KEYS}


def was_spec_edited(old: Provenance, new: Provenance) -> bool:
    """Return True if a key differs that either version set, so a new default is not an edit."""
    return any(
        _contains_path(old.explicit_keys, change.path)
        or _contains_path(new.explicit_keys, change.path)
        for change in _list_spec_changes(old, new)
    )


def have_same_spec_and_release(old: Provenance, new: Provenance) -> bool:
    """Return True if the specs, defaults included, and the logitflow releases are equal."""
    is_same_release = old.packages["logitflow"] == new.packages["logitflow"]
    return is_same_release and not _list_spec_changes(old, new)


def have_same_fit_settings(old: Provenance, new: Provenance) -> bool:
    """Return True if both specs would fit the same model to the same rows."""
    if any(change.path[0] in _MODEL_KEYS for change in _list_spec_changes(old, new)):
        return False
    both_reach_optimum = old.settings.optimizer == new.settings.optimizer == "newton"
    return both_reach_optimum or old.settings == new.settings


def have_same_files(old: Provenance, new: Provenance) -> bool:
    """Return True if the source files have equal bytes and are decoded in the same way."""
    old_checksums = sorted(source.sha256 for source in old.sources)
    new_checksums = sorted(source.sha256 for source in new.sources)
    return (
        old_checksums == new_checksums
        and old.spec.encoding == new.spec.encoding
        and old.spec.names == new.spec.names
    )


def _list_spec_changes(old: Provenance, new: Provenance) -> list[SpecChange]:
    changes = diff_specs(old.full_spec, new.full_spec)
    return [change for change in changes if change.path[0] not in _SOURCE_KEYS]


def _contains_path(explicit_keys: dict[str, Any], path: KeyPath) -> bool:
    node = explicit_keys
    for depth, key in enumerate(path, start=1):
        if key not in node:
            return False
        if is_levels_path(path[:depth]):  # setting `levels` also excludes every unlisted level
            return True
        node = node[key]
    return True
