"""Selecting the labeled rows that can evaluate a version, and testing its AUC and calibration."""

import math
from dataclasses import dataclass

import numpy as np

from logitflow.data.frequencies import ExpandedRows, count_cases
from logitflow.data.parsed_rows import ParsedRows, add_timeline
from logitflow.evaluation.segments import HeldOutPredictions
from logitflow.evaluation.shifts import Shift
from logitflow.evaluation.weighting import (
    compute_weight_effect,
    count_equivalent_rows,
    is_weighted_model,
)
from logitflow.monitoring.maturity import find_immature_rows
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import BoolArray, IntArray
from logitflow.stats.binary import sigmoid
from logitflow.stats.significance import compute_auc_z_score, compute_two_sided_p_value


@dataclass(frozen=True)
class ExclusionCounts:
    """Counts of the rows that are excluded from evaluation. The field names are JSON keys."""

    refused: int  # labeled, but rejected by `predict`
    trained_on: int | None  # None if unknown
    unsettled: int  # labeled, but in the immature period
    waiting: int  # unlabeled beyond the training fraction, if no time identifies immature rows

    @property
    def labeled_count(self) -> int:
        return self.refused + (self.trained_on or 0) + self.unsettled


def select_evaluation_rows(
    parsed: ParsedRows,
    rows: ExpandedRows,
    is_scored: BoolArray,
    is_training_row: BoolArray | None,
    unlabeled_fraction: float,
) -> tuple[IntArray, ExclusionCounts]:
    """Return the indices into `rows` of the labeled, unseen, mature and scored rows.

    `unlabeled_fraction` is the fraction of rows that was never labeled in training.
    """
    row_indices, weights = rows.row_indices, rows.frequency_weight
    is_unlabeled = np.isnan(parsed.outcome[row_indices])
    if is_unlabeled.all():
        return np.arange(0), ExclusionCounts(refused=0, trained_on=0, unsettled=0, waiting=0)
    is_unseen = ~is_unlabeled
    training_row_count = None
    if is_training_row is not None:
        training_row_count = count_cases(is_unseen & is_training_row, weights)
        is_unseen &= ~is_training_row

    is_immature = np.zeros_like(is_unseen)
    pending_count = 0
    timeline = (
        add_timeline(parsed).timeline
        if parsed.spec.time and parsed.has_column(parsed.spec.time)
        else None
    )
    if timeline:
        is_immature = find_immature_rows(parsed, row_indices, timeline, unlabeled_fraction)
    else:
        pending_count = max(count_cases(is_unlabeled - unlabeled_fraction, weights), 0)
    is_eligible = is_unseen & ~is_immature
    return np.flatnonzero(is_eligible & is_scored), ExclusionCounts(
        refused=count_cases(is_eligible & ~is_scored, weights),
        trained_on=training_row_count,
        unsettled=count_cases(is_unseen & is_immature, weights),
        waiting=pending_count,
    )


def compute_auc_shift(model: ServedModel, sample: HeldOutPredictions) -> Shift:
    """Test whether the AUC on `sample` is below the validation AUC. An increase has p = 1."""
    auc, variance = sample.estimate_auc()
    counts = sample.effective_class_counts
    z_score = compute_auc_z_score(model.auc, model.auc_counts, auc, counts, variance)
    return Shift("auc", model.auc, auc, compute_two_sided_p_value(min(z_score, 0)))


def compute_event_rate_shift(
    model: ServedModel, sample: HeldOutPredictions, pending_count: int
) -> Shift:
    """Test observed against expected events with a continuity-corrected z-test.

    The variance is sum(p (1 - p)), inflated by the intercept's error and by the design effect.
    """
    labels, probabilities = sample.y, sigmoid(sample.logits)
    information = sample.compute_sum(probabilities * (1 - probabilities))
    weight_effect = compute_weight_effect(labels - probabilities, sample.case_weight)
    training_row_count: float = model.row_count
    if is_weighted_model(model):
        event_rate = model.event_count / model.row_count
        training_row_count = count_equivalent_rows(model.auc_counts, event_rate)
    intercept_inflation = len(labels) / weight_effect / training_row_count
    if model.time_offset is not None:  # it is estimated from the latest rows only
        row_information = information * len(labels) / sample.case_count / weight_effect
        intercept_inflation = max(intercept_inflation, row_information * model.covariance[-1, -1])
    design_effect = sample.compute_design_effect(labels - probabilities)
    variance = (information * (1 + intercept_inflation) + 0.25 * weight_effect) * design_effect
    excess_events = sample.compute_sum(labels - probabilities)
    # The pending labels may all belong to the underrepresented class.
    mean_probability = sample.compute_mean(probabilities)
    allowance = pending_count * (mean_probability if excess_events > 0 else 1 - mean_probability)
    z_score = max(abs(excess_events) - allowance - 0.5 * weight_effect, 0) / math.sqrt(variance)
    return Shift(
        "rate", mean_probability, sample.compute_mean(labels), compute_two_sided_p_value(z_score)
    )
