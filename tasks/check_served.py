"""The steps that measure the served predictions: on their outcomes, and without them."""

from collections.abc import Iterable
from contextlib import suppress

from logitflow.errors import StoreError
from logitflow.io.read_options import ReadOptions
from logitflow.io.sources.fetching import read_snapshot
from logitflow.io.sources.snapshot import SourceSnapshot
from logitflow.monitoring.check import estimate_batch, estimate_log
from logitflow.monitoring.drift import Drift
from logitflow.monitoring.outcomes import parse_outcomes
from logitflow.monitoring.served import ServedResult, evaluate_log
from logitflow.orchestration.privacy import allow_spec_texts
from logitflow.orchestration.steps import log_info, step
from logitflow.schemas.spec import Spec
from logitflow.store.prediction_log import PredictionLog
from logitflow.store.quality_records import EstimatedQuality
from logitflow.store.version import Version
from logitflow.store.versions import VersionStore
from logitflow.text import normalize_label


@step("join outcomes")
def check_served(
    store: VersionStore,
    version: Version,
    version_ids: tuple[str, ...],
    sources: list[SourceSnapshot],
    spec: Spec,
) -> ServedResult | None:
    allow_spec_texts(spec)
    log_info("Joining the prediction log to the outcomes in the training sources")
    options = ReadOptions.from_spec(spec)
    outcomes = parse_outcomes((read_snapshot(source, options) for source in sources), spec)
    comparable_ids = [i for i in version_ids if _has_same_target(store, i, spec)]
    if not comparable_ids:
        log_info("No logged version predicts the spec's present `target`")
        return None
    return evaluate_log(store, version, comparable_ids, outcomes)


def _has_same_target(store: VersionStore, version_id: str, spec: Spec) -> bool:
    """Return False if the version was trained on another column, or a label has changed class."""
    with suppress(StoreError):
        old, new = store.get_version(version_id).manifest.spec.target, spec.target
        old_names, new_names = (_normalize_labels([t.column, *t.aliases]) for t in (old, new))
        return bool(old_names & new_names) and not (
            _normalize_labels(old.event) & _normalize_labels(new.non_event)
            or _normalize_labels(old.non_event) & _normalize_labels(new.event)
        )
    return True


def _normalize_labels(labels: Iterable[str]) -> set[str]:
    return set(map(normalize_label, labels))


@step("estimate")
def estimate_metrics(
    store: VersionStore, version: Version, version_ids: tuple[str, ...], drift: Drift | None
) -> EstimatedQuality | None:
    """Estimate the metrics of the batch or, without one, of the latest logged predictions."""
    if drift:
        return estimate_batch(version, drift)
    return estimate_log(version, PredictionLog(store.directory), version_ids)
