"""The review of a candidate: the gate's decision, and the changes from earlier versions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from logitflow.data.linkage.record_diff import RecordDiff
from logitflow.errors import CorruptFileError, StoreError
from logitflow.evaluation.cross_validation import Trainers
from logitflow.evaluation.summary import Evaluation
from logitflow.gate.candidate import Candidate
from logitflow.gate.context import GateContext, ReferenceComparison
from logitflow.gate.decision import Decision, decide_promotion
from logitflow.gate.prior_version import PriorVersion, apply_prior_version
from logitflow.gate.waiting import WaitCause, find_wait_cause
from logitflow.stats.binary import sigmoid
from logitflow.store.diff import VersionDiff, compare_versions
from logitflow.store.history import HistoryEntry, derive_statuses, get_active_promotions
from logitflow.store.records import Metrics, VersionRecord
from logitflow.store.version import ReferenceVersion
from logitflow.store.versions import VersionStore

_MAX_TREND_POINT_COUNT = 20
_WINDOW_LAGS = (1, 2, 3, 5, 8, 16, 32)  # in versions; a window of new rows starts at each


@dataclass(frozen=True)
class TrendPoint:
    version: str
    status: str  # promoted, held, waiting, rolled back, or promoted manually
    row_count: int
    auc: float
    log_loss: float


@dataclass(frozen=True)
class Review:
    record: VersionRecord
    context: GateContext
    decision: Decision
    status: Literal["promoted", "held", "waiting"]
    wait_cause: WaitCause | None  # None unless the status is waiting
    next_reference_id: str | None  # the version that the next candidate is compared with
    # These three are relative to the live version, or to the latest if none is live.
    changes: VersionDiff | None
    record_diff: RecordDiff | None  # None if the new rows cannot be identified
    band_change_count: int | None  # rows that the two versions assign to different risk bands
    trend: list[TrendPoint]


def review_candidate(
    candidate: Candidate, evaluation: Evaluation, trainers: Trainers, force: bool
) -> Review:
    """Run the gate on `candidate`.

    An unreadable reference version raises StoreError, unless `force` is set.
    """
    store = candidate.store
    record = candidate.build_record(evaluation)
    promotions = get_active_promotions(store.read_history())

    @cache
    def load_prior_version(version_id: str) -> PriorVersion:
        version = ReferenceVersion(store.get_version(version_id).directory)
        return apply_prior_version(version, candidate.data, candidate.sources, candidate.digester)

    changes = record_diff = band_change_count = None
    with suppress(StoreError):
        previous_version = store.get_version() if promotions else store.get_latest_version()
        if previous_version:
            version_diff = compare_versions(previous_version.record, record)
            previous = load_prior_version(previous_version.id)
            changes = version_diff
            record_diff = previous.record_diff
            band_change_count = _count_band_changes(previous, evaluation)

    context = GateContext(evaluation, candidate.provenance, trainers)
    reference_id = promotions[-1].reference_id if promotions else None
    try:
        if reference_id:
            later_versions = _load_later_versions(promotions, reference_id, load_prior_version)
            reference = load_prior_version(reference_id)
            comparison = ReferenceComparison(reference, later_versions, evaluation)
            context = replace(context, comparison=comparison)
        decision = decide_promotion(context)  # reads more of the reference's files
    except StoreError as error:
        if not force:
            raise StoreError(
                f"{error}\nThe gate compares with that version. To go on without it, pass --force."
            ) from None
        context = replace(context, comparison=None, lost_reference_id=reference_id)
        decision = decide_promotion(context)

    wait_cause = find_wait_cause(candidate, force) if decision.is_promoted else None
    status: Literal["promoted", "held", "waiting"] = "waiting" if wait_cause else decision.status
    candidate_point = _build_trend_point(candidate.id, record.metrics, status)
    return Review(
        record=record,
        context=context,
        decision=decision,
        status=status,
        wait_cause=wait_cause,
        next_reference_id=candidate.id if decision.becomes_reference else reference_id,
        changes=changes,
        record_diff=record_diff,
        band_change_count=band_change_count,
        trend=[*_read_trend(store), candidate_point],
    )


def _load_later_versions(
    promotions: Sequence[HistoryEntry],
    reference_id: str,
    load_prior_version: Callable[[str], PriorVersion],
) -> list[PriorVersion]:
    """Load the readable versions at `_WINDOW_LAGS` among those that share `reference_id`."""
    version_ids = [entry.version for entry in promotions if entry.reference_id == reference_id]
    versions = []
    for lag in _WINDOW_LAGS:
        if lag <= len(version_ids):
            with suppress(StoreError):
                versions.append(load_prior_version(version_ids[-lag]))
    return versions


def _count_band_changes(previous: PriorVersion, evaluation: Evaluation) -> int | None:
    if previous.logits is None:
        return None
    model = evaluation.model
    new_bands = model.assign_bands(sigmoid(model.compute_logits(evaluation.data.values)))
    old_bands = previous.model.assign_bands(sigmoid(previous.logits))
    return int((new_bands != old_bands).sum())


def _read_trend(store: VersionStore) -> list[TrendPoint]:
    history = store.read_history()
    status_overrides = {
        entry.version: "promoted manually" for entry in history if entry.is_manual and entry.is_move
    }
    for version_id, status in derive_statuses(history).items():
        if status == "rolled back":
            status_overrides[version_id] = status
    points = []
    for version in store.list_versions()[1 - _MAX_TREND_POINT_COUNT :]:
        with suppress(CorruptFileError):
            manifest_status = version.manifest.status
            point_status = status_overrides.get(version.id, manifest_status)
            points.append(_build_trend_point(version.id, version.metrics, point_status))
    return points


def _build_trend_point(version_id: str, metrics: Metrics, status: str) -> TrendPoint:
    headline = metrics.headline
    return TrendPoint(version_id, status, metrics.row_count, headline["auc"], headline["log_loss"])
