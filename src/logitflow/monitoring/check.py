"""One monitor run's result: the batch's drift, the served quality and the estimated quality."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from logitflow.evaluation.performance import choose_decision_threshold
from logitflow.monitoring.alarms import MIN_ROW_COUNT
from logitflow.monitoring.baseline import Baseline
from logitflow.monitoring.drift import Drift
from logitflow.monitoring.estimation import estimate_quality
from logitflow.monitoring.messages import describe_stable_features
from logitflow.monitoring.served import ServedResult
from logitflow.monitoring.served_messages import describe_served
from logitflow.stats.arrays import FloatArray
from logitflow.stats.binary import logit
from logitflow.store.prediction_log import PredictionLog
from logitflow.store.quality_records import EstimatedQuality
from logitflow.store.serialization import encode_record
from logitflow.store.version import Version

_ESTIMATION_PERIOD = timedelta(days=7)
_MAX_ESTIMATION_ROW_COUNT = 2_000_000
_NO_BATCH_SUMMARY: dict[str, Any] = {
    "cases": 0,
    "mean_risk": None,
    "columns": [],
    "outcomes": None,
    "performance": None,
    "subgroups": [],
    "untested": None,
}


@dataclass(frozen=True)
class Check:
    version: str
    drift: Drift | None  # None without a batch
    served: ServedResult | None  # None without a prediction log
    estimated: EstimatedQuality | None

    @property
    def alarm(self) -> bool:
        return bool((self.drift and self.drift.alarm) or self.has_served_alarm)

    @property
    def has_served_alarm(self) -> bool:
        return bool(self.served and self.served.quality.alarms)

    @property
    def tested(self) -> list[str]:
        tested = list(self.drift.tested) if self.drift else []
        quality = self.served.quality if self.served else None
        if quality and quality.case_count >= MIN_ROW_COUNT and quality.validation_auc > 0:
            tested += [] if quality.stale_since else ["served"]
        return tested

    @property
    def is_conclusive(self) -> bool:
        """False if nothing was tested, or if there were outcomes to test and none could be."""
        if self.alarm or {"outcomes", "served"} & set(self.tested):
            return True
        return bool(self.drift and self.drift.is_conclusive and not self.served)

    @property
    def reason(self) -> str:
        drift = self.drift
        sentences = [describe_served(self.served.quality)] if self.served else []
        if drift and self.served and drift.is_conclusive and not (drift.alarm or drift.outcomes):
            sentences.append(describe_stable_features(drift.cases))
        elif drift:
            sentences.insert(self.has_served_alarm or not drift.alarm, drift.reason)
        return (
            " ".join(sentences) or "Nothing could be tested: there is no batch and no prediction."
        )

    def summary(self) -> dict[str, Any]:
        """Return the JSON-serializable fields that `monitor --json` prints."""
        return (
            {"version": self.version}
            | (self.drift.summary() if self.drift else _NO_BATCH_SUMMARY)
            | {
                "conclusive": self.is_conclusive,
                "tested": self.tested,
                "alarm": self.alarm,
                "reason": self.reason,
                "served": self.served and encode_record(self.served.quality),
                "estimated": self.estimated and encode_record(self.estimated),
            }
        )


def estimate_batch(version: Version, drift: Drift) -> EstimatedQuality | None:
    estimated = _estimate(version, drift.logits, drift.frequency_weight)
    return estimated and replace(estimated, case_count=drift.scored_count)


def estimate_log(
    version: Version, log: PredictionLog, version_ids: Sequence[str]
) -> EstimatedQuality | None:
    """Estimate from each case's last prediction in the last week that `version_ids` served."""
    files = [file for file in log.list_files() if file.version_id in version_ids]
    files = [file for file in files if file.start_time >= files[-1].start_time - _ESTIMATION_PERIOD]
    latest = pd.DataFrame({"key": np.empty(0, np.uint64), "probability": np.empty(0)})
    sampling_interval = 1  # keys are uniform, so their multiples are a random sample of the cases
    for version_id in dict.fromkeys(file.version_id for file in files):
        columns = ["key", "probability", "scored_at", "source_label"]
        for batch in log.iterate_batches(columns, version_id):
            frame = pa.Table.from_batches([batch]).to_pandas()
            is_open = (frame["scored_at"] >= files[0].start_time) & (frame["source_label"] != 1)
            is_kept = is_open & (frame["key"] % sampling_interval == 0)
            latest = pd.concat([latest, frame.loc[is_kept, columns[:2]].dropna()])
            if len(latest) > 2 * _MAX_ESTIMATION_ROW_COUNT:
                latest = latest.drop_duplicates("key", keep="last")
                if len(latest) > _MAX_ESTIMATION_ROW_COUNT:
                    sampling_interval *= 2
                    latest = latest[latest["key"] % sampling_interval == 0]
    probabilities = latest.drop_duplicates("key", keep="last")["probability"].to_numpy()
    return _estimate(version, logit(probabilities.clip(1e-15, 1 - 1e-15)), None)


def _estimate(
    version: Version, logits: FloatArray, frequency_weight: FloatArray | None
) -> EstimatedQuality | None:
    if len(logits) < MIN_ROW_COUNT:
        return None
    model = version.model
    threshold = choose_decision_threshold(model.spec, model.event_count / model.row_count)
    baseline = Baseline.from_metrics(version.metrics)
    return estimate_quality(logits, baseline, threshold, frequency_weight)
