"""Migrations from store format 2 to format 3."""

from collections.abc import Callable
from typing import Any

type Json = dict[str, Any]


def _migrate_manifest(manifest: Json) -> Json:
    """Format 2 recorded only the reason of the gate's decision, and not each check's result."""
    return manifest | {"checks": []}


def _migrate_model(model: Json) -> Json:
    """Format 2 used every feature, and its intervals came from the covariance alone."""
    return model | {"unselected": [], "lack_of_fit": []}


MIGRATIONS: dict[str, Callable[[Json], Json]] = {
    "manifest.json": _migrate_manifest,
    "model.json": _migrate_model,
}
