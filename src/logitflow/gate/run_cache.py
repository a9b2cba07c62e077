"""The lookup of an earlier run with the same inputs, which makes training unnecessary."""

from collections.abc import Sequence
from contextlib import suppress

from logitflow.errors import CorruptFileError, PrivateFileError
from logitflow.gate.candidate import Candidate, TrainingResult
from logitflow.gate.provenance import have_same_spec_and_release, was_spec_edited
from logitflow.gate.waiting import describe_wait, find_wait_cause
from logitflow.store.history import HistoryEntry, derive_statuses
from logitflow.store.version import Version

_SAME_INPUTS_PREFIX = "The cases, spec and settings are those of"


def find_cached_result(candidate: Candidate) -> TrainingResult | None:
    """Return the result of an earlier run with the inputs of `candidate`, or None to train.

    A hold or a rollback applies until the user changes the data or the spec, in any release. The
    run after an `unpin` ignores both.
    """
    store = candidate.store
    live_id = store.get_live_id()
    if live_id:
        store.get_version()  # raises a StoreError with the remedies if the live version is missing
    history = store.read_history()
    matches = _find_versions_with_same_inputs(candidate)

    if live_id in matches:
        live = matches[live_id]
        if _is_same_fit(live, candidate):
            try:
                live.verify()
            except PrivateFileError:
                return None
            reason = f"{_SAME_INPUTS_PREFIX} the live version."
            return TrainingResult(live.id, "unchanged", reason, str(live.directory))

    if history and history[-1].action == "unpinned":
        return None
    if waiting_result := _find_waiting_result(candidate, history, matches):
        return waiting_result
    status_by_id = derive_statuses(history)
    matching_ids = [
        version_id
        for version_id, status in status_by_id.items()
        if version_id in matches and status not in ("waiting", "superseded")
    ]
    if not matching_ids:
        return None
    version = matches[matching_ids[-1]]
    if status_by_id[version.id] == "rolled back":
        live = store.get_version()
        reason = f"{_SAME_INPUTS_PREFIX} {version.id}, which was rolled back; {live.id} stays live."
        return TrainingResult(live.id, "unchanged", reason, str(live.directory))
    if status_by_id[version.id] == "held":
        reason = version.manifest.reason
        if version.directory.parent.name == "pruned":
            reason += " It was pruned; --force trains it again."
        return TrainingResult(version.id, "held", reason, str(version.directory))
    return None


def _find_waiting_result(
    candidate: Candidate, history: Sequence[HistoryEntry], matches: dict[str, Version]
) -> TrainingResult | None:
    """Return a match that waits, is intact, and was checked against the current live version."""
    for entry in reversed(history):
        if entry.is_move or entry.action == "unpinned":
            break
        version = matches.get(entry.version)
        if entry.action == "held" and version:
            break
        if entry.action == "waiting" and version and _is_same_fit(version, candidate):
            with suppress(CorruptFileError):
                version.verify()
                if cause := find_wait_cause(candidate):
                    reason = f"{version.manifest.reason} {describe_wait(candidate, cause)}"
                    return TrainingResult(version.id, "waiting", reason, str(version.directory))
    return None


def _is_same_fit(version: Version, candidate: Candidate) -> bool:
    has_same_rows = version.manifest.data_checksum == candidate.provenance.data_checksum
    return has_same_rows and have_same_spec_and_release(version.manifest, candidate.provenance)


def _find_versions_with_same_inputs(candidate: Candidate) -> dict[str, Version]:
    matches = {}
    for version in (*candidate.store.list_pruned_versions(), *candidate.store.list_versions()):
        with suppress(CorruptFileError):
            if not candidate.has_same_data(version):
                continue
            if not was_spec_edited(version.manifest, candidate.provenance):
                matches[version.id] = version
    return matches
