"""A fitted model as plain containers and arrays, for pickle and skops.

skops, which is MLflow's default format, loads only the classes that its user lists as trusted. In
this form that list has one entry, the classifier, whichever terms the model has.
"""

from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any

from logitflow.errors import DataError

_MODULE_PREFIXES = "logitflow.model.", "logitflow.stats."


def export_state(value: Any) -> Any:
    """Replace each dataclass by a dict of its fields, which omits its cached properties."""
    if is_dataclass(value):
        return {
            "module": type(value).__module__,
            "class": type(value).__name__,
            "fields": {f.name: export_state(getattr(value, f.name)) for f in fields(value)},
        }
    if isinstance(value, dict):
        return {"items": export_state(list(value.items()))}
    if isinstance(value, frozenset):
        return {"members": sorted(value)}
    if isinstance(value, list | tuple):
        return type(value)(map(export_state, value))
    return value


def restore_state(state: Any) -> Any:
    """Invert `export_state`. It constructs only the dataclasses of the model's own packages."""
    if isinstance(state, list | tuple):
        return type(state)(map(restore_state, state))
    if not isinstance(state, dict):
        return state
    if "members" in state:
        return frozenset(state["members"])
    if "items" in state:
        return dict(restore_state(state["items"]))
    arguments = {name: restore_state(value) for name, value in state["fields"].items()}
    return _find_dataclass(state["module"], state["class"])(**arguments)


def _find_dataclass(module_name: str, class_name: str) -> type:
    if module_name.startswith(_MODULE_PREFIXES):
        candidate = getattr(import_module(module_name), class_name, None)
        if isinstance(candidate, type) and is_dataclass(candidate):
            return candidate
    raise DataError(
        f"A saved classifier must hold only classes of logitflow's model; got {module_name}."
        f"{class_name}. Load it with the release of logitflow that saved it."
    )
