"""The time series of monitor runs: one line of JSON for each, in a file for each month.

It is read without the runs' directories, and outlasts their pruning.
"""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from pydantic_core import to_json

from logitflow.errors import CorruptFileError
from logitflow.evaluation.segments import Segment
from logitflow.schemas.real import Real
from logitflow.store.checksums import ChecksummedDirectory
from logitflow.store.quality_records import EstimatedQuality, ServedMetrics
from logitflow.store.records import MonitorRecord
from logitflow.store.serialization import declare_keys, decode_record, encode_record

RECENT_DAY_COUNT = 30


@dataclass(frozen=True)
class FeatureDrift:
    psi: Real
    influence: Real  # the mean absolute change in probability
    alarm: bool


@dataclass(frozen=True)
class CheckRecord:
    id: str  # of the run's directory, which may have been pruned
    time: str
    version: str
    is_manual: bool
    is_conclusive: bool
    alarm: bool
    reason: str
    sources: list[str]
    checksum: str  # of the batch; empty if there was none, or it was the scoring sources
    row_count: int  # of the batch
    mean_probability: Real
    outcomes: Segment | None  # of the batch
    served: ServedMetrics | None
    estimated: EstimatedQuality | None
    features: dict[str, FeatureDrift]
    recently_served: ServedMetrics | None = None  # None if `served` has no older cases

    @property
    def max_psi(self) -> float:
        values = [feature.psi for feature in self.features.values() if not math.isnan(feature.psi)]
        return max(values, default=math.nan)

    @classmethod
    def from_run(cls, run_id: str, run: MonitorRecord) -> CheckRecord:
        served, windows = None, {}
        if run.served:
            windows = {window.name: window for window in run.served.windows}
            served = ServedMetrics(*(getattr(run.served, f.name) for f in fields(ServedMetrics)))
        features = {
            row["column"]: decode_record(
                FeatureDrift,
                {"psi": row.get("psi"), "moves_risks": row["moves_risks"], "alarm": row["alarm"]},
            )
            for row in run.columns
            if row.get("moves_risks") is not None
        }
        return cls(
            id=run_id,
            time=run.time or datetime.fromisoformat(run_id).astimezone(UTC).isoformat(),
            version=run.version,
            is_manual=run.is_manual,
            is_conclusive=run.is_conclusive,
            alarm=run.alarm,
            reason=run.reason,
            sources=run.sources,
            checksum=run.checksum,
            row_count=run.row_count,
            mean_probability=run.mean_probability,
            outcomes=run.outcomes,
            served=served,
            estimated=run.estimated,
            features=features,
            recently_served=windows.get(str(RECENT_DAY_COUNT)),
        )


def build_series_file(dataset_directory: Path, record: CheckRecord) -> dict[str, bytes]:
    """Return the month's file with `record` appended, by its path. The caller holds the lock."""
    name = f"monitor/checks-{record.id[:6]}.jsonl"
    path = dataset_directory / name
    lines = path.read_bytes().splitlines() if path.is_file() else []
    return {name: b"\n".join([*lines, to_json(encode_record(record), inf_nan_mode="null"), b""])}


def iterate_checks(dataset_directory: Path, run_directories: list[Path]) -> Iterator[CheckRecord]:
    """Yield the checks, newest first. A run that the series lacks is read from its directory."""
    directory = dataset_directory / "monitor"
    months = {path.stem.removeprefix("checks-") for path in directory.glob("checks-*.jsonl")}
    decode_run = partial(decode_record, MonitorRecord)
    for month in sorted(months | {path.name[:6] for path in run_directories}, reverse=True):
        path, records = directory / f"checks-{month}.jsonl", {}
        for line in path.read_bytes().splitlines() if path.is_file() else []:
            with suppress(ValueError):
                record = decode_record(CheckRecord, json.loads(line))
                records[record.id] = record
        for run in map(ChecksummedDirectory, run_directories):
            if run.id.startswith(month) and run.id not in records:
                with suppress(CorruptFileError):
                    run_record = run.read_record("drift.json", decode_run)
                    records[run.id] = CheckRecord.from_run(run.id, run_record)
        yield from (records[run_id] for run_id in sorted(records, reverse=True))


# fmt: off
declare_keys(FeatureDrift, "psi", "alarm", moves_risks="influence")
declare_keys(
    CheckRecord, "id", "time", "version", "alarm", "reason", "sources", "outcomes", "served",
    "estimated", "features", "checksum", "recently_served",
    by_hand="is_manual", conclusive="is_conclusive", cases="row_count",
    mean_risk="mean_probability",
)
# fmt: on
