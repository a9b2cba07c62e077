"""Metrics for each level of each subgroup column, and tests of its calibration there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from logitflow.evaluation.calibration import fit_calibration_to_labels
from logitflow.evaluation.metrics import Interval
from logitflow.evaluation.performance import choose_decision_threshold
from logitflow.evaluation.segments import HeldOutPredictions, Segment
from logitflow.evaluation.weighting import compute_weighted_slope_scores
from logitflow.schemas.limits import MIN_GROUP_COUNT
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import logit, sigmoid
from logitflow.stats.significance import (
    compute_binomial_tail,
    compute_two_sided_p_value,
)
from logitflow.text import format_list, format_percent
lazy from logitflow.data.subgroups import Partition

Miscalibration = Literal["", "too low", "too high", "ranks poorly"]

MIN_LEVEL_ROW_COUNT = 20  # a smaller level is suppressed

_MIN_INTERCEPT_ERROR = math.log(1.25)
_MAX_POOR_SLOPE = 0.5


@dataclass(frozen=True)
class SubgroupLevel(Segment):
    # Of detecting the adverse class, at the subgroup's threshold.
    recall: Interval | None
    false_positive_rate: Interval | None
    miscalibration: Miscalibration  # empty unless it is significant


@dataclass(frozen=True)
class Subgroup:
    column: str
    threshold: float
    levels: list[SubgroupLevel]
    suppressed_count: int  # of the levels with too few rows


def evaluate_subgroups(
    model: ServedModel,
    partitions: Sequence[Partition],
    row_indices: IntArray,
    predictions: HeldOutPredictions,
    significance_level: float = 0.05,
) -> list[Subgroup]:
    """Evaluate `predictions`, which are for the rows `row_indices` of the `partitions`.

    `significance_level` is the family-wise error rate over all levels.
    """
    if not partitions:
        return []
    threshold = choose_decision_threshold(model.spec, model.event_count / model.row_count)
    adverse_class = model.spec.target.adverse == "event"
    recalibrated_logits = _recalibrate(predictions)
    groupings = [_group_by_level(p.codes[row_indices], predictions.groups) for p in partitions]
    test_count = 2 * sum(len(indices_by_level) for indices_by_level, _ in groupings)

    def evaluate_level(name: str, indices: IntArray) -> SubgroupLevel:
        sample = predictions.take(indices)
        adverse_mask = sample.y == adverse_class
        flagged_mask = (sample.logits > logit(threshold)) == adverse_class
        # A miscalibration that the model has on all rows is not the subgroup's.
        as_is, once_recalibrated = (
            _detect_miscalibration(replace(sample, logits=logits), significance_level / test_count)
            for logits in (sample.logits, recalibrated_logits[indices])
        )
        return SubgroupLevel(
            **vars(Segment.from_predictions(name, sample)),
            recall=sample.estimate_proportion(flagged_mask, adverse_mask),
            false_positive_rate=sample.estimate_proportion(flagged_mask, ~adverse_mask),
            miscalibration=as_is if as_is == once_recalibrated else "",
        )

    subgroups = []
    for partition, (indices_by_level, suppressed_count) in zip(partitions, groupings, strict=True):
        levels = [evaluate_level(partition.levels[c], rows) for c, rows in indices_by_level.items()]
        subgroups.append(Subgroup(partition.column, threshold, levels, suppressed_count))
    return subgroups


def describe_miscalibration(subgroups: Sequence[Subgroup]) -> str:
    clauses = [
        _describe_level(f"{subgroup.column} = {level.name}", level)
        for subgroup in subgroups
        for level in subgroup.levels
        if level.miscalibration
    ]
    return f"By subgroup, {format_list(clauses, max_count=3)}." if clauses else ""


def _describe_level(name: str, level: SubgroupLevel) -> str:
    if level.auc and level.miscalibration == "ranks poorly":
        return f"it ranks poorly for {name} (AUC {level.auc.value:.2f})"
    return (
        f"its risks are {level.miscalibration} for {name} ({format_percent(level.expected_rate)} "
        f"predicted, {format_percent(level.observed_rate.value)} observed)"
    )


def _group_by_level(codes: IntArray, groups: IntArray) -> tuple[dict[int, IntArray], int]:
    """Return the row indices of each level that is large enough, and the number of the others."""
    order = np.argsort(codes, kind="stable")
    all_indices = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    indices_by_level: dict[int, IntArray] = {
        int(codes[indices[0]]): indices
        for indices in all_indices
        if len(indices) >= MIN_LEVEL_ROW_COUNT
        and len(np.unique(groups[indices])) >= MIN_GROUP_COUNT
    }
    return indices_by_level, len(all_indices) - len(indices_by_level)


def _recalibrate(predictions: HeldOutPredictions) -> FloatArray:
    """Return the logits after logistic recalibration."""
    slope, _ = fit_calibration_to_labels(
        predictions.logits, predictions.y, predictions.sample_weight
    )
    scaled_logits = slope * predictions.logits
    _, intercept = fit_calibration_to_labels(
        scaled_logits, predictions.y, predictions.sample_weight
    )
    return scaled_logits + intercept


def _detect_miscalibration(sample: HeldOutPredictions, significance_level: float) -> Miscalibration:
    """Test the calibration intercept and then the slope. An error must also be large."""
    y, probabilities = sample.y, sigmoid(sample.logits)
    _, intercept = fit_calibration_to_labels(sample.logits, y, sample.sample_weight)
    design_effect = sample.compute_design_effect(y - probabilities)
    if (
        abs(intercept) > _MIN_INTERCEPT_ERROR
        and _compute_event_count_p_value(sample, design_effect) < significance_level
    ):
        return "too low" if intercept > 0 else "too high"
    if not sample.has_both_classes:
        return ""
    # The slope is tested, because a low AUC may only mean that the level's rows are similar.
    row_scores, [information] = compute_weighted_slope_scores(
        y, sigmoid(sample.logits + intercept), sample.logits[:, None], sample.case_weight
    )
    information *= sample.case_count / len(y)
    score = sample.compute_sum(row_scores[:, 0])
    variance = max(information * design_effect, sample.compute_sum_variance(row_scores[:, 0]))
    is_significant = compute_two_sided_p_value(score / math.sqrt(variance)) < significance_level
    return "ranks poorly" if is_significant and 1 + score / information < _MAX_POOR_SLOPE else ""


def _compute_event_count_p_value(sample: HeldOutPredictions, design_effect: float) -> float:
    """Use the binomial distribution of the same mean and variance, since events may be few."""
    y, probabilities = sample.y, sigmoid(sample.logits)
    if sample.compute_mean(probabilities) > 0.5:
        y, probabilities = 1 - y, 1 - probabilities
    observed_count, expected_count = sample.compute_sum(y), sample.compute_sum(probabilities)
    rate = min(
        max(sample.compute_sum(probabilities**2) / (expected_count + 1e-300), 1e-12), 1 - 1e-12
    )
    trial_count, event_count = expected_count / rate / design_effect, observed_count / design_effect
    return 2 * compute_binomial_tail(
        event_count, trial_count, rate, observed_count > expected_count
    )
