"""Migrations from store format 1 to format 2."""

import json
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from logitflow.schemas.loading import drop_inherited_keys

type Json = dict[str, Any]

_TERM_KINDS_BY_ENCODER_KIND = {"scaled": "linear", "scored": "ordinal", "indicators": "indicators"}

# The defaults of format 1's spec. They do not follow the current ones.
_SPEC_DEFAULTS: Json = {
    "missing": [],
    "group": "",
    "max_bad_rows": 0,
    "penalty": "auto",
    "bands": [0.3, 0.7],
    "cost_ratio": None,
    "caveats": [],
}
_TARGET_DEFAULTS: Json = {"missing": [], "adverse": "event"}
_COLUMN_DEFAULTS: Json = {
    "kind": "number",
    "unit": "",
    "range": None,
    "convert": [],
    "censored": False,
    "levels": {},
    "pool": "",
    "missing": [],
    "ignore": "",
}
_GATE_DEFAULTS: Json = {
    "min_new_cases": 30,
    "tolerance": 0.02,
    "min_size": 0.8,
    "rolling_window": False,
    "leak_auc": 0.95,
}
_TRAINING_DEFAULTS: Json = {
    "optimizer": "newton",
    "seed": 0,
    "step_size": None,
    "epochs": None,
    "comparison_rows": 5_000,
}


def _migrate_model(model: Json) -> Json:
    """Turn each feature's encoder into a term."""
    terms = []
    for column, encoder in model["preparation"]["encoders"].items():
        kind = _TERM_KINDS_BY_ENCODER_KIND[encoder["kind"]]
        added_keys = {"scale": 1.0} if kind == "indicators" else {}
        terms.append(encoder | added_keys | {"column": column, "kind": kind})
    return _drop_key(model, "preparation") | {
        "terms": terms,
        "parameters": len(model["weights"]),
        "recent_level": None,
        "unidentified": [],
        "moments": None,
        "open_share": 0.0,
        "auc_tested": None,
    }


def _migrate_manifest(manifest: Json) -> Json:
    return _drop_key(manifest, "rules_checksum") | {
        "chosen": _infer_explicit_keys(manifest["spec"], manifest["settings"]),
        "advice": "",
        "live_before": None,
        "reference": None,
        "recent_shift": 0.0,
        "overconfidence": None,
        "roster_checksum": None,
    }


def _migrate_metrics(metrics: Json) -> Json:
    return metrics | {
        "performance": metrics["performance"] | {"smooth_calibration": None},
        "forward": None,
        "subgroups": [],
    }


def _migrate_drift(drift: Json) -> Json:
    return drift | {
        "mean_risk": None,
        "outcomes": None,
        "subgroups": [],
        "untested": None,
        "time": "",
        "by_hand": False,
        "sources": [],
        "checksum": "",
    }


def _infer_explicit_keys(spec: Json, settings: Json) -> Json:
    """Return the keys that the user set, which are those that differ from the defaults."""
    columns = spec["columns"]
    explicit_keys = _drop_defaults(spec, _SPEC_DEFAULTS) | {
        "target": _drop_defaults(spec["target"], _TARGET_DEFAULTS),
        "columns": {name: _drop_defaults(columns[name], _COLUMN_DEFAULTS) for name in columns},
        "gate": _drop_defaults(spec["gate"], _GATE_DEFAULTS),
        "training": _drop_defaults(settings, _TRAINING_DEFAULTS),
    }
    colic_spec = json.loads(files().joinpath("horse-colic-1.json").read_bytes())
    if colic_spec["columns"].keys() <= columns.keys():  # it is that built-in spec, or extends it
        return drop_inherited_keys(explicit_keys, colic_spec)
    return explicit_keys


def _drop_defaults(document: Json, defaults: Json) -> Json:
    return {key: value for key, value in document.items() if (key, value) not in defaults.items()}


def _drop_key(document: Json, dropped_key: str) -> Json:
    return {key: value for key, value in document.items() if key != dropped_key}


MIGRATIONS: dict[str, Callable[[Json], Json]] = {
    "drift.json": _migrate_drift,
    "manifest.json": _migrate_manifest,
    "metrics.json": _migrate_metrics,
    "model.json": _migrate_model,
}
