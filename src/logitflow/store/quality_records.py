"""The `served` and `estimated` parts of drift.json."""

from dataclasses import dataclass
from typing import Literal

from logitflow.evaluation.metrics import Interval
from logitflow.evaluation.subgroups import Subgroup
from logitflow.schemas.real import Real
from logitflow.store.serialization import declare_keys

ServedMetric = Literal["auc", "log_loss", "observed_over_expected"]


@dataclass(frozen=True)
class ServedMetrics:
    """The metrics of some logged predictions. One is None if there are too few cases for it."""

    name: str  # of the period or version; a window's is its length in days
    case_count: int
    auc: Interval | None
    log_loss: Interval | None
    observed_over_expected: Interval | None
    expected_rate: Real
    # Averaged over the cases' versions. NaN if the store has the metrics of none of them.
    validation_auc: Real
    validation_log_loss: Real
    shortfalls: list[ServedMetric]  # significantly and materially worse than in validation


@dataclass(frozen=True)
class ServedAlarm:
    metric: ServedMetric | Literal["subgroup"]
    scope: Literal["all", "window", "version"]
    name: str  # of the window or version, or "column = level"


@dataclass(frozen=True)
class ServedQuality(ServedMetrics):
    """The metrics of each case's earliest prediction, and their breakdowns."""

    alarms: list[ServedAlarm]
    windows: list[ServedMetrics]
    periods: list[ServedMetrics]
    versions: list[ServedMetrics]  # of each version's own first prediction of a case
    subgroups: list[Subgroup]
    calibration_slope: Interval | None
    prediction_count: int  # in the log
    known_count: int  # of the cases whose outcome was known before every prediction
    immature_count: int  # of the cases that are in the sources, but immature or unlabeled
    is_backtest: bool  # each prediction was made over `outcome_after` after its case's time
    # The date of the last prediction that has an outcome, if those of later ones are overdue.
    stale_since: str | None = None
    is_excess_risk_tested: bool = True  # False if too few cases were scored early enough for that


@dataclass(frozen=True)
class EstimatedQuality:
    """What the probabilities imply if they are calibrated, with 95% prediction intervals."""

    case_count: int
    auc: Interval
    log_loss: Interval
    observed_over_expected: Interval
    precision: Interval | None  # None if no probability exceeds `threshold`
    recall: Interval
    threshold: float


_METRIC_KEYS = "case_count", "auc", "log_loss", "observed_over_expected"
_SERVED_KEYS = "name", "expected_rate", "validation_auc", "validation_log_loss", "shortfalls"
# fmt: off
declare_keys(ServedMetrics, *_METRIC_KEYS, *_SERVED_KEYS)
declare_keys(ServedAlarm, "metric", "scope", "name")
declare_keys(
    ServedQuality, *_METRIC_KEYS, *_SERVED_KEYS, "alarms", "windows", "periods", "versions",
    "subgroups", "calibration_slope", "prediction_count", "known_count", "immature_count",
    "stale_since", backtest="is_backtest", excess_risk_tested="is_excess_risk_tested",
)
declare_keys(EstimatedQuality, *_METRIC_KEYS, "precision", "recall", "threshold")
# fmt: on
