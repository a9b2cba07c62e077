"""The records in a store's JSON files, and the key that each attribute is stored under.

A change to a key needs a new format and a migration. model.json is in `model_file`.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import PlainSerializer

from logitflow.data.row_accounting import ImmaturePeriod, RowAccounting
from logitflow.evaluation.effects import Effect, Effects
from logitflow.evaluation.forward import ForwardValidation, TimeChoice
from logitflow.evaluation.metrics import ChallengerComparison, FoldMetrics, Interval, MetricSummary
from logitflow.evaluation.performance import (
    BandMetrics,
    Curve,
    Performance,
    SmoothCurve,
    ThresholdMetrics,
)
from logitflow.evaluation.ranking import RankingMetrics
from logitflow.evaluation.sample_size import SampleSize
from logitflow.evaluation.segments import Segment
from logitflow.evaluation.subgroups import Subgroup, SubgroupLevel
from logitflow.schemas.real import Real
from logitflow.schemas.spec import Spec, Training
from logitflow.scoring.served_model import ServedModel
from logitflow.store.check_results import CheckResult
from logitflow.store.quality_records import EstimatedQuality, ServedQuality
from logitflow.store.serialization import declare_keys, encode_record

METRIC_LABELS = {"error": "error", "auc": "AUC", "log_loss": "log loss", "brier": "Brier score"}


@dataclass(frozen=True)
class SourceFile:
    name: str
    sha256: str
    byte_count: int


def _dump_without_training(spec: Spec) -> dict[str, Any]:
    return spec.model_dump(mode="json", exclude={"training"})


@dataclass(frozen=True)
class Provenance:
    """The inputs of a version, all of which are known before it is trained."""

    dataset: str
    version: str
    created: str
    sources: list[SourceFile]
    spec: Annotated[Spec, PlainSerializer(_dump_without_training)]  # without its secrets
    settings: Training
    explicit_keys: dict[str, Any]  # of the spec: those that differ from that release's defaults
    packages: dict[str, str]
    data_checksum: str

    @property
    def full_spec(self) -> dict[str, Any]:
        """The spec with its settings. A key that is newer than the version has its default."""
        return self.spec.model_copy(update={"training": self.settings}).model_dump(mode="json")


@dataclass(frozen=True)
class Manifest(Provenance):
    """manifest.json, apart from the format and the checksums."""

    flow_run_id: str | None
    status: Literal["promoted", "held", "waiting"]  # when it was saved
    reason: str
    checks: tuple[CheckResult, ...]  # empty in a version of format 1 or 2
    advice: str  # the report's, on whether to use the version
    # A lost history is rebuilt from these two.
    previous_live_id: str | None
    reference_id: str | None  # that later versions are compared with, once this one is live
    recent_shift: float  # the logit offset of the newest training rows from their predictions
    overconfidence: float | None  # the mean on the training rows, which reveals rewritten labels
    fingerprints_checksum: str | None  # of the version's file in private/


@dataclass(frozen=True)
class Metrics:
    """metrics.json."""

    row_count: int
    event_count: int
    comparison_row_count: int
    served_method: str
    penalty: float
    models: dict[str, FoldMetrics]
    performance: Performance
    sample_size: SampleSize
    row_accounting: RowAccounting
    forward: ForwardValidation | None
    subgroups: list[Subgroup]
    challenger: ChallengerComparison | None = None  # None in a version of format 1 or 2

    @property
    def served_metrics(self) -> FoldMetrics:
        return self.models[self.served_method]

    @property
    def headline(self) -> dict[str, float]:
        """The served model's metrics: from forward validation if any, else cross-validation."""
        if self.forward:
            return {name: getattr(self.forward.performance, name).value for name in METRIC_LABELS}
        return {name: getattr(self.served_metrics, name).mean for name in METRIC_LABELS}


@dataclass(frozen=True)
class NamedCoefficients:
    intercept: Real
    coefficients: dict[str, Real]


@dataclass(frozen=True)
class Coefficients:
    """weights.json."""

    served_method: str
    models: dict[str, NamedCoefficients]
    effects: Effects  # of the served model


@dataclass(frozen=True)
class MonitorRecord:
    """drift.json. The parts that are typed as `Any` are only written, for other programs."""

    version: str
    row_count: int
    is_conclusive: bool
    alarm: bool
    reason: str
    mean_probability: Real
    columns: Any
    outcomes: Segment | None
    performance: Any
    subgroups: Any
    untested: Any
    time: str
    is_manual: bool  # the run was given its batch or its version
    sources: list[str]
    checksum: str  # of the sources
    # Formats 1 and 2 lack these.
    tested: list[Literal["features", "outcomes", "served"]] = field(default_factory=list)
    served: ServedQuality | None = None
    estimated: EstimatedQuality | None = None


@dataclass(frozen=True)
class VersionRecord:
    """The content of a version, whether or not it is published yet."""

    provenance: Provenance
    metrics: Metrics
    coefficients: Coefficients
    model: ServedModel


def encode_row_accounting(row_accounting: RowAccounting) -> dict[str, Any]:
    """Return the `case_flow` of metrics.json, which `validate --json` prints too."""
    return encode_record(row_accounting)


# fmt: off
declare_keys(
    Manifest, "dataset", "version", "created", "sources", "spec", "settings", "packages", "status",
    "reason", "checks", "advice", "recent_shift", "overconfidence",
    chosen="explicit_keys", cases_checksum="data_checksum", flow_run="flow_run_id",
    live_before="previous_live_id", reference="reference_id",
    roster_checksum="fingerprints_checksum",
)
declare_keys(SourceFile, "name", "sha256", bytes="byte_count")

declare_keys(
    Metrics, "penalty", "models", "performance", "sample_size", "forward", "subgroups",
    "challenger",
    cases="row_count", events="event_count", comparison_rows="comparison_row_count",
    served="served_method", case_flow="row_accounting",
)
declare_keys(
    ChallengerComparison, "log_loss", "auc", "served_log_loss", "served_auc", "log_loss_difference",
    cases="row_count", splits="split_count",
)
declare_keys(FoldMetrics, "error", "auc", "log_loss", "brier", "fit_seconds")
declare_keys(MetricSummary, "mean", "sd", splits="split_values")
declare_keys(Interval, "value", "low", "high")
declare_keys(
    Performance, "predicted_rate", "adverse_rate", "auc", "error", "log_loss",
    "brier", "slope", "intercept", "roc", "calibration", "net_benefit", "thresholds", "bands",
    "smooth_calibration", "ranking", "precision_recall", cases="row_count", events="event_count",
)
declare_keys(RankingMetrics, "ks", "average_precision", "gains")
declare_keys(Curve, "x", "y", "low", "high")
declare_keys(SmoothCurve, "x", "y", "low", "high", shares="row_fractions")
declare_keys(
    ThresholdMetrics, "threshold", "precision", "recall", "specificity",
    why="origin", true_events="true_positives", false_events="false_positives",
    missed_events="false_negatives", true_others="true_negatives",
)
declare_keys(BandMetrics, "name", cases="row_count", events="event_count", right="accuracy")
declare_keys(
    SampleSize, "r_squared", "for_shrinkage", "for_optimism", "for_overall_risk",
    parameters="parameter_count",
)
declare_keys(
    RowAccounting, "changes", "new_levels",
    rows="input_row_count", without_outcome="unlabeled_count", set_aside="invalid_row_count",
    cases="row_count", events="event_count", groups="group_count", repeated="duplicate_count",
    faults="validation_errors", unlisted="undeclared_columns", extremes="outliers",
    id_is_reused="is_id_reused", skipped="reader_warnings", unsettled="immature",
    undated="undated_count", trailing="clipped_times",
)
declare_keys(
    ImmaturePeriod, "is_inferred", rows="row_count", open="unlabeled_count", since="start_time"
)
declare_keys(
    ForwardValidation, "unit", "periods", "performance", "baseline_log_loss", "auc", "log_loss",
    "observed_over_expected", time_effect="time_choice",
)
declare_keys(
    TimeChoice, "fraction", "period_fractions", "log_loss_with_effect", "log_loss_without_effect"
)
_SEGMENT_KEYS = {"cases": "row_count", "observed": "observed_rate", "expected": "expected_rate"}
declare_keys(Segment, "name", "auc", "log_loss", **_SEGMENT_KEYS)
declare_keys(Subgroup, "column", "threshold", "levels", suppressed="suppressed_count")
declare_keys(
    SubgroupLevel, "name", "auc", "log_loss", **_SEGMENT_KEYS,
    caught="recall", false_alarms="false_positive_rate", fault="miscalibration",
)

declare_keys(Coefficients, "models", "effects", served="served_method")
declare_keys(NamedCoefficients, "intercept", weights="coefficients")
declare_keys(Effects, "intercept", "intercept_standard_error", "terms")
declare_keys(
    Effect, "column", "level", "coefficient", "standard_error", "amount", "contrast", "odds_ratio",
    "low", "high",
)

declare_keys(
    MonitorRecord, "version", "alarm", "reason", "columns", "outcomes", "performance", "subgroups",
    "untested", "time", "sources", "checksum", "tested", "served", "estimated",
    cases="row_count", conclusive="is_conclusive", mean_risk="mean_probability",
    by_hand="is_manual",
)
# fmt: on
