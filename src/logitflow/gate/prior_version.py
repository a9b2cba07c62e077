"""A stored version, applied to the candidate's rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from logitflow.data.linkage.fingerprints import UNLABELED, RecordFingerprints, hash_rows
from logitflow.data.linkage.record_diff import (
    RecordDiff,
    VersionMatch,
    match_digests,
    match_fingerprints,
)
from logitflow.data.outliers import mask_outliers
from logitflow.data.parsed_rows import ParsedRows, parse_rows, read_raw_tables
from logitflow.data.training_data import TrainingData
from logitflow.evaluation.weighting import count_equivalent_rows, is_weighted_model
from logitflow.io.sources.snapshot import SourceSnapshot
from logitflow.schemas.spec import Spec
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import FloatArray, HashArray, IntArray
from logitflow.stats.binary import logit
from logitflow.stats.weighting import apply_weight
from logitflow.store.digests import Digester
from logitflow.store.version import Version
from logitflow.text import format_list

# The most that a change of the weights may bias the new rows' event rate, in log-odds.
_MAX_NEW_ROW_BIAS = 0.15
_LOGIT_TOLERANCE = 1e-4  # above the effect of rounding the weights


@dataclass(frozen=True)
class PriorVersion:
    """The candidate's rows as a stored version parses, scores and matches them."""

    version: Version
    model: ServedModel  # its row counts are in the unit of the candidate's rows
    data: TrainingData  # parsed under the stored version's spec
    feature_values: FloatArray  # those of `data`, with numbers parsed under the candidate's spec
    logits: FloatArray | None  # None if the version predicts a different target
    match: (
        VersionMatch | None
    )  # None if there is an `incompatibility`, or the fingerprints are lost
    incompatibility: str = ""  # why no later version can be compared with this one

    @property
    def row_count(self) -> int:
        return self.match.previous_row_count if self.match else self.model.row_count

    @property
    def is_weighted(self) -> bool:
        """Whether the version's rows or the candidate's have design weights."""
        return is_weighted_model(self.version.model) or self.data.design_weight is not None

    @property
    def event_rate(self) -> float:
        if self.is_weighted:
            return self.version.metrics.performance.get_event_rate(self.model.spec)
        return self.model.event_count / self.model.row_count

    @cached_property
    def equivalent_row_count(self) -> float:
        """The size of a simple random sample that is as informative as the version's rows."""
        if not is_weighted_model(self.version.model):
            return self.model.row_count
        metrics = self.version.metrics
        tested_count = (metrics.forward or metrics).performance.row_count
        row_count = count_equivalent_rows(self.model.auc_counts, self.event_rate)
        return row_count * metrics.row_count / tested_count

    @cached_property
    def is_resampled(self) -> bool:
        """Whether the old cases were sampled or weighted again, which the new rows compensate.

        The kept rows then lack the version's weighted event rate, and the new rows may all be of
        one class. Only the whole export is a sample of the population.
        """
        if not (self.is_weighted and self.match) or self.match.is_unseen.all():
            return False
        kept_mask, rate = ~self.match.is_unseen, self.event_rate
        weights = apply_weight(np.ones(len(kept_mask)), self.data.sample_weight)
        kept_rate = np.average(self._prior_labels[kept_mask], weights=weights[kept_mask])
        change = abs(float(logit(np.clip(kept_rate, 1e-9, 1 - 1e-9)) - logit(rate)))
        # The kept rows may be a random subset of the version's.
        removed_ratio = max(self.row_count / kept_mask.sum() - 1, 0)
        variance = removed_ratio / (self.equivalent_row_count * rate * (1 - rate))
        excess_change = change - 2 * math.sqrt(variance) - _LOGIT_TOLERANCE
        new_weight, kept_weight = weights[~kept_mask].sum(), weights[kept_mask].sum()
        return bool(excess_change * kept_weight > _MAX_NEW_ROW_BIAS * new_weight)

    @cached_property
    def flip_weights(self) -> tuple[float, float]:
        """The normalized weight of the labels that have changed to 1, and of those to 0."""
        if not self.match:
            return 0.0, 0.0
        changes = (self.data.outcome - self._prior_labels) * ~self.match.is_unseen
        changes = apply_weight(changes, self.data.get_normalized_weights())
        return float(changes.clip(min=0).sum()), float(-changes.clip(max=0).sum())

    @property
    def _prior_labels(self) -> IntArray:
        assert self.match
        return self.match.previous_outcome[self.match.current_outcome != UNLABELED]

    @property
    def has_lost_fingerprints(self) -> bool:
        return not (self.match or self.incompatibility)

    @cached_property
    def match_failure(self) -> str:
        """Why the new rows cannot be identified, or "" if they can."""
        if self.is_resampled:
            return "its cases have been sampled or weighted again"
        if self.match:
            return self.match.describe_ambiguity()
        return self.incompatibility or "its digests are lost"

    @property
    def reliable_match(self) -> VersionMatch | None:
        return None if self.match_failure else self.match

    @cached_property
    def record_diff(self) -> RecordDiff | None:
        """The counts of new, corrected and removed rows, if the match is reliable."""
        return self.reliable_match.compute_diff() if self.reliable_match else None

    @cached_property
    def corrected_event_rate(self) -> float:
        """The event rate of the version's training rows, with their current labels."""
        gain, loss = self.flip_weights
        return self.event_rate + (gain - loss) / self.model.row_count


def apply_prior_version(
    version: Version,
    candidate_table: TrainingData,
    sources: Sequence[SourceSnapshot],
    digester: Digester,
) -> PriorVersion:
    """Score and match the rows with `version`, parsing `sources` again if its spec differs."""
    model, spec = version.model, version.model.spec
    fingerprints = digester.load_fingerprints(version)  # an array of row digests in format 1
    if spec.count and isinstance(fingerprints, RecordFingerprints):
        model, fingerprints = _rescale_rows(version, fingerprints, candidate_table.mean_weight)
    if not (spec.time or spec.rows_in_time_order):
        candidate_table = replace(candidate_table, timeline=None)

    parses_equally = _get_parsing_rules(spec) == _get_parsing_rules(candidate_table.spec)
    is_newly_weighted = candidate_table.design_weight is not None and not spec.weight
    if parses_equally and not (is_newly_weighted or isinstance(fingerprints, np.ndarray)):
        data = replace(candidate_table, spec=spec)
        match = _match_fingerprints(fingerprints, data, digester)
        return PriorVersion(
            version, model, data, data.values, model.compute_logits(data.values), match
        )

    parsed = parse_rows(read_raw_tables(sources, candidate_table.spec), spec)
    data = _build_reparsed_table(parsed, spec, candidate_table)
    values = _merge_numeric_values(data, candidate_table)
    if (parsed.outcome[candidate_table.row_indices] == 1 - candidate_table.outcome).any():
        return PriorVersion(
            version, model, data, values, None, None, "the spec defines another outcome"
        )

    if is_newly_weighted:  # the version's probabilities are for another population
        return PriorVersion(version, model, data, values, None, None, "the spec now has a weight")

    logits = model.compute_logits(values)
    absent_features = [
        name
        for name in spec.features
        if any(raw.find_column(name) is None for raw in parsed.raw_tables)
    ]
    if absent_features:
        incompatibility = f"the export no longer has {format_list(absent_features)}"
        return PriorVersion(version, model, data, values, logits, None, incompatibility)

    if isinstance(fingerprints, np.ndarray):
        match = _match_format_1_digests(fingerprints, model, parsed, candidate_table, digester)
    else:
        match = _match_fingerprints(fingerprints, data, digester)
    return PriorVersion(version, model, data, values, logits, match)


def _rescale_rows(
    version: Version, fingerprints: RecordFingerprints, mean_weight: float
) -> tuple[ServedModel, RecordFingerprints]:
    """Thin or repeat the version's rows, so that each stands for about `mean_weight` cases."""
    model = version.model
    stride = 2.0 ** round(np.log2(mean_weight * model.row_count / version.metrics.row_count))
    fingerprints = fingerprints.take(np.arange(0, len(fingerprints), stride).astype(int))
    non_event_count, event_count = np.bincount(fingerprints.outcome, minlength=2)[:2].tolist()
    model = replace(model, row_count=non_event_count + event_count, event_count=event_count)
    return model, fingerprints


def _get_parsing_rules(spec: Spec) -> object:
    # Lists, because dictionaries compare equal in any order of the columns and levels.
    columns = [(name, column, list(column.levels)) for name, column in spec.features.items()]
    return columns, spec.target, spec.id, spec.group, spec.missing


def _build_reparsed_table(
    parsed: ParsedRows, spec: Spec, candidate_table: TrainingData
) -> TrainingData:
    """Return the rows and labels of `candidate_table` with the feature values of `parsed`."""
    values = parsed.values.T[:, candidate_table.row_indices].T
    mask_outliers(values, spec)
    fingerprints = parsed.fingerprints.take(candidate_table.fingerprint_row_indices)
    fingerprints = replace(fingerprints, outcome=candidate_table.fingerprints.outcome)
    return replace(candidate_table, spec=spec, values=values, fingerprints=fingerprints)


def _merge_numeric_values(prior_table: TrainingData, candidate_table: TrainingData) -> FloatArray:
    """Return `prior_table.values` with the candidate's values for numbers of the same unit.

    A missing-value code or a conversion that the user just added then repairs both models' input.
    """
    values = prior_table.values.copy("F")
    candidate_values = candidate_table.feature_columns
    for feature_index, (name, old_column) in enumerate(prior_table.spec.features.items()):
        column = candidate_table.spec.features.get(name)
        if column and column.kind == old_column.kind == "number" and column.unit == old_column.unit:
            values[:, feature_index] = candidate_values[name]
    return values


def _match_fingerprints(
    stored: RecordFingerprints | None, data: TrainingData, digester: Digester
) -> VersionMatch | None:
    if stored is None:
        return None
    return match_fingerprints(
        stored, digester.salt_fingerprints(data.fingerprints), bool(data.spec.id)
    )


def _match_format_1_digests(
    stored: HashArray,
    model: ServedModel,
    parsed: ParsedRows,
    candidate_table: TrainingData,
    digester: Digester,
) -> VersionMatch:
    def compute_row_digests(labels: FloatArray) -> HashArray:
        hashes = hash_rows(parsed.values, labels, parsed.group_hashes, list(parsed.spec.features))
        return digester.compute_digests(hashes[candidate_table.row_indices])

    digests = compute_row_digests(parsed.outcome)
    flipped_digests = compute_row_digests(1 - parsed.outcome)
    labels = candidate_table.fingerprints.outcome
    return match_digests(
        stored, digests, flipped_digests, labels, model.row_count, model.event_count
    )
