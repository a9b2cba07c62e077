"""Saving a candidate version with the gate's decision."""

from collections.abc import Mapping

import numpy as np

from logitflow.gate.candidate import Candidate, TrainingResult
from logitflow.gate.checks.existing_rows import compute_overconfidence
from logitflow.gate.review import Review
from logitflow.gate.waiting import describe_wait
from logitflow.scoring.served_model import ServedModel
from logitflow.store.records import Manifest
from logitflow.store.version import serialize_version


def save_version(
    candidate: Candidate,
    model: ServedModel,
    review: Review,
    report_files: Mapping[str, bytes],
    flow_run_id: str | None,
    advice: str = "",
) -> TrainingResult:
    """Add `candidate` to its store, and make it live if its status is promoted."""
    data = candidate.data
    decision = review.decision
    comparison = review.context.comparison
    fingerprints = candidate.digester.serialize_fingerprints(
        data.fingerprints, data.export.fingerprints if data.export else None
    )
    training_logits = model.compute_logits(data.values) + model.training_period_offset
    overconfidence = compute_overconfidence(data.outcome, training_logits)
    manifest = Manifest(
        **vars(candidate.provenance),
        flow_run_id=flow_run_id,
        status=review.status,
        reason=decision.reason,
        checks=decision.checks,
        advice=advice,
        previous_live_id=candidate.store.get_live_id(),
        reference_id=review.next_reference_id,
        recent_shift=comparison.recent_logit_shift if comparison else 0.0,
        overconfidence=float(np.average(overconfidence, weights=data.get_normalized_weights())),
        fingerprints_checksum=candidate.digester.compute_checksum(fingerprints),
    )
    public_files, private_files = serialize_version(manifest, review.record, report_files)
    private_files |= candidate.digester.build_private_files(candidate.id, fingerprints)
    directory = candidate.store.add_version(manifest, public_files, private_files)
    reason = decision.reason
    if review.wait_cause:
        reason += f" {describe_wait(candidate, review.wait_cause)}"
    return TrainingResult(candidate.id, review.status, reason, str(directory), decision.checks)
