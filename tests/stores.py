"""Stores with a long history, made by copying one trained version under other ids and times."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np

from logitflow.evaluation.metrics import Interval
from logitflow.store.check_series import CheckRecord, FeatureDrift, build_series_file
from logitflow.store.checksums import add_manifest
from logitflow.store.history import build_run_entry, serialize_history
from logitflow.store.quality_records import EstimatedQuality, ServedMetrics
from logitflow.store.serialization import encode_record, format_json
from logitflow.store.versions import VersionStore


def format_id(time):
    return time.strftime("%Y%m%dT%H%M%SZ")


def copy_versions(store_path, name, versions, statuses=(), interval=timedelta(days=1), **changes):
    """Write a dataset with a copy of each of `versions`, `interval` apart, and return its store.

    `statuses` replace the gate's decisions, and `changes` other fields of each manifest.
    """
    store, history = VersionStore(store_path, name), []
    for index, version in enumerate(versions):
        time = datetime.now(UTC) - (len(versions) - index) * interval
        version_id, created = format_id(time), time.isoformat(timespec="seconds")
        manifest = replace(version.manifest, version=version_id, created=created, reference_id=None)
        manifest = replace(manifest, status=statuses[index]) if statuses else manifest
        manifest = replace(manifest, **changes)
        files = {name: version.read_file(name) for name in version.file_names}
        files["model.json"] = format_json(json.loads(files["model.json"]) | {"version": version_id})
        directory = store.directory / "versions" / version_id
        for file_name, content in add_manifest(files, encode_record(manifest)).items():
            path = directory / file_name
            path.parent.mkdir(parents=True, exist_ok=True)
            if file_name in ("model.json", "manifest.json"):
                path.write_bytes(content)
            else:
                path.hardlink_to(version.directory / file_name)
        history.append(build_run_entry(history, manifest, created))
    for file_name, content in serialize_history(history).items():
        (store.directory / file_name).write_bytes(content)
    if history[-1].live_id:
        (store.directory / "live").write_text(history[-1].live_id)
    return store


def append_daily_checks(store, day_count, alarm_day_count=0):
    """Append a scheduled check for each past day. In the last ones, the first feature drifts."""
    rng, version = np.random.default_rng(0), store.get_version()
    auc, log_loss = (version.metrics.headline[name] for name in ("auc", "log_loss"))
    (store.directory / "monitor").mkdir(exist_ok=True)

    def draw_interval(center, margin):
        value = center + rng.normal(0, margin / 6)
        return Interval(value, value - margin, value + margin)

    for day in range(day_count):
        time = datetime.now(UTC) - timedelta(days=day_count - day)
        shift = max(day + 1 - day_count + alarm_day_count, 0)
        features = {
            name: FeatureDrift(rng.gamma(3, 0.007), 0.002, False)
            for name in version.manifest.spec.features
        }
        if shift:
            features[next(iter(features))] = FeatureDrift(0.15 + 0.06 * shift, 0.04, True)
        margin = 0.12 / (day + 2) ** 0.5
        served = [draw_interval(value, margin) for value in (auc - 0.01, log_loss + 0.01, 1.02)]
        estimated = [draw_interval(value, 0.035) for value in (auc, log_loss, 1)]
        record = CheckRecord(
            id=format_id(time),
            time=time.isoformat(timespec="seconds"),
            version=version.id,
            is_manual=False,
            is_conclusive=True,
            alarm=bool(shift),
            reason="A feature has drifted." if shift else "No feature has drifted.",
            sources=["recent.csv"],
            checksum="",
            row_count=int(rng.poisson(180 if time.weekday() > 4 else 420)),
            mean_probability=0.3 + rng.normal(0, 0.01) + 0.015 * shift,
            outcomes=None,
            served=ServedMetrics("all", 300 * (day + 1), *served, 0.3, auc, log_loss, []),
            estimated=EstimatedQuality(400, *estimated, None, Interval(0.7, 0.6, 0.8), 0.3),
            features=features,
        )
        for path, content in build_series_file(store.directory, record).items():
            (store.directory / path).write_bytes(content)
